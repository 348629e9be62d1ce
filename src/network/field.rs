//! One field of view, made ready for the regressions: adjusted, scaled, and with the moments that never change.

use faer::{Accum, Mat, MatRef};

use super::FieldOfView;
use super::basis::{Basis, Point, TERMS, Terms};
use super::covariates;
use super::expression::Expression;
use super::kernels::{Aligned, Overlap, PADDING, Regressors};
use super::neighbourhood::add_local_patterns;
use super::settings::LEAST_DEGREES_OF_FREEDOM;
use crate::error::{Result, require};
use crate::numeric::linalg::multiply;
use crate::numeric::projection::{LEAST_NEW_SHARE, Projection};
use crate::numeric::random::Generator;
use crate::numeric::simd::{dot, vectorized};
use crate::numeric::special::ln;
use crate::numeric::standardise::standardise;
use crate::runtime::Monitor;

/// What is known of every cell. Only the cells of some field are read.
#[derive(Clone, Copy, Debug)]
pub struct Cells<'a> {
    pub expression: Expression<'a>,
    /// Counts are analysed as log(1 + count).
    pub are_counts: bool,
    pub positions: &'a [Point],
    /// Each cell's positive total over the whole panel.
    pub depths: Option<&'a [f64]>,
    pub types: Option<&'a [usize]>,
}

impl Cells<'_> {
    pub(super) fn check(&self, views: &[FieldOfView]) -> Result<()> {
        let rows = self.expression.cells;
        let lengths = [Some(self.positions.len()), self.depths.map(<[_]>::len), self.types.map(<[_]>::len)];
        let inside = views.iter().flat_map(|view| &view.cells).all(|&cell| cell < rows);
        require(inside && lengths.iter().flatten().all(|&length| length == rows), "the cells do not match the matrix")?;
        require(self.expression.genes > 1, "a network needs two genes or more")
    }
}

/// What was regressed out of a field, and what was left.
#[derive(Clone, Debug)]
pub struct Adjustment {
    pub trend_degree: usize,
    pub local_patterns: usize,
    /// Whether each gene still varies.
    pub varying: Vec<bool>,
}

pub struct Field {
    pub cells: usize,
    /// The length of a padded column.
    pub stride: usize,
    pub genes: usize,
    pub degrees_of_freedom: f64,
    pub adjustment: Adjustment,
    /// The genes, one after another, each with a sum of squares of its degrees of freedom, or of zero.
    pub values: Aligned,
    basis: Aligned,
    /// H_jᵀH_j, flat, in column j.
    grams: Mat<f32>,
    /// Each gene's squares regressed on the covariates, scaled so that two columns' inner product is their κ.
    variance_profiles: Mat<f32>,
    /// The mean κ of all pairs, which is above one when some cells are noisier in every gene.
    typical_inflation: f64,
}

impl Field {
    /// `None` if the covariates leave too little of the field.
    pub fn prepare(
        all: &Cells,
        members: &[usize],
        basis: Basis,
        rng: Generator,
        monitor: &Monitor,
    ) -> Result<Option<Self>> {
        let cells = members.len();
        if cells <= LEAST_DEGREES_OF_FREEDOM {
            return Ok(None);
        }
        let (depths, types) = (all.depths.map(|d| pick(d, members)), all.types.map(|t| pick(t, members)));
        let mut covariates = covariates::of_cells(cells, depths, types, monitor)?;
        if cells < covariates.rank() + LEAST_DEGREES_OF_FREEDOM {
            return Ok(None);
        }
        let positions = pick(all.positions, members);
        let mut values = all.expression.gather(members);
        for gene in 0..values.ncols() {
            monitor.check()?;
            let gene = values.col_as_slice_mut(gene);
            if all.are_counts {
                vectorized(
                    #[inline(always)]
                    || gene.iter_mut().for_each(|count| *count = ln(1.0 + *count)),
                );
            }
            standardise(gene);
        }
        let mut removed = 0;
        let mut adjust = |values: &mut Mat<f64>, covariates: &Projection| {
            if covariates.rank() > removed {
                covariates.remove_beyond(removed, values.as_mut());
                rescale(values, (cells - covariates.rank()) as f64);
                removed = covariates.rank();
            }
        };
        adjust(&mut values, &covariates);
        let trend_degree = covariates::add_trend(&mut covariates, &values, &positions, monitor)?;
        adjust(&mut values, &covariates);
        let local_patterns = add_local_patterns(&mut covariates, values.as_ref(), &positions, rng, monitor)?;
        adjust(&mut values, &covariates);
        monitor.check()?;

        let varying = (0..values.ncols()).map(|gene| values.col_as_slice(gene).iter().any(|&y| y != 0.0)).collect();
        let adjustment = Adjustment { trend_degree, local_patterns, varying };
        Ok(Some(Self::from_residuals(values, covariates.basis(), basis.evaluate(&positions).as_ref(), adjustment)))
    }

