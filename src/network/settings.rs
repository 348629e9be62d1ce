//! The user's settings, and every tuned constant with its source or reason.

use super::basis::Basis;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub basis: Basis,
    /// Whether fields share evidence about which pairs are edges.
    pub borrow: bool,
    /// The expected share of false edges among those called.
    pub fdr: f64,
    pub seed: u64,
}

// ---- Cell types

/// Profiles start out blurred by the wrong labels. Few passes sharpen them; many would cluster the cells afresh.
pub const TYPE_PASSES: usize = 4;
/// The share of wrong labels that the first pass assumes. Later passes learn it.
pub const FIRST_LABEL_ERROR: f64 = 0.05;

// ---- What is regressed out

/// With fewer degrees of freedom after depth and cell type, an edge's ten terms cannot be weighed.
pub const LEAST_DEGREES_OF_FREEDOM: usize = 25;
/// Its 91 terms take a sixth of the smallest tile. Finer patterns are left to the neighbours.
pub const MOST_TREND_DEGREE: usize = 12;
/// The search for the trend ends after this many degrees that bring nothing: a symmetric pattern skips every other.
pub const TREND_PATIENCE: usize = 3;
/// In a gene with heavier tails than this, one cell in a corner passes for a trend.
pub const MOST_TREND_KURTOSIS: f64 = 20.0;
/// About two rings of cells.
pub const NEIGHBOURS: usize = 12;
/// Patterns are detected in the first ring alone, since the finest ones cancel over two.
pub const FIRST_RING: usize = 6;
/// Each costs three degrees of freedom, and eight fill one vector register.
pub const MOST_PATTERNS: usize = 8;
/// Patterns strong enough to matter stand out after a few steps of subspace iteration.
pub const POWER_STEPS: usize = 4;
/// In a wider panel a chance pattern is spread so thinly that adjusting for it does no harm, so the bar stops rising.
pub const MOST_GENES_COUNTED: usize = 100;
/// The kriging kernels' widths, in distances to the farthest neighbour. The regression mixes their predictions.
pub const KRIGING_WIDTHS: [f64; 3] = [0.45, 0.8, 1.4];
/// The kriging's ratio of noise to signal: small, since a pattern's score averages many genes.
pub const KRIGING_NOISE: f64 = 0.05;

// ---- A field's regressions

/// The paper's kernel exp(−a(|s|² + |t|²) − b|s − t|²), with a mild fall towards the rim and one turn across a field.
pub const KERNEL_A: f64 = 0.1;
pub const KERNEL_B: f64 = 0.25;
/// The first prior mean square of an edge, which is that of a partial correlation near 0.2. It is then learned.
pub const FIRST_MEAN_SQUARE: f64 = 0.05;
/// An edge is at least as strong as this partial correlation, and as two standard errors. Weaker ones look like no
/// edge, so that any share of the pairs could be said to have them.
pub const LEAST_STRENGTH: f64 = 0.1;
/// An edge is discounted if its mean square is below this share of the slab's, which holds the FDR in large fields.
pub const WEAK_SHARE: f64 = 0.4;
/// The shape and rate of the noise precision's vague gamma prior.
pub const NOISE_PRIOR: f64 = 0.01;
/// A pair less probable than this is left out of the sweeps, which it would barely move.
pub const LEAST_ACTIVE: f64 = 0.01;
/// A log Bayes factor below this calls no edge, so it is not worth a pass over the cells to correct it by κ.
pub const LEAST_CHECKED: f64 = 1.0;
/// Sweeps in a round. The links are few and weakly correlated, so more change nothing.
pub const SWEEPS: usize = 3;
/// A round adds only the likeliest genes to a regression, since those explain most of the others away.
pub const MOST_NEW_LINKS: usize = 20;
/// The fit has converged when a round moves the likely edges' probabilities by less than this, on average.
pub const TOLERANCE: f64 = 0.02;
/// Fits converge in two to five rounds. One that has not by now is cycling.
pub const MOST_ROUNDS: usize = 10;

// ---- Borrowing

/// The prior mean number of edges of a gene, which counts as one observation.
pub const EXPECTED_DEGREE: f64 = 2.0;
/// A log Bayes factor beyond this is certainty either way.
pub const MOST_EVIDENCE: f64 = 30.0;
/// The share of the latent variance that fields can have in common. With more, the overestimate of ρ costs false edges.
pub const SHARED_VARIANCE: f64 = 0.85;
/// However unanimous the other fields are, one field in twenty may differ, and its own data must be able to show it.
pub const MOST_PRIOR: f64 = 0.95;
/// Steps of the cavity iteration. The calls then agree with those of full expectation propagation.
pub const CAVITY_STEPS: usize = 10;
/// A step is divided by one plus this many times the other fields' hold on the cavity. With one, it can oscillate.
pub const CAVITY_DAMPING: f32 = 2.0;
