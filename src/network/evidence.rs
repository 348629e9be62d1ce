//! The evidence for every gene in every regression of a field, from one matrix product.

use std::array::from_fn;

use faer::{Accum, MatMut, MatRef};
use rayon::prelude::*;

use super::basis::{SlabVariances, TERMS, Terms};
use super::field::Field;
use super::kernels::{Aligned, cross_products, lower_products};
use super::regression::{Regressions, Spectrum, integrated_log_bayes_factor};
use super::selection::pair_index;
use super::settings::SCREENED_TERMS;
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::vectorized;
use crate::numeric::special::ln;
use crate::runtime::Monitor;

/// Regressors are formed for this many genes and cells at a time, which fits the second-level cache.
const GENES_A_BLOCK: usize = 48;
const CELLS_A_BLOCK: usize = 512;

/// Each pair's log Bayes factor without the other genes, roughly: from the terms up to quadratic, taken one by one.
pub fn of_pairs_alone(field: &Field, variances: &SlabVariances, evidence: &mut [f32]) {
    let (genes, stride) = (field.genes, field.stride);
    let (mut volumes, mut regressors) = (vec![1.0f32; evidence.len()], Aligned::zeros(field.values.len()));
    let diagonals: Vec<Terms> = (0..genes).map(|gene| field.gram(gene)).map(|gram| from_fn(|l| gram[l][l])).collect();
    evidence.fill(0.0);
    for (term, function) in field.regressors(0).basis.chunks_exact(stride).enumerate().take(SCREENED_TERMS) {
        for (gene, column) in regressors.chunks_exact_mut(stride).enumerate() {
            column.iter_mut().zip(field.gene(gene).iter().zip(function)).for_each(|(x, (y, term))| *x = y * term);
        }
        let (products, variance) = (lower_products(&regressors, &field.values, stride), variances.of_term[term] as f32);
        let halves: Vec<f32> = diagonals.iter().map(|diagonal| 0.5 * variance * diagonal[term] as f32).collect();
        for a in 0..genes - 1 {
            let first = pair_index(genes, a, a + 1);
            let sums = evidence[first..].iter_mut().zip(&mut volumes[first..]);
            for ((explained, volume), (product, half)) in
                sums.zip(products.col_as_slice(a)[a + 1..].iter().zip(&halves[a + 1..]))
            {
                let shrinkage = 1.0 + halves[a] + half;
                *explained += variance * product * product / shrinkage;
                *volume *= shrinkage;
            }
        }
    }
    regressors.iter_mut().zip(field.values.iter()).for_each(|(square, value)| *square = value * value);
    let (fourth, scale) = (lower_products(&regressors, &regressors, stride), inflation_scale(field));
    for a in 0..genes - 1 {
        let first = pair_index(genes, a, a + 1);
        let inputs = volumes[first..].iter().zip(&fourth.col_as_slice(a)[a + 1..]);
        vectorized(
            #[inline(always)]
            || {
                for (evidence, (&volume, fourth)) in evidence[first..].iter_mut().zip(inputs) {
                    *evidence = 0.5 * (*evidence / (scale * fourth).max(1.0) - ln(volume.into()) as f32);
                }
            },
        );
    }
}

/// Times Σa²b² of two standardised genes, this is κ for a constant strength. It spares most meetings of rare genes a check.
fn inflation_scale(field: &Field) -> f32 {
    (field.cells as f64 / field.degrees_of_freedom.powi(2)) as f32
}

