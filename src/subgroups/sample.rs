//! The rows of one rough group, standardised.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::settings::BEYOND_BULK;
use super::ties::ROUNDING;
use crate::numeric::simd::{axpy, largest_magnitude};
use crate::numeric::standardise::{Moments, standardise};
use crate::numeric::stats;

/// A column-major design: the rough columns, then the intercept's, then the sparse ones.
#[derive(Clone, Debug)]
pub struct Sample {
    values: Vec<f64>,
    pub response: Vec<f64>,
    /// Each row's likelihood as an outlier: their share, times a standard Cauchy density.
    pub outlier_densities: Vec<f64>,
    /// The column, row and true value of each cell that is clipped.
    wild: Vec<(usize, usize, f64)>,
    /// The number of rough columns (q), which is also the position of the intercept's column.
    pub rough: usize,
    /// No fit may claim a smaller noise variance.
    pub least_variance: f64,
}

/// What [`Sample::standardised`] subtracted and divided by.
#[derive(Clone, Debug)]
pub struct Units {
    columns: Vec<Moments>,
    /// For each column, the least and the largest value that is not wild.
    pub bounds: Vec<[f64; 2]>,
    intercept: usize,
    response_centre: f64,
    pub response_scale: f64,
}

/// An exact fit has no likelihood, so the noise is taken to be at least a millionth of the response's spread.
const LEAST_VARIANCE: f64 = 1e-12;

/// No standardised value is larger, which keeps its powers finite.
const LARGEST: f64 = 1e30;

const UNBOUNDED: [f64; 2] = [f64::MIN, f64::MAX];

impl Sample {
    /// A design as it is, from its columns laid end to end.
    #[cfg(test)]
    pub fn new(values: Vec<f64>, response: Vec<f64>, rough: usize) -> Self {
        Self {
            values,
            response,
            outlier_densities: Vec::new(),
            wild: Vec::new(),
            rough,
            least_variance: LEAST_VARIANCE,
        }
    }

    /// The given rows, with the columns `rough` and `sparse` of `matrix` centred and scaled.
    ///
    /// With `clips`, wild values are drawn in first, so that no row has the leverage to steer a fit.
    pub fn standardised(
        matrix: MatRef<f64>,
        response: &[f64],
        rows: &[usize],
        rough: &[usize],
        sparse: &[usize],
        clips: bool,
    ) -> (Self, Units) {
        let sources: Vec<_> = rough.iter().map(Some).chain([None]).chain(sparse.iter().map(Some)).collect();
        let mut values = vec![1.0; rows.len() * sources.len()];
        let fill = |(column, source): (&mut [f64], &Option<&usize>)| {
            let Some(&source) = *source else { return (Moments { mean: 0.0, sd: 1.0 }, (UNBOUNDED, Vec::new())) };
            column.iter_mut().zip(rows).for_each(|(value, &row)| *value = matrix[(row, source)]);
            let bounds = if clips { tame_bounds(column) } else { UNBOUNDED };
            let wild = column.iter_mut().enumerate().filter(|(_, value)| !(bounds[0]..=bounds[1]).contains(*value));
            let wild: Vec<_> =
                wild.map(|(row, value)| (row, std::mem::replace(value, value.clamp(bounds[0], bounds[1])))).collect();
            (standardise(column), (bounds, wild))
        };
        let (columns, (bounds, wild)): (Vec<_>, (Vec<_>, Vec<_>)) =
            values.par_chunks_mut(rows.len()).zip(&sources).map(fill).unzip();
        let wild = wild.into_iter().zip(&columns).enumerate().flat_map(|(j, (cells, column))| {
            let standardised = |value: f64| ((value - column.mean) * column.inverse_sd()).clamp(-LARGEST, LARGEST);
            cells.into_iter().map(move |(row, value)| (j, row, standardised(value)))
        });
        let wild = wild.collect();

        let mut response: Vec<f64> = rows.iter().map(|&row| response[row]).collect();
        let response_centre = stats::median(&mut response.clone());
        response.iter_mut().for_each(|value| *value -= response_centre);
        // A robust scale keeps a wild value from flattening the rest; its floor keeps that value's square finite.
        let spread = stats::robust_scale(&response).max(largest_magnitude(&response) / LARGEST);
        let response_scale = if spread >= f64::MIN_POSITIVE { spread } else { 1.0 };
        response.iter_mut().for_each(|value| *value /= response_scale);

        // Otherwise each value of a rounded response, such as a score from 1 to 5, is a subgroup without noise.
        let least_variance = (0.5 * resolution(&response)).powi(2).max(LEAST_VARIANCE);
        let units = Units { columns, bounds, intercept: rough.len(), response_centre, response_scale };
        let outlier_densities = outlier_densities(&response);
        (Self { values, response, outlier_densities, wild, rough: rough.len(), least_variance }, units)
    }

