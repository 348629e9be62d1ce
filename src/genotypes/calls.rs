//! Packed calls, as in a `.bed` file.
//!
//! Each variant takes a whole number of bytes, with four samples to a byte from the low bits up. The codes 0, 1, 2 and
//! 3 mean two copies of allele 1, missing, one copy and none.

use std::borrow::Cow;
use std::path::PathBuf;

use memmap2::Mmap;
use rayon::prelude::*;

use super::{Summary, bed};
use crate::error::{Result, require};
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

pub(super) const LOW_BITS: u64 = 0x5555_5555_5555_5555;
/// A choice of up to this share of the samples is copied: one copy then costs less than reading past the others.
const MOST_COPIED_SHARE: f64 = 1.0 / 3.0;

enum Storage<'a> {
    /// Each file with the number of its first variant.
    Mapped(Vec<(usize, Mmap)>),
    Held(Cow<'a, [u8]>),
}

/// A choice of samples and variants from packed calls.
pub struct Calls<'a> {
    storage: Storage<'a>,
    stored_samples: usize,
    /// Where each chosen sample is stored.
    pub(super) places: Vec<usize>,
    /// The reverse of `places`.
    rows: Vec<usize>,
    /// The low bit of each chosen sample's code, 32 samples to a word.
    mask: Vec<u64>,
    all_samples_in_order: bool,
    pub(super) variants: Vec<usize>,
}

impl<'a> Calls<'a> {
    /// `files` pairs each `.bed` with its number of variants, which are numbered on from file to file.
    pub fn open(files: &[(PathBuf, usize)], stored: usize, samples: Vec<usize>, variants: Vec<usize>) -> Result<Self> {
        let (mut maps, mut total) = (Vec::new(), 0);
        for (path, count) in files {
            maps.push((total, bed::map(path, *count, stored)?));
            total += count;
        }
        require(variants.iter().all(|&variant| variant < total), "a variant's number is past the end of the files")?;
        Self::new(Storage::Mapped(maps), stored, samples, variants)
    }

    /// A choice from `codes`, which hold `stored` samples for each variant.
    pub fn of_codes(codes: Cow<'a, [u8]>, stored: usize, samples: Vec<usize>, variants: Vec<usize>) -> Result<Self> {
        let total = codes.len() / stored.div_ceil(4).max(1);
        require(variants.iter().all(|&variant| variant < total), "a variant's number is past the end")?;
        Self::new(Storage::Held(codes), stored, samples, variants)
    }

    fn new(storage: Storage<'a>, stored_samples: usize, places: Vec<usize>, variants: Vec<usize>) -> Result<Self> {
        let (mut rows, mut mask) = (vec![usize::MAX; stored_samples], vec![0; stored_samples.div_ceil(32)]);
        let distinct = places
            .iter()
            .enumerate()
            .all(|(row, &place)| rows.get_mut(place).is_some_and(|known| std::mem::replace(known, row) == usize::MAX));
        require(distinct && !places.is_empty(), "choose at least one sample of the genotypes, and none twice")?;
        places.iter().for_each(|place| mask[place / 32] |= 1 << (2 * (place % 32)));
        let all_samples_in_order = places.len() == stored_samples && places.is_sorted();
        Ok(Self { storage, stored_samples, places, rows, mask, all_samples_in_order, variants })
    }

    /// The same calls, in a copy without the other samples if those are most.
    pub fn compacted(self, monitor: &Monitor) -> Result<Self> {
        if self.places.len() as f64 > MOST_COPIED_SHARE * self.stored_samples as f64 {
            return Ok(self);
        }
        let stride = self.places.len().div_ceil(4);
        let mut copy = vec![0; stride * self.variants.len()];
        copy.par_chunks_mut(stride).enumerate().try_for_each(|(variant, target)| {
            let codes = self.codes_from(variant);
            for (byte, four) in target.iter_mut().zip(self.places.chunks(4)) {
                *byte = four.iter().rev().fold(0, |byte, &place| byte << 2 | code_at(codes, place));
            }
            monitor.check()
        })?;
        Self::of_codes(copy.into(), self.samples(), (0..self.samples()).collect(), (0..self.variants.len()).collect())
    }

