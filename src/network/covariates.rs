//! What is regressed out of a field's genes: depth, cell type and a spatial trend.

use faer::{Accum, Mat, MatMut, MatRef};

use super::basis::{Axes, Point, unit_square};
use crate::error::Result;
use crate::numeric::linalg::{multiply, product};
use crate::numeric::simd::{axpy, dot};
use crate::runtime::Monitor;

const MOST_TREND_DEGREE: usize = 12;
/// The search for the trend's degree ends after this many degrees that bring nothing.
const PATIENCE: usize = 3;
/// In a gene with heavier tails than this, one cell in a corner passes for a trend.
const MOST_KURTOSIS: f64 = 20.0;

/// Orthonormal columns with a row for each cell.
pub struct Covariates {
    cells: usize,
    columns: Vec<f64>,
}

impl Covariates {
    pub fn none(cells: usize) -> Self {
        Self { cells, columns: Vec::new() }
    }

    /// An intercept, log depth and its square, and for each type an intercept and a slope on log depth.
    pub fn of_cells(
        cells: usize,
        depths: Option<Vec<f64>>,
        types: Option<Vec<usize>>,
        monitor: &Monitor,
    ) -> Result<Self> {
        let mut covariates = Self::none(cells);
        covariates.add(vec![1.0; cells]);
        let logs: Option<Vec<f64>> = depths.map(|depths| depths.iter().map(|depth| (depth / depths[0]).ln()).collect());
        if let Some(logs) = &logs {
            covariates.add(logs.clone());
            covariates.add(logs.iter().map(|log| log * log).collect());
        }
        let types = types.unwrap_or_default();
        let mut present = types.clone();
        present.sort_unstable();
        present.dedup();
        for kind in present {
            monitor.check()?;
            let indicator: Vec<f64> = types.iter().map(|&other| f64::from(other == kind)).collect();
            let slope = logs.as_ref().map(|logs| logs.iter().zip(&indicator).map(|(log, on)| log * on).collect());
            [Some(indicator), slope].into_iter().flatten().for_each(|column| covariates.add(column));
        }
        Ok(covariates)
    }

    pub fn count(&self) -> usize {
        self.columns.len() / self.cells
    }

    pub fn matrix(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.columns, self.cells, self.count())
    }

    /// Adds the part of `column` that is new, if any is.
    pub fn add(&mut self, mut column: Vec<f64>) {
        const LEAST_NEW_SHARE: f64 = 1e-14;
        let original = dot(&column, &column);
        let mut length = original;
        // Gram–Schmidt needs a second pass only when the first removed most of the column.
        for _ in 0..2 {
            for known in self.columns.chunks_exact(self.cells) {
                let overlap = dot(known, &column);
                axpy(&mut column, -overlap, known);
            }
            length = dot(&column, &column);
            if length > 0.1 * original {
                break;
            }
        }
        if length > LEAST_NEW_SHARE * original {
            let scale = length.sqrt().recip();
            self.columns.extend(column.iter().map(|value| value * scale));
        }
    }

    /// Subtracts from `values` their projection on the columns from `first` on.
    pub fn remove_from(&self, values: MatMut<f64>, first: usize) {
        let columns = self.matrix().subcols(first, self.count() - first);
        let effects = product(columns.transpose(), values.as_ref());
        multiply(values, Accum::Add, -1.0, columns, effects.as_ref());
    }

    /// Adds a polynomial trend for `residuals`, which are free of the present columns, and returns its degree.
    ///
    /// A degree is kept if it lowers the genes' mean generalised cross-validation error, or if two genes clearly
    /// need it: two are enough to make a false edge, and would be lost in the mean of a large panel.
    pub fn add_trend(&mut self, residuals: &Mat<f64>, positions: &[Point], monitor: &Monitor) -> Result<usize> {
        let columns = || (0..residuals.ncols()).map(|gene| residuals.col_as_slice(gene));
        let mut unexplained: Vec<f64> = columns().map(|gene| dot(gene, gene)).collect();
        let kurtosis =
            |gene: &[f64], sum: f64| gene.len() as f64 * gene.iter().map(|y| y.powi(4)).sum::<f64>() / (sum * sum);
        let well_spread: Vec<bool> =
            columns().zip(&unexplained).map(|(gene, &sum)| kurtosis(gene, sum) < MOST_KURTOSIS).collect();
        let varying = unexplained.iter().filter(|&&sum| sum > 0.0).count().max(1) as f64;
        let surprise = varying.ln() + 2.0;

        let axes = Axes::legendre(&unit_square(positions), MOST_TREND_DEGREE);
        let most_columns = self.count() + (self.cells - self.count()) / 4;
        let (mut best_degree, mut best_count, mut error_above_best) = (0, self.count(), 0.0);
        for degree in 1..=MOST_TREND_DEGREE {
            let first = self.count();
            if degree > best_degree + PATIENCE || first + degree + 1 > most_columns {
                break;
            }
            monitor.check()?;
            axes.products(degree).for_each(|column| self.add(column));
            let (added, freedom) = (self.count() - first, (self.cells - self.count()) as f64);
            let effects = product(self.matrix().subcols(first, added).transpose(), residuals.as_ref());
            // Laurent and Massart's bound: chance takes a χ² past it less than once in exp(surprise) times.
            let clear = added as f64 + 2.0 * (added as f64 * surprise).sqrt() + 2.0 * surprise;
            let mut in_need = 0;
            error_above_best += 2.0 * (added as f64 / freedom).ln_1p();
            for (gene, sum) in unexplained.iter_mut().enumerate().filter(|(_, sum)| **sum > 0.0) {
                let share = (effects.col(gene).squared_norm_l2() / *sum).min(1.0 - f64::EPSILON);
                *sum *= 1.0 - share;
                error_above_best += (-share).ln_1p() / varying;
                in_need += usize::from(well_spread[gene] && share * freedom > clear);
            }
            if error_above_best < 0.0 || in_need >= 2 {
                (best_degree, best_count, error_above_best) = (degree, self.count(), 0.0);
            }
        }
        self.columns.truncate(best_count * self.cells);
        Ok(best_degree)
    }
}