    pub fn set_response(&mut self, response: Vec<f64>) {
        (self.outlier_densities, self.response) = (outlier_densities(&response), response);
    }

    /// Gives the clipped cells of the `chosen` columns their true values.
    pub fn restore_wild(&mut self, chosen: impl Fn(usize) -> bool) {
        for &(j, row, value) in self.wild.iter().filter(|cell| chosen(cell.0)) {
            self.values[j * self.response.len() + row] = value;
        }
    }

    /// The sample with `column` as a first rough column, and again as a last sparse one.
    pub fn between(&self, column: &[f64]) -> Self {
        let values = [column, &self.values, column].concat();
        Self { rough: self.rough + 1, ..self.with(values, self.response.clone()) }
    }

    fn with(&self, values: Vec<f64>, response: Vec<f64>) -> Self {
        Self { values, outlier_densities: outlier_densities(&response), response, wild: Vec::new(), ..*self }
    }

    /// The given rows, in that order.
    pub fn select(&self, rows: &[usize]) -> Self {
        let mut values = Vec::with_capacity(rows.len() * self.width());
        for column in self.values.chunks(self.rows()) {
            values.extend(rows.iter().map(|&row| column[row]));
        }
        self.with(values, rows.iter().map(|&row| self.response[row]).collect())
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

    /// The positions of all columns but the intercept's.
    pub fn features(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.rough).chain(self.sparse())
    }

    /// The share of rows that are no outliers.
    pub fn inlier_share(&self) -> f64 {
        1.0 - outlier_share(self.rows())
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

    pub fn residuals(&self, terms: &[(usize, f64)]) -> Vec<f64> {
        let mut residuals = self.response.clone();
        terms.iter().for_each(|&(j, coefficient)| axpy(&mut residuals, -coefficient, self.column(j)));
        residuals
    }
}

impl Units {
    /// What a unit coefficient of standardised column `j` is as a slope of the user's column.
    pub fn in_slope(&self, j: usize) -> f64 {
        self.columns[j].inverse_sd()
    }

    /// What it adds to the intercept of the user's columns.
    pub fn in_intercept(&self, j: usize) -> f64 {
        f64::from(j == self.intercept) - self.columns[j].mean * self.in_slope(j)
    }

    /// The coefficient of each of the user's columns in a combination of standardised ones.
    pub fn restore(&self, terms: &[(usize, f64)]) -> Vec<f64> {
        let mut restored = vec![0.0; self.columns.len()];
        terms.iter().for_each(|&(j, coefficient)| restored[j] = coefficient * self.in_slope(j));
        restored[self.intercept] = terms.iter().map(|&(j, coefficient)| coefficient * self.in_intercept(j)).sum();
        restored
    }

    /// The same for a fit of the standardised response.
    pub fn restore_fit(&self, terms: &[(usize, f64)]) -> Vec<f64> {
        let mut restored: Vec<f64> = self.restore(terms).iter().map(|value| value * self.response_scale).collect();
        restored[self.intercept] += self.response_centre;
        restored
    }
}

/// Laplace's rule of succession for what has not been seen. An estimated share could swallow a subgroup, and a fixed
/// one would cut off the errors' tails however many rows there are.
fn outlier_share(rows: usize) -> f64 {
    (rows as f64 + 2.0).recip()
}

fn outlier_densities(response: &[f64]) -> Vec<f64> {
    let peak = outlier_share(response.len()) / std::f64::consts::PI;
    response.iter().map(|value| peak / (1.0 + value * value)).collect()
}

/// A value is wild if it lies further from the bulk than the bulk is wide.
fn tame_bounds(column: &[f64]) -> [f64; 2] {
    let (mut sorted, beyond) = (column.to_vec(), (BEYOND_BULK * column.len() as f64).ceil() as usize);
    let [low, high] =
        [beyond, column.len() - 1 - beyond].map(|at| *sorted.select_nth_unstable_by(at, f64::total_cmp).1);
    // A bulk that is constant, as in a rare indicator, has no width to judge by.
    let is_measured = Moments::new(low, (high - low).powi(2)).sd > 0.0 && low < high;
    if is_measured { [2.0 * low - high, 2.0 * high - low] } else { UNBOUNDED }
}

/// How coarsely a response of unit spread is recorded; zero if all its values are equal.
fn resolution(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let steps = sorted.windows(2).map(|pair| pair[1] - pair[0]).filter(|&step| step > ROUNDING);
    steps.reduce(f64::min).unwrap_or(0.0)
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
