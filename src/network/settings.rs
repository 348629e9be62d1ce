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
/// A type gets a slope on depth, and a type of neighbour a covariate, only with this many cells to fit it from.
pub const CELLS_A_COVARIATE: usize = 10;
/// A cell that the covariates fit more closely than this has no residual worth scaling back up.
pub const MOST_LEVERAGE: f64 = 0.95;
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

/// On a lattice the closest pairs are all equally far, so their squared distances count as varying by a tenth at least.
pub const LEAST_DISTANCE_VARIANCE: f64 = 0.01;
/// Genes that share their patches' borders raise the products' autocorrelation, at most to that of the patches' insides.
pub const MOST_SHARED_BORDERS: f32 = 4.0;
/// The products' autocorrelation is taken to fall by this factor or faster from ring to ring: slower is a trend.
pub const MOST_RING_DECAY: f32 = 0.8;
/// In the fit of the patches' size a squared score counts up to two standard errors, and χ² then has this mean.
pub const CLIPPED_SQUARE: f64 = 4.0;
pub const CLIPPED_SQUARE_MEAN: f64 = 0.9205;
/// Scoring steps of that fit. Each leaves about a fifth of the error.
pub const PATCH_STEPS: usize = 6;

// ---- Artefacts

/// The nearest neighbours, which touch a cell and may have given it transcripts.
pub const DONORS: usize = 3;
/// A small and a large share of a neighbour's transcripts. The logarithm bends them differently, and the factors mix them.
pub const SPILLOVER_SHARES: [f64; 2] = [0.2, 0.6];
/// Fewer genes may be one programme, whose covariance would be taken for background.
pub const WHOLE_PANEL: usize = 200;
/// A truncated normal.
#[derive(Clone, Copy)]
pub struct AmountPrior {
    pub mean: f64,
    pub sd: f64,
    pub least: f64,
    pub most: f64,
}
const AS_IN_THEORY: AmountPrior = AmountPrior { mean: 1.0, sd: 0.4, least: 0.0, most: 2.0 };
/// Of the order of a share's square. The three patterns of spillover may offset each other.
const SPILLOVER_PRIOR: AmountPrior = AmountPrior { mean: 0.0, sd: 0.05, least: -0.3, most: 0.3 };
/// Genes of a module weigh in the depth together, so that may be several times what theory says.
/// The amounts of depth, of a wrong depth (a variance of its log), of background, of leftovers and of spillover. Past
/// the bounds lies some other structure that resembles the pattern.
pub const AMOUNT_PRIORS: [AmountPrior; 7] = [
    AmountPrior { most: 5.0, ..AS_IN_THEORY },
    AmountPrior { mean: 0.0, sd: 0.1, least: 0.0, most: 2.0 },
    AmountPrior { mean: 0.0, sd: 0.02, least: 0.0, most: 0.1 },
    AS_IN_THEORY,
    SPILLOVER_PRIOR,
    SPILLOVER_PRIOR,
    SPILLOVER_PRIOR,
];
/// What one cell type adds to the tissue's spillover, which is less sure to exist. A wide prior would take its programmes.
pub const DONOR_PRIOR: AmountPrior = AmountPrior { sd: 0.01, ..SPILLOVER_PRIOR };
/// The rarer types spill at the tissue's rate. The regression's time grows with the square of this number.
pub const MOST_DONORS: usize = 32;
/// The amounts are fitted to the pairs of this many genes, which hold the abundant ones and several markers of each type.
pub const TELLING_GENES: usize = 200;
/// If more genes than this all rise together in proportion to their slopes on depth, that is depth.
pub const LARGEST_PROGRAMME: usize = 30;
/// With fewer pairs that could show spillover or leftovers, a handful of true ones would be taken for it, so none is subtracted.
pub const LEAST_INFORMATIVE_PAIRS: f64 = 20.0;
/// The prior standard deviations of a gene's multipliers. A gene of a module weighs in the depth with its partners, so
/// perhaps doubly; the gene that made a depth wrong opposes the others; and transcripts of the cytoplasm spill more
/// than those of the nucleus.
pub const MULTIPLIER_SDS: [f64; 3] = [1.0, 1.0, 0.5];
/// The gene that dominated a normalisation opposes all others even if they hardly rise together. So the multipliers of
/// a wrong depth apply to this amount at least, which is an error of 5%.
pub const LEAST_WRONG_DEPTH: f64 = 0.0025;
/// The prior standard deviations of a section's spillover about the tissue's, and of a field's about its section's.
/// Spillover goes with the square of the share that is taken, so it easily differs severalfold.
pub const SPILLOVER_SCALE_SDS: [f64; 2] = [2.0, 0.7];
/// A field's scale is fitted to this many pairs. They hold those of the markers of a dozen types.
pub const SPILLOVER_PAIRS: usize = 1000;
/// The constants that give Cauchy's and Tukey's weights 95% efficiency (Holland and Welsch, 1977).
pub const CAUCHY: f64 = 2.385;
pub const BIWEIGHT: f64 = 4.685;
/// Reweighting steps, half with each.
pub const ROBUST_STEPS: usize = 8;
/// The relative error allowed for in an artefact, so that a pair must be about twice its artefact to be called.
pub const ARTEFACT_ERROR: f64 = 0.2;
/// The same where a pair falls short of its artefact, which may then be absent: two standard errors.
pub const SHORTFALL_ERROR: f64 = 0.5;
/// The same in one field, over which an artefact also varies with the cells' types.
pub const FIELD_ARTEFACT_ERROR: f64 = 0.5;

// ---- A field's regressions

