//! Memory-mapped PLINK 1 `.bed` files.
//!
//! After three magic bytes, each variant takes a whole number of bytes, with four samples to a byte from the low
//! bits up. The codes 0, 1, 2 and 3 mean two copies of allele 1, missing, one copy and none.

use std::borrow::Cow;
use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use rayon::prelude::*;

use crate::error::{Error, Result, require};
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

const MAGIC: [u8; 3] = [0x6c, 0x1b, 0x01];
const LOW_BITS: u64 = 0x5555_5555_5555_5555;

/// A choice of samples and variants from `.bed` files that hold the same samples.
pub struct Panel {
    files: Vec<Mmap>,
    /// The number of each file's first variant.
    firsts: Vec<usize>,
    file_samples: usize,
    samples: Vec<usize>,
    all_samples_in_order: bool,
    variants: Vec<usize>,
}

/// How many samples have each genotype of a variant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// By the number of copies of allele 1.
    pub copies: [u32; 3],
    pub missing: u32,
}

impl Counts {
    /// The mean number of copies among the samples with a call; zero if there are none.
    pub fn mean(&self) -> f64 {
        let [none, one, two] = self.copies.map(f64::from);
        (one + 2.0 * two) / (none + one + two).max(1.0)
    }
}

impl Panel {
    /// `files` pairs each path with its number of variants, which are numbered on from file to file.
    pub fn open(
        files: &[(PathBuf, usize)],
        file_samples: usize,
        samples: Vec<usize>,
        variants: Vec<usize>,
    ) -> Result<Self> {
        let (mut maps, mut firsts, mut total) = (Vec::new(), Vec::new(), 0);
        for (path, count) in files {
            maps.push(map(path, *count, file_samples)?);
            firsts.push(total);
            total += count;
        }
        let mut seen = vec![false; file_samples];
        let distinct =
            samples.iter().all(|&sample| seen.get_mut(sample).is_some_and(|seen| !std::mem::replace(seen, true)));
        require(distinct && !samples.is_empty(), "choose at least one sample of the genotypes, and none twice")?;
        require(variants.iter().all(|&variant| variant < total), "a variant's number is past the end of the files")?;
        let all_samples_in_order = samples.len() == file_samples && samples.is_sorted();
        Ok(Self { files: maps, firsts, file_samples, samples, all_samples_in_order, variants })
    }

    /// The chosen samples' positions in the files.
    pub fn samples(&self) -> &[usize] {
        &self.samples
    }

    pub fn variant_count(&self) -> usize {
        self.variants.len()
    }

    /// The bytes that each variant takes.
    pub fn stride(&self) -> usize {
        self.file_samples.div_ceil(4)
    }

    /// A variant's codes for all samples of the file, followed by those of the file's later variants.
    #[inline]
    fn codes_from(&self, variant: usize) -> &[u8] {
        let number = self.variants[variant];
        let file = self.firsts.partition_point(|&first| first <= number) - 1;
        &self.files[file][MAGIC.len() + (number - self.firsts[file]) * self.stride()..]
    }

