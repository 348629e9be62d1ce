//! Reproducible random numbers.

use rand::SeedableRng;
pub use rand_chacha::ChaCha8Rng as Generator;

/// The generator for one `stream` of a seed. Parallel tasks take a stream each, so their order does not matter.
pub fn generator(seed: u64, stream: u64) -> Generator {
    let mut generator = Generator::seed_from_u64(seed);
    generator.set_stream(stream);
    generator
}
