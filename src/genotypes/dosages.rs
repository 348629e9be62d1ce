//! Dosages at 16 bits each, which is PLINK 2's precision, and the step from a reader's numbers to these or to calls.

use super::Summary;
use crate::error::{Result, require};
use crate::numeric::simd::{prefetch_beyond, vectorized};

/// One copy of allele 1.
const ONE: u16 = 1 << 14;
const MISSING: u16 = u16::MAX;

/// A choice of samples and variants from dosages that are stored variant after variant.
pub struct Dosages<'a> {
    values: &'a [u16],
    stored_samples: usize,
    /// Where each chosen sample is stored; none if all are chosen, in order.
    places: Option<Vec<usize>>,
    pub(super) variants: Vec<usize>,
}

impl<'a> Dosages<'a> {
    pub const ROUNDINGS: usize = 36;

    pub fn new(values: &'a [u16], stored_samples: usize, places: Vec<usize>, variants: Vec<usize>) -> Result<Self> {
        let has_samples = !places.is_empty() && places.iter().all(|&place| place < stored_samples);
        require(has_samples, "choose at least one sample of the genotypes")?;
        let stored_variants = values.len() / stored_samples;
        require(variants.iter().all(|&variant| variant < stored_variants), "a variant's number is past the end")?;
        let places = (!places.iter().copied().eq(0..stored_samples)).then_some(places);
        Ok(Self { values, stored_samples, places, variants })
    }

    fn stored(&self, variant: usize) -> &[u16] {
        &self.values[self.variants[variant] * self.stored_samples..][..self.stored_samples]
    }

    /// `vector` times `factor`, with an entry for each stored sample.
    pub fn by_stored_sample(&self, vector: &[f64], factor: f64) -> Vec<f32> {
        let mut stored = vec![0.0; self.stored_samples];
        for (row, value) in vector.iter().enumerate() {
            stored[self.places.as_ref().map_or(row, |places| places[row])] += (value * factor) as f32;
        }
        stored
    }

    /// Σ (copies − mean) · weight over the samples with a value. No term is rounded more than [`Self::ROUNDINGS`] times.
    #[inline(always)]
    pub fn centred_product(&self, variant: usize, mean: f64, weights: &[f32]) -> f64 {
        const LANES: usize = 32;
        let (centre, mut totals) = ((mean * f64::from(ONE)) as f32, [0.0; LANES]);
        let term = |value: u16, weight: f32| if value == MISSING { 0.0 } else { f32::from(value) - centre } * weight;
        let ((values, last_values), (weights, last_weights)) =
            (self.stored(variant).as_chunks::<LANES>(), weights.as_chunks::<LANES>());
        for (values, weights) in values.chunks(Self::ROUNDINGS - 4).zip(weights.chunks(Self::ROUNDINGS - 4)) {
            let mut sums = [0.0; LANES];
            for (values, weights) in values.iter().zip(weights) {
                prefetch_beyond(values, 1024);
                for lane in 0..LANES {
                    sums[lane] += term(values[lane], weights[lane]);
                }
            }
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += f64::from(sum));
        }
        let last = last_values.iter().zip(last_weights).map(|(&value, &weight)| f64::from(term(value, weight)));
        totals.into_iter().chain(last).sum::<f64>() / f64::from(ONE)
    }

    /// What `read` makes of a variant's values for the chosen samples.
    #[inline(always)]
    fn with_values<T>(&self, variant: usize, read: impl FnOnce(&[u16]) -> T) -> T {
        let stored = self.stored(variant);
        let chosen: Option<Vec<u16>> = self.places.as_ref().map(|places| places.iter().map(|&at| stored[at]).collect());
        vectorized(
            #[inline(always)]
            || read(chosen.as_deref().unwrap_or(stored)),
        )
    }

    pub(super) fn samples(&self) -> usize {
        self.places.as_ref().map_or(self.stored_samples, Vec::len)
    }

    #[allow(clippy::redundant_closure, reason = "the bare function would not be inlined, and so lose its SIMD")]
    pub(super) fn summary(&self, variant: usize) -> Summary {
        self.with_values(
            variant,
            #[inline(always)]
            |values| summary(values),
        )
    }

    pub(super) fn decode(&self, variant: usize, centre: f64, factor: f64, missing: f64, target: &mut [f64]) {
        let (centre, factor) = (centre * f64::from(ONE), factor / f64::from(ONE));
        self.with_values(
            variant,
            #[inline(always)]
            move |values| {
                for (target, &value) in target.iter_mut().zip(values) {
                    *target = if value == MISSING { missing } else { (f64::from(value) - centre) * factor };
                }
            },
        );
    }

    pub(super) fn missing_rows(&self, variant: usize) -> Vec<usize> {
        self.with_values(
            variant,
            #[inline(always)]
            |values| {
                let mut words = vec![0u64; values.len().div_ceil(64)];
                for (word, values) in words.iter_mut().zip(values.chunks(64)) {
                    let mut flags = [0; 64];
                    flags.iter_mut().zip(values).for_each(|(flag, &value)| *flag = u8::from(value == MISSING));
                    // The product gathers the low bits of eight bytes in its last.
                    let gather =
                        |eight: [u8; 8]| (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
                    *word = u64::from_le_bytes(std::array::from_fn(|k| gather(flags.as_chunks().0[k])));
                }
                let mut rows = Vec::with_capacity(words.iter().map(|word| word.count_ones() as usize).sum());
                for (number, mut word) in words.into_iter().enumerate() {
                    rows.extend((0..word.count_ones()).map(|_| {
                        let bit = word.trailing_zeros() as usize;
                        word &= word - 1;
                        64 * number + bit
                    }));
                }
                rows
            },
        )
    }
}

