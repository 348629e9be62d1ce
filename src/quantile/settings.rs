//! The tuned constants of the quantile method. The solver's, which come last, never move an exact fit.

// ---- The penalty level

/// By default this many columns without an effect may enter, a small price for power…
pub const NULL_ENTRIES: f64 = 2.0;
/// …or this share of the candidates if that is fewer, which is the usual level of a test.
pub const NULL_SHARE: f64 = 0.05;
/// Null scores are drawn until this many pass the level, which then has an error of under 1%.
pub const SIMULATED_ENTRIES: f64 = 200.0;
/// Among more than `MANY_COLUMNS` the level lies so far out in the tail that fewer give the same error.
pub const SIMULATED_ENTRIES_OF_MANY: f64 = 32.0;
pub const MANY_COLUMNS: usize = 20_000;
pub const LEAST_DRAWS: f64 = 4.0;
pub const MOST_DRAWS: f64 = 4000.0;
/// Past this value of nτ(1 − τ), scores are normal as far out as `NORMAL_COLUMNS` reach.
pub const NORMAL_ROWS: f64 = 500.0;
pub const NORMAL_COLUMNS: usize = 1000;

/// Each level of a grid is this share of the last: 17 to a decade, over which held-out loss is nearly flat.
pub const GRID_RATIO: f64 = 0.87;
/// The grid ends this many steps after its best level, once it is below the level at which noise enters.
pub const PATIENCE: usize = 4;
/// By then this many more columns must have entered, or a quarter of those left. Independent ones do so far sooner.
pub const LEAST_GROWTH: f64 = 10.0;
/// It ends after half as many if the log of the loss has risen by this much, since the last steps cost the most.
pub const CLEAR_RISE: f64 = 0.02;
/// Six decades.
pub const MOST_GRID_STEPS: usize = 100;
/// A fold's fit with more effects than this share of its rows is close to interpolating them.
pub const LARGEST_FOLD_FIT: f64 = 0.8;

// ---- Priors

/// A list counts as supported if at most this share of random lists would rank as high: the usual level of a test.
pub const PRIOR_TEST_LEVEL: f64 = 0.05;
/// A supported list's part of the chance entries. With half, the other columns' level rises by only about 6%.
pub const PRIOR_BUDGET: f64 = 0.5;
/// In a very short list that part would admit everything, so no column gets more than this chance.
pub const MOST_PRIOR_CHANCE: f64 = 0.2;
/// The values of ξ to choose among. Beyond the last, the data would hardly count.
pub const PRIOR_WEIGHTS: [f64; 6] = [0.0, 0.1, 0.2, 0.3, 0.5, 0.75];

// ---- SCAD and MCP

/// Two steps reach the oracle estimate when the lasso start is good enough (Fan, Xue and Zou, "Strong oracle
/// optimality of folded concave penalized estimation"); a third costs little.
pub const REWEIGHTINGS: usize = 3;
/// The pilot lets in this many times the default's null columns, so that missed effects do not count as noise.
pub const PILOT_GENEROSITY: f64 = 5.0;
/// σ as a share of the pilot's residual scale. The check loss's slope is half that of the absolute error.
pub const NOISE_SHARE: f64 = 0.5;
/// Chance makes a column evident this much less often than it lets one enter, so it adds 5% to the false picks.
pub const EVIDENT_SHARE: f64 = 0.05;
/// A residual smaller than this, on a response of unit scale, is on the fit.
pub const INTERPOLATED: f64 = 1e-8;

// ---- Inference

/// With five rows beyond the quantile, a 5% test rejects 15% of true nulls; with three, 25%.
pub const LEAST_ROWS_BEYOND: f64 = 10.0;
/// The folds that place a tuned fit at its quantile.
pub const SHIFT_FOLDS: usize = 5;

// ---- Coordinate descent

