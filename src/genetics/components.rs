//! Principal components of genotypes, by block Lanczos iteration on the relationship matrix, which is never formed.

use faer::Mat;

use crate::error::{Result, require};
use crate::matrix::{Block, Matrix, Moments, Precision};
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{product, symmetric_eigen};
use crate::numeric::random::jitter;
use crate::runtime::Monitor;

/// The iteration ends when each component's residual is this share of its eigenvalue, or after the most passes.
const TOLERANCE: f64 = 1e-5;
const MOST_PASSES: usize = 24;

/// The largest `count` eigenvalues of the relationship matrix as PLINK defines it, and the loadings, variants × `count`,
/// that turn copies of allele 1 less their means into its eigenvectors.
pub fn principal_components(genotypes: &dyn Matrix, count: usize, monitor: &Monitor) -> Result<(Vec<f64>, Mat<f64>)> {
    let rows = genotypes.rows();
    let enough = 0 < count && count < rows.min(genotypes.columns() + 1);
    require(enough, "ask for at least one principal component, and for fewer than there are samples and variants")?;
    // PLINK scales a variant by the variance that Hardy-Weinberg equilibrium would give it.
    let weight = |moments: &Moments| match moments.sd > 0.0 {
        true => moments.sd.powi(2) / (moments.mean * (1.0 - moments.mean / 2.0)) / genotypes.columns() as f64,
        false => 0.0,
    };
    let (columns, weights): (_, Vec<f64>) = (genotypes.all_columns(), genotypes.moments().iter().map(weight).collect());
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
        let loadings = genotypes.transpose_times(&columns, &Block::new(block.as_ref(), Precision::Single), monitor)?;
        let loadings = weighted(loadings.as_ref(), &weights);
        block = genotypes.times(&columns, &Block::new(loadings.as_ref(), Precision::Single), monitor)?;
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
            let sums = genotypes.transpose_times(&columns, &Block::exact(components.as_ref()), monitor)?;
            // Beyond the rank of the genotypes there is no component to project on.
            let inverse = |k: usize| if values[k] > TOLERANCE * values[0] { values[k].recip() } else { 0.0 };
            let per_copy = |j: usize| weights[j] * genotypes.moments()[j].inverse_sd();
            let loadings = Mat::from_fn(columns.len(), count, |j, k| sums[(j, k)] * per_copy(j) * inverse(k));
            return Ok((values, loadings));
        }
    }
    unreachable!("the loop returns by its last pass")
}
