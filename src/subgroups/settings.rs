//! The method's tuned constants, each with its source or reason.

use super::mixture::Effort;

// ---- The mixture

/// Rows' worth of the pooled variance in each separate one, so that none collapses onto a few points.
pub const POOLED_ROWS: f64 = 2.0;
/// A further component costs this many times log m: its intercept, its share, and the search for it.
pub const COMPONENT_COST: f64 = 3.0;
/// Small samples split by chance more than log m allows for; this over m makes up the difference. From simulation.
pub const SMALL_SAMPLE: f64 = 60.0;
/// A value that many rows share, such as a detection limit, stands for an interval: this, times their share.
pub const TIE_WIDTH: f64 = 0.1;

// ---- The search. These trade time against the chance of missing the best mixture.

/// Large groups are searched on a quarter of their rows, within these bounds, and the winner is refitted on all.
pub const SEARCH_ROWS: (usize, usize) = (2000, 10_000);
pub const MOST_COMPONENTS: usize = 10;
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
/// Starts along random directions, for easy searches and for those that are wide or must find rough groups.
pub const RANDOM_STARTS: (usize, usize) = (4, 16);
/// Directions are sought among the columns in use and this many others.
pub const SHORTLIST: usize = 12;
/// The columns in one random direction.
pub const RANDOM_COLUMNS: usize = 3;
/// A step's cost grows with the square of the terms in use, so fits with more than this get fewer starts.
pub const MANY_TERMS: usize = 40;
/// With no more sparse columns than this, all are candidates at every step.
pub const FEW_COLUMNS: usize = 16;
/// Otherwise this many join the columns in use, by their correlation with the residuals,
pub const NEWCOMERS: usize = 8;
/// once in this many iterations.
pub const SCREEN_EVERY: usize = 3;
/// The most slopes in a component, which bounds the cubic cost of a step. The fusion step has no such limit.
pub const MOST_SLOPES: usize = 100;

// ---- The paper's objective

/// Each λ₁ on the path is this share of the one before.
pub const PATH_STEP: f64 = 0.75;
/// The path stops once it has added slopes that put the score this far above the best: several slopes' costs.
pub const HOPELESS: f64 = 40.0;
/// The paper's line search for τ. Its simulations choose values all over (0, 1).
pub const PRIOR_WEIGHTS: [f64; 4] = [0.2, 0.4, 0.6, 0.8];
/// λ₂ may reach this share of the way between the closest clusters, which leaves them room to move.
pub const FUSION_MARGIN: f64 = 0.7;
/// The largest λ₁, and all λ₂, after the paper's start, in standard deviations of the noise. The paper does not give
/// its grid. Its criterion favours the largest penalties on offer, and beyond these it drops true effects.
pub const PAPER_SPARSITY: f64 = 0.2;
pub const PAPER_FUSION: [f64; 3] = [0.5, 0.35, 0.25];
/// The parts that the paper's start cuts a group into when no number is asked for, as in its simulations.
pub const PAPER_PARTS: usize = 2;
/// The weight of Σ‖γᵢ − γₗ‖²/2 in ridge fusion: just enough to make the solution unique.
pub const PAPER_RIDGE: f64 = 0.001;