/// The duality gap to stop at, for a fit with `share` effects for each row. Noise alone moves the objective by about
/// that share, so a small part of it is enough; and the gap is some twenty times the true distance from the optimum.
pub fn descent_gap(share: f64) -> f64 {
    (0.3 * share.powf(1.3)).clamp(2e-5, 0.1)
}
/// Folds and starts stop once a pass moves the fit by this share of its own noise, and the rows' part of the gap is
/// this share of what noise does to the loss. The least held-out loss is then within about 0.5% of exact folds'.
pub const ROUGH_MOVEMENT: f64 = 0.06;
pub const ROUGH_SLACK: f64 = 0.2;
/// They smooth this much wider, which lets coefficients keep up with a path.
pub const ROUGH_WIDENING: f64 = 1.5;
/// Each row's slope goes this many times the way to its new value. Any factor below two is allowed; this one saves
/// the passes that correlated columns need most.
pub const RELAXATION: f64 = 1.4;
/// Before the simplex, the descent may take this long for each cubed effect: a third of what the pivots then take.
pub const POLISH_NANOSECONDS: f64 = 0.1;
/// The descent hands over once the columns that want to enter are fewer than this share of those in the fit.
pub const SETTLED_SHARE: f64 = 0.02;
pub const MOST_PASSES: usize = 4000;
/// Folds and starts need about ten. What needs more than this is left to the simplex.
pub const MOST_ROUGH_PASSES: usize = 120;
/// Measuring the gap costs about eight passes.
pub const PASSES_PER_CHECK: usize = 12;
/// Columns at zero seldom move, so only one pass in this many visits them.
pub const IDLE_INTERVAL: usize = 4;
/// The smoothing width is the mean residual, each cut off at the top of this range, but no less than its bottom.
pub const SMOOTHING_RANGE: (f64, f64) = (0.1, 3.0);

// ---- The working set

/// A column joins when its gradient passes this share of its penalty. Idle columns cost the descent little and a
/// further round much; for the simplex it is the other way round.
pub const ADMIT_TO_SIMPLEX: f64 = 0.93;
pub const ADMIT_TO_DESCENT: f64 = 0.8;
/// It leaves again this far below that share.
pub const HYSTERESIS: f64 = 0.08;
/// Columns above this share at the last full sweep are looked at before the next.
pub const SHORTLIST: f64 = 0.65;
/// Pivots cost the cube of the effects and passes of descent their number times the rows, so from this many effects the
/// descent is the faster way to get near the optimum.
pub fn descent_effects(rows: usize) -> usize {
    (2 * rows).isqrt().max(100)
}
pub const DESCENT_SPARSE_EFFECTS: usize = 32;
/// In pivots for each effect: what a descent costs, and what it usually does together with the simplex after it. A path
/// whose steps take more than that starts each anew.
pub const DESCENT_PIVOTS: f64 = 0.7;
pub const RESTART_PIVOTS: f64 = 2.5;
/// A column is held sparse if at most one row in this many differs from its usual value, where indexing overtakes SIMD.
pub const SPARSE_RATIO: usize = 16;
/// Shorter columns sit in the cache, so nothing is gained.
pub const LEAST_SPARSE_ROWS: usize = 1024;
/// The least number of matrix entries worth handing to another thread.
pub const TASK_ENTRIES: usize = 1 << 16;

// ---- The simplex

/// Noise added to the response, which has unit scale, so that ties cannot stall the pivots. The answer is the last
/// vertex on the true response; the second size serves when the first leaves a gap above `EXACT_GAP`.
pub const PERTURBATIONS: [f64; 2] = [1e-8, 1e-11];
pub const EXACT_GAP: f64 = 1e-10;
/// The rounding error of a residual, per unit of the coefficients' sizes.
pub const RESIDUAL_NOISE: f64 = 5e-14;
/// An edge that lowers the cost by less than this, per unit length of its change to the fit, is rounding error.
pub const LEAST_SLOPE: f64 = 1e-11;
/// A basic that moves this little, beside the size of the whole move, would make an unstable pivot.
pub const LEAST_PIVOT: f64 = 1e-10;
/// Far more runs of pivots than any problem has needed. Past it, the duality gap tells how good the fit is.
pub const MOST_RUNS: usize = 300;
/// The near rows number at least this, plus one for each column, or so many for each row that crossed last time.
pub const LEAST_NEAR: usize = 200;
pub const NEAR_PER_CROSSING: usize = 6;
/// Past this share, keeping all rows is cheaper than checking on the rest.
pub const MOST_NEAR_SHARE: f64 = 0.7;
/// A fold gives up a tableau of more rows than this between fits, or all folds together would hold several times X.
pub const MOST_IDLE_ROWS: usize = 8192;
/// Tall data starts from one row in this many…
pub const THINNING: usize = 8;
/// …and keeps near the rows within this many standard errors of their fit.
pub const SUBSAMPLE_REACH: f64 = 3.0;
/// In the length of an edge, how much a move of the coefficient itself counts beside the move of the fit.
pub const COEFFICIENT_SHARE: f64 = 0.4;
