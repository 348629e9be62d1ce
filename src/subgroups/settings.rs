//! The method's tuned constants, each with its source or reason.

use super::mixture::Effort;

// ---- The test

/// Fewer rows cannot show a regression and its noise. A spline's outer knots leave half as many beyond them.
pub const LEAST_MEMBERS: usize = 8;
/// Columns all but decide a row's component if they leave under this share of a blind guess's errors. For two equal
/// classes that is one row in eight; a normal column gets there when the classes are 2.3 standard deviations apart.
pub const DECIDED: f64 = 0.25;
/// What a step of the null model's histogram costs in log likelihood. By chance it gains about a half over the true
/// density. Akaike's rule would charge one, and then thousands of overdispersed counts are split in one sample of five.
pub const STEP_COST: f64 = 0.75;

// ---- The null model. The counts bound its time; more of any makes it more flexible.

/// Rounds of fitting the mean, scale and shape, and steps for the scale in each.
pub const FLEXIBLE_ROUNDS: usize = 3;
/// The splines take this many of the columns in use, and as many of the others.
pub const SPLINE_COLUMNS: usize = 6;
/// The customary number, for the held-out fit of a category's levels.
pub const FOLDS: usize = 10;
/// The ratio of a two-piece t's scales at a lopsided start.
pub const SKEWED: f64 = 8.0;
/// In scales of t₃: two standard deviations of normal errors, at which Huber's mean is 99% efficient.
pub const HUBER_REACH: f64 = 2.5;
/// Newton's steps for a spline logit take no share to be nearer 0 or 1 than about this, which bounds them.
pub const LEAST_CURVATURE: f64 = 0.02;
/// A sixth of a standard deviation apart for a few hundred rows.
pub const KNOTS: usize = 31;
/// A step costs the square of this.
pub const MOST_SPLINE_TERMS: usize = 40;
/// The best few knots of a scan are tried exactly.
pub const SPLINE_PROPOSALS: usize = 2;
/// A logarithmic scale may set in at these quantiles of the response, and halve its slope within these shares of the
/// interquartile range. A coarse grid will do, because the errors' shape takes up the rest.
pub const LOG_STARTS: [f64; 4] = [0.0, 0.25, 0.5, 0.75];
pub const LOG_WIDTHS: [f64; 2] = [0.25, 1.0];
/// Rounds of stochastic EM for tied responses, enough to forget the start when four rows in five are at a limit.
pub const TIE_ROUNDS: usize = 20;

// ---- The mixture

/// A column's bulk leaves out this share at either end: the customary percentiles of winsorising.
pub const BEYOND_BULK: f64 = 0.01;
/// Each costs a run of EM, so only the best mixture's gate may grow beyond this, up to [`MOST_SLOPES`].
pub const FIRST_GATE_COLUMNS: usize = 8;
/// Rows' worth of the pooled variance in each separate one, so that none collapses onto a few points.
pub const POOLED_ROWS: f64 = 2.0;
/// A further component costs this many times log m: one for its intercept and share, two for the test's margin.
pub const COMPONENT_COST: f64 = 3.0;

// ---- The search. These trade time against the chance of missing the best mixture.

