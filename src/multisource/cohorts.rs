//! The rows grouped by cohort, the standardised response, and each cohort's dense block.

use std::ops::Range;

use faer::{Mat, MatMut, MatRef};

use super::settings::{DENSE_PRIOR_SD, FARTHEST_RESPONSE};
use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::numeric::linalg::product;
use crate::numeric::projection::{LEAST_NEW_SHARE, Projection};
use crate::numeric::standardise::{Moments, standardise};
use crate::numeric::{simd, stats};

/// What a fit is given, in the user's units and row order.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub matrix: &'a dyn Matrix,
    pub response: &'a [f64],
    /// Each row's cohort, from 0. Every cohort occurs.
    pub cohort: &'a [usize],
    /// The columns with one effect for all cohorts (X).
    pub shared: &'a [usize],
    /// The columns with one effect in each cohort (Z).
    pub specific: &'a [usize],
}

impl Data<'_> {
    /// Some of the matrix's standardised columns, with their rows in `order`.
    pub fn columns(&self, columns: &[usize], order: &[usize]) -> Mat<f64> {
        let mut values = self.matrix.to_dense(columns);
        if !order.is_sorted() {
            let mut given = vec![0.0; order.len()];
            for j in 0..columns.len() {
                given.copy_from_slice(values.col_as_slice(j));
                values.col_as_slice_mut(j).iter_mut().zip(order).for_each(|(value, &row)| *value = given[row]);
            }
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
}

pub struct Cohort {
    pub rows: Range<usize>,
    /// The number of dense directions, the intercept included.
    pub rank: usize,
    /// What the candidates lose in these rows.
    projection: Projection,
    /// The median response.
    pub centre: f64,
    /// The dense columns' means.
    pub means: Vec<f64>,
    /// From coordinates in the basis to slopes on the dense columns as given.
    pub to_slopes: Mat<f64>,
    /// Each slope's prior variance in the directions that the cohort's rows say nothing about.
    pub undetermined: Vec<f64>,
}

impl Cohort {
    /// The rows that the dense block leaves for everything else.
    pub fn residual_df(&self) -> usize {
        self.rows.len() - self.rank
    }
}

/// Rows are sorted by cohort from here on.
pub struct Cohorts {
    /// The input's row at each position.
    pub order: Vec<usize>,
    pub list: Vec<Cohort>,
    /// Centred in each cohort and divided by `scale`.
    pub response: Vec<f64>,
    pub scale: f64,
    /// Within each cohort, orthogonal columns of mean square 1 that span the intercept (first) and the dense columns.
    /// Columns past the cohort's rank are zero.
    pub basis: Mat<f64>,
    /// The prior precision of each coordinate, cohort after cohort.
    pub precisions: Vec<f64>,
}

impl Cohorts {
    /// `dense` are the columns that every cohort keeps. `dense_variance` replaces their prior, in the user's units.
    pub fn new(data: &Data, dense: &[usize], dense_variance: Option<f64>) -> Result<Self> {
        let mut order: Vec<usize> = (0..data.response.len()).collect();
        order.sort_by_key(|&row| data.cohort[row]);
        let mut response: Vec<f64> = order.iter().map(|&row| data.response[row]).collect();
        let mut list: Vec<Cohort> = Vec::new();
        for members in order.chunk_by(|&a, &b| data.cohort[a] == data.cohort[b]) {
            let start = list.last().map_or(0, |cohort| cohort.rows.end);
            let rows = start..start + members.len();
            let centre = stats::median(&mut response[rows.clone()].to_vec());
            response[rows.clone()].iter_mut().for_each(|value| *value -= centre);
            let to_slopes = Mat::zeros(dense.len(), dense.len() + 1);
            let projection = Projection::none(rows.len());
            list.push(Cohort {
                rows,
                rank: 1,
                projection,
                centre,
                means: Vec::new(),
                to_slopes,
                undetermined: Vec::new(),
            });
        }
        let scale = Some(stats::robust_scale(&response)).filter(|&scale| scale > 0.0).unwrap_or(1.0);

        let mut basis = Mat::from_fn(order.len(), dense.len() + 1, |_, direction| f64::from(direction == 0));
        let mut columns = data.columns(dense, &order);
        let mut precisions = vec![1.0; list.len() * basis.ncols()];
        for (cohort, precisions) in list.iter_mut().zip(precisions.chunks_mut(dense.len() + 1)) {
            let values = &mut response[cohort.rows.clone()];
            let spread = (stats::robust_scale(values) / scale).clamp(1.0, FARTHEST_RESPONSE);
            let limit = FARTHEST_RESPONSE * spread;
            values.iter_mut().for_each(|value| *value = (*value / scale).clamp(-limit, limit));
            precisions[0] = (DENSE_PRIOR_SD * spread).powi(-2);
            let prior_sd = |sd: f64| dense_variance.map_or(DENSE_PRIOR_SD * spread / sd, |given| given.sqrt() / scale);
            let (rows, mut prior_sds) = (cohort.rows.clone(), Vec::new());
            for (j, &column) in dense.iter().enumerate() {
                let values = &mut columns.col_as_slice_mut(j)[rows.clone()];
                let Moments { mean, sd } = data.standardise_part(column, values);
                cohort.means.push(mean);
                prior_sds.push(if sd > 0.0 { prior_sd(sd) } else { 0.0 });
                values.iter_mut().for_each(|value| *value *= sd * prior_sds[j]);
            }
            let [columns, basis] = [&mut columns, &mut basis].map(|all| all.subrows_mut(rows.start, rows.len()));
            cohort.span(columns, &prior_sds, basis, precisions)?;
            // Projecting moves part of the candidates' effects under the dense prior, which must then be nearly flat.
            if dense_variance.is_some() {
                cohort.projection.truncate(1);
            }
        }
        Ok(Self { order, list, response, scale, basis, precisions })
    }

    pub fn rows(&self) -> usize {
        self.order.len()
    }

    /// The number of coordinates that each cohort has.
    pub fn width(&self) -> usize {
        self.basis.ncols()
    }

    pub fn residual_df(&self) -> usize {
        self.list.iter().map(Cohort::residual_df).sum()
    }

    pub fn basis_of(&self, cohort: &Cohort) -> MatRef<'_, f64> {
        self.basis.subrows(cohort.rows.start, cohort.rows.len())
    }

    pub fn precisions_of(&self, cohort: usize) -> &[f64] {
        &self.precisions[cohort * self.width()..][..self.width()]
    }

    /// One value for each row, from one for each cohort.
    pub fn by_row(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut values = Vec::with_capacity(self.rows());
        for (index, cohort) in self.list.iter().enumerate() {
            values.resize(cohort.rows.end, value(index));
        }
        values
    }

    /// A quantile of `values` in each cohort.
    pub fn quantiles(&self, values: &[f64], level: f64) -> Vec<f64> {
        self.list.iter().map(|cohort| stats::quantile(&mut values[cohort.rows.clone()].to_vec(), level)).collect()
    }

    /// The inner product of `values` with each cohort's each direction.
    pub fn products(&self, values: &[f64]) -> Vec<f64> {
        let mut products = Vec::with_capacity(self.precisions.len());
        for Cohort { rows, .. } in &self.list {
            let product =
                |direction| simd::dot(&self.basis.col_as_slice(direction)[rows.clone()], &values[rows.clone()]);
            products.extend((0..self.width()).map(product));
        }
        products
    }

    /// The coordinates of the projection of `values` on the dense blocks.
    pub fn coordinates(&self, values: &[f64]) -> Vec<f64> {
        let mut products = self.products(values);
        for (cohort, products) in self.list.iter().zip(products.chunks_mut(self.width())) {
            products.iter_mut().for_each(|product| *product /= cohort.rows.len() as f64);
        }
        products
    }

    /// `target += factor · basis · coordinates`.
    pub fn add_fitted(&self, target: &mut [f64], factor: f64, coordinates: &[f64]) {
        for (Cohort { rows, .. }, coordinates) in self.list.iter().zip(coordinates.chunks(self.width())) {
            for (direction, coordinate) in coordinates.iter().enumerate() {
                let values = &self.basis.col_as_slice(direction)[rows.clone()];
                simd::axpy(&mut target[rows.clone()], factor * coordinate, values);
            }
        }
    }

    /// Takes from `columns` what the dense blocks explain, and returns the squares that each loses beyond its means.
    pub fn project_out(&self, mut columns: MatMut<f64>) -> Vec<f64> {
        let mut lost = vec![0.0; columns.ncols()];
        for Cohort { projection, rows, .. } in &self.list {
            let coordinates = projection.remove_from(columns.as_mut().subrows_mut(rows.start, rows.len()));
            for (j, lost) in lost.iter_mut().enumerate() {
                *lost += coordinates.col_as_slice(j)[1..].iter().map(|value| value * value).sum::<f64>();
            }
        }
        lost
    }
}

