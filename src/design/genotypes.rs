//! Packed genotypes as a design: counts of allele 1, with the variant's mean in place of a missing call.

use super::bed::{Counts, Panel};
use super::rounded::Rounded;
use super::{Design, Estimate, Moments, Probe};
use crate::error::Result;
use crate::numeric::simd::{prefetch_beyond, vectorized};
use crate::runtime::Monitor;

/// The kernel reads this many 16-bit words, of eight genotypes each, at a time.
const WORDS: usize = 256;
/// The bytes that the kernel gets through while memory answers.
const LOOK_AHEAD: usize = 2048;

/// A vector's entries for one block of samples: `[k][w]` belongs to genotype k of word w.
#[derive(Clone)]
#[repr(align(64))]
struct Block([[i16; WORDS]; 8]);

pub struct Genotypes<'a> {
    panel: &'a Panel,
    counts: Vec<Counts>,
    moments: Vec<Moments>,
}

impl<'a> Genotypes<'a> {
    pub fn new(panel: &'a Panel, monitor: &Monitor) -> Result<Self> {
        let counts = panel.counts(monitor)?;
        let moments = counts.iter().map(|counts| {
            let mean = counts.mean();
            let squares = (0..3).map(|copies| f64::from(counts.copies[copies]) * (copies as f64 - mean).powi(2));
            Moments::new(mean, squares.sum::<f64>() / panel.samples().len() as f64)
        });
        Ok(Self { panel, moments: moments.collect(), counts })
    }
}

impl Design for Genotypes<'_> {
    fn rows(&self) -> usize {
        self.panel.samples().len()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        for (&column, target) in columns.iter().zip(targets) {
            let moments = self.moments[column];
            let values = [0.0, 1.0, 2.0].map(|copies| (copies - moments.mean) * moments.inverse_sd());
            self.panel.decode(column, values, 0.0, target);
        }
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let rounded = Rounded::new(vector);
        let mut blocks = vec![Block([[0; WORDS]; 8]); self.panel.stride().div_ceil(2 * WORDS)];
        for (sample, &value) in self.panel.samples().iter().zip(&rounded.values) {
            blocks[sample / (8 * WORDS)].0[sample % 8][sample / 8 % WORDS] = value;
        }
        Box::new(move |columns, estimates| {
            vectorized(
                #[inline(always)]
                || {
                    for &column in columns {
                        let codes = self.panel.padded_codes(column, 2 * WORDS * blocks.len());
                        let (mut others, mut missing) = (0.0, 0.0);
                        for (words, block) in codes.as_chunks::<2>().0.as_chunks::<WORDS>().0.iter().zip(&blocks) {
                            prefetch_beyond(words.as_flattened(), LOOK_AHEAD);
                            // Copies of allele 2, and then missing calls, as two-bit numbers.
                            others += packed_product(words, block, |low, high| high + (high & low));
                            if self.counts[column].missing > 0 {
                                missing += packed_product(words, block, |low, high| low & !high);
                            }
                        }
                        let moments = self.moments[column];
                        let centred = (2.0 - moments.mean) * (rounded.total - missing) - others;
                        let value = centred * rounded.step * moments.inverse_sd();
                        estimates.push(Estimate { value, error: rounded.error });
                    }
                },
            )
        })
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