    /// The bytes that each variant takes.
    pub(super) fn stride(&self) -> usize {
        self.stored_samples.div_ceil(4)
    }

    /// A variant's codes for all stored samples, followed by those of later variants.
    #[inline]
    fn codes_from(&self, variant: usize) -> &[u8] {
        let number = self.variants[variant];
        match &self.storage {
            Storage::Held(codes) => &codes[number * self.stride()..],
            Storage::Mapped(files) => {
                let (first, file) = &files[files.partition_point(|(first, _)| *first <= number) - 1];
                &file[bed::MAGIC.len() + (number - first) * self.stride()..]
            }
        }
    }

    /// `length` bytes from a variant's first on. Those past its end are arbitrary.
    #[inline]
    pub(super) fn padded_codes(&self, variant: usize, length: usize) -> Cow<'_, [u8]> {
        let codes = self.codes_from(variant);
        codes.get(..length).map_or_else(|| [codes, &vec![0; length - codes.len()]].concat().into(), Cow::Borrowed)
    }

    pub(super) fn summary(&self, variant: usize) -> Summary {
        let codes = self.padded_codes(variant, 8 * self.mask.len());
        let (low, high, both) = vectorized(
            #[inline(always)]
            || {
                let (mut lows, mut highs, mut boths) = (0, 0, 0);
                for (word, mask) in codes.as_chunks().0.iter().zip(&self.mask) {
                    let word = u64::from_le_bytes(*word);
                    let (low, high) = (word & mask, (word >> 1) & mask);
                    lows += u64::from(low.count_ones());
                    highs += u64::from(high.count_ones());
                    boths += u64::from((low & high).count_ones());
                }
                (lows as u32, highs as u32, boths as u32)
            },
        );
        let copies = [both, high - both, self.places.len() as u32 + both - low - high];
        let [none, one, two] = copies.map(f64::from);
        let mean = (one + 2.0 * two) / (none + one + two).max(1.0);
        let squares = none * mean.powi(2) + one * (1.0 - mean).powi(2) + two * (2.0 - mean).powi(2);
        Summary { copies, missing: low - both, mean, squares }
    }

    pub(super) fn samples(&self) -> usize {
        self.places.len()
    }

    pub(super) fn decode(&self, variant: usize, centre: f64, factor: f64, missing: f64, target: &mut [f64]) {
        let [none, one, two] = [0.0, 1.0, 2.0].map(|copies| (copies - centre) * factor);
        let (codes, values) = (self.codes_from(variant), [two, missing, one, none]);
        let mut done = 0;
        if self.all_samples_in_order {
            let pairs: [[f64; 2]; 16] = std::array::from_fn(|nibble| [values[nibble & 3], values[nibble >> 2]]);
            for (four, &byte) in target.as_chunks_mut::<4>().0.iter_mut().zip(codes) {
                four[..2].copy_from_slice(&pairs[usize::from(byte & 15)]);
                four[2..].copy_from_slice(&pairs[usize::from(byte >> 4)]);
            }
            done = target.len() / 4 * 4;
        }
        for (target, &place) in target[done..].iter_mut().zip(&self.places[done..]) {
            *target = values[usize::from(code_at(codes, place))];
        }
    }

    pub(super) fn missing_rows(&self, variant: usize) -> Vec<usize> {
        let (codes, mut rows) = (self.padded_codes(variant, 8 * self.mask.len()), Vec::new());
        for (number, (word, mask)) in codes.as_chunks().0.iter().zip(&self.mask).enumerate() {
            let word = u64::from_le_bytes(*word);
            let mut missing = word & !(word >> 1) & mask;
            while missing != 0 {
                rows.push(self.rows[32 * number + missing.trailing_zeros() as usize / 2]);
                missing &= missing - 1;
            }
        }
        rows
    }
}

#[inline(always)]
fn code_at(codes: &[u8], place: usize) -> u8 {
    (codes[place / 4] >> (2 * (place % 4))) & 3
}
