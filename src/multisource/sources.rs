//! The rows grouped by source, the standardised response, and each source's dense block.

use std::ops::Range;

use faer::{Accum, Mat, MatMut, MatRef};

use crate::error::{Error, Result};
use crate::numeric::linalg::multiply;
use crate::numeric::{simd, stats};

/// The prior standard deviation of intercepts and dense effects, in units of the source's own response.
const DENSE_PRIOR_SD: f64 = 10.0;
/// No source's scale is taken to be less than this share of the pooled one.
pub const LEAST_SCALE_SHARE: f64 = 0.1;
/// A direction this much shorter than the data it comes from is rounding error.
pub const NEGLIGIBLE: f64 = 1e-7;
/// A response further out, in robust scales, is moved in. That moves no quantile, and keeps sums of losses precise.
const FARTHEST_RESPONSE: f64 = 1e6;

/// What a fit is given, in the user's units and row order.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    /// Column after column.
    pub matrix: &'a [f64],
    pub response: &'a [f64],
    /// Each row's source, from 0. Every source occurs.
    pub source: &'a [usize],
    /// The columns with one effect for all sources (X).
    pub shared: &'a [usize],
    /// The columns with one effect in each source (Z).
    pub specific: &'a [usize],
}

impl Data<'_> {
    pub fn column(&self, column: usize) -> &[f64] {
        &self.matrix[column * self.response.len()..][..self.response.len()]
    }
}

pub struct Source {
    pub rows: Range<usize>,
    /// The number of dense directions, the intercept included.
    pub rank: usize,
    /// The median response.
    pub centre: f64,
    /// The dense columns' means.
    pub means: Vec<f64>,
    /// From coordinates in the basis to slopes on the dense columns as given.
    pub to_slopes: Mat<f64>,
    /// Each slope's prior variance in the directions that the source's rows say nothing about.
    pub undetermined: Vec<f64>,
}

impl Source {
    /// The rows that the dense block leaves for everything else.
    pub fn freedom(&self) -> usize {
        self.rows.len() - self.rank
    }
}

/// Rows are sorted by source from here on.
pub struct Sources {
    /// The input's row at each position.
    pub order: Vec<usize>,
    pub list: Vec<Source>,
    /// Centred in each source and divided by `scale`.
    pub response: Vec<f64>,
    pub scale: f64,
    /// Within each source, orthogonal columns of mean square 1 that span the intercept (first) and the dense columns.
    /// Columns past the source's rank are zero.
    pub basis: Mat<f64>,
    /// The prior precision of each coordinate, source after source.
    pub precisions: Vec<f64>,
    /// Whether candidates lose what the dense blocks explain. That moves part of their effects under the dense
    /// blocks' prior, which is harmless only because the default one is nearly flat.
    projects: bool,
}

impl Sources {
    /// `dense` are the columns that every source keeps. `dense_variance` replaces their prior, in the user's units.
    pub fn new(data: &Data, dense: &[usize], dense_variance: Option<f64>) -> Result<Self> {
        let mut order: Vec<usize> = (0..data.response.len()).collect();
        order.sort_by_key(|&row| data.source[row]);
        let mut response: Vec<f64> = order.iter().map(|&row| data.response[row]).collect();
        let mut list: Vec<Source> = Vec::new();
        for members in order.chunk_by(|&a, &b| data.source[a] == data.source[b]) {
            let start = list.last().map_or(0, |source| source.rows.end);
            let rows = start..start + members.len();
            let centre = stats::median(&mut response[rows.clone()].to_vec());
            response[rows.clone()].iter_mut().for_each(|value| *value -= centre);
            let to_slopes = Mat::zeros(dense.len(), dense.len() + 1);
            list.push(Source { rows, rank: 1, centre, means: Vec::new(), to_slopes, undetermined: Vec::new() });
        }
        let scale = Some(stats::robust_scale(&response)).filter(|&scale| scale > 0.0).unwrap_or(1.0);

        let mut basis = Mat::from_fn(order.len(), dense.len() + 1, |_, direction| f64::from(direction == 0));
        let mut precisions = vec![1.0; list.len() * basis.ncols()];
        for (source, precisions) in list.iter_mut().zip(precisions.chunks_mut(dense.len() + 1)) {
            let values = &mut response[source.rows.clone()];
            let spread = (stats::robust_scale(values) / scale).clamp(1.0, FARTHEST_RESPONSE);
            let limit = FARTHEST_RESPONSE * spread;
            values.iter_mut().for_each(|value| *value = (*value / scale).clamp(-limit, limit));
            precisions[0] = (DENSE_PRIOR_SD * spread).powi(-2);
            let prior_sd = |sd: f64| dense_variance.map_or(DENSE_PRIOR_SD * spread / sd, |given| given.sqrt() / scale);
            let members = &order[source.rows.clone()];
            let columns = Mat::from_fn(members.len(), dense.len(), |i, j| data.column(dense[j])[members[i]]);
            source.span(columns, prior_sd, basis.as_mut().subrows_mut(source.rows.start, members.len()), precisions)?;
        }
        Ok(Self { order, list, response, scale, basis, precisions, projects: dense_variance.is_none() })
    }

    pub fn rows(&self) -> usize {
        self.order.len()
    }

    /// The number of coordinates that each source has.
    pub fn width(&self) -> usize {
        self.basis.ncols()
    }

    pub fn freedom(&self) -> usize {
        self.list.iter().map(Source::freedom).sum()
    }

