//! Some rows of a matrix, standardised among themselves.

use faer::Mat;

use super::{Block, Matrix, Moments, Probe, blocks};
use crate::error::{Result, require};
use crate::numeric::standardise::mean_and_squares;
use crate::numeric::stats::mean;
use crate::runtime::Monitor;

pub struct RowSubset<'a> {
    whole: &'a dyn Matrix,
    rows: &'a [usize],
    /// The moments, in these rows, of the whole's standardised columns.
    relative: Vec<Moments>,
    moments: Vec<Moments>,
}

impl<'a> RowSubset<'a> {
    pub fn new(whole: &'a dyn Matrix, rows: &'a [usize], monitor: &Monitor) -> Result<Self> {
        require(!rows.is_empty() && rows.iter().all(|&row| row < whole.rows()), "the rows do not fit the matrix")?;
        let relative = whole.summarise(&whole.all_columns(), monitor, |values| {
            let (mean, squares) = mean_and_squares(&rows.iter().map(|&row| values[row]).collect::<Vec<_>>());
            Moments::new(mean, squares / rows.len() as f64)
        })?;
        let in_units = |(own, whole): (&Moments, &Moments)| Moments {
            mean: whole.mean + own.mean * whole.sd,
            sd: own.sd * whole.sd,
        };
        Ok(Self { moments: relative.iter().zip(whole.moments()).map(in_units).collect(), whole, rows, relative })
    }

    /// A vector over these rows, centred, among zeros for the others. The whole's products with it need only rescaling.
    fn spread<'v>(&self, vector: impl Iterator<Item = &'v f64>) -> Vec<f64> {
        let (values, mut spread) = (Vec::from_iter(vector.copied()), vec![0.0; self.whole.rows()]);
        let mean = mean(&values);
        self.rows.iter().zip(values).for_each(|(&row, value)| spread[row] += value - mean);
        spread
    }
}

impl Matrix for RowSubset<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        let mut values = vec![0.0; self.whole.rows()];
        for (&column, target) in columns.iter().zip(targets) {
            self.whole.fill(&[column], &mut [&mut values]);
            let (mean, factor) = (self.relative[column].mean, self.relative[column].inverse_sd());
            target.iter_mut().zip(self.rows).for_each(|(target, &row)| *target = (values[row] - mean) * factor);
        }
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let spread = self.spread(vector.iter());
        Box::new(move |columns, estimates| {
            let first = estimates.len();
            self.whole.probe(&spread)(columns, estimates);
            for (estimate, &column) in estimates[first..].iter_mut().zip(columns) {
                estimate.value *= self.relative[column].inverse_sd();
                estimate.error *= self.relative[column].inverse_sd();
            }
        })
    }

    fn transpose_times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let mut spread = Mat::zeros(self.whole.rows(), block.vectors.ncols());
        for (k, vector) in block.vectors.col_iter().enumerate() {
            spread.col_as_slice_mut(k).copy_from_slice(&self.spread(vector.iter()));
        }
        let products = self.whole.transpose_times(columns, &block.with(spread.as_ref()), monitor)?;
        Ok(blocks::rescaled(products.as_ref(), columns, &self.relative))
    }

    fn times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let effects = blocks::rescaled(block.vectors, columns, &self.relative);
        let whole = self.whole.times(columns, &block.with(effects.as_ref()), monitor)?;
        let sums = Mat::from_fn(self.rows.len(), whole.ncols(), |i, k| whole[(self.rows[i], k)]);
        let means: Vec<f64> = (0..sums.ncols()).map(|k| mean(sums.col_as_slice(k))).collect();
        Ok(Mat::from_fn(sums.nrows(), sums.ncols(), |i, k| sums[(i, k)] - means[k]))
    }
}
