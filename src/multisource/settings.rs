//! The constants that affect a fit's answers, each with its source or reason.
//!
//! Variances are in standardised units: columns have variance one within cohorts, and the response a robust scale of
//! one. Tolerances on an objective are in units of log-likelihood. "By simulation" means the designs of
//! `benches/multisource_tables.py`.

// ---- Priors

/// The prior standard deviation of intercepts and dense effects, in their cohort's scale: too wide to shrink them.
pub const DENSE_PRIOR_SD: f64 = 10.0;
/// The variances among which a real effect's is equally likely, as shares of the response's variance beside the dense
/// blocks. Their roots are Cohen's small, medium and large correlation, which is what a standardised slope is.
pub const SLABS: [f64; 3] = [0.01, 0.09, 0.25];
/// The mean field's default spike variances add up to this share of the response's variance, whatever their number.
pub const SPIKE_TOTAL: f64 = 0.01;

// ---- Scales

/// Until the effects are seen to suit it, no cohort's row weighs more than this many of a typical cohort's. Noise
/// that differs by less is common and does no harm.
pub const MOST_RELATIVE_WEIGHT: f64 = 2.0;
/// The share of its weight that a cohort keeps however badly the effects suit it: enough to fit its own intercept.
pub const LEAST_SAY: f64 = 1e-4;
/// A cohort that keeps less, and not by chance, is better served by a fit of its own.
pub const LITTLE_SAY: f64 = 0.5;
/// A bound on the chance that any cohort is singled out so, or as in other units, when all share the effects.
pub const CHANCE_ODD: f64 = 0.01;
/// The least residual scale, as a share of the response's. It ends the descent on noiseless data.
pub const LEAST_SCALE: f64 = 1e-6;
/// A response further out, in robust scales, is moved in. That moves no quantile, and keeps sums of losses precise.
pub const FARTHEST_RESPONSE: f64 = 1e6;
/// The variance of the log of a median absolute deviation, times the rows: 1 / (2 · 0.37), from its efficiency under
/// normal noise.
pub const LOG_SCALE_VARIANCE: f64 = 1.36;
/// The leverage at which a leave-one-out residual is capped, as its one-step formula fails near one.
pub const MOST_LEVERAGE: f64 = 0.9;

// ---- Bandwidths, in multiples of ((parameters + log rows) / rows)^0.4 residual scales. That is the rate of He, Pan,
// Tan and Zhou, "Smoothed quantile regression with large-scale inference".

/// The search's. A wide one keeps the objective near quadratic; by simulation.
pub const SEARCH_BANDWIDTH: f64 = 1.5;
/// The refit's, besides the widest that the quantile allows: halvings that suit peaked noise.
pub const REFIT_BANDWIDTHS: [f64; 2] = [0.4, 0.8];
/// The ratio by which a bandwidth that proves biased is narrowed, and how often at most. The bias that ties leave is
/// proportional to the bandwidth, so it ends below a five-hundredth.
pub const NARROWING: f64 = 8.0;
pub const MOST_NARROWINGS: usize = 3;
/// The check loss that a narrower fit gains by overfitting alone: in all, and for each parameter. By simulation it is
/// at most about a fifth of a unit for each.
pub const OVERFITTING: (f64, f64) = (2.0, 0.3);

// ---- The search

