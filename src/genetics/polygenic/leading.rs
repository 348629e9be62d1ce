//! The kinship's leading eigenvectors, as a preconditioner. Ancestry and large families make a few eigenvalues huge,
//! which would slow every solve. The method is Frangella, Tropp and Udell's "Randomized Nyström preconditioning".

use faer::{Accum, Mat, MatRef};

use super::Kinship;
use crate::error::Result;
use crate::genetics::settings::LEADING_VECTORS;
use crate::matrix::Precision;
use crate::numeric::linalg::{multiply, product, symmetric_eigen};
use crate::numeric::projection::Projection;

pub struct Leading {
    /// Ascending.
    values: Vec<f64>,
    vectors: Mat<f64>,
}

impl Leading {
    pub fn new(kinship: &Kinship) -> Result<Self> {
        let probes = kinship.probes(kinship.affordable(LEADING_VECTORS));
        let mut range = Projection::none(kinship.rows());
        range.extend(kinship.times(probes.as_ref(), |_| (None, Precision::Byte))?.as_ref());
        let image = kinship.times(range.basis(), |_| (None, Precision::Half))?;
        // K ≈ image·(rangeᵀ·image)⁻¹·imageᵀ = factor·factorᵀ.
        let (_, factor) = whitened(image.as_ref(), product(range.basis().transpose(), image.as_ref()))?;
        let (values, vectors) = whitened(factor.as_ref(), product(factor.transpose(), factor.as_ref()))?;
        Ok(Self { values, vectors })
    }

    /// Each vector, with its leading components shrunk to where V = h·K + (1 − h)·I has its other eigenvalues.
    pub fn precondition(&self, mut vectors: Mat<f64>, heritability: impl Fn(usize) -> f64) -> Mat<f64> {
        let mut components = product(self.vectors.transpose(), vectors.as_ref());
        for k in 0..components.ncols() {
            let eigenvalue = |value: f64| heritability(k) * (value - 1.0) + 1.0;
            for (component, &value) in components.col_as_slice_mut(k).iter_mut().zip(&self.values) {
                *component *= eigenvalue(self.values[0]) / eigenvalue(value) - 1.0;
            }
        }
        multiply(vectors.as_mut(), Accum::Add, 1.0, self.vectors.as_ref(), components.as_ref());
        vectors
    }
}

/// The eigenvalues of `gram` that stand clear of the products' rounding, and columns·eigenvector/√value for each.
fn whitened(columns: MatRef<f64>, gram: Mat<f64>) -> Result<(Vec<f64>, Mat<f64>)> {
    const CLEAR: f64 = 1e-4;
    let (values, vectors) = symmetric_eigen(gram.as_ref())?;
    let first = values.partition_point(|&value| value <= CLEAR * values[values.len() - 1]);
    let scaled =
        Mat::from_fn(values.len(), values.len() - first, |i, k| vectors[(i, first + k)] / values[first + k].sqrt());
    Ok((values[first..].to_vec(), product(columns, scaled.as_ref())))
}
