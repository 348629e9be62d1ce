//! One field of view, made ready for the regressions: adjusted, scaled, and with the moments that never change.

use std::array::from_fn;
use std::ops::Range;

use faer::{Mat, MatRef};

use super::FieldOfView;
use super::artefacts::Sources;
use super::basis::{Basis, Point, TERMS, Terms};
use super::cells::{Cells, Surroundings, log_and_step};
use super::covariates;
use super::kernels::{Aligned, Overlap, PADDING, Regressors, cross_products};
use super::neighbourhood::{Autocorrelation, Neighbourhood};
use super::selection::{all_pairs, pair_index};
use super::settings::{FIELD_ARTEFACT_ERROR, FIRST_RING, LEAST_DEGREES_OF_FREEDOM, MOST_LEVERAGE, MOST_RING_DECAY};
use crate::error::Result;
use crate::numeric::projection::{LEAST_NEW_SHARE, Projection};
use crate::numeric::random::Generator;
use crate::numeric::simd::dot;
use crate::numeric::standardise::standardise;
use crate::runtime::Monitor;

/// What was regressed out of a field, and what was left.
#[derive(Clone, Debug)]
pub struct Adjustment {
    pub trend_degree: usize,
    pub local_patterns: usize,
    /// Whether each gene still varies.
    pub varying: Vec<bool>,
}

/// The cells of one type, which a field keeps together.
#[derive(Clone, Debug)]
pub struct Class {
    pub kind: usize,
    pub cells: Range<usize>,
}