/// Log Bayes factors, with that of gene j in the i-th of some regressions at `j * regressions + i`.
///
/// They hold only for a gene that is not yet in the regression.
pub fn of_new_links(
    regressions: Regressions,
    precisions: &[f32],
    residuals: &[f32],
    monitor: &Monitor,
) -> Result<Vec<f32>> {
    let (field, targets) = (regressions.field, precisions.len());
    let squares = |values: &[f32]| values.iter().map(|value| value * value).collect::<Vec<_>>();
    let fourth = cross_products(&squares(residuals), &squares(&field.values), field.stride);
    let mut evidence = vec![0.0; field.genes * targets];
    evidence.par_chunks_mut(GENES_A_BLOCK * targets).enumerate().try_for_each(|(block, evidence)| -> Result<()> {
        let (first, count) = (block * GENES_A_BLOCK, evidence.len() / targets);
        let products = products(field, first, count, residuals, monitor)?;
        let mut rotated = vec![0.0; targets * TERMS];
        let sources = products.chunks_exact(targets * TERMS).zip(first..);
        for ((products, source), evidence) in sources.zip(evidence.chunks_exact_mut(targets)) {
            let spectrum = &regressions.spectra[source];
            let rotation = spectrum.rotation.map(|row| row.map(|entry| entry as f32));
            multiply(
                MatMut::from_column_major_slice_mut(&mut rotated, targets, TERMS),
                Accum::Replace,
                1.0,
                MatRef::from_column_major_slice(products, targets, TERMS),
                MatRef::from_row_major_array(&rotation),
            );
            weigh_source(field, &rotated, spectrum, precisions, fourth.col_as_slice(source), evidence);
        }
        Ok(())
    })?;
    Ok(evidence)
}

/// Rᵀ·H_j for `count` genes j from `first` on, by columns.
fn products(field: &Field, first: usize, count: usize, residuals: &[f32], monitor: &Monitor) -> Result<Aligned> {
    let residuals = MatRef::from_column_major_slice(residuals, field.stride, residuals.len() / field.stride);
    let mut products = Aligned::zeros(residuals.ncols() * count * TERMS);
    let mut regressors = Aligned::zeros(CELLS_A_BLOCK.min(field.stride) * count * TERMS);
    for start in (0..field.stride).step_by(CELLS_A_BLOCK) {
        monitor.check()?;
        let cells = CELLS_A_BLOCK.min(field.stride - start);
        let regressors = &mut regressors[..cells * count * TERMS];
        vectorized(
            #[inline(always)]
            || {
                for (column, target) in regressors.chunks_exact_mut(cells).enumerate() {
                    let source = field.regressors(first + column / TERMS);
                    let factors =
                        source.gene[start..].iter().zip(&source.basis[column % TERMS * field.stride + start..]);
                    target.iter_mut().zip(factors).for_each(|(target, (value, term))| *target = value * term);
                }
            },
        );
        multiply(
            MatMut::from_column_major_slice_mut(&mut products, residuals.ncols(), count * TERMS),
            Accum::Add,
            1.0,
            residuals.subrows(start, cells).transpose(),
            MatRef::from_column_major_slice(regressors, cells, count * TERMS),
        );
    }
    Ok(products)
}

/// One gene's log Bayes factor in every regression, from its rotated products with their residuals.
fn weigh_source(
    field: &Field,
    rotated: &[f32],
    spectrum: &Spectrum,
    precisions: &[f32],
    fourth: &[f32],
    evidence: &mut [f32],
) {
    let (genes, degrees_of_freedom, scale) = (evidence.len(), field.degrees_of_freedom, inflation_scale(field));
    let (mut determinants, mut explained) = (vec![1.0f64; genes], vec![0.0f32; genes]);
    vectorized(
        #[inline(always)]
        || {
            for (projections, &eigenvalue) in rotated.chunks_exact(genes).zip(&spectrum.eigenvalues) {
                let sums = determinants.iter_mut().zip(&mut explained);
                for ((determinant, explained), (projection, precision)) in sums.zip(projections.iter().zip(precisions))
                {
                    let variance = 1.0 / (1.0 + precision * eigenvalue as f32);
                    *determinant *= f64::from(variance);
                    *explained += variance * (precision * projection).powi(2);
                }
            }
            for (explained, (fourth, precision)) in explained.iter_mut().zip(fourth.iter().zip(precisions)) {
                *explained /= (scale * fourth * precision).max(1.0);
            }
            for (evidence, (&determinant, &explained)) in evidence.iter_mut().zip(determinants.iter().zip(&explained)) {
                *evidence = integrated_log_bayes_factor(
                    ln(determinant),
                    f64::from(explained) / degrees_of_freedom,
                    degrees_of_freedom,
                ) as f32;
            }
        },
    );
}
