//! Products of packed calls with blocks of vectors, from either side.

use std::borrow::Cow;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::Calls;
use super::calls::LOW_BITS;
use super::digits::{DEPTH, Digits, OCTETS, SIDE, Sums, Tile};
use crate::error::Result;
use crate::numeric::simd::{prefetch_beyond, vectorized};
use crate::runtime::Monitor;

/// The samples of one task over variants: their sums stay in the second-level cache.
const SAMPLES: usize = 8 * SIDE;
/// One word for each byte of those samples' codes, which holds that byte of eight variants.
type Words = [u64; SAMPLES / 4];

/// What is read from a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    /// The copies of allele 1, and zero without a call.
    Copies,
    /// One without a call.
    Missing,
}

impl Field {
    /// The field in place of each of the word's codes.
    #[inline(always)]
    fn recode(self, word: u64) -> u64 {
        let (low, not_high) = (word & LOW_BITS, !(word >> 1) & LOW_BITS);
        let not_low = low ^ LOW_BITS;
        if self == Self::Copies { not_low + (not_low & not_high) } else { low & not_high }
    }
}

/// Where unpacking leaves a stored sample: each run of `run` samples has its bytes' first codes, then their second, …
fn unpacked_place(sample: usize, run: usize) -> usize {
    sample / run * run + sample % 4 * (run / 4) + sample % run / 4
}

impl Calls<'_> {
    /// Vectors with an entry for each sample, ready for `sum_over_samples`.
    pub fn digits_by_sample(&self, vectors: MatRef<f64>, most: &[usize]) -> Digits {
        Digits::new(vectors, most, 4 * self.stride(), |row| unpacked_place(self.places[row], DEPTH))
    }

    /// Variants × vectors.
    pub fn sum_over_samples(
        &self,
        variants: &[usize],
        field: Field,
        digits: &Digits,
        monitor: &Monitor,
    ) -> Result<Mat<f64>> {
        const BYTES: usize = DEPTH / 4;
        /// This many stretches cannot overflow 32 bits.
        const SAFE: usize = 1 << 14;
        let (width, registers, stretches) = (digits.vectors(), digits.registers(), self.stride().div_ceil(BYTES));
        let mut products = vec![0.0; variants.len() * width];
        let tasks = products.par_chunks_mut((SIDE * width).max(1)).zip(variants.par_chunks(SIDE));
        tasks.filter(|_| registers > 0).try_for_each(|(products, variants)| {
            let codes: Vec<_> = variants.iter().map(|&variant| self.padded_codes(variant, stretches * BYTES)).collect();
            for first in (0..stretches).step_by(SAFE) {
                let (mut tile, mut sums) = ([0; SIDE * OCTETS], vec![Sums::default(); SIDE * registers]);
                vectorized(
                    #[inline(always)]
                    || {
                        for stretch in first..stretches.min(first + SAFE) {
                            unpack_by_variant(&codes, stretch * BYTES, field, &mut tile);
                            digits.accumulate::<true>(stretch, &tile, &mut sums);
                        }
                    },
                );
                let rows = sums.chunks(registers).zip(products.chunks_mut(width));
                rows.for_each(|(sums, products)| digits.add_value(sums, products));
            }
            monitor.check()
        })?;
        Ok(MatRef::from_row_major_slice(&products, variants.len(), width).to_owned())
    }

    /// Samples × vectors, for `slopes` with a row for each of `variants`, cut to `most` digits.
    pub fn sum_over_variants(
        &self,
        variants: &[usize],
        field: Field,
        slopes: MatRef<f64>,
        most: &[usize],
        monitor: &Monitor,
    ) -> Result<Mat<f64>> {
        /// The variants that share a unit, and whose sums fit 32 bits.
        const VARIANTS: usize = 1 << 15;
        let (width, length) = (slopes.ncols(), (4 * self.stride()).next_multiple_of(SAMPLES));
        let mut totals = vec![0.0; length * width];
        for (part, variants) in variants.chunks(VARIANTS).enumerate() {
            let digits = Digits::new(slopes.subrows(part * VARIANTS, variants.len()), most, variants.len(), |j| j);
            let codes: Vec<_> = variants.iter().map(|&variant| self.padded_codes(variant, length / 4)).collect();
            let registers = digits.registers();
            let tasks = totals.par_chunks_mut((SAMPLES * width).max(1)).enumerate().filter(|_| registers > 0);
            tasks.try_for_each(|(task, totals)| {
                let (mut tile, mut sums) = ([0; SIDE * OCTETS], vec![Sums::default(); SAMPLES * registers]);
                vectorized(
                    #[inline(always)]
                    || {
                        let mut words = [[0; SAMPLES / 4]; OCTETS];
                        for stretch in 0..codes.len().div_ceil(DEPTH) {
                            transpose(&codes[stretch * DEPTH..], task * SAMPLES / 4, &mut words);
                            for (number, sums) in sums.chunks_mut(SIDE * registers).enumerate() {
                                for (words, run) in words.iter().zip(tile.as_chunks_mut::<SIDE>().0) {
                                    spread(words.as_chunks::<{ SIDE / 4 }>().0[number], field, run);
                                }
                                digits.accumulate::<false>(stretch, &tile, sums);
                            }
                        }
                    },
                );
                let rows = sums.chunks(registers).zip(totals.chunks_mut(width));
                rows.for_each(|(sums, totals)| digits.add_value(sums, totals));
                monitor.check()
            })?;
        }
        Ok(Mat::from_fn(self.places.len(), width, |row, k| totals[unpacked_place(self.places[row], SIDE) * width + k]))
    }
}

