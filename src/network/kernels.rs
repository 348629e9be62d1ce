//! The loops over a field's cells, in single precision. Every column is padded with zeros to whole vectors.

use std::ops::{Deref, DerefMut};

use faer::{Accum, Mat, MatRef};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::basis::{TERMS, Terms};
use super::field::Class;
use crate::numeric::linalg::{multiply, par_multiply};
use crate::numeric::simd::vectorized;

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

/// Aᵀ·B, for matrices given as one column of `rows` after another.
pub fn cross_products(a: &[f32], b: &[f32], rows: usize) -> Mat<f32> {
    let view = |flat| MatRef::from_column_major_slice(flat, rows, <[f32]>::len(flat) / rows);
    let mut products = Mat::zeros(a.len() / rows, b.len() / rows);
    par_multiply(products.as_mut(), Accum::Replace, 1.0, view(a).transpose(), view(b));
    products
}

/// The lower triangle of an Aᵀ·B that is symmetric, for about half the work. The rest is undefined.
pub fn lower_products(a: &[f32], b: &[f32], rows: usize) -> Mat<f32> {
    const BLOCK: usize = 48;
    let count = a.len() / rows;
    let [a, b] = [a, b].map(|flat| MatRef::from_column_major_slice(flat, rows, count));
    let mut products = Mat::zeros(count, count);
    let (mut blocks, mut rest) = (Vec::new(), products.as_mut());
    for first in (0..count).step_by(BLOCK) {
        let (block, tail) = rest.split_at_col_mut(BLOCK.min(count - first));
        blocks.push((first, block.subrows_mut(first, count - first)));
        rest = tail;
    }
    blocks.into_par_iter().for_each(|(first, block)| {
        let (a, b) = (a.subcols(first, block.nrows()), b.subcols(first, block.ncols()));
        multiply(block, Accum::Replace, 1.0, a.transpose(), b);
    });
    products
}

pub fn inner_product(a: &[f32], b: &[f32]) -> f32 {
    struct Dot<'a>(&'a [f32], &'a [f32]);
    impl WithSimd for Dot<'_> {
        type Output = f32;
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f32 {
            let ((a, a_tail), (b, b_tail)) = (S::as_simd_f32s(self.0), S::as_simd_f32s(self.1));
            let mut sum = simd.mul_f32s(simd.partial_load_f32s(a_tail), simd.partial_load_f32s(b_tail));
            for (&a, &b) in a.iter().zip(b) {
                sum = simd.mul_add_e_f32s(a, b, sum);
            }
            simd.reduce_sum_f32s(sum)
        }
    }
    Arch::new().dispatch(Dot(a, b))
}

/// `target += factor · values`.
pub fn add_scaled(target: &mut [f32], factor: f32, values: &[f32]) {
    vectorized(
        #[inline(always)]
        move || target.iter_mut().zip(values).for_each(|(target, value)| *target += factor * value),
    )
}

/// For each class: Σ ab, Σ weight·a²b², Σ a² and Σ b².
pub fn class_sums(a: &[f32], b: &[f32], weights: &[f32], classes: &[Class], sums: &mut [[f32; 4]]) {
    #[inline(always)]
    fn add<S: Simd>(simd: S, [ab, aabb, aa, bb]: [S::f32s; 4], [a, b, weight]: [S::f32s; 3]) -> [S::f32s; 4] {
        let both = simd.mul_f32s(a, b);
        let aabb = simd.mul_add_e_f32s(simd.mul_f32s(both, weight), both, aabb);
        [simd.add_f32s(ab, both), aabb, simd.mul_add_e_f32s(a, a, aa), simd.mul_add_e_f32s(b, b, bb)]
    }
    struct Sums<'a>([&'a [f32]; 3], &'a [Class], &'a mut [[f32; 4]]);
    impl WithSimd for Sums<'_> {
        type Output = ();
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            for (Class { cells, .. }, totals) in self.1.iter().zip(self.2) {
                let (a, b) = (S::as_simd_f32s(&self.0[0][cells.clone()]), S::as_simd_f32s(&self.0[1][cells.clone()]));
                let w = S::as_simd_f32s(&self.0[2][cells.clone()]);
                let tails = [simd.partial_load_f32s(a.1), simd.partial_load_f32s(b.1), simd.partial_load_f32s(w.1)];
                let mut sums = add(simd, [simd.splat_f32s(0.0); 4], tails);
                for ((&a, &b), &w) in a.0.iter().zip(b.0).zip(w.0) {
                    sums = add(simd, sums, [a, b, w]);
                }
                for (total, sum) in totals.iter_mut().zip(sums) {
                    *total = simd.reduce_sum_f32s(sum);
                }
            }
        }
    }
    Arch::new().dispatch(Sums([a, b, weights], classes, sums));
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
