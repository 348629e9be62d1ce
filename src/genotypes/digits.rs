//! Vectors as one-byte digits, and their exact products with tiles of genotypes.
//!
//! A processor multiplies four times as many bytes as single-precision numbers in a cycle, and integer sums do not
//! depend on their order. A vector takes only the digits that its use needs, and one if it holds just zeros and ones.

use std::array::from_fn;

use faer::{ColRef, MatRef};
use rayon::prelude::*;

use crate::numeric::simd::{largest_magnitude, vectorized};
use crate::numeric::special::ROUNDER;

/// A tile has this many rows.
pub const SIDE: usize = 64;
/// The entries that a tile sums over. Their products with a digit fit 16 bits.
pub const DEPTH: usize = 256;
/// The octets of a row: words of eight genotypes.
pub const OCTETS: usize = DEPTH / 8;
/// The digits that fill the widest register, at an octet each.
const LANES: usize = 8;
const LARGEST: f64 = 127.0;

pub type Tile = [u64; SIDE * OCTETS];
/// Each digit's sum, in two halves.
pub type Sums = [[i32; 2]; LANES];
type Register = [[i8; 8]; LANES];
/// One register of digits for each octet of a tile.
type Strip = [Register; OCTETS];

pub struct Digits {
    /// Stretch of `DEPTH` entries after stretch, a strip for each `LANES` digits.
    strips: Vec<Strip>,
    /// For each digit: its vector, its unit, and its sum over the entries.
    columns: Vec<(usize, f64, i64)>,
    vectors: usize,
}

/// One digit of each entry of a vector.
struct Plane {
    unit: f64,
    sum: i64,
    digits: Vec<i8>,
}

/// Up to `most` digits, the largest first.
fn planes(values: ColRef<f64>, most: usize) -> Vec<Plane> {
    let mut rest = Vec::from_iter(values.iter().copied());
    let (mut unit, mut planes) = (largest_magnitude(&rest) / LARGEST, Vec::new());
    vectorized(
        #[inline(always)]
        || {
            rest.iter_mut().for_each(|value| *value = if unit > 0.0 { *value / unit } else { 0.0 });
            while planes.len() < most && rest.iter().any(|&rest| rest != 0.0) {
                let mut digits = vec![0; rest.len()];
                for (digit, rest) in digits.iter_mut().zip(&mut rest) {
                    let shifted = *rest + ROUNDER;
                    (*digit, *rest) = (shifted.to_bits() as i8, (*rest - (shifted - ROUNDER)) * (2.0 * LARGEST));
                }
                planes.push(Plane { unit, sum: digits.iter().map(|&digit| i64::from(digit)).sum(), digits });
                unit /= 2.0 * LARGEST;
            }
        },
    );
    planes
}

impl Digits {
    /// Up to `most[k]` digits of vector k. Entry i goes to `place(i)`, of `length` places.
    pub fn new(vectors: MatRef<f64>, most: &[usize], length: usize, place: impl Fn(usize) -> usize) -> Self {
        let all = Vec::from_par_iter((0..vectors.ncols()).into_par_iter().map(|k| planes(vectors.col(k), most[k])));
        let (mut columns, mut planes) = (Vec::new(), Vec::new());
        for (vector, own) in all.into_iter().enumerate() {
            for Plane { unit, sum, digits } in own {
                columns.push((vector, unit, sum));
                planes.push(digits);
            }
        }
        let registers = columns.len().div_ceil(LANES);
        let mut strips = vec![[[[0; 8]; LANES]; OCTETS]; registers * length.div_ceil(DEPTH)];
        for (register, planes) in planes.chunks(LANES).enumerate() {
            for entry in 0..vectors.nrows() {
                let at = place(entry);
                let octet = &mut strips[at / DEPTH * registers + register][at % DEPTH / 8];
                octet.iter_mut().zip(planes).for_each(|(lane, plane)| lane[at % 8] = plane[entry]);
            }
        }
        Self { strips, columns, vectors: vectors.ncols() }
    }

    pub fn vectors(&self) -> usize {
        self.vectors
    }

    pub fn registers(&self) -> usize {
        self.columns.len().div_ceil(LANES)
    }

    /// The sum of each vector, as it was rounded.
    pub fn totals(&self) -> Vec<f64> {
        let mut totals = vec![0.0; self.vectors];
        self.columns.iter().for_each(|&(vector, unit, sum)| totals[vector] += unit * sum as f64);
        totals
    }