/// The paper's kernel exp(−a(|s|² + |t|²) − b|s − t|²), with a mild fall towards the rim and one turn across a field.
pub const KERNEL_A: f64 = 0.1;
pub const KERNEL_B: f64 = 0.25;
/// The first prior mean square of an edge, which is that of a partial correlation near 0.2. It is then learned.
pub const FIRST_MEAN_SQUARE: f64 = 0.05;
/// Each degree of an edge's shape is first taken to have this share of the last one's variance.
pub const VARIANCE_BY_DEGREE: f64 = 0.25;
/// An edge is at least as strong as this partial correlation, and as two standard errors. Weaker ones look like no
/// edge, so that any share of the pairs could be said to have them.
pub const LEAST_STRENGTH: f64 = 0.1;
/// An edge is discounted if its mean square is below this share of the slab's, which holds the FDR in large fields.
pub const WEAK_SHARE: f64 = 0.4;
/// The shape and rate of the noise precision's vague gamma prior.
pub const NOISE_PRIOR: f64 = 0.01;
/// The first screening takes the terms up to quadratic. Cubic ones have too little prior variance to show an edge.
pub const SCREENED_TERMS: usize = 6;
/// A pair less probable than this is left out of the sweeps, which it would barely move.
pub const LEAST_ACTIVE: f64 = 0.01;
/// A log Bayes factor below this calls no edge, so it is not worth a pass over the cells to correct it by κ.
pub const LEAST_CHECKED: f64 = 1.0;
/// Sweeps in a round. The links are few and weakly correlated, so more change nothing.
pub const SWEEPS: usize = 3;
/// A round adds only the likeliest genes to a regression, since those explain most of the others away.
pub const MOST_NEW_LINKS: usize = 20;
/// The slab's variances must move by this share before the spectra are made again; less moves no Bayes factor.
pub const STALE_VARIANCES: f64 = 0.2;
/// A residual variance must move by this share before the unlikely genes are weighed again in its regression.
pub const STALE_RESIDUALS: f64 = 0.02;
/// The fit has converged when a round moves the likely edges' probabilities by less than this, on average.
pub const TOLERANCE: f64 = 0.02;
/// The prior is learned in this many rounds. Where edges are few it would go on wandering, and the edges with it.
pub const LEARNING_ROUNDS: usize = 3;
/// Fits converge in two to five rounds. In one that has not, a few edges are taking turns.
pub const MOST_ROUNDS: usize = 6;

// ---- Borrowing

/// The prior mean number of edges of a gene, which counts as one observation.
pub const EXPECTED_DEGREE: f64 = 2.0;
/// A log Bayes factor beyond this is certainty either way.
pub const MOST_EVIDENCE: f64 = 30.0;
/// The share of the latent variance that fields can have in common. With more, the overestimate of ρ costs false edges.
pub const SHARED_VARIANCE: f64 = 0.85;
/// However unanimous the other fields are, one field in twenty may differ, and its own data must be able to show it.
pub const MOST_PRIOR: f64 = 0.95;
/// Fields borrow for a pair that is this probable in one of them alone, or is worth checking in this share of them.
/// Among pairs that are no edges, few are either.
pub const PROMISING_PROBABILITY: f64 = 0.1;
pub const PROMISING_SHARE: f64 = 0.02;
/// Steps of the cavity iteration. The calls then agree with those of full expectation propagation.
pub const CAVITY_STEPS: usize = 10;
/// A step is divided by one plus this many times the other fields' hold on the cavity. With one, it can oscillate.
pub const CAVITY_DAMPING: f32 = 2.0;

// ---- The tissue's pairs

/// A gene's regressors at most. The rest are too weak to carry a chain.
pub const MOST_REGRESSORS: usize = 50;
/// Added to the variances as a share, so that two copies of a gene still leave each other a residual.
pub const COLLINEARITY_RIDGE: f64 = 1e-3;
/// A field's or a type's coefficients are drawn to the tissue's as by this many cells: they are expected to differ by 0.1.
pub const TISSUE_WEIGHT: f64 = 100.0;
/// The share of a residual that is taken for counting noise at most. Beyond it, its estimate is too rough to divide by.
pub const MOST_NOISE_SHARE: f64 = 0.9;
/// A chain's ends are weaker than each link by the other link's correlation. Above this one it looks like a module, and
/// counts only if it explains this share of its ends alone, which one gene of a module does not.
pub const MOST_CHAIN_CORRELATION: f64 = 0.8;
pub const SUFFICIENT_LEAK: f64 = 2.0 / 3.0;
/// A chain within one type leaks more than its links' pooled strengths say, at most as if in a twentieth of the cells.
pub const MOST_CONCENTRATION: f64 = 20.0;
/// The share of the error rate that all pairs have equally. So weighting at most doubles a pair's q-value.
pub const EQUAL_WEIGHT: f64 = 0.5;
/// The share of a pair's error rate that goes to edges in single fields. Their evidence is seldom marginal.
pub const LOCAL_WEIGHT: f64 = 0.1;
/// The shares of fields in which such a pair may be an edge, from a few to most.
pub const LOCAL_SHARES: [f64; 3] = [0.02, 0.15, 0.6];
/// A grid over the strengths and the shares of fields that a common edge may have. Its weights are learned.
pub const COMMON_STRENGTHS: [f64; 6] = [0.02, 0.04, 0.08, 0.16, 0.32, 0.64];
pub const COMMON_SHARES: [f64; 4] = [0.2, 0.5, 0.8, MOST_PRIOR];
/// The relative standard deviation about each strength, at which those of the grid just overlap.
pub const COMMON_SPREAD: f64 = 0.33;
/// Steps in which those weights are learned.
pub const EM_STEPS: usize = 12;
/// A usual difference in a partial correlation between patients. It sets their weights, on which no error rate rests.
pub const SLIDE_SD: f64 = 0.05;