pub struct Field {
    pub cells: usize,
    /// The length of a padded column.
    pub stride: usize,
    pub genes: usize,
    pub slide: usize,
    pub region: usize,
    pub degrees_of_freedom: f64,
    pub adjustment: Adjustment,
    pub classes: Vec<Class>,
    pub class_degrees_of_freedom: Vec<f32>,
    /// The genes, one after another, each with a sum of squares of its degrees of freedom, or of zero.
    pub values: Aligned,
    /// The standard deviations that they had.
    pub sds: Vec<f64>,
    /// Those over the slide's. Times these, the values are in slide units, in which fields are pooled.
    pub scales: Vec<f32>,
    /// 1 / (1 − leverage), which gives a product of residuals back the variance that the covariates took.
    pub leverage_factors: Aligned,
    pub sources: Sources,
    /// How much it has of the tissue's spillover.
    pub spillover_scale: f64,
    /// For each pair, the sum of products that independent genes would have, in slide units.
    pub artefacts: Vec<f32>,
    pub autocorrelations: Vec<Autocorrelation>,
    /// See `patches`.
    pub patch_size: f32,
    basis: Aligned,
    pub basis_means: Terms,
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
        surroundings: &Surroundings,
        view: &FieldOfView,
        basis: Basis,
        rng: Generator,
        monitor: &Monitor,
    ) -> Result<Option<Self>> {
        let (cells, genes) = (view.cells.len(), all.expression.genes);
        if cells <= LEAST_DEGREES_OF_FREEDOM {
            return Ok(None);
        }
        let (members, classes) = by_type(all, &view.cells);
        let mut covariates = covariates::of_cells(surroundings, &members, &classes, monitor)?;
        if cells < covariates.rank() + LEAST_DEGREES_OF_FREEDOM {
            return Ok(None);
        }
        let positions: Vec<Point> = members.iter().map(|&cell| all.positions[cell]).collect();
        let mut values = all.expression.gather(&members, |y| if all.are_counts() { log_and_step(y)[0] } else { y });
        let mut sds: Vec<f64> = (0..genes).map(|gene| standardise(values.col_as_slice_mut(gene)).sd).collect();
        let mut removed = 0;
        let mut adjust = |values: &mut Mat<f64>, sds: &mut [f64], covariates: &Projection| {
            if covariates.rank() > removed {
                covariates.remove_beyond(removed, values.as_mut());
                rescale(values, sds, (cells - covariates.rank()) as f64);
                removed = covariates.rank();
            }
            monitor.check()
        };
        adjust(&mut values, &mut sds, &covariates)?;
        let trend_degree = covariates::add_trend(&mut covariates, &values, &positions, monitor)?;
        adjust(&mut values, &mut sds, &covariates)?;
        let neighbourhood = Neighbourhood::new(&positions, monitor)?;
        let leftovers = neighbourhood.add_patterns(&mut covariates, values.as_ref(), rng, monitor)?;
        let leftovers = Mat::from_fn(genes, leftovers.ncols(), |gene, pattern| sds[gene] * leftovers[(gene, pattern)]);
        adjust(&mut values, &mut sds, &covariates)?;

        let (stride, degrees_of_freedom) = (cells.next_multiple_of(PADDING), (cells - covariates.rank()) as f64);
        let free: Vec<f64> = covariates.basis().row_iter().map(|row| 1.0 - row.squared_norm_l2()).collect();
        let free_in = |class: &Class| free[class.cells.clone()].iter().sum::<f64>().max(1.0);
        let variances_in = |class: &Class| {
            let (part, cells) = (|gene| &values.col_as_slice(gene)[class.cells.clone()], free_in(class));
            sds.iter().enumerate().map(|(gene, sd)| sd * sd * dot(part(gene), part(gene)) / cells).collect()
        };
        let variances = classes.iter().map(variances_in).collect();
        let (values, basis) = (padded(values.as_ref(), stride), basis.evaluate(&positions));
        let basis_means = from_fn(|term| basis.col(term).sum() / cells as f64);
        let basis = padded(basis.as_ref(), stride);
        let squares: Vec<f32> = values.iter().map(|value| value * value).collect();
        let mut products = Vec::with_capacity(stride * TERMS * TERMS);
        for first in basis.chunks_exact(stride) {
            basis.chunks_exact(stride).for_each(|second| products.extend(first.iter().zip(second).map(|(a, b)| a * b)));
        }
        let weighted_covariates = (cells as f64).sqrt() / degrees_of_freedom * covariates.basis();
        let leverage_factors = Mat::from_fn(cells, 1, |cell, _| free[cell].max(1.0 - MOST_LEVERAGE).recip());
        let varying: Vec<bool> = sds.iter().map(|&sd| sd > 0.0).collect();
        Ok(Some(Self {
            cells,
            stride,
            genes,
            slide: view.slide,
            region: view.region,
            degrees_of_freedom,
            typical_inflation: mean_squared_product(&squares, &varying) * cells as f64 / degrees_of_freedom.powi(2),
            adjustment: Adjustment { trend_degree, local_patterns: leftovers.ncols(), varying },
            class_degrees_of_freedom: classes.iter().map(|class| free_in(class) as f32).collect(),
            sources: Sources::new(all, surroundings, view.slide, &members, &classes, variances, leftovers),
            classes,
            autocorrelations: neighbourhood.autocorrelations(&values, stride, &covariates),
            patch_size: 0.0,
            values,
            sds,
            scales: Vec::new(),
            leverage_factors: padded(leverage_factors.as_ref(), stride),
            spillover_scale: 1.0,
            artefacts: Vec::new(),
            basis,
            basis_means,
            grams: cross_products(&products, &squares, stride),
            variance_profiles: cross_products(&padded(weighted_covariates.as_ref(), stride), &squares, stride),
        }))
    }

    /// Drops all but the first `genes`.
    pub fn keep(&mut self, genes: usize) {
        let mut values = Aligned::zeros(genes * self.stride);
        values.copy_from_slice(&self.values[..genes * self.stride]);
        self.artefacts = all_pairs(genes).map(|[a, b]| self.artefacts[pair_index(self.genes, a, b)]).collect();
        (self.genes, self.values) = (genes, values);
        self.adjustment.varying.truncate(genes);
        self.scales.truncate(genes);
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
        from_fn(|row| from_fn(|column| flat[row * TERMS + column].into()))
    }

    pub fn in_slide_units(&self) -> Aligned {
        let mut scaled = Aligned::zeros(self.values.len());
        for (gene, column) in scaled.chunks_exact_mut(self.stride).enumerate() {
            column.iter_mut().zip(self.gene(gene)).for_each(|(scaled, value)| *scaled = self.scales[gene] * value);
        }
        scaled
    }

    /// Classes by genes: the sums of the values' squares, and of their cubes.
    pub fn class_moments(&self, values: &[f32]) -> [Mat<f32>; 2] {
        let mut indicators = vec![0.0; self.stride * self.classes.len()];
        for (column, class) in indicators.chunks_exact_mut(self.stride).zip(&self.classes) {
            column[class.cells.clone()].fill(1.0);
        }
        let mut powers = values.to_vec();
        [(); 2].map(|()| {
            powers.iter_mut().zip(values).for_each(|(power, value)| *power *= value);
            cross_products(&indicators, &powers, self.stride)
        })
    }

    /// The sum of products that two of `values` would have if the genes were independent.
    pub fn artefact(&self, a: usize, b: usize) -> f64 {
        let scale = f64::from(self.scales[a]) * f64::from(self.scales[b]);
        if scale > 0.0 { f64::from(self.artefacts[pair_index(self.genes, a, b)]) / scale } else { 0.0 }
    }

    #[inline]
    pub fn patchiness(&self, gene: usize) -> f32 {
        self.autocorrelations[gene].patchiness
    }

    /// How much more a sum of products varies because both genes resemble themselves in neighbouring cells.
    #[inline]
    pub fn autocorrelation_factor(&self, a: usize, b: usize) -> f32 {
        let [first, second] =
            [0, 1].map(|ring| self.autocorrelations[a].rings[ring] * self.autocorrelations[b].rings[ring]);
        let decay = (second / first.max(f32::MIN_POSITIVE)).min(MOST_RING_DECAY);
        let hidden = self.patch_size * self.patchiness(a) * self.patchiness(b);
        (1.0 + FIRST_RING as f32 * first / (1.0 - decay)) * (1.0 + hidden)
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
        let of_cells = observed.max(predicted).max(self.typical_inflation).max(1.0);
        of_cells * f64::from(self.autocorrelation_factor(target, source))
            + (FIELD_ARTEFACT_ERROR * self.artefact(target, source)).powi(2) / self.degrees_of_freedom
    }
}

