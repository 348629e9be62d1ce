//! Inner products of packed calls with one vector of small integers.

use super::Calls;
use crate::numeric::simd::prefetch_beyond;

/// The kernel reads this many 16-bit words, of eight genotypes each, at a time.
const WORDS: usize = 256;
/// The bytes that the kernel gets through while memory answers.
const LOOK_AHEAD: usize = 2048;

/// A vector's entries for one block of samples: `[k][w]` belongs to genotype k of word w.
#[derive(Clone)]
#[repr(align(64))]
struct Block([[i16; WORDS]; 8]);

pub struct Sweep<'a> {
    calls: &'a Calls<'a>,
    blocks: Vec<Block>,
}

impl<'a> Sweep<'a> {
    /// Sixteen times each of `values` must fit 16 bits.
    pub fn new(calls: &'a Calls<'a>, values: &[i16]) -> Self {
        let mut blocks = vec![Block([[0; WORDS]; 8]); calls.stride().div_ceil(2 * WORDS)];
        for (sample, &value) in calls.places.iter().zip(values) {
            blocks[sample / (8 * WORDS)].0[sample % 8][sample / 8 % WORDS] = value;
        }
        Self { calls, blocks }
    }

    /// The products with a variant's copies of allele 2 and, if it `has_gaps`, with its missing calls.
    #[inline(always)]
    pub fn products(&self, variant: usize, has_gaps: bool) -> (f64, f64) {
        let codes = self.calls.padded_codes(variant, 2 * WORDS * self.blocks.len());
        let (mut others, mut missing) = (0.0, 0.0);
        for (words, block) in codes.as_chunks::<2>().0.as_chunks::<WORDS>().0.iter().zip(&self.blocks) {
            prefetch_beyond(words.as_flattened(), LOOK_AHEAD);
            others += packed_product(words, block, |low, high| high + (high & low));
            if has_gaps {
                missing += packed_product(words, block, |low, high| low & !high);
            }
        }
        (others, missing)
    }
}

/// Σ recode(genotype) · vector, where `recode` maps the low and high bits of eight codes to eight two-bit numbers.
#[inline(always)]
fn packed_product(words: &[[u8; 2]; WORDS], block: &Block, recode: impl Fn(u16, u16) -> u16) -> f64 {
    // A word's eight products fit 16 bits. Widening them in a loop of its own lets this one use twice the lanes.
    let mut sums = [0i16; WORDS];
    for (w, (sum, word)) in sums.iter_mut().zip(words).enumerate() {
        let word = u16::from_le_bytes(*word);
        let numbers = recode(word & 0x5555, (word >> 1) & 0x5555);
        let product = |k: usize| ((numbers >> (2 * k)) & 3) as i16 * block.0[k][w];
        *sum = product(0) + product(1) + product(2) + product(3) + product(4) + product(5) + product(6) + product(7);
    }
    f64::from(sums.iter().map(|&sum| i32::from(sum)).sum::<i32>())
}