    pub fn basis_of(&self, source: &Source) -> MatRef<'_, f64> {
        self.basis.subrows(source.rows.start, source.rows.len())
    }

    pub fn precisions_of(&self, source: usize) -> &[f64] {
        &self.precisions[source * self.width()..][..self.width()]
    }

    /// One value for each row, from one for each source.
    pub fn by_row(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut values = Vec::with_capacity(self.rows());
        for (index, source) in self.list.iter().enumerate() {
            values.resize(source.rows.end, value(index));
        }
        values
    }

    /// A quantile of `values` in each source.
    pub fn quantiles(&self, values: &[f64], level: f64) -> Vec<f64> {
        self.list.iter().map(|source| stats::quantile(&mut values[source.rows.clone()].to_vec(), level)).collect()
    }

    /// The inner product of `values` with each source's each direction.
    pub fn products(&self, values: &[f64]) -> Vec<f64> {
        let mut products = Vec::with_capacity(self.precisions.len());
        for Source { rows, .. } in &self.list {
            let product =
                |direction| simd::dot(&self.basis.col_as_slice(direction)[rows.clone()], &values[rows.clone()]);
            products.extend((0..self.width()).map(product));
        }
        products
    }

    /// The coordinates of the projection of `values` on the dense blocks.
    pub fn coordinates(&self, values: &[f64]) -> Vec<f64> {
        let mut products = self.products(values);
        for (source, products) in self.list.iter().zip(products.chunks_mut(self.width())) {
            products.iter_mut().for_each(|product| *product /= source.rows.len() as f64);
        }
        products
    }

    /// `target += factor · basis · coordinates`.
    pub fn add_fitted(&self, target: &mut [f64], factor: f64, coordinates: &[f64]) {
        for (Source { rows, .. }, coordinates) in self.list.iter().zip(coordinates.chunks(self.width())) {
            for (direction, coordinate) in coordinates.iter().enumerate() {
                let values = &self.basis.col_as_slice(direction)[rows.clone()];
                simd::axpy(&mut target[rows.clone()], factor * coordinate, values);
            }
        }
    }

    /// Takes from centred `columns` what the dense blocks explain, unless these have a prior of the user's.
    pub fn project_out(&self, mut columns: MatMut<f64>) {
        let mut products = Mat::zeros(self.width() - 1, columns.ncols());
        for source in self.list.iter().filter(|source| self.projects && source.rank > 1) {
            let basis = self.basis_of(source).subcols(1, self.width() - 1);
            let part = columns.as_mut().subrows_mut(source.rows.start, source.rows.len());
            multiply(products.as_mut(), Accum::Replace, 1.0, basis.transpose(), part.as_ref());
            multiply(part, Accum::Add, -1.0 / source.rows.len() as f64, basis, products.as_ref());
        }
    }
}

impl Source {
    /// Finds the basis of the source's dense `columns` in which their prior is diagonal.
    fn span(
        &mut self,
        mut columns: Mat<f64>,
        prior_sd: impl Fn(f64) -> f64,
        mut basis: MatMut<f64>,
        precisions: &mut [f64],
    ) -> Result<()> {
        let mut prior_sds = vec![0.0; columns.ncols()];
        for (column, slot) in prior_sds.iter_mut().enumerate() {
            let values = columns.col_as_slice_mut(column);
            self.means.push(centre(values));
            let sd = normalise(values);
            if sd > 0.0 {
                *slot = prior_sd(sd);
                values.iter_mut().for_each(|value| *value *= sd * *slot);
            }
        }
        let mut unseen = vec![1.0; prior_sds.len()];
        if prior_sds.iter().any(|&sd| sd > 0.0) {
            let svd =
                columns.thin_svd().map_err(|_| Error::Numerical("a source's columns could not be factored".into()))?;
            let (lengths, root) = (svd.S().column_vector(), (self.rows.len() as f64).sqrt());
            let directions = lengths.iter().take_while(|&&length| length > NEGLIGIBLE * lengths[0]).count();
            self.rank = (1 + directions).min(self.rows.len());
            for direction in 1..self.rank {
                let (stretch, loadings) = (root / lengths[direction - 1], svd.V().col(direction - 1));
                basis.as_mut().col_mut(direction).copy_from(svd.U().col(direction - 1) * root);
                precisions[direction] = stretch * stretch;
                for (column, loading) in loadings.iter().enumerate() {
                    self.to_slopes[(column, direction)] = prior_sds[column] * loading * stretch;
                    unseen[column] -= loading * loading;
                }
            }
        }
        let undetermined = |(share, sd): (&f64, &f64)| if *share > NEGLIGIBLE { share * sd * sd } else { 0.0 };
        self.undetermined = unseen.iter().zip(&prior_sds).map(undetermined).collect();
        Ok(())
    }
}

/// Subtracts the mean, and returns it. Values that are equal but for their last bits become exactly zero.
#[inline(always)]
pub fn centre(values: &mut [f64]) -> f64 {
    const ROUNDING: f64 = 8.0 * f64::EPSILON;
    let first = values[0];
    if values.iter().all(|value| (value - first).abs() <= ROUNDING * first.abs()) {
        values.fill(0.0);
        return first;
    }
    let mean = stats::mean(values);
    values.iter_mut().for_each(|value| *value -= mean);
    mean
}

/// Divides by the root mean square, and returns it: zero for values too small to have a reciprocal that squares.
#[inline(always)]
pub fn normalise(values: &mut [f64]) -> f64 {
    const LEAST_SD: f64 = 1e-140;
    let sd = (simd::dot(values, values) / values.len() as f64).sqrt();
    let (sd, factor) = if sd > LEAST_SD { (sd, 1.0 / sd) } else { (0.0, 0.0) };
    values.iter_mut().for_each(|value| *value *= factor);
    sd
}
