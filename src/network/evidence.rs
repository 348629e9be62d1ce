//! The evidence for every gene in every regression of a field, from one matrix product.

use faer::{Accum, MatMut, MatRef};
use rayon::prelude::*;

use super::basis::TERMS;
use super::field::Field;
use super::kernels::Aligned;
use super::regression::{Node, Regressions, Spectrum, integrated_log_bayes_factor};
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::vectorized;
use crate::numeric::special::ln;
use crate::runtime::Monitor;

/// Regressors are formed for this many genes and cells at a time, which fits the second-level cache.
const GENES_A_BLOCK: usize = 48;
const CELLS_A_BLOCK: usize = 512;

/// Log Bayes factors, with that of gene j in the regression of gene i at `j * genes + i`.
///
/// They take κ to be one, and hold only for a gene that is not yet in the regression.
pub fn of_new_links(
    regressions: Regressions,
    nodes: &[Node],
    residuals: &[f32],
    monitor: &Monitor,
) -> Result<Vec<f32>> {
    let genes = regressions.field.genes;
    let precisions: Vec<f32> = nodes.iter().map(|node| node.precision as f32).collect();
    let mut evidence = vec![0.0; genes * genes];
    evidence.par_chunks_mut(GENES_A_BLOCK * genes).enumerate().try_for_each(|(block, evidence)| -> Result<()> {
        let (first, count) = (block * GENES_A_BLOCK, evidence.len() / genes);
        let products = products(regressions.field, first, count, residuals, monitor)?;
        let mut rotated = vec![0.0; genes * TERMS];
        let sources = products.chunks_exact(genes * TERMS).zip(&regressions.spectra[first..]);
        for ((products, spectrum), evidence) in sources.zip(evidence.chunks_exact_mut(genes)) {
            let rotation = spectrum.rotation.map(|row| row.map(|entry| entry as f32));
            multiply(
                MatMut::from_column_major_slice_mut(&mut rotated, genes, TERMS),
                Accum::Replace,
                1.0,
                MatRef::from_column_major_slice(products, genes, TERMS),
                MatRef::from_row_major_array(&rotation),
            );
            weigh_source(&rotated, spectrum, &precisions, regressions.field.degrees_of_freedom, evidence);
        }
        Ok(())
    })?;
    Ok(evidence)
}

/// Rᵀ·H_j for `count` genes j from `first` on, by columns.
fn products(field: &Field, first: usize, count: usize, residuals: &[f32], monitor: &Monitor) -> Result<Aligned> {
    let residuals = MatRef::from_column_major_slice(residuals, field.stride, field.genes);
    let mut products = Aligned::zeros(field.genes * count * TERMS);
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
            MatMut::from_column_major_slice_mut(&mut products, field.genes, count * TERMS),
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
    rotated: &[f32],
    spectrum: &Spectrum,
    precisions: &[f32],
    degrees_of_freedom: f64,
    evidence: &mut [f32],
) {
    let genes = evidence.len();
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
