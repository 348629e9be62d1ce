//! A matrix in compressed sparse columns.

use faer::{ColRef, Mat};
use rayon::prelude::*;

use super::{Block, Estimate, Matrix, Moments, Probe};
use crate::error::{Result, require};
use crate::numeric::simd::{dot, sum};
use crate::runtime::Monitor;

pub struct Sparse<'a> {
    rows: usize,
    starts: &'a [i64],
    row_numbers: &'a [i64],
    values: &'a [f64],
    moments: Vec<Moments>,
}

impl<'a> Sparse<'a> {
    /// Column j holds `values[starts[j]..starts[j + 1]]`, at rows that are not repeated.
    pub fn new(rows: usize, starts: &'a [i64], row_numbers: &'a [i64], values: &'a [f64]) -> Result<Self> {
        let consistent = starts.first() == Some(&0)
            && starts.is_sorted()
            && starts.last().is_some_and(|&end| end as usize <= values.len().min(row_numbers.len()))
            && row_numbers.iter().all(|&row| (row as usize) < rows);
        require(consistent, "the sparse matrix's indices are inconsistent; rebuild it")?;
        let count = rows as f64;
        let moments = starts.windows(2).map(|span| {
            let stored = &values[span[0] as usize..span[1] as usize];
            let mean = sum(stored) / count;
            let squares: f64 = stored.iter().map(|value| (value - mean).powi(2)).sum();
            let constant = stored.len() == rows && stored.iter().all(|&value| value == stored[0]);
            let variance = (squares + (count - stored.len() as f64) * mean * mean) / count;
            Moments::new(mean, if constant { 0.0 } else { variance })
        });
        Ok(Self { rows, starts, row_numbers, values, moments: moments.collect() })
    }

    fn entries(&self, column: usize) -> impl Iterator<Item = (usize, f64)> {
        (self.starts[column] as usize..self.starts[column + 1] as usize)
            .map(|entry| (self.row_numbers[entry] as usize, self.values[entry]))
    }
}

impl Matrix for Sparse<'_> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        for (&column, target) in columns.iter().zip(targets) {
            let (mean, factor) = (self.moments[column].mean, self.moments[column].inverse_sd());
            target.fill(-mean * factor);
            self.entries(column).for_each(|(row, value)| target[row] = (value - mean) * factor);
        }
    }

    fn nonzeros(&self, column: usize) -> Option<(&[i64], &[f64])> {
        let span = self.starts[column] as usize..self.starts[column + 1] as usize;
        Some((&self.row_numbers[span.clone()], &self.values[span]))
    }

    fn transpose_times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let totals: Vec<f64> = block.vectors.col_iter().map(|vector| vector.sum()).collect();
        let rows = columns.par_iter().map(|&column| {
            let moments = self.moments[column];
            let product = |(vector, total): (ColRef<f64>, &f64)| {
                let product: f64 = self.entries(column).map(|(row, value)| value * vector[row]).sum();
                (product - moments.mean * total) * moments.inverse_sd()
            };
            monitor.check().map(|()| block.vectors.col_iter().zip(&totals).map(product).collect::<Vec<_>>())
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        Ok(Mat::from_fn(columns.len(), totals.len(), |j, k| rows[j][k]))
    }

    fn times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let mut sums = Mat::zeros(self.rows, block.vectors.ncols());
        for (k, effects) in block.vectors.col_iter().enumerate() {
            monitor.check()?;
            let (sums, mut shift) = (sums.col_as_slice_mut(k), 0.0);
            for (&column, effect) in columns.iter().zip(effects.iter()) {
                let slope = effect * self.moments[column].inverse_sd();
                self.entries(column).for_each(|(row, value)| sums[row] += slope * value);
                shift += slope * self.moments[column].mean;
            }
            sums.iter_mut().for_each(|sum| *sum -= shift);
        }
        Ok(sums)
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let (total, rounding) = (sum(vector), 1e-12 * (dot(vector, vector) * self.rows as f64).sqrt());
        let estimate = move |column: usize| {
            let (mean, factor) = (self.moments[column].mean, self.moments[column].inverse_sd());
            let product: f64 = self.entries(column).map(|(row, value)| value * vector[row]).sum();
            Estimate { value: (product - mean * total) * factor, error: rounding * (1.0 + mean.abs() * factor) }
        };
        Box::new(move |columns, estimates| estimates.extend(columns.iter().copied().map(estimate)))
    }
}