#[inline(always)]
fn summary(values: &[u16]) -> Summary {
    let (mut missing, mut some, mut two, mut sum, mut squares) = (0, 0, 0, 0u64, 0u64);
    // Counts and sums of this many fit narrow lanes.
    for values in values.chunks(1 << 15) {
        let count = |least: u16| u32::from(values.iter().map(|&value| u16::from(value >= least)).sum::<u16>());
        (missing, some, two) = (missing + count(MISSING), some + count(ONE / 2), two + count(3 * (ONE / 2)));
        sum += u64::from(values.iter().map(|&value| u32::from(value)).sum::<u32>());
        squares += values.iter().map(|&value| u64::from(value).pow(2)).sum::<u64>();
    }
    let calls = values.len() as u32 - missing;
    let sum = u128::from(sum - u64::from(missing) * u64::from(MISSING));
    let squares = u128::from(squares - u64::from(missing) * u64::from(MISSING).pow(2));
    let scale = f64::from(calls.max(1)) * f64::from(ONE);
    Summary {
        copies: [values.len() as u32 - some, some - two, two - missing],
        missing,
        mean: sum as f64 / scale,
        squares: (squares * u128::from(calls) - sum * sum) as f64 / (scale * f64::from(ONE)),
    }
}

/// Writes copies of an allele as dosages, and says whether all lay from 0 to 2. NaN and PLINK's −9 are missing.
pub fn encode(copies: &[f32], target: &mut [u16]) -> bool {
    /// Three probabilities that were each rounded to two places can overshoot by this.
    const SLACK: f32 = 0.02;
    /// Adding it leaves the nearest whole number in the low bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    vectorized(
        #[inline(always)]
        || {
            let mut strays = 0u32;
            for (target, &copies) in target.iter_mut().zip(copies) {
                let is_valid = (copies - 1.0).abs() <= 1.0 + SLACK;
                strays += u32::from(!is_valid & !copies.is_nan() & (copies != -9.0));
                let rounded = (copies.clamp(0.0, 2.0) * f32::from(ONE) + ROUNDER).to_bits() as u16;
                *target = if is_valid { rounded } else { MISSING };
            }
            strays == 0
        },
    )
}

/// Writes the nearest packed calls, and says whether they equal the dosages. `dosages` is used up.
pub fn round_to_calls(dosages: &mut [u16], codes: &mut [u8]) -> bool {
    vectorized(
        #[inline(always)]
        || {
            let mut fractions = 0;
            for value in dosages.iter_mut() {
                let called = if *value == MISSING { 0 } else { *value };
                fractions |= called % ONE;
                let code = 3 - u16::from(called >= ONE / 2) - 2 * u16::from(called >= 3 * (ONE / 2));
                *value = if *value == MISSING { 1 } else { code };
            }
            let (fours, rest) = dosages.as_chunks::<4>();
            for (byte, [a, b, c, d]) in codes.iter_mut().zip(fours) {
                *byte = (a | b << 2 | c << 4 | d << 6) as u8;
            }
            if let Some(last) = codes.get_mut(fours.len()) {
                *last = rest.iter().rev().fold(0, |byte, &code| byte << 2 | code as u8);
            }
            fractions == 0
        },
    )
}
