//! Reproducible random numbers.

use rand::SeedableRng;
pub use rand_chacha::ChaCha8Rng as Generator;

/// The generator for one `stream` of a seed. Parallel tasks take a stream each, so their order does not matter.
pub fn generator(seed: u64, stream: u64) -> Generator {
    let mut generator = Generator::seed_from_u64(seed);
    generator.set_stream(stream);
    generator
}

/// Well-mixed bits that depend on `key` alone, for noise that must be the same wherever a row or column turns up.
#[inline(always)]
pub fn scramble(key: u64) -> u64 {
    let mut bits = key.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A number between −1 and 1 that depends on `key` alone.
#[inline(always)]
pub fn jitter(key: u64) -> f64 {
    2.0 * f64::from_bits(1f64.to_bits() | (scramble(key) >> 12)) - 3.0
}
