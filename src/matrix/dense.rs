//! A dense matrix in either memory order, with a one-byte copy for sweeps.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::rounded::Rounded;
use super::{BATCH, Estimate, Matrix, Moments, Probe, blocks};
use crate::error::{Result, require};
use crate::numeric::simd::{integer_dots, prefetch_beyond, sum_of, vectorized};
use crate::numeric::special::ROUNDER;
use crate::numeric::standardise::mean_and_squares;
use crate::runtime::Monitor;

/// Rows are read in tiles that stay in the cache, and whose integer products fit 32 bits.
const TILE: usize = 2048;
/// The integer product takes this many rows at a time.
const LANES: usize = 16;

pub struct Dense<'a> {
    matrix: MatRef<'a, f64>,
    moments: Vec<Moments>,
    narrow: Option<Narrow>,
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
        let (mean, squares) = mean_and_squares(values);
        let (shift, share) = (mean - self.mean, count / (count + self.count));
        self.squares += squares + shift * shift * self.count * share;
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
    /// With `swept`, it makes the one-byte copy, which pays if the columns are to be searched many times.
    pub fn new(matrix: MatRef<'a, f64>, swept: bool, monitor: &Monitor) -> Result<Self> {
        let (rows, count) = (matrix.nrows(), matrix.ncols());
        require(rows > 0, "the matrix has no rows")?;
        let height = if swept { rows } else { 1 };
        let mut moments = vec![Moments::default(); count];
        let mut narrow = Narrow { codes: vec![0; height * count + LANES], columns: vec![Coding::default(); count] };
        let parts = narrow.codes.par_chunks_mut(BATCH * height).zip(narrow.columns.par_chunks_mut(BATCH));
        let batches = moments.par_chunks_mut(BATCH).zip(parts).enumerate();
        // Both passes over a batch come together, while it is in the cache.
        batches.try_for_each_init(Vec::new, |buffer, (batch, (moments, (codes, codings)))| {
            let columns: [usize; BATCH] = std::array::from_fn(|k| batch * BATCH + k);
            let (columns, mut tallies) = (&columns[..moments.len()], [Tally::EMPTY; BATCH]);
            visit(matrix, columns, buffer, |k, _, values| {
                vectorized(
                    #[inline(always)]
                    || tallies[k].add(values),
                )
            });
            for (moments, tally) in moments.iter_mut().zip(&tallies) {
                *moments = Moments::new(tally.mean, tally.squares / tally.count);
            }
            if swept {
                visit(matrix, columns, buffer, |k, tile, values| {
                    codings[k].encode(values, moments[k], tallies[k].range, &mut codes[k * rows..][tile])
                });
                codings.iter_mut().for_each(|coding| coding.error = coding.step * coding.error.sqrt());
            }
            monitor.check()
        })?;
        Ok(Self { matrix, moments, narrow: swept.then_some(narrow) })
    }
}

impl Coding {
    /// Codes a tile of a column, and adds the squares of what is lost to `error`.
    fn encode(&mut self, values: &[f64], moments: Moments, (low, high): (f64, f64), codes: &mut [i8]) {
        if moments.sd == 0.0 {
            return;
        }
        let per_unit = 254.0 / (high - low);
        let exact = move |value: f64| (value - low) * per_unit - 127.0;
        (self.step, self.mean) = (moments.inverse_sd() / per_unit, exact(moments.mean));
        self.error += vectorized(
            #[inline(always)]
            move || {
                codes
                    .iter_mut()
                    .zip(values)
                    .for_each(|(code, &value)| *code = (exact(value) + ROUNDER).to_bits() as i8);
                sum_of(values, |value| (exact(value) - ((exact(value) + ROUNDER) - ROUNDER)).powi(2))
            },
        );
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

impl Matrix for Dense<'_> {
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
        let Some(narrow) = &self.narrow else { return blocks::exact_probe(self, vector) };
        let mut rounded = Rounded::new(vector);
        // With zeros to meet them, the next column's codes can fill the last vector of the product.
        rounded.values.resize(rows.next_multiple_of(LANES), 0);
        Box::new(move |columns, estimates| {
            vectorized(
                #[inline(always)]
                || {
                    // One column from each quarter at a time makes four long runs of memory, which prefetch well.
                    let (quarter, filled) = (columns.len().div_ceil(4), estimates.len());
                    estimates.resize(filled + columns.len(), Estimate { value: 0.0, error: 0.0 });
                    for first in 0..quarter {
                        let places = [0, 1, 2, 3].map(|k| (first + k * quarter).min(columns.len() - 1));
                        let mut products = [0.0; 4];
                        for (tile, values) in rounded.values.chunks(TILE).enumerate() {
                            let codes =
                                places.map(|at| &narrow.codes[columns[at] * rows + tile * TILE..][..values.len()]);
                            codes.iter().for_each(|codes| prefetch_beyond(codes, TILE / 2));
                            products
                                .iter_mut()
                                .zip(integer_dots(codes, values))
                                .for_each(|(sum, part)| *sum += f64::from(part));
                        }
                        for (at, product) in places.iter().zip(&products) {
                            let Coding { step, mean, error } = narrow.columns[columns[*at]];
                            let value = step * rounded.step * (product - mean * rounded.total);
                            estimates[filled + at] =
                                Estimate { value, error: rounded.error + error * (rounded.norm + rounded.error) };
                        }
                    }
                },
            )
        })
    }
}
