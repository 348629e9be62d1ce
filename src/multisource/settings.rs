//! The constants that affect a fit's answers, each with its source or reason.
//!
//! Variances are in standardised units: columns have variance one within cohorts, and the response a robust scale of
//! one. Tolerances on an objective are in units of log-likelihood. "By simulation" means the designs of
//! `benches/multisource_tables.py`.

// ---- Priors

/// The prior standard deviation of intercepts and dense effects, in their cohort's scale: too wide to shrink them.
pub const DENSE_PRIOR_SD: f64 = 10.0;
/// The slab variance before any effect is seen, counted as one effect: a tenth of the response's variance.
pub const PRIOR_SLAB: f64 = 0.1;
/// The mean field's default spike variances add up to this share of the response's variance, whatever their number.
pub const SPIKE_TOTAL: f64 = 0.01;

// ---- Scales

/// No cohort's scale is taken to be less than this share of the pooled one, which bounds its weight.
pub const LEAST_SCALE_SHARE: f64 = 0.1;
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

/// In the end, a move is fitted if the quadratic approximation, which errs by about this, puts its gain above it.
pub const LONG_SHOT: f64 = -2.0;
/// A move must gain this much, which is above the error of a fit.
pub const LEAST_GAIN: f64 = 1e-4;
/// How many single drops, and how many single additions, are fitted in a round. Later ones hardly ever win.
pub const SINGLE_MOVES: usize = 3;
/// How many losing steps the look-ahead takes, for effects that show only together. Each costs a pass.
pub const LOOK_AHEAD: usize = 10;
/// Columns with a smaller squared partial correlation are exchanged by an addition and a drop.
pub const SWAP_OVERLAP: f64 = 0.1;
/// Columns compete for one effect when each explains most of the other.
pub const ALTERNATIVE_OVERLAP: f64 = 0.5;
/// An alternative is reported if it is at least this likely against the selected column, as in a 95% credible set.
pub const LEAST_REPORTED_RATIO: f64 = 0.05;
/// The scales have settled when they change by less than this share, which is well inside their sampling error.
pub const SETTLED: f64 = 0.02;
/// Scales that still move after this many rounds on one model are going round in a circle, and are frozen.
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
