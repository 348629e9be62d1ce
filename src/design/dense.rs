//! A dense matrix in either memory order, with a one-byte copy for sweeps.

use std::ops::Range;
use std::sync::OnceLock;

use faer::MatRef;
use rayon::prelude::*;

use super::rounded::Rounded;
use super::{BATCH, Design, Estimate, Moments, Probe};
use crate::error::Result;
use crate::numeric::simd::{integer_dot, sum_of, vectorized};
use crate::numeric::special::ROUNDER;
use crate::runtime::Monitor;

/// Rows are read in tiles that stay in the cache, and whose integer products fit 32 bits.
const TILE: usize = 2048;
/// The integer product takes this many rows at a time.
const LANES: usize = 16;

pub struct Dense<'a> {
    matrix: MatRef<'a, f64>,
    moments: Vec<Moments>,
    ranges: Vec<(f64, f64)>,
    /// Made on the first sweep, since a fit without a penalty needs none.
    narrow: OnceLock<Narrow>,
}

/// Each standardised column is about `step · (codes − mean)`.
struct Narrow {
    codes: Vec<i8>,
    columns: Vec<Coding>,
}

#[derive(Clone, Copy, Default)]
struct Coding {
    step: f64,
    mean: f64,
    /// The length of what the codes leave out.
    error: f64,
}

/// A column's running mean, sum of squares about it, and range.
#[derive(Clone, Copy)]
struct Tally {
    count: f64,
    mean: f64,
    squares: f64,
    range: (f64, f64),
}

impl Tally {
    const EMPTY: Self = Self { count: 0.0, mean: 0.0, squares: 0.0, range: (f64::INFINITY, f64::NEG_INFINITY) };

    #[inline(always)]
    fn add(&mut self, values: &[f64]) {
        let count = values.len() as f64;
        let mean = values[0] + sum_of(values, |value| value - values[0]) / count;
        let (shift, share) = (mean - self.mean, count / (count + self.count));
        self.squares += sum_of(values, |value| (value - mean).powi(2)) + shift * shift * self.count * share;
        self.mean += shift * share;
        self.count += count;
        // Integer extremes vectorise where those of floats do not; this map keeps the order and is its own inverse.
        let ordered = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
        let keys = values.iter().map(|value| ordered(value.to_bits() as i64));
        let (low, high) = keys.fold((i64::MAX, i64::MIN), |(low, high), key| (low.min(key), high.max(key)));
        let value = |key| f64::from_bits(ordered(key) as u64);
        self.range = (self.range.0.min(value(low)), self.range.1.max(value(high)));
    }
}

impl<'a> Dense<'a> {
    pub fn new(matrix: MatRef<'a, f64>, monitor: &Monitor) -> Result<Self> {
        let mut tallies = vec![Tally::EMPTY; matrix.ncols()];
        let batches = tallies.par_chunks_mut(BATCH).enumerate();
        batches.try_for_each_init(Vec::new, |buffer, (batch, tallies)| {
            let columns: [usize; BATCH] = std::array::from_fn(|k| batch * BATCH + k);
            visit(matrix, &columns[..tallies.len()], buffer, |k, _, values| {
                vectorized(
                    #[inline(always)]
                    || tallies[k].add(values),
                )
            });
            monitor.check()
        })?;
        let moments = tallies.iter().map(|tally| Moments::new(tally.mean, tally.squares / tally.count)).collect();
        Ok(Self { matrix, moments, ranges: tallies.iter().map(|tally| tally.range).collect(), narrow: OnceLock::new() })
    }

    /// Makes the one-byte copy on all threads. Otherwise the first sweep makes it on one.
    pub fn prepare_sweeps(&self, monitor: &Monitor) -> Result<()> {
        let mut narrow = self.blank_narrow();
        let batches = narrow.codes.par_chunks_mut(BATCH * self.rows()).zip(narrow.columns.par_chunks_mut(BATCH));
        batches.enumerate().try_for_each_init(Vec::new, |buffer, (batch, (codes, codings))| {
            self.encode(batch, codes, codings, buffer);
            monitor.check()
        })?;
        self.narrow.get_or_init(|| narrow);
        Ok(())
    }

    fn blank_narrow(&self) -> Narrow {
        Narrow {
            codes: vec![0; self.rows() * self.columns() + LANES],
            columns: vec![Coding::default(); self.columns()],
        }
    }