/// The log odds that an effect needs, and that a swap must gain. Even odds, but for the error of a fit.
pub const LEAST_GAIN: f64 = 0.01;
/// How many losing steps the look-ahead takes, for effects that show only together. Each costs a pass.
pub const LOOK_AHEAD: usize = 10;
/// Columns with a smaller squared partial correlation hardly move each other's effects, and are judged apart.
pub const LEAST_OVERLAP: f64 = 0.1;
/// A column this far below the selected one, in log odds, would get less than a thousandth of its probability.
pub const HOPELESS_ODDS: f64 = -7.0;
/// The alternatives to a selected column are the rest of its credible set at this level.
pub const CREDIBLE_LEVEL: f64 = 0.95;
/// The pass over all candidates only approximates their tests. Those with a probability over about 5% get the full
/// one, up to a number that costs about one fit.
pub const NEAR_MISS_ODDS: f64 = -3.0;
pub const MOST_NEAR_MISSES: usize = 16;
/// The pairs of candidates that are examined for hiding each other, which is all of them up to 362 candidates and
/// costs less than the ridge's Gram matrix; and the least number of others that each is paired with.
pub const MASKING_PAIRS: usize = 1 << 17;
pub const LEAST_MASKERS: usize = 16;
/// The scales have settled when they change by less than this share, which is well inside their sampling error.
pub const SETTLED: f64 = 0.02;
/// Scales that still move after this many rounds on one model are going round in a circle, and count as settled.
pub const MOST_IDLE_ROUNDS: usize = 30;
/// A guard on time; reaching it is reported.
pub const MOST_ROUNDS: usize = 2000;
/// The ridge's evidence, a Bayes factor of 20, above which the search may have stalled before a crowd of effects.
pub const CROWD_EVIDENCE: f64 = 3.0;
/// The share by which a restart grows or shrinks the model between two calibrations; by simulation.
pub const RESTART_STRIDE: f64 = 0.15;
/// The most effects that a restart adds. Its time grows with their square.
pub const RESTART_DEPTH: usize = 400;
/// How much better a restart must end, so that the same model under other scales does not count.
pub const CLEAR_GAIN: f64 = 1.0;

// ---- Intervals

/// The level at which an interval is that of the inverted score test. At others it follows Student's law from there.
pub const MATCHED_LEVEL: f64 = 0.95;
/// The inversion ends this near its critical value, and takes the last step on trust.
pub const INVERSION_TOLERANCE: f64 = 0.02;
/// A score that has not rejected at this multiple of the sandwich's interval has run out of rows that carry the effect.
pub const MOST_STRETCH: f64 = 10.0;
/// A heap of responses lies on a fit within this many bandwidths, unless the quantile is in its outer thousandth.
pub const ON_FIT: f64 = 3.0;
/// An interval passes a possible step by this factor, so that the step's own value is inside and not on its end.
pub const STEP_MARGIN: f64 = 1.1;

// ---- Heterogeneity

/// The level at which a cohort's interval is matched by a normal one. Findings test at about 0.99, after
/// Bonferroni's correction; matched at 0.95, skewed columns with uneven noise got twice the stated errors there.
pub const COMPARED_LEVEL: f64 = 0.975;
/// The ratios of two cohorts' spreads, of the response and of a column, beyond which they may be in other units. Pounds
/// to kilograms passes the first. Columns differ more by design, as do the age ranges of two studies.
pub const LEAST_UNIT_RATIOS: [f64; 2] = [1.8, 5.0];
/// The factor by which the ratio of the spreads may miss that of the units, as populations differ too.
pub const UNIT_SLACK: f64 = 1.5;

// ---- Confounders

/// A bound on the chance that an exposure unrelated to every candidate is adjusted for one.
pub const CHANCE_CONFOUNDERS: f64 = 0.1;
/// A guard on time: each can cost two passes. The strongest come first, and the others still widen the interval.
pub const MOST_CONFOUNDERS: usize = 30;

// ---- Tails

/// The folds that place a tail. Fewer would fit to too few rows; each costs most of a fit.
pub const FOLDS: usize = 5;

// ---- The ridge

/// The ridge must raise the restricted log-likelihood by Akaike's price for its one parameter. Below that it gains
/// next to nothing, and it would make `predict` ask for every column.
pub const LEAST_RIDGE_EVIDENCE: f64 = 1.0;
/// When rows and candidates both exceed this, the likelihood is summed over stretches of rows, to stay linear in each.
pub const LARGEST_GRAM: usize = 2000;
/// The ratio between the variances that are tried. A parabola through three of them finds the best.
pub const GRID_RATIO: f64 = 3.0;
/// The trials end this far below the best log-likelihood, or where the ridge would explain over nine tenths.
pub const HOPELESS: f64 = 4.0;
pub const MOST_SIGNAL_TO_NOISE: f64 = 10.0;

// ---- Convergence

/// Newton steps, and the ridge's or the mean field's sweeps, end at gains that move an estimate by about a hundredth
/// of its standard error or less.
pub const NEWTON_TOLERANCE: f64 = 1e-5;
pub const SWEEP_TOLERANCE: f64 = 1e-4;
/// Guards on time, several times what the simulations need.
pub const MOST_NEWTON_STEPS: usize = 100;
pub const MOST_GRADIENT_STEPS: usize = 300;
pub const MOST_SWEEPS: usize = 500;
