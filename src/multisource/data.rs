//! What a fit is given, in the user's units and row order.

use faer::Mat;

use crate::error::Result;
use crate::matrix::{Block, Matrix};
use crate::numeric::limits::Limits;
use crate::numeric::linalg::column;
use crate::numeric::standardise::{Moments, standardise};
use crate::runtime::Monitor;

#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub matrix: &'a dyn Matrix,
    pub response: &'a [f64],
    pub limits: Limits,
    /// Each row's cohort, from 0.
    pub cohort: &'a [usize],
    /// Each row's cluster, from 0. Rows of different clusters are independent.
    pub cluster: Option<&'a [usize]>,
    /// Each row's positive weight in the loss.
    pub weights: Option<&'a [f64]>,
    /// The rows that the fit uses.
    pub rows: &'a [usize],
    /// The columns with one effect for all cohorts (X).
    pub shared: &'a [usize],
    /// How many of `shared`, from the first, are in every model.
    pub unpenalized: usize,
    /// The columns with one effect in each cohort (Z).
    pub specific: &'a [usize],
}

impl Data<'_> {
    /// Whether any response lies at a detection limit or beyond.
    pub fn is_censored(&self) -> bool {
        !self.rows.iter().all(|&row| self.limits.contain(self.response[row]))
    }

    /// Some of the matrix's standardised columns, in the rows of `order`.
    pub fn columns(&self, columns: &[usize], order: &[usize]) -> Mat<f64> {
        let mut values = self.matrix.to_dense(columns);
        if order.len() < values.nrows() || !order.is_sorted() {
            let mut given = vec![0.0; values.nrows()];
            for j in 0..columns.len() {
                given.copy_from_slice(values.col_as_slice(j));
                values.col_as_slice_mut(j).iter_mut().zip(order).for_each(|(value, &row)| *value = given[row]);
            }
            values.truncate(order.len(), columns.len());
        }
        values
    }

    /// Standardises some rows of one of `columns` among themselves, and returns their moments in the user's units.
    pub fn standardise_part(&self, column: usize, values: &mut [f64]) -> Moments {
        let (whole, own) = (self.matrix.moments()[column], standardise(values));
        let moments = Moments::new(whole.mean + own.mean * whole.sd, (own.sd * whole.sd).powi(2));
        if moments.sd == 0.0 {
            values.fill(0.0);
        }
        moments
    }

    /// Σ slope · column in every row of the matrix. `slopes` are the shared ones, then perhaps each cohort's own.
    pub fn combine(&self, slopes: &[f64], monitor: &Monitor) -> Result<Vec<f64>> {
        let (moments, (shared, specific)) = (self.matrix.moments(), slopes.split_at(self.shared.len()));
        let used = || self.shared.iter().zip(shared).filter(|(_, slope)| **slope != 0.0);
        let (columns, weights): (Vec<usize>, Vec<f64>) = used().map(|(&j, slope)| (j, slope * moments[j].sd)).unzip();
        let offset: f64 = used().map(|(&j, slope)| slope * moments[j].mean).sum();
        let centred = self.matrix.times(&columns, &Block::exact(column(&weights)), monitor)?;
        let mut sums: Vec<f64> = centred.col_as_slice(0).iter().map(|value| value + offset).collect();
        for (position, &j) in self.specific.iter().enumerate() {
            let slopes: Vec<f64> = specific.iter().skip(position).step_by(self.specific.len()).copied().collect();
            if slopes.iter().any(|&slope| slope != 0.0) {
                monitor.check()?;
                let values = self.matrix.to_dense(&[j]);
                for ((sum, value), &cohort) in sums.iter_mut().zip(values.col_as_slice(0)).zip(self.cohort) {
                    *sum += slopes[cohort] * (moments[j].mean + moments[j].sd * value);
                }
            }
        }
        Ok(sums)
    }
}
