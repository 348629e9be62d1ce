//! The tuned constants of fine-mapping, each with its source or reason.

/// The prior variances of an effect, in squared standard errors: from barely visible to overwhelming, all equally likely.
pub const SLABS: [f64; 5] = [4.0, 16.0, 64.0, 256.0, 1024.0];
/// A signal covers the columns whose squared correlation with its lead reaches this. Below it, PLINK's clumping and
/// most catalogues count variants as independent.
pub const LINKED: f64 = 0.1;
/// A lead is examined exactly if its approximate log odds reach this. The approximation is seldom further out.
pub const PROMISING: f64 = -3.0;
/// The strongest columns of a chromosome whose tails are corrected before one is chosen as a lead.
pub const CONTENDERS: usize = 64;
/// The fewest and most columns of a signal that get exact variances under the polygenic model.
pub const EXACT_COLUMNS: (usize, usize) = (8, 32);
/// Columns with a smaller share of a signal than this do not change it.
pub const NEGLIGIBLE_SHARE: f64 = 1e-4;
/// Each round finds at most one further signal on each chromosome. susieR allows ten.
pub const MOST_ROUNDS: usize = 30;
/// The signs of up to this many carriers say too little: those of 25 barely reach genome-wide significance even when
/// all agree. Their ranks are used too.
pub const FEW_CARRIERS: f64 = 50.0;
/// The most of all signals that a prior's columns may be expected to hold, so that others can still be found.
pub const MOST_PRIOR_SHARE: f64 = 0.9;