/// A row for each variant, whose octets hold eight samples.
#[inline(always)]
fn unpack_by_variant(codes: &[Cow<[u8]>], start: usize, field: Field, tile: &mut Tile) {
    const WORDS: usize = OCTETS / 4;
    for (codes, row) in codes.iter().zip(tile.as_chunks_mut::<OCTETS>().0) {
        let bytes = &codes[start..][..8 * WORDS];
        prefetch_beyond(bytes, 16 * WORDS);
        let words: [u64; WORDS] = std::array::from_fn(|w| u64::from_le_bytes(bytes.as_chunks().0[w]));
        spread(words, field, row);
    }
}

/// The bytes from `start` of the first `DEPTH` variants. Past the last variant the digits are zero, so any will do.
#[inline(always)]
fn transpose(codes: &[Cow<[u8]>], start: usize, words: &mut [Words; OCTETS]) {
    let bytes = |variant: usize| &codes[variant.min(codes.len() - 1)][start..].as_chunks::<{ SAMPLES / 4 }>().0[0];
    for (octet, words) in words.iter_mut().enumerate() {
        let mut eight = [bytes(0); 8];
        for (k, own) in eight.iter_mut().enumerate() {
            *own = bytes(8 * octet + k);
            // Each variant lies elsewhere in memory, which the processor cannot foresee.
            let upcoming = bytes(8 * (octet + 8) + k);
            prefetch_beyond(&upcoming[..1], 0);
            prefetch_beyond(upcoming, 63);
        }
        let [a, b, c, d, e, f, g, h] = eight;
        for (w, word) in words.iter_mut().enumerate() {
            let pair = |low: &[u8; SAMPLES / 4], high: &[u8; SAMPLES / 4]| u32::from(low[w]) | u32::from(high[w]) << 8;
            *word = u64::from(pair(a, b) | pair(c, d) << 16) | u64::from(pair(e, f) | pair(g, h) << 16) << 32;
        }
    }
}

/// Each byte's four codes, a byte each, in four planes.
#[inline(always)]
fn spread<const WORDS: usize>(words: [u64; WORDS], field: Field, planes: &mut [u64]) {
    for (k, plane) in planes.as_chunks_mut::<WORDS>().0.iter_mut().enumerate() {
        for (octet, &word) in plane.iter_mut().zip(&words) {
            *octet = (field.recode(word) >> (2 * k)) & 0x0303_0303_0303_0303;
        }
    }
}
