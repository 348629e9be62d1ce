//! Dosages at 16 bits each, which is PLINK 2's precision, and the step from a reader's numbers to these or to calls.

use rayon::prelude::*;

use super::{Source, Summary, TASK};
use crate::error::{Result, require};
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// One copy of allele 1.
const ONE: u16 = 1 << 14;
const MISSING: u16 = u16::MAX;

/// A choice of samples and variants from dosages that are stored variant after variant.
pub struct Dosages<'a> {
    values: &'a [u16],
    stored_samples: usize,
    /// Where each chosen sample is stored; none if all are chosen, in order.
    places: Option<Vec<usize>>,
    variants: Vec<usize>,
}

impl<'a> Dosages<'a> {
    pub fn new(values: &'a [u16], stored_samples: usize, places: Vec<usize>, variants: Vec<usize>) -> Result<Self> {
        let has_samples = !places.is_empty() && places.iter().all(|&place| place < stored_samples);
        require(has_samples, "choose at least one sample of the genotypes")?;
        let stored_variants = values.len() / stored_samples;
        require(variants.iter().all(|&variant| variant < stored_variants), "a variant's number is past the end")?;
        let places = (!places.iter().copied().eq(0..stored_samples)).then_some(places);
        Ok(Self { values, stored_samples, places, variants })
    }

    /// What `read` makes of a variant's values for the chosen samples.
    #[inline(always)]
    fn with_values<T>(&self, variant: usize, read: impl FnOnce(&[u16]) -> T) -> T {
        let stored = &self.values[self.variants[variant] * self.stored_samples..][..self.stored_samples];
        let chosen: Option<Vec<u16>> = self.places.as_ref().map(|places| places.iter().map(|&at| stored[at]).collect());
        vectorized(
            #[inline(always)]
            || read(chosen.as_deref().unwrap_or(stored)),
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

impl Source for Dosages<'_> {
    fn samples(&self) -> usize {
        self.places.as_ref().map_or(self.stored_samples, Vec::len)
    }

    fn variants(&self) -> usize {
        self.variants.len()
    }

    fn summaries(&self, monitor: &Monitor) -> Result<Vec<Summary>> {
        let variants = (0..self.variants.len()).into_par_iter().with_min_len(TASK / 16);
        variants.map(|variant| monitor.check().map(|()| self.with_values(variant, summary))).collect()
    }

    fn decode(&self, variant: usize, centre: f64, factor: f64, missing: f64, target: &mut [f64]) {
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

    fn missing_rows(&self, variant: usize) -> Vec<usize> {
        self.with_values(
            variant,
            #[inline(always)]
            |values| {
                let mut rows = Vec::new();
                for (number, values) in values.chunks(32).enumerate() {
                    let flags = values.iter().enumerate().map(|(k, &value)| u32::from(value == MISSING) << k);
                    let mut flags = flags.fold(0, |all, flag| all | flag);
                    while flags != 0 {
                        rows.push(32 * number + flags.trailing_zeros() as usize);
                        flags &= flags - 1;
                    }
                }
                rows
            },
        )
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
