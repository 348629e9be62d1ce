//! Vector kernels, compiled for each instruction set and chosen at run time.

use pulp::{Arch, Simd, WithSimd};

/// Runs `body` compiled for the widest vectors this processor has, so that its plain loops are vectorised.
///
/// Mark the closure, and every function its loops call, `#[inline(always)]`: code that is not inlined stays narrow.
#[inline(always)]
pub fn vectorized<T>(body: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(body)
}

/// Σ term(i) over `0..count` in sixteen independent lanes, which is what lets a reduction vectorise.
///
/// Call it inside [`vectorized`], on slices already cut to `count`.
#[inline(always)]
pub fn sum_over(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    const LANES: usize = 16;
    const BLOCK: usize = 8 * LANES;
    let mut lanes = [0.0; LANES];
    let mut terms = [0.0; BLOCK];
    for start in (0..count).step_by(BLOCK) {
        let filled = BLOCK.min(count - start);
        for (slot, index) in terms.iter_mut().zip(start..start + filled) {
            *slot = term(index);
        }
        let padded = filled.next_multiple_of(LANES);
        terms[filled..padded].fill(0.0);
        for chunk in terms[..padded].as_chunks::<LANES>().0 {
            for (lane, value) in lanes.iter_mut().zip(chunk) {
                *lane += value;
            }
        }
    }
    lanes.iter().sum()
}

/// The inner product of two slices of one length.
#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    struct Dot<'a>(&'a [f64], &'a [f64]);
    impl WithSimd for Dot<'_> {
        type Output = f64;
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f64 {
            let ((a, a_tail), (b, b_tail)) = (S::as_simd_f64s(self.0), S::as_simd_f64s(self.1));
            let ((a_fours, a_rest), (b_fours, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
            let mut sums = [simd.splat_f64s(0.0); 4];
            for (a, b) in a_fours.iter().zip(b_fours) {
                for k in 0..4 {
                    sums[k] = simd.mul_add_e_f64s(a[k], b[k], sums[k]);
                }
            }
            for (a, b) in a_rest.iter().zip(b_rest) {
                sums[0] = simd.mul_add_e_f64s(*a, *b, sums[0]);
            }
            sums[1] = simd.mul_add_e_f64s(simd.partial_load_f64s(a_tail), simd.partial_load_f64s(b_tail), sums[1]);
            simd.reduce_sum_f64s(simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3])))
        }
    }
    assert_eq!(a.len(), b.len());
    Arch::new().dispatch(Dot(a, b))
}

/// The sum of a slice.
pub fn sum(values: &[f64]) -> f64 {
    vectorized(
        #[inline(always)]
        || sum_over(values.len(), |i| values[i]),
    )
}

/// The largest absolute value, or NaN if there is one.
pub fn largest_magnitude(values: &[f64]) -> f64 {
    // Without their signs, floats order as their bits do, with NaN last.
    f64::from_bits(vectorized(
        #[inline(always)]
        || values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)),
    ))
}

/// `target += factor · values`.
#[inline]
pub fn axpy(target: &mut [f64], factor: f64, values: &[f64]) {
    assert_eq!(target.len(), values.len());
    vectorized(
        #[inline(always)]
        move || target.iter_mut().zip(values).for_each(|(target, value)| *target += factor * value),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_match_plain_loops_at_every_length() {
        for length in 0..300 {
            let a: Vec<f64> = (0..length).map(f64::from).collect();
            let mut b: Vec<f64> = a.iter().map(|x| 7.0 - x).collect();
            assert_eq!(dot(&a, &b), a.iter().zip(&b).map(|(a, b)| a * b).sum::<f64>());
            assert_eq!(sum(&a), a.iter().sum::<f64>());
            axpy(&mut b, 1.0, &a);
            assert!(b.iter().all(|&x| x == 7.0));
        }
    }
}