    /// Adds to each vector's entry of `target` what one row's `sums` over its digits amount to.
    #[inline]
    pub fn add_value(&self, sums: &[Sums], target: &mut [f64]) {
        for (&(vector, unit, _), [low, high]) in self.columns.iter().zip(sums.as_flattened()) {
            target[vector] += unit * f64::from(low + high);
        }
    }

    /// Adds a tile's products with one stretch to `sums`, which has `registers()` entries for each of its rows.
    ///
    /// The tile is laid out by row, or else by octet.
    #[inline(always)]
    pub fn accumulate<const BY_ROW: bool>(&self, stretch: usize, tile: &Tile, sums: &mut [Sums]) {
        let strips = &self.strips[stretch * self.registers()..][..self.registers()];
        // As many rows are taken at once as leave registers for the operands.
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = x86::Vnni::try_new() {
            return simd.multiply::<BY_ROW>(tile, strips, sums);
        } else if let Some(simd) = pulp::x86::V4::try_new() {
            return multiply::<BY_ROW, 16>(simd, tile, strips, sums);
        } else if let Some(simd) = pulp::x86::V3::try_new() {
            return multiply::<BY_ROW, 4>(simd, tile, strips, sums);
        }
        multiply::<BY_ROW, 2>(Portable, tile, strips, sums);
    }
}

#[inline(always)]
fn multiply<const BY_ROW: bool, const ROWS: usize>(
    kernel: impl Kernel,
    tile: &Tile,
    strips: &[Strip],
    sums: &mut [Sums],
) {
    for (register, strip) in strips.iter().enumerate() {
        for first in (0..SIDE / ROWS).map(|group| group * ROWS) {
            let mut partial = [kernel.zero(); ROWS];
            for (octet, digits) in strip.iter().enumerate() {
                for (row, partial) in partial.iter_mut().enumerate() {
                    let at = if BY_ROW { (first + row) * OCTETS + octet } else { octet * SIDE + first + row };
                    *partial = kernel.add_products(*partial, tile[at], digits);
                }
            }
            for (row, &partial) in partial.iter().enumerate() {
                kernel.widen_into(partial, &mut sums[(first + row) * strips.len() + register]);
            }
        }
    }
}

/// Sums of products, on one instruction set.
trait Kernel: Copy {
    type Partial: Copy;
    fn zero(self) -> Self::Partial;
    fn add_products(self, partial: Self::Partial, genotypes: u64, digits: &Register) -> Self::Partial;
    fn widen_into(self, partial: Self::Partial, sums: &mut Sums);
}

#[derive(Clone, Copy)]
struct Portable;

impl Kernel for Portable {
    type Partial = [[i16; 8]; LANES];

    #[inline(always)]
    fn zero(self) -> Self::Partial {
        [[0; 8]; LANES]
    }

    #[inline(always)]
    fn add_products(self, partial: Self::Partial, genotypes: u64, digits: &Register) -> Self::Partial {
        let genotypes = genotypes.to_le_bytes().map(i16::from);
        from_fn(|lane| from_fn(|k| partial[lane][k] + genotypes[k] * i16::from(digits[lane][k])))
    }

