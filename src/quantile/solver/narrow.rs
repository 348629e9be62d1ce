//! Columns in two bytes an entry, and the vector that the descent wears down with them. Its passes run at the speed
//! of memory, so they take a quarter of the time that full precision would.

use super::values::Values;
use crate::numeric::simd::{dot, largest_magnitude, prefetch_beyond, vectorized};
use crate::numeric::special::ROUNDER;

/// Dense columns and vectors are filled up with zeros to a multiple of this.
const LANES: usize = 64;

/// The stored values of a column are about `step · codes`.
#[derive(Debug)]
pub struct Narrow {
    codes: Vec<i16>,
    step: f64,
    squares: f64,
}

impl Narrow {
    pub fn new(Values { rows, stored, .. }: &Values) -> Self {
        let step = (largest_magnitude(stored) / f64::from(i16::MAX)).max(f64::MIN_POSITIVE);
        let mut codes = vec![0; if rows.is_some() { stored.len() } else { stored.len().next_multiple_of(LANES) }];
        let cells = codes.iter_mut().zip(stored);
        vectorized(
            #[inline(always)]
            move || cells.for_each(|(code, value)| *code = (value * step.recip() + ROUNDER).to_bits() as i16),
        );
        Self { codes, step, squares: dot(stored, stored) }
    }
}

/// A vector that loses weighted multiples of columns, and is multiplied with others in between.
pub struct Remainder<'a> {
    values: Vec<f32>,
    /// None if all are one.
    weights: Option<&'a [f32]>,
    /// A dense column's subtraction waits for the next product, so that one loop does both.
    pending: Option<(f32, &'a [i16])>,
}

impl<'a> Remainder<'a> {
    pub fn new(start: &[f64], weights: Option<&'a [f32]>) -> Self {
        let mut values = vec![0.0; start.len().next_multiple_of(LANES)];
        values.iter_mut().zip(start).for_each(|(value, start)| *value = *start as f32);
        Self { values, weights, pending: None }
    }

    /// The `upcoming` column, which may be the same, is fetched from memory meanwhile.
    pub fn product(&mut self, column: &Values, upcoming: &Values) -> f64 {
        let Narrow { codes, step, .. } = column.narrow();
        let sum = match &column.rows {
            None => {
                let upcoming = if upcoming.rows.is_none() { &upcoming.narrow().codes } else { codes };
                dense_product(&mut self.values, self.pending.take().unwrap_or((0.0, codes)), codes, upcoming)
            }
            Some(rows) => {
                self.settle();
                rows.iter().zip(codes).map(|(&row, &code)| f32::from(code) * self.values[row]).sum()
            }
        };
        step * f64::from(sum)
    }

    pub fn subtract(&mut self, factor: f64, column: &'a Values) {
        let Narrow { codes, step, .. } = column.narrow();
        let factor = (factor * step) as f32;
        self.settle();
        match (&column.rows, self.weights) {
            (None, None) => self.pending = Some((factor, codes)),
            (None, Some(weights)) => {
                let cells = self.values.iter_mut().zip(codes).zip(weights);
                vectorized(
                    #[inline(always)]
                    move || cells.for_each(|((value, &code), weight)| *value -= factor * weight * f32::from(code)),
                );
            }
            (Some(rows), weights) => rows.iter().zip(codes).for_each(|(&row, &code)| {
                self.values[row] -= factor * weights.map_or(1.0, |weights| weights[row]) * f32::from(code);
            }),
        }
    }

    /// The values, perhaps with zeros after them.
    pub fn finish(mut self) -> Vec<f32> {
        self.settle();
        self.values
    }

    fn settle(&mut self) {
        if let Some((factor, codes)) = self.pending.take() {
            let cells = self.values.iter_mut().zip(codes);
            vectorized(
                #[inline(always)]
                move || cells.for_each(|(value, &code)| *value -= factor * f32::from(code)),
            );
        }
    }
}

/// Σ weight · value².
pub fn curvature(column: &Values, weights: Option<&[f32]>) -> f64 {
    let term = |row: usize, value: f64| weights.map_or(1.0, |weights| f64::from(weights[row])) * value * value;
    match (&column.rows, weights) {
        (_, None) => column.narrow().squares,
        (Some(rows), _) => rows.iter().zip(&column.stored).map(|(&row, &value)| term(row, value)).sum(),
        (None, Some(all)) => {
            let mut weighted =
                Remainder { values: vec![0.0; all.len().next_multiple_of(LANES)], weights, pending: None };
            weighted.subtract(-1.0, column);
            weighted.product(column, column)
        }
    }
}

/// Subtracts `factor · earlier` from `values`, and multiplies them with `codes`.
fn dense_product(values: &mut [f32], (factor, earlier): (f32, &[i16]), codes: &[i16], upcoming: &[i16]) -> f32 {
    let [earlier, codes, upcoming] = [earlier, codes, upcoming].map(|codes| codes.as_chunks::<LANES>().0);
    let cells = values.as_chunks_mut::<LANES>().0.iter_mut().zip(earlier).zip(codes).zip(upcoming);
    vectorized(
        #[inline(always)]
        move || {
            let mut lanes = [0f32; LANES / 2];
            for (((values, &earlier), &codes), upcoming) in cells {
                prefetch_beyond(upcoming, 0);
                prefetch_beyond(upcoming, LANES / 2);
                let mut left = *values;
                for k in 0..LANES {
                    left[k] -= factor * f32::from(earlier[k]);
                }
                for k in 0..LANES / 2 {
                    lanes[k] += left[k] * f32::from(codes[k]) + left[k + LANES / 2] * f32::from(codes[k + LANES / 2]);
                }
                *values = left;
            }
            lanes.iter().sum()
        },
    )
}
