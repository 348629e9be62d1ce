//! The tuned constants of the polygenic model and the scan, each with its source or reason.

/// Above this the systems grow ill conditioned, and a test gains nothing.
pub const MOST_HERITABILITY: f64 = 0.95;
/// The 5% point of the likelihood ratio for a variance on its boundary: half χ²₀ and half χ²₁ (Self and Liang).
pub const EVIDENT_DEVIANCE: f64 = 2.706;
/// The heritability has settled when two further Lanczos steps move it by less than this.
pub const HERITABILITY_TOLERANCE: f64 = 2e-3;

/// A trait is cut this many robust standard deviations out before relatives' values predict from it. A normal trait
/// loses 6 values in 100,000.
pub const WINSOR_REACH: f64 = 4.0;

/// The residual of a solve for a trait, as a share of it. It moves a z-score by about as much.
pub const TRAIT_TOLERANCE: f64 = 4e-3;
/// The same for a prediction, whose squared error it then changes by a part in 10,000.
pub const RIDGE_TOLERANCE: f64 = 0.01;
/// The same for a variance. The error of a quadratic form is the square of the residual.
pub const VARIANCE_TOLERANCE: f64 = 0.03;

/// Random vectors and sampled variants may take this many products of a genotype with a vector's entry in each step:
/// about a twentieth of a second. Small panels, where the estimates vary most, thus get the most.
pub const SAMPLING_WORK: f64 = 2e9;
/// The fewest and most random vectors. With R, chance adds 1/R to the variance of the heritability.
pub const PROBES: (usize, usize) = (8, 32);
/// The fewest and most variants that calibrate the variance. BOLT-LMM takes 30.
pub const CALIBRATION_VARIANTS: (usize, usize) = (24, 64);
/// The fewest and most eigenvectors that precondition the solves. Human ancestry takes a dozen; a laboratory stock, many.
pub const LEADING_VECTORS: (usize, usize) = (16, 192);

/// The fewest copies of the rarer allele that are tested, as in REGENIE.
pub const LEAST_COPIES: f64 = 5.0;
/// The carriers expected between neighbouring quantiles, or beyond one, for large-sample theory to serve. With five,
/// a 5% test rejects 15% of true nulls.
pub const LEAST_CARRIERS_IN_A_BAND: f64 = 10.0;
/// A refit starts on this many times √(rows · columns) rows. Fewer often have to start again.
pub const NEAR_ROWS: f64 = 1.0;
/// From this many samples on, covariates rounded to 2e-5 change a variance by less than 1e-7.
pub const MANY_SAMPLES: usize = 10_000;
