//! One interface to dense, sparse and packed matrices, whose columns it centres and scales on the fly.

mod adjusted;
mod blocks;
mod dense;
mod duplicates;
mod genotypes;
mod rounded;
mod sparse;
mod stacked;
mod subset;
#[cfg(test)]
mod tests;

pub use adjusted::Adjusted;
pub use blocks::{Block, Precision};
pub use dense::Dense;
pub use duplicates::duplicate_sets;
use faer::Mat;
pub use genotypes::Genotypes;
use rayon::prelude::*;
pub use sparse::Sparse;
pub use stacked::Stacked;
pub use subset::RowSubset;

use crate::error::Result;
use crate::numeric::simd::dot;
pub use crate::numeric::standardise::Moments;
use crate::runtime::Monitor;

/// An inner product, known to within `error`.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

/// Estimates the inner products of some standardised columns with one fixed vector, and appends them in order.
pub type Probe<'a> = Box<dyn Fn(&[usize], &mut Vec<Estimate>) + Sync + 'a>;

/// A matrix whose columns have mean zero and variance one, or are zero.
pub trait Matrix: Sync {
    fn rows(&self) -> usize;

    /// The moments of the columns as they are stored.
    fn moments(&self) -> &[Moments];

    /// Writes each of `columns` to the matching target.
    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]);

    /// Quick inner products with `vector`, from the narrowest form of the data.
    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a>;

    /// Xᵀ·block for `columns`, with a row for each.
    fn transpose_times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        blocks::transpose_times(self, columns, block.vectors, monitor)
    }

    /// X·block, where the block has a row for each of `columns`.
    fn times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        blocks::times(self, columns, block.vectors, monitor)
    }

    /// The rows and values of a column as it is stored, before centring and scaling, if it is stored sparsely.
    fn nonzeros(&self, _column: usize) -> Option<(&[i64], &[f64])> {
        None
    }

    /// The number of missing cells, which stand at their columns' means.
    fn imputed(&self) -> u64 {
        0
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.columns()).collect()
    }

    fn columns(&self) -> usize {
        self.moments().len()
    }
}

/// Neighbouring columns of a row-major matrix share a cache line, so columns are read this many at a time.
const BATCH: usize = 8;
/// The least number of matrix entries worth handing to another thread.
const TASK_ENTRIES: usize = 1 << 17;

impl dyn Matrix + '_ {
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

    /// The standardised `columns` side by side.
    pub fn to_dense(&self, columns: &[usize]) -> Mat<f64> {
        blocks::to_dense(self, columns)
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
