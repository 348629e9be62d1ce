//! One interface to dense, sparse and packed matrices, whose columns it centres and scales on the fly.

mod bed;
mod dense;
mod genotypes;
mod rounded;
mod sparse;
mod stacked;
mod twins;

pub use bed::{Counts, Panel};
pub use dense::Dense;
pub use genotypes::Genotypes;
use rayon::prelude::*;
pub use sparse::Sparse;
pub use stacked::Stacked;
pub use twins::twin_sets;

use crate::error::{Result, require};
use crate::numeric::simd::{axpy, dot};
use crate::runtime::Monitor;

/// A column's mean and standard deviation over the rows. A constant column has `sd` zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub mean: f64,
    pub sd: f64,
}

impl Moments {
    /// Spread that is mere rounding error on the mean counts as none.
    fn new(mean: f64, variance: f64) -> Self {
        let sd = variance.max(0.0).sqrt();
        Self { mean, sd: if sd > 4.0 * f64::EPSILON * mean.abs() { sd } else { 0.0 } }
    }

    /// The factor that standardises the centred column; zero if it is constant.
    #[inline]
    pub fn inverse_sd(&self) -> f64 {
        if self.sd > 0.0 { 1.0 / self.sd } else { 0.0 }
    }
}

/// An inner product, known to within `error`.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

/// Estimates the inner products of some standardised columns with one fixed vector, and appends them in order.
pub type Probe<'a> = Box<dyn Fn(&[usize], &mut Vec<Estimate>) + Sync + 'a>;

/// A matrix whose columns have mean zero and variance one, or are zero.
pub trait Design: Sync {
    fn rows(&self) -> usize;

    /// The moments of the columns as they are stored.
    fn moments(&self) -> &[Moments];

    /// Writes each of `columns` to the matching target.
    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]);

    /// Quick inner products with `vector`, from the narrowest form of the data.
    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a>;

    fn columns(&self) -> usize {
        self.moments().len()
    }
}

/// Neighbouring columns of a row-major matrix share a cache line, so columns are read this many at a time.
const BATCH: usize = 8;
/// The least number of matrix entries worth handing to another thread.
const TASK_ENTRIES: usize = 1 << 17;

impl dyn Design + '_ {
    /// Copies of the standardised `columns`.
    pub fn gather(&self, columns: &[usize]) -> Vec<Vec<f64>> {
        let batches = columns.par_chunks(BATCH).with_min_len(self.batches_per_task());
        let copies = batches.flat_map_iter(|batch| {
            let mut copies: Vec<_> = batch.iter().map(|_| vec![0.0; self.rows()]).collect();
            self.fill(batch, &mut copies.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>());
            copies
        });
        copies.collect()
    }

    /// `summary` of each of the standardised `columns`, without keeping them.
    pub fn summarise<T: Send>(
        &self,
        columns: &[usize],
        monitor: &Monitor,
        summary: impl Fn(&[f64]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let rows = self.rows();
        let batches = columns.par_chunks(BATCH).with_min_len(self.batches_per_task());
        let summaries = batches.map_init(Vec::new, |buffer, batch| {
            monitor.check()?;
            buffer.resize(rows * batch.len(), 0.0);
            self.fill(batch, &mut buffer.chunks_mut(rows).collect::<Vec<_>>());
            Ok(buffer.chunks(rows).map(&summary).collect::<Vec<_>>())
        });
        Ok(summaries.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The exact inner products of `columns` with `vector`.
    pub fn products(&self, columns: &[usize], vector: &[f64], monitor: &Monitor) -> Result<Vec<f64>> {
        self.summarise(columns, monitor, |column| dot(column, vector))
    }

    /// Σ effect · column, for columns that are centred but keep their units.
    pub fn centred_sum(&self, columns: &[usize], effects: &[f64], monitor: &Monitor) -> Result<Vec<f64>> {
        require(columns.iter().all(|&column| column < self.columns()), "a column is past the end of the matrix")?;
        let (mut sums, mut values) = (vec![0.0; self.rows()], vec![0.0; self.rows()]);
        for (&column, effect) in columns.iter().zip(effects) {
            monitor.check()?;
            self.fill(&[column], &mut [&mut values]);
            axpy(&mut sums, effect * self.moments()[column].sd, &values);
        }
        Ok(sums)
    }

    /// What `choose` makes of each column's estimated product with `vector`, over `subset` or else all columns.
    pub fn sweep<T: Send>(
        &self,
        vector: &[f64],
        subset: Option<&[usize]>,
        monitor: &Monitor,
        choose: impl Fn(usize, Estimate) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let (probe, count) = (self.probe(vector), subset.map_or(self.columns(), <[usize]>::len));
        let task = (8 * TASK_ENTRIES / self.rows()).clamp(1, 1024);
        let tasks = (0..count.div_ceil(task)).into_par_iter();
        let chosen = tasks.map_init(<(Vec<_>, Vec<_>)>::default, |(columns, estimates), number| {
            monitor.check()?;
            let places = number * task..count.min((number + 1) * task);
            columns.clear();
            match subset {
                Some(subset) => columns.extend_from_slice(&subset[places]),
                None => columns.extend(places),
            }
            probe(columns, estimates);
            let pairs = columns.iter().zip(estimates.drain(..));
            Ok(pairs.filter_map(|(&column, estimate)| choose(column, estimate)).collect::<Vec<_>>())
        });
        Ok(chosen.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn batches_per_task(&self) -> usize {
        TASK_ENTRIES.div_ceil(BATCH * self.rows())
    }
}

#[cfg(test)]
mod tests {
    use faer::MatRef;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn estimates_keep_their_error_bound(
            values in prop::collection::vec(-1e3..1e3f64, 160),
            vector in prop::collection::vec(-1.0..1.0f64, 16),
            row_major: bool,
        ) {
            let monitor = Monitor::default();
            let matrix = match row_major {
                true => MatRef::from_row_major_slice(&values, 16, 10),
                false => MatRef::from_column_major_slice(&values, 16, 10),
            };
            let design: &dyn Design = &Dense::new(matrix, true, &monitor).unwrap();
            let exact = design.products(&Vec::from_iter(0..10), &vector, &monitor).unwrap();
            let estimates = design.sweep(&vector, None, &monitor, |_, estimate| Some(estimate)).unwrap();
            for (Estimate { value, error }, exact) in estimates.into_iter().zip(exact) {
                prop_assert!((value - exact).abs() <= error && error < 0.2);
            }
        }
    }
}
