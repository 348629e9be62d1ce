//! The rows grouped by cohort, the standardised response, and each cohort's dense block.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use faer::{Mat, MatMut, MatRef};

use super::data::Data;
use super::settings::{DENSE_PRIOR_SD, FARTHEST_RESPONSE};
use crate::error::{Error, Result};
use crate::numeric::linalg::product;
use crate::numeric::projection::{LEAST_NEW_SHARE, Projection};
use crate::numeric::standardise::Moments;
use crate::numeric::{simd, stats};

pub struct Cohort {
    pub rows: Range<usize>,
    /// The number of dense directions, the intercept included.
    pub rank: usize,
    /// What the candidates lose in these rows.
    projection: Projection,
    /// The median response.
    pub centre: f64,
    /// The dense columns' means and standard deviations.
    pub means: Vec<f64>,
    pub sds: Vec<f64>,
    /// From coordinates in the basis to slopes on the dense columns as given.
    pub to_slopes: Mat<f64>,
    /// Whether the cohort's rows settle each slope.
    pub determined: Vec<bool>,
    /// Whether its response never varies, so that it can show no effect.
    pub is_constant: bool,
}

impl Cohort {
    /// The rows that the dense block leaves for everything else.
    pub fn residual_df(&self) -> usize {
        self.rows.len() - self.rank
    }
}

/// Rows are sorted by cohort, and then by cluster, from here on. A cohort without rows is not listed.
pub struct Cohorts {
    /// The input's row at each position.
    pub order: Vec<usize>,
    pub list: Vec<Cohort>,
    /// Of mean one.
    pub weights: Vec<f64>,
    pub clusters: Option<Vec<usize>>,
    /// One more than the last cluster, or the number of rows.
    pub units: usize,
    /// How many of those units have rows.
    pub independent: usize,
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
        let mut order = data.rows.to_vec();
        order.sort_by_key(|&row| (data.cohort[row], data.cluster.map(|cluster| cluster[row])));
        let mut weights: Vec<f64> = order.iter().map(|&row| data.weights.map_or(1.0, |weights| weights[row])).collect();
        let mean = stats::mean(&weights);
        weights.iter_mut().for_each(|weight| *weight = (*weight / mean).max(f64::EPSILON));
        let clusters: Option<Vec<usize>> = data.cluster.map(|cluster| order.iter().map(|&row| cluster[row]).collect());
        let units = data.cluster.and_then(|cluster| cluster.iter().max()).map_or(order.len(), |last| last + 1);
        let independent = clusters.as_ref().map_or(units, |all| all.iter().collect::<HashSet<_>>().len());
        let mut response: Vec<f64> = order.iter().map(|&row| data.response[row]).collect();
        let mut list: Vec<Cohort> = Vec::new();
        for members in order.chunk_by(|&a, &b| data.cohort[a] == data.cohort[b]) {
            let start = list.last().map_or(0, |cohort| cohort.rows.end);
            let rows = start..start + members.len();
            let centre = stats::median(&mut response[rows.clone()].to_vec());
            response[rows.clone()].iter_mut().for_each(|value| *value -= centre);
            let to_slopes = Mat::zeros(dense.len(), dense.len() + 1);
            let projection = Projection::none(rows.len());
            let is_constant = rows.len() > 1 && response[rows.clone()].iter().all(|&value| value == 0.0);
            list.push(Cohort {
                rows,
                rank: 1,
                projection,
                centre,
                means: Vec::new(),
                sds: Vec::new(),
                to_slopes,
                determined: Vec::new(),
                is_constant,
            });
        }
        let spreads: Vec<f64> = list.iter().map(|cohort| stats::robust_scale(&response[cohort.rows.clone()])).collect();
        let scale = upper_median(spreads.iter().copied().filter(|&spread| spread > 0.0));

        let mut basis = Mat::from_fn(order.len(), dense.len() + 1, |_, direction| f64::from(direction == 0));
        let mut columns = data.columns(dense, &order);
        let mut precisions = vec![1.0; list.len() * basis.ncols()];
        for ((cohort, precisions), spread) in list.iter_mut().zip(precisions.chunks_mut(dense.len() + 1)).zip(spreads) {
            let values = &mut response[cohort.rows.clone()];
            let spread = (spread / scale).clamp(1.0, FARTHEST_RESPONSE);
            let limit = FARTHEST_RESPONSE * spread;
            values.iter_mut().for_each(|value| *value = (*value / scale).clamp(-limit, limit));
            precisions[0] = (DENSE_PRIOR_SD * spread).powi(-2);
            let prior_sd = |sd: f64| dense_variance.map_or(DENSE_PRIOR_SD * spread / sd, |given| given.sqrt() / scale);
            let (rows, mut prior_sds) = (cohort.rows.clone(), Vec::new());
            for (j, &column) in dense.iter().enumerate() {
                let values = &mut columns.col_as_slice_mut(j)[rows.clone()];
                let Moments { mean, sd } = data.standardise_part(column, values);
                cohort.means.push(mean);
                cohort.sds.push(sd);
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
        Ok(Self { order, list, weights, clusters, units, independent, response, scale, basis, precisions })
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

    /// Those of the dense blocks and so many `effects`.
    pub fn parameters(&self, effects: usize) -> usize {
        self.rows() - self.residual_df() + effects
    }

    /// The middle one of some `values`, one for each cohort, among the cohorts that can show an effect.
    pub fn typical(&self, values: &[f64]) -> f64 {
        let able = self.list.iter().zip(values).filter(|(cohort, _)| cohort.residual_df() > 0 && !cohort.is_constant);
        upper_median(able.map(|(_, &value)| value))
    }

    /// The factor by which fitting the dense blocks and some `effects` shrinks a sum of squares over the units.
    pub fn overfitting(&self, effects: usize) -> f64 {
        1.0 / (1.0 - (self.parameters(effects) as f64 / self.independent as f64).min(0.5))
    }

    /// Sums the rows of `values`, which are those in `rows`, by unit. Gives the units too, in order of appearance.
    pub fn by_unit(&self, rows: Range<usize>, values: Mat<f64>) -> (Mat<f64>, Vec<usize>) {
        let Some(clusters) = &self.clusters else { return (values, rows.collect()) };
        let (mut places, mut units) = (HashMap::new(), Vec::new());
        let mut place =
            |&cluster: &usize| *places.entry(cluster).or_insert_with(|| (units.len(), units.push(cluster)).0);
        let slots: Vec<usize> = clusters[rows].iter().map(&mut place).collect();
        let mut sums = Mat::zeros(units.len(), values.ncols());
        for j in 0..values.ncols() {
            slots.iter().zip(values.col_as_slice(j)).for_each(|(&slot, value)| sums[(slot, j)] += value);
        }
        (sums, units)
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
        let of = |Cohort { rows, .. }: &Cohort| {
            stats::weighted_quantile(&values[rows.clone()], &self.weights[rows.clone()], level)
        };
        self.list.iter().map(of).collect()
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
        self.determined = unseen.iter().map(|share| share * share <= LEAST_NEW_SHARE).collect();
        Ok(())
    }
}

/// One if there are no values.
pub fn upper_median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(1.0)
}
