//! The rows of one rough group, standardised.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::settings::TIE_WIDTH;
use crate::numeric::simd::{axpy, largest_magnitude};
use crate::numeric::standardise::{Moments, standardise};
use crate::numeric::stats;

/// A column-major design: the rough columns, then the intercept's, then the sparse ones.
#[derive(Clone, Debug)]
pub struct Sample {
    values: Vec<f64>,
    pub response: Vec<f64>,
    /// The number of rough columns (q), which is also the position of the intercept's column.
    pub rough: usize,
    /// No fit may claim a smaller noise variance.
    pub least_variance: f64,
}

/// What [`Sample::standardised`] subtracted and divided by.
#[derive(Clone, Debug)]
pub struct Units {
    columns: Vec<Moments>,
    intercept: usize,
    response_centre: f64,
    pub response_scale: f64,
}

/// An exact fit has no likelihood, so the noise is taken to be at least a millionth of the response's spread.
const LEAST_VARIANCE: f64 = 1e-12;

impl Sample {
    /// A design as it is, from its columns laid end to end.
    #[cfg(test)]
    pub fn new(values: Vec<f64>, response: Vec<f64>, rough: usize) -> Self {
        Self { values, response, rough, least_variance: LEAST_VARIANCE }
    }

    /// The given rows, with the columns `rough` and `sparse` of `matrix` centred and scaled.
    pub fn standardised(
        matrix: MatRef<f64>,
        response: &[f64],
        rows: &[usize],
        rough: &[usize],
        sparse: &[usize],
    ) -> (Self, Units) {
        let sources: Vec<_> = rough.iter().map(Some).chain([None]).chain(sparse.iter().map(Some)).collect();
        let mut values = vec![1.0; rows.len() * sources.len()];
        let fill = |(column, source): (&mut [f64], &Option<&usize>)| {
            let Some(&source) = *source else { return Moments { mean: 0.0, sd: 1.0 } };
            column.iter_mut().zip(rows).for_each(|(value, &row)| *value = matrix[(row, source)]);
            standardise(column)
        };
        let columns = values.par_chunks_mut(rows.len()).zip(&sources).map(fill).collect();

        let mut response: Vec<f64> = rows.iter().map(|&row| response[row]).collect();
        let response_centre = stats::median(&mut response.clone());
        response.iter_mut().for_each(|value| *value -= response_centre);
        // A robust scale keeps a wild value from flattening the rest; its floor keeps that value's square finite.
        let spread = stats::robust_scale(&response).max(1e-30 * largest_magnitude(&response));
        let response_scale = if spread >= f64::MIN_POSITIVE { spread } else { 1.0 };
        response.iter_mut().for_each(|value| *value /= response_scale);

        // Otherwise each value of a rounded response, such as a score from 1 to 5, is a subgroup without noise.
        let least_variance = (0.5 * resolution(&response)).powi(2).max(LEAST_VARIANCE);
        let units = Units { columns, intercept: rough.len(), response_centre, response_scale };
        (Self { values, response, rough: rough.len(), least_variance }, units)
    }

    /// The given rows, in that order.
    pub fn select(&self, rows: &[usize]) -> Self {
        let mut values = Vec::with_capacity(rows.len() * self.width());
        for column in self.values.chunks(self.rows()) {
            values.extend(rows.iter().map(|&row| column[row]));
        }
        Self { values, response: rows.iter().map(|&row| self.response[row]).collect(), ..*self }
    }

    /// Each row times its factor, the intercept's column and the response included.
    pub fn scaled(mut self, factors: &[f64]) -> Self {
        for column in self.values.chunks_mut(factors.len()).chain([&mut self.response[..]]) {
            column.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
        self
    }

    pub fn rows(&self) -> usize {
        self.response.len()
    }

    pub fn width(&self) -> usize {
        self.values.len() / self.rows()
    }

    /// The positions of the sparse columns.
    pub fn sparse(&self) -> Range<usize> {
        self.rough + 1..self.width()
    }

    #[inline]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.values[j * self.rows()..][..self.rows()]
    }

    pub fn columns(&self, positions: impl IntoIterator<Item = usize>) -> Vec<&[f64]> {
        positions.into_iter().map(|j| self.column(j)).collect()
    }

    /// The sum of the columns in `terms`, each times its coefficient.
    pub fn combine(&self, terms: impl IntoIterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut sum = vec![0.0; self.rows()];
        terms.into_iter().for_each(|(j, coefficient)| axpy(&mut sum, coefficient, self.column(j)));
        sum
    }
}

impl Units {
    /// Coefficients of the standardised design, in the user's units.
    pub fn restore(&self, coefficients: &[f64]) -> Vec<f64> {
        let rescale = |(coefficient, column): (&f64, &Moments)| coefficient * column.inverse_sd() * self.response_scale;
        let mut restored: Vec<f64> = coefficients.iter().zip(&self.columns).map(rescale).collect();
        let shift: f64 = restored.iter().zip(&self.columns).map(|(slope, column)| slope * column.mean).sum();
        restored[self.intercept] += self.response_centre - shift;
        restored
    }
}

/// How coarsely a response of unit spread is recorded; zero if all its values are equal.
fn resolution(values: &[f64]) -> f64 {
    /// Smaller steps are the rounding error of equal values.
    const ROUNDING: f64 = 1e-9;
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let steps = sorted.windows(2).map(|pair| pair[1] - pair[0]).filter(|&step| step > ROUNDING);
    let ties = sorted.chunk_by(|a, b| b - a <= ROUNDING).map(|run| run.len() - 1).max().unwrap_or(0);
    steps.reduce(f64::min).map_or(0.0, |step| step.max(TIE_WIDTH * ties as f64 / values.len() as f64))
}

/// The position of the largest score; the first of equals.
pub fn position_of_largest(scores: impl IntoIterator<Item = f64>) -> usize {
    let larger = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    scores.into_iter().enumerate().fold((0, f64::NEG_INFINITY), larger).0
}

/// The `count` items with the largest scores, largest first.
pub fn leading(scored: impl IntoIterator<Item = (usize, f64)>, count: usize) -> Vec<usize> {
    let mut scored: Vec<_> = scored.into_iter().collect();
    let order = |a: &(usize, f64), b: &(usize, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if count < scored.len() {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
    scored.into_iter().map(|(item, _)| item).collect()
}

/// Labels `0..count` that cut the rows into equal parts by their scores.
pub fn quantile_labels(scores: &[f64], count: usize) -> Vec<usize> {
    let mut labels = vec![0; scores.len()];
    for (rank, row) in leading(scores.iter().copied().enumerate(), scores.len()).into_iter().enumerate() {
        labels[row] = rank * count / scores.len();
    }
    labels
}