    fn encode(&self, batch: usize, codes: &mut [i8], codings: &mut [Coding], buffer: &mut Vec<f64>) {
        let rows = self.rows();
        let columns: [usize; BATCH] = std::array::from_fn(|k| batch * BATCH + k);
        visit(self.matrix, &columns[..codings.len()], buffer, |k, tile, values| {
            let ((low, high), moments) = (self.ranges[columns[k]], self.moments[columns[k]]);
            if moments.sd == 0.0 {
                return;
            }
            let per_unit = 254.0 / (high - low);
            let (codes, coding) = (&mut codes[k * rows..][tile], &mut codings[k]);
            vectorized(
                #[inline(always)]
                || {
                    let exact = |value: f64| (value - low) * per_unit - 127.0;
                    for (code, &value) in codes.iter_mut().zip(values) {
                        *code = (exact(value) + ROUNDER).to_bits() as i8;
                    }
                    let lost = |value: f64| exact(value) - ((exact(value) + ROUNDER) - ROUNDER);
                    coding.error += sum_of(values, |value| lost(value).powi(2));
                    (coding.step, coding.mean) = (moments.inverse_sd() / per_unit, exact(moments.mean));
                },
            );
        });
        codings.iter_mut().for_each(|coding| coding.error = coding.step * coding.error.sqrt());
    }
}

/// Calls `action` with each tile of each column: the column's place in `columns`, the rows and their values.
#[inline]
fn visit(
    matrix: MatRef<f64>,
    columns: &[usize],
    buffer: &mut Vec<f64>,
    mut action: impl FnMut(usize, Range<usize>, &[f64]),
) {
    let tiles =
        |size: usize| (0..matrix.nrows()).step_by(size).map(move |start| start..matrix.nrows().min(start + size));
    if let Some(matrix) = matrix.try_as_col_major() {
        for (k, &column) in columns.iter().enumerate() {
            tiles(TILE).for_each(|tile| action(k, tile.clone(), &matrix.col(column).as_slice()[tile]));
        }
        return;
    }
    // Short tiles keep the rows' cache lines at hand from one column to the next.
    for tile in tiles(TILE / 8) {
        for (k, &column) in columns.iter().enumerate() {
            buffer.clear();
            buffer.extend(matrix.col(column).subrows(tile.start, tile.len()).iter());
            action(k, tile.clone(), buffer);
        }
    }
}

impl Design for Dense<'_> {
    fn rows(&self) -> usize {
        self.matrix.nrows()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        visit(self.matrix, columns, &mut Vec::new(), |k, tile, values| {
            let (mean, factor) = (self.moments[columns[k]].mean, self.moments[columns[k]].inverse_sd());
            let pairs = targets[k][tile].iter_mut().zip(values);
            vectorized(
                #[inline(always)]
                move || pairs.for_each(|(target, value)| *target = (value - mean) * factor),
            )
        });
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let rows = self.rows();
        // No rayon in here: a thread that waited for it could steal a task that needs this lock.
        let narrow = self.narrow.get_or_init(|| {
            let (mut narrow, mut buffer) = (self.blank_narrow(), Vec::new());
            let batches = narrow.codes.chunks_mut(BATCH * rows).zip(narrow.columns.chunks_mut(BATCH));
            batches.enumerate().for_each(|(batch, (codes, codings))| self.encode(batch, codes, codings, &mut buffer));
            narrow
        });
        let mut rounded = Rounded::new(vector);
        // With zeros to meet them, the next column's codes can fill the last vector of the product.
        let padded = rows.next_multiple_of(LANES);
        rounded.values.resize(padded, 0);
        Box::new(move |columns, estimates| {
            vectorized(
                #[inline(always)]
                || {
                    for &column in columns {
                        let Coding { step, mean, error } = narrow.columns[column];
                        let product = integer_product(&narrow.codes[column * rows..][..padded], &rounded.values);
                        let value = step * rounded.step * (product as f64 - mean * rounded.total);
                        estimates
                            .push(Estimate { value, error: rounded.error + error * (rounded.norm + rounded.error) });
                    }
                },
            )
        })
    }
}

#[inline(always)]
fn integer_product(codes: &[i8], vector: &[i16]) -> i64 {
    let mut total = 0;
    for (codes, vector) in codes.chunks(TILE).zip(vector.chunks(TILE)) {
        total += i64::from(integer_dot(codes, vector));
    }
    total
}
