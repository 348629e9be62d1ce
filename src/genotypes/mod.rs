//! Where genotypes come from. Everything above sees them through [`Source`].

mod bed;
mod calls;
mod digits;
mod dosages;
mod products;
mod sweep;
pub mod vcf;

pub use calls::Calls;
pub use dosages::{Dosages, encode, round_to_calls};
pub use products::Field;
use rayon::prelude::*;
pub use sweep::Sweep;

use crate::error::Result;
use crate::runtime::Monitor;

/// Variants are handed to threads this many at a time.
const TASK: usize = 128;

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
pub enum Source<'a> {
    Calls(Calls<'a>),
    Dosages(Dosages<'a>),
}

macro_rules! either {
    ($source:expr, $($call:tt)+) => {
        match $source {
            Source::Calls(calls) => calls.$($call)+,
            Source::Dosages(dosages) => dosages.$($call)+,
        }
    };
}

impl Source<'_> {
    pub fn samples(&self) -> usize {
        either!(self, samples())
    }

    pub fn variants(&self) -> usize {
        either!(self, variants.len())
    }

    /// Writes `(copies − centre) · factor` for each sample, or `missing`.
    pub fn decode(&self, variant: usize, centre: f64, factor: f64, missing: f64, target: &mut [f64]) {
        either!(self, decode(variant, centre, factor, missing, target))
    }

    /// The samples without a call.
    pub fn missing_rows(&self, variant: usize) -> Vec<usize> {
        either!(self, missing_rows(variant))
    }

    pub fn summaries(&self, monitor: &Monitor) -> Result<Vec<Summary>> {
        let mut summaries = vec![Summary::default(); self.variants()];
        summaries.par_chunks_mut(TASK).enumerate().try_for_each(|(task, summaries)| {
            (task * TASK..).zip(summaries).for_each(|(variant, summary)| *summary = either!(self, summary(variant)));
            monitor.check()
        })?;
        Ok(summaries)
    }

    /// For each sample, the variants at which it has no value.
    pub fn missing_by_sample(&self, monitor: &Monitor) -> Result<Vec<i64>> {
        let zeros = || vec![0; self.samples()];
        let parts = (0..self.variants()).into_par_iter().with_min_len(TASK).try_fold(zeros, |mut counts, variant| {
            self.missing_rows(variant).into_iter().for_each(|row| counts[row] += 1);
            monitor.check().map(|()| counts)
        });
        parts.try_reduce(zeros, |some, more| Ok(some.iter().zip(more).map(|(some, more)| some + more).collect()))
    }
}
