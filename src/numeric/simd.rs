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

/// Σ term(value), as [`sum_over`] but with no index to check.
#[inline(always)]
pub fn sum_of(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane += term(value));
    }
    lanes.iter().copied().chain(rest.iter().map(|&value| term(value))).sum()
}

/// Σ code · value for four slices of codes at once. All have one length, a multiple of 16, and the sums fit 32 bits.
#[inline(always)]
pub fn integer_dots(codes: [&[i8]; 4], values: &[i16]) -> [i32; 4] {
    // The compiler does not find this widening multiply-add by itself in short loops.
    #[cfg(target_arch = "x86_64")]
    if let Some(pulp::x86::V3 { avx, avx2, .. }) = pulp::x86::V3::try_new() {
        let mut sums = [avx._mm256_setzero_si256(); 4];
        let [a, b, c, d] = codes.map(|codes| codes.as_chunks::<16>().0);
        for ((((values, a), b), c), d) in values.as_chunks::<16>().0.iter().zip(a).zip(b).zip(c).zip(d) {
            for (sum, codes) in sums.iter_mut().zip([a, b, c, d]) {
                let products =
                    avx2._mm256_madd_epi16(avx2._mm256_cvtepi8_epi16(pulp::cast(*codes)), pulp::cast(*values));
                *sum = avx2._mm256_add_epi32(*sum, products);
            }
        }
        let pairs = [avx2._mm256_hadd_epi32(sums[0], sums[1]), avx2._mm256_hadd_epi32(sums[2], sums[3])];
        let [low, high]: [[i32; 4]; 2] = pulp::cast(avx2._mm256_hadd_epi32(pairs[0], pairs[1]));
        return [low[0] + high[0], low[1] + high[1], low[2] + high[2], low[3] + high[3]];
    }
    codes.map(|codes| codes.iter().zip(values).map(|(&code, &value)| i32::from(code) * i32::from(value)).sum())
}

/// Asks for the memory that lies `distance` bytes beyond `bytes`. The processor's own look-ahead ends with a page.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch_beyond<Byte>(bytes: &[Byte], distance: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        for line in bytes.chunks(64) {
            simd.sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.as_ptr().wrapping_add(distance).cast());
        }
    }
}

/// `a.max(b)` in one instruction, since it makes no promise about NaN.
#[inline(always)]
pub fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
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
        || sum_of(values, |value| value),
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

/// The least and greatest number in each of so many `columns`, whose `values` come row by row.
pub fn ranges(values: &[f64], columns: usize) -> impl Iterator<Item = [f64; 2]> + use<> {
    // Short rows are laid end to end, so that they fill the vectors.
    let width = columns * 32usize.div_ceil(columns);
    let (mut lows, mut highs) = (vec![f64::INFINITY; width], vec![f64::NEG_INFINITY; width]);
    vectorized(
        #[inline(always)]
        || {
            for values in values.chunks(width) {
                for ((low, high), &value) in lows.iter_mut().zip(&mut highs).zip(values) {
                    (*low, *high) = (if value < *low { value } else { *low }, larger(value, *high));
                }
            }
        },
    );
    (0..columns).map(move |column| {
        let places = (column..width).step_by(columns);
        places.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], at| [low.min(lows[at]), high.max(highs[at])])
    })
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

/// `target += Σ factor · values`, over the first entries of each of `terms`. Four at a time spare loads of `target`.
#[inline]
pub fn add_combination<'a>(target: &mut [f64], mut terms: impl Iterator<Item = (f64, &'a [f64])>) {
    #[inline(always)]
    fn add_four<S: Simd>(simd: S, target: &mut [f64], terms: [(f64, &[f64]); 4]) {
        let count = target.len();
        let (head, tail) = S::as_mut_simd_f64s(target);
        let [a, b, c, d] = terms.map(
            #[inline(always)]
            |(factor, values)| (simd.splat_f64s(factor), S::as_simd_f64s(&values[..count])),
        );
        for (i, sum) in head.iter_mut().enumerate() {
            *sum = simd.mul_add_e_f64s(b.0, b.1.0[i], simd.mul_add_e_f64s(a.0, a.1.0[i], *sum));
            *sum = simd.mul_add_e_f64s(d.0, d.1.0[i], simd.mul_add_e_f64s(c.0, c.1.0[i], *sum));
        }
        for (i, sum) in tail.iter_mut().enumerate() {
            *sum += terms[0].0 * a.1.1[i] + terms[1].0 * b.1.1[i] + terms[2].0 * c.1.1[i] + terms[3].0 * d.1.1[i];
        }
    }
    struct Add<'t, I>(&'t mut [f64], I);
    impl<'a, I: Iterator<Item = (f64, &'a [f64])>> WithSimd for Add<'_, I> {
        type Output = ();
        #[inline(always)]
        fn with_simd<S: Simd>(mut self, simd: S) {
            while let Some(first) = self.1.next() {
                let mut four = [first, (0.0, first.1), (0.0, first.1), (0.0, first.1)];
                four[1..].iter_mut().zip(&mut self.1).for_each(|(slot, term)| *slot = term);
                add_four(simd, self.0, four);
            }
        }
    }
    Arch::new().dispatch(Add(target, terms.by_ref().fuse()))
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
