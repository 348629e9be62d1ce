//! The values of a working column, held once however many folds and quantiles use them.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use rayon::prelude::*;

use super::narrow::Narrow;
use crate::matrix::Matrix;
use crate::numeric::simd::{add_combination, dot, vectorized};
use crate::numeric::stats::median;
use crate::quantile::settings::{LEAST_SPARSE_ROWS, SPARSE_RATIO, TASK_ENTRIES};

/// A standardised column less `offset`, which the intercept takes up.
#[derive(Debug, Default)]
pub struct Values {
    /// For a sparse column, the rows that `stored` belongs to, ascending.
    pub rows: Option<Vec<usize>>,
    pub stored: Vec<f64>,
    /// Zero for a dense column.
    pub offset: f64,
    narrow: OnceLock<Narrow>,
}

impl Values {
    /// Sparse if nearly all rows share a value, as in an indicator or a rare variant.
    pub fn new(values: Vec<f64>) -> Self {
        if values.len() >= LEAST_SPARSE_ROWS {
            let offset = median(&mut Vec::from_iter(values.iter().copied().step_by(values.len() / 8)));
            let most = values.len() / SPARSE_RATIO;
            let differing = |values: &[f64]| values.iter().filter(|&&value| value != offset).count();
            let mut rows = Vec::new();
            for (number, stretch) in values.chunks(64).enumerate() {
                if differing(stretch) > 0 {
                    rows.extend((0..stretch.len()).filter(|&at| stretch[at] != offset).map(|at| 64 * number + at));
                }
                if rows.len() > most {
                    return Self::dense(values);
                }
            }
            let stored = rows.iter().map(|&row| values[row] - offset).collect();
            return Self { rows: Some(rows), stored, offset, ..Self::default() };
        }
        Self::dense(values)
    }

    pub fn dense(stored: Vec<f64>) -> Self {
        Self { stored, ..Self::default() }
    }

    #[inline]
    pub fn at(&self, row: usize) -> f64 {
        match &self.rows {
            None => self.stored[row],
            Some(rows) => rows.binary_search(&row).map_or(0.0, |at| self.stored[at]),
        }
    }

    pub fn dot(&self, vector: &[f64]) -> f64 {
        match &self.rows {
            None => dot(&self.stored, vector),
            Some(rows) => rows.iter().zip(&self.stored).map(|(&row, value)| value * vector[row]).sum(),
        }
    }

    /// Adds `term` of each stored value to its row of `sums`.
    #[inline]
    pub fn add_to(&self, sums: &mut [f64], term: impl Fn(f64) -> f64) {
        match &self.rows {
            None => vectorized(
                #[inline(always)]
                move || sums.iter_mut().zip(&self.stored).for_each(|(sum, &value)| *sum += term(value)),
            ),
            Some(rows) => rows.iter().zip(&self.stored).for_each(|(&row, &value)| sums[row] += term(value)),
        }
    }

    /// What `read` makes of all `count` values. `zeros` is room to spread them in, which may start empty.
    pub fn expanded<T>(&self, count: usize, zeros: &mut Vec<f64>, read: impl FnOnce(&[f64]) -> T) -> T {
        let Some(rows) = &self.rows else { return read(&self.stored) };
        zeros.resize(count, 0.0);
        self.add_to(zeros, |value| value);
        let result = read(zeros);
        rows.iter().for_each(|&row| zeros[row] = 0.0);
        result
    }

    pub fn narrow(&self) -> &Narrow {
        self.narrow.get().unwrap_or_else(|| {
            // A thread that runs out of memory halts, which it must not do while others wait for it.
            let narrow = Narrow::new(self);
            self.narrow.get_or_init(|| narrow)
        })
    }
}

/// `start` + Σ factor · values, for each of so many `rows`.
pub fn combination<'a>(rows: usize, start: f64, terms: impl Iterator<Item = (f64, &'a Values)>) -> Vec<f64> {
    const TILE: usize = 1024;
    let used = terms.filter(|(factor, _)| *factor != 0.0);
    let (dense, sparse): (Vec<_>, Vec<_>) = used.partition(|(_, values)| values.rows.is_none());
    let mut sums = vec![start; rows];
    let tiles = sums.par_chunks_mut(TILE).with_min_len(TASK_ENTRIES.div_ceil(TILE * dense.len().max(1)));
    tiles.enumerate().for_each(|(tile, sums)| {
        add_combination(sums, dense.iter().map(|&(factor, values)| (factor, &values.stored[tile * TILE..])));
    });
    sparse.iter().for_each(|&(factor, values)| values.add_to(&mut sums, |value| factor * value));
    sums
}

/// The columns that some solver holds.
pub struct SharedValues(Mutex<Vec<Weak<Values>>>);

impl SharedValues {
    pub fn new(matrix: &dyn Matrix) -> Self {
        Self(Mutex::new((0..matrix.columns()).map(|_| Weak::new()).collect()))
    }

    pub fn get(&self, matrix: &dyn Matrix, columns: &[usize]) -> Vec<Arc<Values>> {
        let held = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let batches = columns.par_chunks(8).with_min_len(TASK_ENTRIES.div_ceil(8 * matrix.rows()));
        let values = batches.flat_map_iter(|batch| {
            let found: Vec<_> = batch.iter().map(|&column| held()[column].upgrade()).collect();
            let missing = batch.iter().zip(&found).filter(|(_, found)| found.is_none());
            let mut read = matrix.gather(&Vec::from_iter(missing.map(|(column, _)| *column))).into_iter();
            batch.iter().zip(found).filter_map(move |(&column, found)| {
                found.or_else(|| {
                    // Another thread may have read the same column meanwhile.
                    let (values, mut held) = (Arc::new(Values::new(read.next()?)), held());
                    let values = held[column].upgrade().unwrap_or(values);
                    held[column] = Arc::downgrade(&values);
                    Some(values)
                })
            })
        });
        values.collect()
    }
}
