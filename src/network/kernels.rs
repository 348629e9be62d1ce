//! The loops over a field's cells, in single precision. Every column is padded with zeros to whole vectors.

use std::ops::{Deref, DerefMut};

use faer::Mat;
use pulp::{Arch, Simd, WithSimd};

use super::basis::{TERMS, Terms};

/// The floats in the widest vector.
pub const PADDING: usize = 16;

/// Floats that start on a cache line, as faer's do, so that no vector load straddles two.
pub struct Aligned(Mat<f32>);

impl Aligned {
    pub fn zeros(length: usize) -> Self {
        Self(Mat::zeros(length, 1))
    }
}

impl Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.0.col_as_slice(0)
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        self.0.col_as_slice_mut(0)
    }
}

/// The columns of H_j: a gene's values times each basis function.
#[derive(Clone, Copy)]
pub struct Regressors<'a> {
    pub gene: &'a [f32],
    /// The basis functions, one after another.
    pub basis: &'a [f32],
}

/// Sums over the cells of a fitted effect h and the residual r that it is to explain.
pub struct Overlap {
    /// Σ h²
    pub effect: f64,
    /// Σ r²
    pub residual: f64,
    /// Σ hr
    pub cross: f64,
    /// Σ h²r²
    pub squared_cross: f64,
}

impl<'a> Regressors<'a> {
    #[inline(always)]
    fn vectors<S: Simd>(self) -> (&'a [S::f32s], [&'a [S::f32s]; TERMS]) {
        let gene = S::as_simd_f32s(self.gene).0;
        let basis = S::as_simd_f32s(self.basis).0;
        (gene, std::array::from_fn(|term| &basis[term * gene.len()..][..gene.len()]))
    }

    /// Hᵀ·residual.
    pub fn project(self, residual: &[f32]) -> Terms {
        struct Project<'a>(Regressors<'a>, &'a [f32]);
        impl WithSimd for Project<'_> {
            type Output = Terms;
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) -> Terms {
                let (gene, basis) = self.0.vectors::<S>();
                let residual = &S::as_simd_f32s(self.1).0[..gene.len()];
                let mut sums = [simd.splat_f32s(0.0); TERMS];
                for at in 0..gene.len() {
                    let both = simd.mul_f32s(gene[at], residual[at]);
                    for term in 0..TERMS {
                        sums[term] = simd.mul_add_e_f32s(both, basis[term][at], sums[term]);
                    }
                }
                let mut totals = [0.0; TERMS];
                for term in 0..TERMS {
                    totals[term] = f64::from(simd.reduce_sum_f32s(sums[term]));
                }
                totals
            }
        }
        Arch::new().dispatch(Project(self, residual))
    }

    /// residual −= H·coefficients.
    pub fn subtract(self, coefficients: &Terms, residual: &mut [f32]) {
        struct Subtract<'a>(Regressors<'a>, &'a Terms, &'a mut [f32]);
        impl WithSimd for Subtract<'_> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                let (gene, basis) = self.0.vectors::<S>();
                let (coefficients, residual) = (splat(simd, self.1), &mut S::as_mut_simd_f32s(self.2).0[..gene.len()]);
                for at in 0..gene.len() {
                    let effect = simd.mul_f32s(gene[at], surface(simd, &basis, &coefficients, at));
                    residual[at] = simd.sub_f32s(residual[at], effect);
                }
            }
        }
        Arch::new().dispatch(Subtract(self, coefficients, residual));
    }

    /// The overlap of h = H·coefficients with r = residual + `restored` · h.
    pub fn overlap(self, coefficients: &Terms, residual: &[f32], restored: f64) -> Overlap {
        struct Sum<'a>(Regressors<'a>, &'a Terms, &'a [f32], f32);
        impl WithSimd for Sum<'_> {
            type Output = Overlap;
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) -> Overlap {
                let (gene, basis) = self.0.vectors::<S>();
                let (coefficients, residual) = (splat(simd, self.1), &S::as_simd_f32s(self.2).0[..gene.len()]);
                let [mut hh, mut rr, mut hr, mut hhrr] = [simd.splat_f32s(0.0); 4];
                for at in 0..gene.len() {
                    let h = simd.mul_f32s(gene[at], surface(simd, &basis, &coefficients, at));
                    let r = simd.mul_add_e_f32s(simd.splat_f32s(self.3), h, residual[at]);
                    let both = simd.mul_f32s(h, r);
                    (hh, rr) = (simd.mul_add_e_f32s(h, h, hh), simd.mul_add_e_f32s(r, r, rr));
                    (hr, hhrr) = (simd.add_f32s(hr, both), simd.mul_add_e_f32s(both, both, hhrr));
                }
                Overlap {
                    effect: simd.reduce_sum_f32s(hh).into(),
                    residual: simd.reduce_sum_f32s(rr).into(),
                    cross: simd.reduce_sum_f32s(hr).into(),
                    squared_cross: simd.reduce_sum_f32s(hhrr).into(),
                }
            }
        }
        Arch::new().dispatch(Sum(self, coefficients, residual, restored as f32))
    }
}

/// The coefficients as vectors. Those too small to matter become zero, since subnormal products are slow.
#[inline(always)]
fn splat<S: Simd>(simd: S, coefficients: &Terms) -> [S::f32s; TERMS] {
    let mut vectors = [simd.splat_f32s(0.0); TERMS];
    for (vector, &coefficient) in vectors.iter_mut().zip(coefficients) {
        *vector = simd.splat_f32s(if coefficient.abs() < 1e-12 { 0.0 } else { coefficient as f32 });
    }
    vectors
}

/// P·coefficients at one vector of cells.
#[inline(always)]
fn surface<S: Simd>(simd: S, basis: &[&[S::f32s]; TERMS], coefficients: &[S::f32s; TERMS], at: usize) -> S::f32s {
    let mut sum = simd.mul_f32s(coefficients[0], basis[0][at]);
    for term in 1..TERMS {
        sum = simd.mul_add_e_f32s(coefficients[term], basis[term][at], sum);
    }
    sum
}
