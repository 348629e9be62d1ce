//! A vector in 16-bit integers, for inner products with narrow copies of the columns.

use crate::numeric::simd::{dot, largest_magnitude, sum_over, vectorized};
use crate::numeric::special::ROUNDER;

pub struct Rounded {
    pub values: Vec<i16>,
    /// The size of one unit of `values`.
    pub step: f64,
    /// The sum of `values`.
    pub total: f64,
    /// The length of the vector.
    pub norm: f64,
    /// A bound on what rounding does to the product with a standardised column.
    pub error: f64,
}

impl Rounded {
    /// Sixteen times this still fits 16 bits.
    pub const LARGEST: f64 = 2047.0;

    pub fn new(vector: &[f64]) -> Self {
        let step = (largest_magnitude(vector) / Self::LARGEST).max(f64::MIN_POSITIVE);
        let (count, per_step) = (vector.len(), 1.0 / step);
        let mut values = vec![0; count];
        let (total, lost) = vectorized(
            #[inline(always)]
            || {
                let values = &mut values[..count];
                for (rounded, value) in values.iter_mut().zip(vector) {
                    *rounded = (value * per_step + ROUNDER).to_bits() as i16;
                }
                let total = values.iter().map(|&value| i64::from(value)).sum::<i64>();
                (total, sum_over(count, |i| (vector[i] - step * f64::from(values[i])).powi(2)))
            },
        );
        let norm = dot(vector, vector).sqrt();
        // Cauchy-Schwarz, with room for floating-point error.
        let error = (lost.sqrt() + 1e-9 * norm) * (count as f64).sqrt();
        Self { values, step, total: total as f64, norm, error }
    }
}