/// Large groups are searched on a quarter of their rows, within these bounds, and the winner is refitted on all.
pub const SEARCH_ROWS: (usize, usize) = (2000, 10_000);
/// Of more columns, only this many by each measure of promise enter the starts, or the exact scan of products.
pub const SCREENED_COLUMNS: usize = 500;
/// A search costs about the cube of this.
pub const MOST_COMPONENTS: usize = 10;
/// Ever more lines fit a curve ever better, so the search gives up on mixtures that the columns decide this many
/// components beyond the last that passed.
pub const LOOK_AHEAD: usize = 4;
/// At a start, a response more than this many standard deviations from the median pulls no harder than one there.
pub const START_REACH: f64 = 5.0;
/// Enough to rank the starts.
pub const BRIEF: Effort = Effort { iterations: 10, tolerance: 0.1 };
/// The tolerance is far below any cost in the score.
pub const FINAL: Effort = Effort { iterations: 50, tolerance: 0.01 };
/// Starts with different optima that are refined to the end, for each family of tails.
pub const FINALISTS: usize = 3;
/// Fits whose scores are this close are taken to be at one optimum.
pub const SAME_OPTIMUM: f64 = 0.5;
/// Rounds of fitting and of learning the prior's costs.
pub const PRIOR_ROUNDS: usize = 3;
/// Cheap slopes at first let a poor labelling find its effects, so the warm-up pays this share of their cost.
pub const WARM_UP_SHARE: f64 = 0.25;
/// Beyond this many sparse columns it would find noise too, so each e-fold more adds this much to the cost.
pub const NARROW: usize = 12;
pub const WIDE_SURCHARGE: f64 = 1.5;
/// Starts along random directions, for most searches, and for those that are wide, cheap or must find rough groups.
pub const RANDOM_STARTS: (usize, usize) = (4, 16);
/// Directions are sought among the columns in use and this many others.
pub const SHORTLIST: usize = 12;
/// The columns in one random direction.
pub const RANDOM_COLUMNS: usize = 3;
/// The share of a start's labels that is spread over all components, so that EM can leave it. A cut at quantiles is a
/// rough guess; a clustering, or half of a fitted component, is a better one.
pub const SOFT_CUT: f64 = 0.1;
pub const SOFT_CLUSTERS: f64 = 0.02;
/// Starts from k-means, and its rounds, which need not converge.
pub const CLUSTERINGS: usize = 2;
pub const CLUSTERING_ROUNDS: usize = 6;
/// These shares of the rows that fit worst seed a rare component and a larger one.
pub const STRAYS: [f64; 2] = [0.025, 0.25];
/// A row's own slope is damped by this share of the direction's variance, since it means nothing near zero.
pub const SLOPE_DAMPING: f64 = 0.1;
/// With no more sparse columns than this, all are candidates at every step.
pub const FEW_COLUMNS: usize = 16;
/// Otherwise this many join the columns in use, by their correlation with the residuals,
pub const NEWCOMERS: usize = 8;
/// once in this many iterations.
pub const SCREEN_EVERY: usize = 3;
/// The most slopes in a component, which bounds the cubic cost of a step. The final fit has no such limit. If one
/// regression has over half as many, the components share its trend.
pub const MOST_SLOPES: usize = 40;

// ---- The paper's objective

/// Each λ₁ on the path is this share of the one before.
pub const PATH_STEP: f64 = 0.75;
/// The path stops once it has added slopes that put the score this far above the best: several slopes' costs.
pub const HOPELESS: f64 = 40.0;
/// The paper's line search for τ. Its simulations choose values all over (0, 1).
pub const PRIOR_WEIGHTS: [f64; 4] = [0.2, 0.4, 0.6, 0.8];
/// A fit that trusts a prior with more columns than this share of the rows would only repeat the response.
pub const MOST_UNPENALISED: f64 = 0.75;
/// λ₂ may reach this share of the way between the closest clusters, which leaves them room to move.
pub const FUSION_MARGIN: f64 = 0.7;
/// The largest λ₁, and all λ₂, after the paper's start, in standard deviations of the noise. The paper does not give
/// its grid. Its criterion favours the largest penalties on offer, and beyond these it drops true effects.
pub const PAPER_SPARSITY: f64 = 0.2;
pub const PAPER_FUSION: [f64; 3] = [0.5, 0.35, 0.25];
/// The parts that the paper's start cuts a group into when no number is asked for, as in its simulations.
pub const PAPER_PARTS: usize = 2;
/// Rounds of the lasso and of estimating the noise at that start.
pub const PAPER_ROUNDS: usize = 4;
/// The weight of Σ‖γᵢ − γₗ‖²/2 in ridge fusion: just enough to make the solution unique.
pub const PAPER_RIDGE: f64 = 0.001;