    /// `length` bytes from a variant's first on. Those past its end are arbitrary.
    #[inline]
    pub fn padded_codes(&self, variant: usize, length: usize) -> Cow<'_, [u8]> {
        let codes = self.codes_from(variant);
        codes.get(..length).map_or_else(|| [codes, &vec![0; length - codes.len()]].concat().into(), Cow::Borrowed)
    }

    /// Writes, for each chosen sample, the value of its number of copies of allele 1, or `missing`.
    pub fn decode(&self, variant: usize, [none, one, two]: [f64; 3], missing: f64, target: &mut [f64]) {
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
        for (target, sample) in target[done..].iter_mut().zip(&self.samples[done..]) {
            *target = values[usize::from(codes[sample / 4] >> (2 * (sample % 4))) & 3];
        }
    }

    /// The low bit of each chosen sample's code, 32 samples to a word.
    pub fn sample_mask(&self) -> Vec<u64> {
        let mut mask = vec![0; self.file_samples.div_ceil(32)];
        self.samples.iter().for_each(|sample| mask[sample / 32] |= 1 << (2 * (sample % 32)));
        mask
    }

    /// Calls `action` with the file position of each sample of `mask` that has no call.
    pub fn for_each_missing(&self, variant: usize, mask: &[u64], mut action: impl FnMut(usize)) {
        let codes = self.padded_codes(variant, 8 * mask.len());
        for (number, (word, mask)) in codes.as_chunks().0.iter().zip(mask).enumerate() {
            let word = u64::from_le_bytes(*word);
            let mut missing = word & !(word >> 1) & mask;
            while missing != 0 {
                action(32 * number + missing.trailing_zeros() as usize / 2);
                missing &= missing - 1;
            }
        }
    }

    pub fn counts(&self, monitor: &Monitor) -> Result<Vec<Counts>> {
        const TASK: usize = 1024;
        let (mask, mut counts) = (self.sample_mask(), vec![Counts::default(); self.variants.len()]);
        monitor.begin("Counting genotypes", counts.len().div_ceil(TASK));
        counts.par_chunks_mut(TASK).enumerate().try_for_each(|(task, counts)| {
            for (variant, counts) in (task * TASK..).zip(counts) {
                *counts = self.count(&self.padded_codes(variant, 8 * mask.len()), &mask);
            }
            monitor.step()
        })?;
        Ok(counts)
    }

    fn count(&self, codes: &[u8], mask: &[u64]) -> Counts {
        let (low, high, both) = vectorized(
            #[inline(always)]
            || {
                let (mut lows, mut highs, mut boths) = (0, 0, 0);
                for (word, mask) in codes.as_chunks().0.iter().zip(mask) {
                    let word = u64::from_le_bytes(*word);
                    let (low, high) = (word & mask, (word >> 1) & LOW_BITS & mask);
                    lows += u64::from(low.count_ones());
                    highs += u64::from(high.count_ones());
                    boths += u64::from((low & high).count_ones());
                }
                (lows as u32, highs as u32, boths as u32)
            },
        );
        Counts { copies: [both, high - both, self.samples.len() as u32 + both - low - high], missing: low - both }
    }
}

/// Maps a file after checking its header and length.
fn map(path: &Path, variants: usize, samples: usize) -> Result<Mmap> {
    let fault = |fault: String| Error::Input(format!("{}: {fault}", path.display()));
    let file = File::open(path).map_err(|error| fault(error.to_string()))?;
    // SAFETY: the map is only read, and any bytes are valid codes. As with every mapped file, another
    // process must not shorten it meanwhile.
    #[allow(unsafe_code)]
    let map = unsafe { Mmap::map(&file) }.map_err(|error| fault(format!("cannot be mapped into memory ({error})")))?;
    let header = &map[..map.len().min(MAGIC.len())];
    if header != MAGIC {
        let remedy = match header {
            [0x6c, 0x1b, 0x00] => "it is in the old sample-major layout; rewrite it with plink --make-bed",
            [0x6c, 0x1b, _] => "it looks like a .pgen file; convert it with plink2 --make-bed",
            [0x1f, 0x8b, _] => "it is compressed; unpack it",
            _ => "it is not a PLINK 1 binary genotype file",
        };
        return Err(fault(format!("the header should be the bytes {MAGIC:02x?} but is {header:02x?}: {remedy}")));
    }
    let expected = MAGIC.len() as u128 + variants as u128 * samples.div_ceil(4) as u128;
    if map.len() as u128 != expected {
        return Err(fault(format!(
            "its length should be {expected} bytes, for the .bim's {variants} variants and the .fam's {samples} \
             samples, but is {} bytes; it is cut short, or the three files do not belong together",
            map.len()
        )));
    }
    Ok(map)
}
