//! A matrix with covariates regressed out of its columns, which are then standardised again.

use faer::Mat;

use super::{Block, Matrix, Moments, Precision, Probe, blocks};
use crate::error::Result;
use crate::numeric::linalg::column_mut;
use crate::numeric::projection::{LEAST_NEW_SHARE, Projection};
use crate::numeric::simd::dot;
use crate::runtime::Monitor;

pub struct Adjusted<'a> {
    given: &'a dyn Matrix,
    covariates: &'a Projection,
    /// What is left of each standardised column's spread.
    relative: Vec<Moments>,
    moments: Vec<Moments>,
}

impl<'a> Adjusted<'a> {
    /// `covariates` must span the intercept. A column that follows from them becomes constant.
    pub fn new(given: &'a dyn Matrix, covariates: &'a Projection, monitor: &Monitor) -> Result<Self> {
        /// Below this share, too many digits cancel in the difference of squares.
        const CANCELLING: f64 = 0.01;
        /// The columns whose products with the covariates are held at once.
        const STRETCH: usize = 1 << 14;
        let (rows, block) = (given.rows() as f64, Block::new(covariates.basis(), Precision::Single));
        let mut shares = Vec::with_capacity(given.columns());
        for columns in given.all_columns().chunks(STRETCH) {
            let explained = given.transpose_times(columns, &block, monitor)?;
            shares.extend(explained.row_iter().map(|row| 1.0 - row.iter().map(|x| x * x).sum::<f64>() / rows));
        }
        let doubtful: Vec<usize> = (0..shares.len()).filter(|&column| shares[column] < CANCELLING).collect();
        let exact = given.summarise(&doubtful, monitor, |values| {
            let residuals = covariates.residuals(values);
            dot(&residuals, &residuals) / rows
        })?;
        doubtful.iter().zip(exact).for_each(|(&column, share)| shares[column] = share);
        let left = |(share, given): (&f64, &Moments)| {
            Moments::new(0.0, if *share > LEAST_NEW_SHARE && given.sd > 0.0 { *share } else { 0.0 })
        };
        let relative: Vec<Moments> = shares.iter().zip(given.moments()).map(left).collect();
        let in_units = |(left, given): (&Moments, &Moments)| Moments { sd: left.sd * given.sd, ..*given };
        Ok(Self { moments: relative.iter().zip(given.moments()).map(in_units).collect(), given, covariates, relative })
    }
}

impl Matrix for Adjusted<'_> {
    fn rows(&self) -> usize {
        self.given.rows()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        self.given.fill(columns, targets);
        for (&column, target) in columns.iter().zip(targets) {
            self.covariates.remove_from(column_mut(target));
            let factor = self.relative[column].inverse_sd();
            target.iter_mut().for_each(|value| *value *= factor);
        }
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        blocks::exact_probe(self, vector)
    }

    fn transpose_times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let mut residuals = block.vectors.to_owned();
        self.covariates.remove_from(residuals.as_mut());
        let products = self.given.transpose_times(columns, &block.with(residuals.as_ref()), monitor)?;
        Ok(blocks::rescaled(products.as_ref(), columns, &self.relative))
    }

    fn times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let effects = blocks::rescaled(block.vectors, columns, &self.relative);
        let mut sums = self.given.times(columns, &block.with(effects.as_ref()), monitor)?;
        self.covariates.remove_from(sums.as_mut());
        Ok(sums)
    }
}
