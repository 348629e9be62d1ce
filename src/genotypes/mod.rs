//! Where genotypes come from. Everything above sees them through [`Source`].

mod bed;
mod calls;
mod digits;
mod products;
mod sweep;

pub use calls::Calls;
pub use products::Field;
pub use sweep::Sweep;

use crate::error::Result;
use crate::runtime::Monitor;

/// A variant among the chosen samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The samples whose nearest whole number of copies of allele 1 is none, one and two.
    pub copies: [u32; 3],
    pub missing: u32,
    /// The mean number of copies among the samples with a call; zero if there are none.
    pub mean: f64,
    /// Their sum of squares about that mean.
    pub squares: f64,
}

/// The copies of allele 1 that some samples have of some variants.
pub trait Source: Send + Sync {
    fn samples(&self) -> usize;

    fn variants(&self) -> usize;

    fn summaries(&self, monitor: &Monitor) -> Result<Vec<Summary>>;

    /// Writes `(copies − centre) · factor` for each sample, or `missing`.
    fn decode(&self, variant: usize, centre: f64, factor: f64, missing: f64, target: &mut [f64]);

    /// The samples without a call.
    fn missing_rows(&self, variant: usize) -> Vec<usize>;

    /// The genotypes as packed calls, if that is what they are: those have integer kernels.
    fn calls(&self) -> Option<&Calls> {
        None
    }
}