impl Cohort {
    /// Finds the basis in which the prior is diagonal, from centred dense `columns` in units of their `prior_sds`.
    fn span(
        &mut self,
        columns: MatMut<f64>,
        prior_sds: &[f64],
        mut basis: MatMut<f64>,
        precisions: &mut [f64],
    ) -> Result<()> {
        self.projection = Projection::with_intercept(columns.as_ref());
        self.rank = self.projection.rank();
        let mut unseen = vec![1.0; prior_sds.len()];
        if self.rank > 1 {
            let svd = self.projection.remove_beyond(1, columns).thin_svd();
            let svd = svd.map_err(|_| Error::Numerical("a cohort's columns could not be factored".into()))?;
            let root = (self.rows.len() as f64).sqrt();
            let directions = product(self.projection.basis().subcols(1, self.rank - 1), svd.U());
            basis.as_mut().subcols_mut(1, self.rank - 1).copy_from(directions * root);
            for (direction, length) in (1..).zip(svd.S().column_vector().iter()) {
                precisions[direction] = (root / length).powi(2);
                for (column, loading) in svd.V().col(direction - 1).iter().enumerate() {
                    self.to_slopes[(column, direction)] = prior_sds[column] * loading * root / length;
                    unseen[column] -= loading * loading;
                }
            }
        }
        let variance = |(share, sd): (&f64, &f64)| if share * share > LEAST_NEW_SHARE { share * sd * sd } else { 0.0 };
        self.undetermined = unseen.iter().zip(prior_sds).map(variance).collect();
        Ok(())
    }
}