    fn from_residuals(
        residuals: Mat<f64>,
        covariates: MatRef<f64>,
        basis: MatRef<f64>,
        adjustment: Adjustment,
    ) -> Self {
        let (cells, genes) = residuals.shape();
        let (stride, degrees_of_freedom) = (cells.next_multiple_of(PADDING), (cells - covariates.ncols()) as f64);
        let (values, basis) = (padded(residuals.as_ref(), stride), padded(basis, stride));
        drop(residuals);
        let squares: Vec<f32> = values.iter().map(|value| value * value).collect();
        let moments = |columns: &[f32], factor: f64| {
            let view = |flat| MatRef::from_column_major_slice(flat, stride, <[f32]>::len(flat) / stride);
            let mut result = Mat::zeros(columns.len() / stride, genes);
            multiply(result.as_mut(), Accum::Replace, factor as f32, view(columns).transpose(), view(&squares));
            result
        };
        let mut products = Vec::with_capacity(stride * TERMS * TERMS);
        for first in basis.chunks_exact(stride) {
            basis.chunks_exact(stride).for_each(|second| products.extend(first.iter().zip(second).map(|(a, b)| a * b)));
        }
        let grams = moments(&products, 1.0);
        let variance_profiles = moments(&padded(covariates, stride), (cells as f64).sqrt() / degrees_of_freedom);

        // Σ y_i²y_j² over the pairs i < j, cell by cell.
        let (mut earlier, mut pairs) = (vec![0.0f32; stride], vec![0.0f32; stride]);
        for gene in squares.chunks_exact(stride) {
            for ((earlier, pairs), square) in earlier.iter_mut().zip(&mut pairs).zip(gene) {
                *pairs += *earlier * square;
                *earlier += square;
            }
        }
        let varying = adjustment.varying.iter().filter(|&&varies| varies).count().max(2);
        let mean = pairs.iter().map(|&sum| f64::from(sum)).sum::<f64>() / (varying * (varying - 1) / 2) as f64;
        let typical_inflation = mean * cells as f64 / (degrees_of_freedom * degrees_of_freedom);
        Self {
            cells,
            stride,
            genes,
            degrees_of_freedom,
            adjustment,
            values,
            basis,
            grams,
            variance_profiles,
            typical_inflation,
        }
    }

    pub fn gene(&self, gene: usize) -> &[f32] {
        &self.values[gene * self.stride..][..self.stride]
    }

    pub fn regressors(&self, gene: usize) -> Regressors<'_> {
        Regressors { gene: self.gene(gene), basis: &self.basis }
    }

    /// The basis functions at the cells, without padding.
    pub fn basis(&self) -> MatRef<'_, f32> {
        MatRef::from_column_major_slice(&self.basis, self.stride, TERMS).subrows(0, self.cells)
    }

    /// H_jᵀH_j.
    pub fn gram(&self, gene: usize) -> [Terms; TERMS] {
        let flat = self.grams.col_as_slice(gene);
        std::array::from_fn(|row| std::array::from_fn(|column| flat[row * TERMS + column].into()))
    }

    /// κ: how much more the products of two genes vary than they would in normal data.
    ///
    /// The observed ratio discounts an effect that rests on a few cells. It runs low when two sparse genes happen to
    /// miss each other, so what the covariates and the other pairs predict is a floor.
    pub fn inflation(&self, [target, source]: [usize; 2], overlap: &Overlap) -> f64 {
        let if_normal = overlap.effect * overlap.residual + 2.0 * overlap.cross * overlap.cross;
        let observed = self.cells as f64 * overlap.squared_cross / if_normal.max(f64::MIN_POSITIVE);
        let profiles =
            self.variance_profiles.col_as_slice(target).iter().zip(self.variance_profiles.col_as_slice(source));
        let predicted = f64::from(profiles.map(|(a, b)| a * b).sum::<f32>());
        observed.max(predicted).max(self.typical_inflation).max(1.0)
    }
}

fn pick<T: Copy>(values: &[T], cells: &[usize]) -> Vec<T> {
    cells.iter().map(|&cell| values[cell]).collect()
}

/// Gives each column the sum of squares `degrees_of_freedom`, or zero if the covariates explained all of it.
fn rescale(values: &mut Mat<f64>, degrees_of_freedom: f64) {
    for gene in 0..values.ncols() {
        let column = values.col_as_slice_mut(gene);
        let mean_square = dot(column, column) / degrees_of_freedom;
        let scale = if mean_square > LEAST_NEW_SHARE { mean_square.sqrt().recip() } else { 0.0 };
        column.iter_mut().for_each(|value| *value *= scale);
    }
}

/// The columns in single precision, one after another. Rounding residue becomes zero: its powers would be subnormal.
fn padded(matrix: MatRef<f64>, stride: usize) -> Aligned {
    let mut flat = Aligned::zeros(stride * matrix.ncols());
    for (target, column) in flat.chunks_exact_mut(stride).zip(matrix.col_iter()) {
        for (target, &value) in target.iter_mut().zip(column.iter()) {
            *target = if value.abs() < 1e-7 { 0.0 } else { value as f32 };
        }
    }
    flat
}
