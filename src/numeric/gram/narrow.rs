//! Weighted inner products of a few columns, summed in registers.

use pulp::{Arch, Simd, WithSimd};

/// Columns per side of a register block: nine sums and their operands fit AVX2's sixteen registers.
const BLOCK: usize = 3;

/// Calls `emit(a, b, Σ weights·columns[a]·columns[b])` for every b ≤ a.
pub fn weighted_products(columns: &[&[f64]], weights: &[f64], emit: impl FnMut(usize, usize, f64)) {
    Arch::new().dispatch(Products { columns, weights, emit });
}

struct Products<'a, F> {
    columns: &'a [&'a [f64]],
    weights: &'a [f64],
    emit: F,
}

impl<F: FnMut(usize, usize, f64)> WithSimd for Products<'_, F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let count = self.columns.len();
        // The last block repeats the last column.
        let block = |first: usize| [0, 1, 2].map(|offset| self.columns[(first + offset).min(count - 1)]);
        for first_a in (0..count).step_by(BLOCK) {
            for first_b in (0..=first_a).step_by(BLOCK) {
                let sums = block_products(simd, block(first_a), block(first_b), self.weights);
                for (a, sums) in (first_a..count).zip(sums) {
                    for (b, sum) in (first_b..a + 1).zip(sums) {
                        (self.emit)(a, b, simd.reduce_sum_f64s(sum));
                    }
                }
            }
        }
    }
}

type Sums<S> = [[<S as Simd>::f64s; BLOCK]; BLOCK];

#[inline(always)]
fn block_products<S: Simd>(simd: S, a: [&[f64]; BLOCK], b: [&[f64]; BLOCK], weights: &[f64]) -> Sums<S> {
    #[inline(always)]
    fn accumulate<S: Simd>(simd: S, sums: &mut Sums<S>, a: [S::f64s; BLOCK], b: [S::f64s; BLOCK], weight: S::f64s) {
        for (sums, a) in sums.iter_mut().zip(a) {
            let weighted = simd.mul_f64s(a, weight);
            for (sum, b) in sums.iter_mut().zip(b) {
                *sum = simd.mul_add_e_f64s(weighted, b, *sum);
            }
        }
    }
    let split = |column| S::as_simd_f64s(&<[f64]>::as_ref(column)[..weights.len()]);
    let ((a0, a0_tail), (a1, a1_tail), (a2, a2_tail)) = (split(a[0]), split(a[1]), split(a[2]));
    let ((b0, b0_tail), (b1, b1_tail), (b2, b2_tail)) = (split(b[0]), split(b[1]), split(b[2]));
    let (weights, weights_tail) = S::as_simd_f64s(weights);
    let mut sums = [[simd.splat_f64s(0.0); BLOCK]; BLOCK];
    for (i, &weight) in weights.iter().enumerate() {
        accumulate(simd, &mut sums, [a0[i], a1[i], a2[i]], [b0[i], b1[i], b2[i]], weight);
    }
    if !weights_tail.is_empty() {
        let a = [simd.partial_load_f64s(a0_tail), simd.partial_load_f64s(a1_tail), simd.partial_load_f64s(a2_tail)];
        let b = [simd.partial_load_f64s(b0_tail), simd.partial_load_f64s(b1_tail), simd.partial_load_f64s(b2_tail)];
        accumulate(simd, &mut sums, a, b, simd.partial_load_f64s(weights_tail));
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_product_is_emitted_once_and_matches_a_plain_sum() {
        for (rows, count) in [(1, 1), (8, 3), (13, 4), (37, 8)] {
            let data: Vec<Vec<f64>> =
                (0..count).map(|j| (0..rows).map(|i| ((i * j + i) % 5) as f64).collect()).collect();
            let columns: Vec<&[f64]> = data.iter().map(Vec::as_slice).collect();
            let weights: Vec<f64> = (0..rows).map(|i| (i % 3 + 1) as f64).collect();
            let mut seen = std::collections::BTreeSet::new();
            weighted_products(&columns, &weights, |a, b, sum| {
                assert!(b <= a && seen.insert((a, b)));
                assert_eq!(sum, (0..rows).map(|i| weights[i] * data[a][i] * data[b][i]).sum::<f64>());
            });
            assert_eq!(seen.len(), count * (count + 1) / 2);
        }
    }
}
