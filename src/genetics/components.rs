//! Principal components of genotypes, by block Lanczos iteration on the relationship matrix, which is never formed.

use faer::{Accum, Mat, MatRef};
use rayon::prelude::*;

use crate::design::{Counts, Panel};
use crate::error::{Result, require};
use crate::numeric::linalg::{multiply, product, symmetric_eigen};
use crate::numeric::random::jitter;
use crate::runtime::Monitor;

/// The iteration ends when each component's residual is this share of its eigenvalue, or after the most passes.
const TOLERANCE: f64 = 1e-5;
const MOST_PASSES: usize = 24;

/// The largest `count` eigenvalues, and their eigenvectors, of the relationship matrix as PLINK defines it.
pub fn principal_components(panel: &Panel, count: usize, monitor: &Monitor) -> Result<(Vec<f64>, Mat<f64>)> {
    let rows = panel.samples().len();
    let enough = 0 < count && count < rows.min(panel.variant_count() + 1);
    require(enough, "ask for at least one principal component, and for fewer than there are samples and variants")?;
    let counts = panel.counts(monitor)?;
    // Spare vectors speed the convergence, and up to a whole register's worth come free.
    let width = (count + 4).next_multiple_of(8).min(rows);
    let mut block = Mat::from_fn(rows, width, |i, j| jitter((j * rows + i) as u64));
    let (mut basis, mut images) = (Mat::<f64>::zeros(rows, 0), Mat::<f64>::zeros(rows, 0));
    monitor.begin("Principal components", MOST_PASSES);
    for pass in 1.. {
        for _ in 0..2 {
            block -= product(basis.as_ref(), product(basis.transpose(), block.as_ref()).as_ref());
            block = block.subcols(0, width.min(rows - basis.ncols())).qr().compute_thin_Q();
        }
        basis = faer::concat![[basis, block]];
        block = relationship_times(panel, &counts, block.as_ref(), monitor)?;
        images = faer::concat![[images, block]];
        monitor.step()?;
        let (values, vectors) = symmetric_eigen(product(basis.transpose(), images.as_ref()).as_ref())?;
        let values: Vec<f64> = values.into_iter().rev().take(count).collect();
        let vectors = vectors.reverse_cols().subcols(0, count).to_owned();
        let (mut components, mapped) =
            (product(basis.as_ref(), vectors.as_ref()), product(images.as_ref(), vectors.as_ref()));
        let settled = |k: usize| (mapped.col(k) - components.col(k) * values[k]).norm_l2() <= TOLERANCE * values[k];
        if pass == MOST_PASSES || basis.ncols() == rows || (0..count).all(settled) {
            // The sign is arbitrary, so fix it.
            for mut component in components.col_iter_mut() {
                let sign =
                    component.as_ref().iter().fold(0f64, |far, &x| if x.abs() > far.abs() { x } else { far }).signum();
                component *= sign;
            }
            return Ok((values, components));
        }
    }
    unreachable!("the loop returns by its last pass")
}

fn relationship_times(panel: &Panel, counts: &[Counts], vectors: MatRef<f64>, monitor: &Monitor) -> Result<Mat<f64>> {
    /// The variants are cut into this many parts, whatever the number of threads.
    const PARTS: usize = 16;
    let (rows, part_size) = (vectors.nrows(), counts.len().div_ceil(PARTS));
    let batch = ((1 << 16) / rows).clamp(16, 128);
    let parts = counts.par_chunks(part_size).enumerate().map(|(part, counts)| {
        let (mut total, mut genotypes) = (Mat::zeros(rows, vectors.ncols()), Mat::zeros(rows, batch));
        for (number, counts) in counts.chunks(batch).enumerate() {
            monitor.check()?;
            for (k, counts) in counts.iter().enumerate() {
                let (mean, variance) = (counts.mean(), counts.mean() * (1.0 - counts.mean() / 2.0));
                let values =
                    [0.0, 1.0, 2.0].map(|copies| if variance > 0.0 { (copies - mean) / variance.sqrt() } else { 0.0 });
                panel.decode(part * part_size + number * batch + k, values, 0.0, genotypes.col_as_slice_mut(k));
            }
            let genotypes = genotypes.subcols(0, counts.len());
            let loadings = product(vectors.transpose(), genotypes);
            multiply(total.as_mut(), Accum::Add, 1.0 / panel.variant_count() as f64, genotypes, loadings.transpose());
        }
        Ok(total)
    });
    Ok(parts
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .fold(Mat::zeros(rows, vectors.ncols()), |total, part| total + part))
}
