//! A matrix in compressed sparse columns.

use super::{Design, Estimate, Moments, Probe};
use crate::error::{Result, require};
use crate::numeric::simd::{dot, sum};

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

impl Design for Sparse<'_> {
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