/// Sets each field's `scales`, so that every gene has variance one on every slide.
pub fn scale_by_slide(fields: &mut [Field], slides: usize) {
    let mut sums = vec![(0.0, vec![0.0; fields[0].genes]); slides];
    for field in fields.iter() {
        let (weight, squares) = &mut sums[field.slide];
        *weight += field.degrees_of_freedom;
        squares.iter_mut().zip(&field.sds).for_each(|(sum, sd)| *sum += field.degrees_of_freedom * sd * sd);
    }
    for field in fields {
        let (weight, squares) = &sums[field.slide];
        let scale = |(sd, sum): (&f64, &f64)| if *sum > 0.0 { (sd / (sum / weight).sqrt()) as f32 } else { 0.0 };
        field.scales = field.sds.iter().zip(squares).map(scale).collect();
    }
}

fn by_type(all: &Cells, cells: &[usize]) -> (Vec<usize>, Vec<Class>) {
    let (mut members, mut end) = (cells.to_vec(), 0);
    members.sort_by_key(|&cell| all.kind(cell));
    let class = |run: &[usize]| {
        end += run.len();
        Class { kind: all.kind(run[0]), cells: end - run.len()..end }
    };
    let classes = members.chunk_by(|&a, &b| all.kind(a) == all.kind(b)).map(class).collect();
    (members, classes)
}

/// Σ y_i²y_j² over the cells, averaged over the pairs i < j of genes that vary.
fn mean_squared_product(squares: &[f32], varying: &[bool]) -> f64 {
    let stride = squares.len() / varying.len();
    let (mut earlier, mut pairs) = (vec![0.0f32; stride], vec![0.0f32; stride]);
    for gene in squares.chunks_exact(stride) {
        for ((earlier, pairs), square) in earlier.iter_mut().zip(&mut pairs).zip(gene) {
            *pairs += *earlier * square;
            *earlier += square;
        }
    }
    let genes = varying.iter().filter(|&&varies| varies).count().max(2);
    pairs.iter().map(|&sum| f64::from(sum)).sum::<f64>() / (genes * (genes - 1) / 2) as f64
}

/// Gives each column a mean square of one, or of zero if the covariates explained all of it, and updates its `sds`.
fn rescale(values: &mut Mat<f64>, sds: &mut [f64], degrees_of_freedom: f64) {
    for (gene, sd) in sds.iter_mut().enumerate() {
        let column = values.col_as_slice_mut(gene);
        let mean_square = dot(column, column) / degrees_of_freedom;
        let scale = if mean_square > LEAST_NEW_SHARE { mean_square.sqrt().recip() } else { 0.0 };
        column.iter_mut().for_each(|value| *value *= scale);
        *sd *= mean_square * scale;
    }
}

/// The columns in single precision, one after another. Rounding residue becomes zero: its powers would be subnormal.
pub fn padded(matrix: MatRef<f64>, stride: usize) -> Aligned {
    let mut flat = Aligned::zeros(stride * matrix.ncols());
    for (target, column) in flat.chunks_exact_mut(stride).zip(matrix.col_iter()) {
        for (target, &value) in target.iter_mut().zip(column.iter()) {
            *target = if value.abs() < 1e-7 { 0.0 } else { value as f32 };
        }
    }
    flat
}