    #[inline(always)]
    fn widen_into(self, partial: Self::Partial, sums: &mut Sums) {
        for (sum, four) in sums.as_flattened_mut().iter_mut().zip(partial.as_flattened().as_chunks::<4>().0) {
            *sum += four.map(i32::from).iter().sum::<i32>();
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256i, __m512i, _mm512_dpbusd_epi32};

    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::{Kernel, Register, Strip, Sums, Tile, multiply};

    impl Kernel for V3 {
        type Partial = [__m256i; 2];

        #[inline(always)]
        fn zero(self) -> Self::Partial {
            [self.avx._mm256_setzero_si256(); 2]
        }

        #[inline(always)]
        fn add_products(self, [low, high]: Self::Partial, genotypes: u64, digits: &Register) -> Self::Partial {
            let (genotypes, [first, second]) = (cast([genotypes; 4]), cast::<_, Self::Partial>(*digits));
            [
                self.avx2._mm256_add_epi16(low, self.avx2._mm256_maddubs_epi16(genotypes, first)),
                self.avx2._mm256_add_epi16(high, self.avx2._mm256_maddubs_epi16(genotypes, second)),
            ]
        }

        #[inline(always)]
        fn widen_into(self, [low, high]: Self::Partial, sums: &mut Sums) {
            let (ones, [first, second]) = (cast([1i16; 16]), cast::<_, Self::Partial>(*sums));
            *sums = cast([
                self.avx2._mm256_add_epi32(first, self.avx2._mm256_madd_epi16(low, ones)),
                self.avx2._mm256_add_epi32(second, self.avx2._mm256_madd_epi16(high, ones)),
            ]);
        }
    }

    impl Kernel for V4 {
        type Partial = __m512i;

        #[inline(always)]
        fn zero(self) -> __m512i {
            self.avx512f._mm512_setzero_si512()
        }

        #[inline(always)]
        fn add_products(self, partial: __m512i, genotypes: u64, digits: &Register) -> __m512i {
            let products = self.avx512bw._mm512_maddubs_epi16(cast([genotypes; 8]), cast(*digits));
            self.avx512bw._mm512_add_epi16(partial, products)
        }

        #[inline(always)]
        fn widen_into(self, partial: __m512i, sums: &mut Sums) {
            let widened = self.avx512bw._mm512_madd_epi16(partial, cast([1i16; 32]));
            *sums = cast(self.avx512f._mm512_add_epi32(cast(*sums), widened));
        }
    }

    /// Proof that the processor multiplies and adds bytes in one instruction, which pulp does not offer.
    #[derive(Clone, Copy)]
    pub struct Vnni(V4);

    #[allow(unsafe_code)]
    impl Vnni {
        #[inline(always)]
        pub fn try_new() -> Option<Self> {
            V4::try_new().filter(|_| is_x86_feature_detected!("avx512vnni")).map(Self)
        }

        #[inline(always)]
        pub fn multiply<const BY_ROW: bool>(self, tile: &Tile, strips: &[Strip], sums: &mut [Sums]) {
            #[target_feature(enable = "avx512vnni")]
            fn compiled<const BY_ROW: bool>(simd: Vnni, tile: &Tile, strips: &[Strip], sums: &mut [Sums]) {
                multiply::<BY_ROW, 16>(simd, tile, strips, sums);
            }
            // SAFETY: `self` exists only if the processor has the feature.
            unsafe { compiled::<BY_ROW>(self, tile, strips, sums) }
        }
    }

    #[allow(unsafe_code)]
    impl Kernel for Vnni {
        type Partial = __m512i;

        #[inline(always)]
        fn zero(self) -> __m512i {
            self.0.zero()
        }

        #[inline(always)]
        fn add_products(self, partial: __m512i, genotypes: u64, digits: &Register) -> __m512i {
            // SAFETY: as above.
            unsafe { _mm512_dpbusd_epi32(partial, cast([genotypes; 8]), cast(*digits)) }
        }

        #[inline(always)]
        fn widen_into(self, partial: __m512i, sums: &mut Sums) {
            *sums = cast(self.0.avx512f._mm512_add_epi32(cast(*sums), partial));
        }
    }
}

#[cfg(test)]
mod tests {
    use faer::Mat;

    use super::*;
    use crate::numeric::random::{jitter, scramble};

    #[test]
    fn all_kernels_agree_and_the_largest_sums_fit() {
        let vectors = Mat::from_fn(DEPTH, 9, |i, k| if k == 0 { -1.0 } else { jitter((9 * i + k) as u64) });
        let digits = Digits::new(vectors.as_ref(), &[2; 9], DEPTH, |i| i);
        let mut tile: Tile = from_fn(|at| scramble(at as u64) & 0x0102_0102_0102_0102);
        tile[..OCTETS].fill(0x0202_0202_0202_0202);
        let empty = vec![Sums::default(); SIDE * digits.registers()];
        let (mut quick, mut plain) = (empty.clone(), empty.clone());
        digits.accumulate::<true>(0, &tile, &mut quick);
        multiply::<true, 2>(Portable, &tile, &digits.strips, &mut plain);
        assert_eq!(quick, plain);
        assert_eq!(quick[0][0], [-127 * DEPTH as i32; 2]);
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V4::try_new() {
            let mut wide = empty.clone();
            multiply::<true, 16>(simd, &tile, &digits.strips, &mut wide);
            assert_eq!(wide, plain);
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new() {
            let mut narrow = empty;
            multiply::<true, 4>(simd, &tile, &digits.strips, &mut narrow);
            assert_eq!(narrow, plain);
        }
    }
}
