//! The candidate effects, and the passes over all of them.
//!
//! A candidate's column is centred in each cohort, scaled, and stripped of what the cohort's dense block explains.
//! That is only a change of coordinates, and it makes the candidates orthogonal to every dense block under weights
//! that are constant within a cohort, so that a hundred cohorts cost no more than one.
//! The passes read a single-precision copy. Columns that enter a model are made again in double precision.

use std::ops::Range;

use faer::traits::ComplexField;
use faer::{Accum, Mat, MatRef};
use rayon::prelude::*;

use super::cohorts::Cohorts;
use super::data::Data;
use crate::error::Result;
use crate::numeric::linalg::{MOST_PARTS, multiply};
use crate::numeric::projection::LEAST_NEW_SHARE;
use crate::numeric::simd::{self, vectorized};
use crate::numeric::standardise::Moments;
use crate::runtime::Monitor;

/// The cells that one task of a pass reads: enough to pay for waking a thread.
const TASK_CELLS: usize = 1 << 17;
/// The cells that are standardised together: they stay in the second-level cache.
const BATCH_CELLS: usize = 1 << 15;
/// The rows of its probes that a pass holds at once, so that on tall data they are no second copy of the matrix.
const STRETCH_ROWS: usize = 1 << 12;

/// Candidates are numbered shared ones first, then cohort by cohort if the specific ones are selected too.
pub struct Candidates<'a> {
    pub data: Data<'a>,
    pub cohorts: Cohorts,
    /// The standard deviation of each candidate's column; zero if it can have no effect.
    pub sds: Vec<f64>,
    /// The number of selectable candidates with a positive `sds` in the shared block and in the specific one.
    pub usable: [usize; 2],
    shared: Vec<f32>,
    /// Column after column, each cohort's rows standardised on their own.
    specific: Vec<f32>,
    /// For each shared candidate, its sum of squares in each cohort.
    squares: Vec<f32>,
}

impl<'a> Candidates<'a> {
    pub fn new(data: Data<'a>, select_specific: bool, monitor: &Monitor) -> Result<Self> {
        Self::build(data, select_specific, None, monitor)
    }

    /// The same candidates beside dense effects of this prior variance, in the user's units. They are no longer
    /// orthogonal to the dense blocks, so this design does not serve the search.
    pub fn with_dense_prior(&self, variance: f64, monitor: &Monitor) -> Result<Self> {
        let design = Self::build(self.data, !self.specific.is_empty(), Some(variance), monitor)?;
        Ok(Self { sds: self.sds.clone(), usable: self.usable, ..design })
    }

    fn build(data: Data<'a>, select_specific: bool, dense_variance: Option<f64>, monitor: &Monitor) -> Result<Self> {
        let cohorts = Cohorts::new(&data, if select_specific { &[] } else { data.specific }, dense_variance)?;
        let (rows, count, width) = (cohorts.rows(), cohorts.list.len(), data.shared.len());
        let (mut shared, mut squares, mut sds) = (vec![0.0; rows * width], vec![0.0; count * width], vec![0.0; width]);
        let batch = BATCH_CELLS.div_ceil(rows);
        let outputs = (shared.par_chunks_mut(rows * batch), squares.par_chunks_mut(count * batch));
        (data.shared.par_chunks(batch), sds.par_chunks_mut(batch), outputs).into_par_iter().try_for_each(
            |(columns, sds, (cells, squares))| {
                let standardised = shared_columns(&data, &cohorts, columns, sds);
                for (j, (cells, squares)) in cells.chunks_mut(rows).zip(squares.chunks_mut(count)).enumerate() {
                    let values = standardised.col_as_slice(j);
                    for (square, cohort) in squares.iter_mut().zip(&cohorts.list) {
                        *square = simd::dot(&values[cohort.rows.clone()], &values[cohort.rows.clone()]) as f32;
                    }
                    narrow(cells, values);
                }
                monitor.check()
            },
        )?;
        let selectable = if select_specific { data.specific } else { &[] };
        let mut specific = vec![0.0; rows * selectable.len()];
        sds.resize(width + count * selectable.len(), 0.0);
        for (position, (cells, &column)) in specific.chunks_mut(rows).zip(selectable).enumerate() {
            let mut values = data.columns(&[column], &cohorts.order);
            for (index, cohort) in cohorts.list.iter().enumerate() {
                let moments = data.standardise_part(column, &mut values.col_as_slice_mut(0)[cohort.rows.clone()]);
                sds[width + index * selectable.len() + position] = moments.sd;
            }
            narrow(cells, values.col_as_slice(0));
            monitor.check()?;
        }
        let usable =
            [&sds[data.unpenalized..width], &sds[width..]].map(|sds| sds.iter().filter(|&&sd| sd > 0.0).count());
        Ok(Self { data, cohorts, sds, usable, shared, specific, squares })
    }

    pub fn candidates(&self) -> usize {
        self.sds.len()
    }

    /// The candidates that are in every model.
    pub fn unpenalized(&self) -> impl Iterator<Item = usize> {
        (0..self.data.unpenalized).filter(|&candidate| self.sds[candidate] > 0.0)
    }

    /// The matrix's columns in a model of the `active` candidates, and how many of them, from the first, are shared.
    pub fn columns_of(&self, active: &[usize]) -> (Vec<usize>, usize) {
        let mut active = active.to_vec();
        active.sort_unstable();
        let mut columns: Vec<usize> = active.iter().map_while(|&at| self.data.shared.get(at).copied()).collect();
        let shared = columns.len();
        let selected = active.iter().filter_map(|&at| self.place_of(at)).map(|(_, position)| position);
        for position in selected.chain(0..self.cohorts.width() - 1) {
            if !columns.contains(&self.data.specific[position]) {
                columns.push(self.data.specific[position]);
            }
        }
        (columns, shared)
    }

    /// 0 for a shared candidate and 1 for a specific one.
    pub fn block_of(&self, candidate: usize) -> usize {
        usize::from(candidate >= self.data.shared.len())
    }

    /// The shared candidates and the specific ones.
    pub fn blocks(&self) -> [Range<usize>; 2] {
        [0..self.data.shared.len(), self.data.shared.len()..self.candidates()]
    }

    /// The specific candidates of one cohort.
    pub fn candidates_of(&self, cohort: usize) -> Range<usize> {
        let count = self.specific.len() / self.cohorts.rows();
        let start = self.data.shared.len() + cohort * count;
        start..start + count
    }

    /// A specific candidate's cohort and its position among the specific columns.
    fn place_of(&self, candidate: usize) -> Option<(usize, usize)> {
        let position = candidate.checked_sub(self.data.shared.len())?;
        Some((position / self.data.specific.len(), position % self.data.specific.len()))
    }

    /// The rows outside which a candidate is zero, and its values in them.
    #[inline(always)]
    fn cells(&self, candidate: usize) -> (Range<usize>, &[f32]) {
        let rows = self.cohorts.rows();
        match self.place_of(candidate) {
            None => (0..rows, &self.shared[candidate * rows..][..rows]),
            Some((cohort, position)) => {
                let own = &self.cohorts.list[cohort].rows;
                (own.clone(), &self.specific[position * rows..][own.clone()])
            }
        }
    }

    /// Some rows of some candidates, with each cell combined with its row's factor by `scale`.
    pub fn tile<T: ComplexField + Copy>(
        &self,
        rows: &Range<usize>,
        candidates: impl ExactSizeIterator<Item = usize>,
        scale: impl Fn(f32, T) -> T,
        factors: &[T],
    ) -> Mat<T> {
        let mut tile = Mat::zeros(rows.len(), candidates.len());
        vectorized(
            #[inline(always)]
            || {
                for (j, candidate) in candidates.enumerate() {
                    let (own, cells) = self.cells(candidate);
                    let (start, end) = (own.start.max(rows.start), own.end.min(rows.end));
                    if start < end {
                        let inputs = cells[start - own.start..].iter().zip(&factors[start..end]);
                        let slots = &mut tile.col_as_slice_mut(j)[start - rows.start..];
                        slots.iter_mut().zip(inputs).for_each(|(slot, (&cell, &factor))| *slot = scale(cell, factor));
                    }
                }
            },
        );
        tile
    }

    /// A candidate's column in double precision.
    pub fn column(&self, candidate: usize) -> Vec<f64> {
        let Some((cohort, position)) = self.place_of(candidate) else {
            let columns = &self.data.shared[candidate..=candidate];
            return shared_columns(&self.data, &self.cohorts, columns, &mut [0.0]).col_as_slice(0).to_vec();
        };
        let (rows, column) = (&self.cohorts.list[cohort].rows, self.data.specific[position]);
        let mut values = self.data.columns(&[column], &self.cohorts.order).col_as_slice(0).to_vec();
        self.data.standardise_part(column, &mut values[rows.clone()]);
        values[..rows.start].fill(0.0);
        values[rows.end..].fill(0.0);
        values
    }

    /// Standardised `effects` as slopes on the columns as they were given.
    pub fn slopes(&self, effects: &[f64]) -> Vec<f64> {
        effects.iter().zip(&self.sds).map(|(effect, &sd)| if sd > 0.0 { effect / sd } else { 0.0 }).collect()
    }

    /// The coordinates in the dense blocks of what the candidates have lost to them, for these `effects`.
    pub fn moved_to_dense(&self, effects: &[f64], monitor: &Monitor) -> Result<Vec<f64>> {
        let sums = self.data.combine(&self.slopes(effects), monitor)?;
        Ok(self.cohorts.coordinates(&self.cohorts.order.iter().map(|&row| sums[row]).collect::<Vec<_>>()))
    }

    /// Each candidate's sum of squares under one weight for each cohort.
    pub fn weighted_squares(&self, weights: &[f64]) -> Vec<f64> {
        let shared = self.squares.chunks(weights.len());
        let mut sums: Vec<f64> =
            shared.map(|squares| squares.iter().zip(weights).map(|(&s, w)| f64::from(s) * w).sum()).collect();
        for (index, (cohort, weight)) in self.cohorts.list.iter().zip(weights).enumerate() {
            sums.resize(self.candidates_of(index).end, weight * cohort.rows.len() as f64);
        }
        sums
    }

    fn task_width(&self) -> usize {
        TASK_CELLS.div_ceil(self.cohorts.rows())
    }

    /// `summary` of each candidate's rows and cells. It must be inlined.
    pub fn summarise(&self, summary: impl Fn(Range<usize>, &[f32]) -> f64 + Sync) -> Vec<f64> {
        let (mut summaries, width) = (vec![0.0; self.candidates()], self.task_width());
        summaries.par_chunks_mut(width).enumerate().for_each(|(task, summaries)| {
            vectorized(
                #[inline(always)]
                || {
                    for (candidate, slot) in (task * width..).zip(summaries) {
                        let (rows, cells) = self.cells(candidate);
                        *slot = summary(rows, cells);
                    }
                },
            );
        });
        summaries
    }

    /// Each candidate's inner product with `values`.
    pub fn products(&self, values: &[f64]) -> Vec<f64> {
        self.summarise(
            #[inline(always)]
            |rows, cells| mixed_dot(cells, &values[rows]),
        )
    }

    /// Candidates × `count`: their inner products, in single precision, with the columns whose rows `probes` makes.
    pub fn cross_products(
        &self,
        count: usize,
        probes: impl Fn(&Range<usize>) -> Mat<f32>,
        monitor: &Monitor,
    ) -> Result<Mat<f32>> {
        let (rows, width) = (self.cohorts.rows(), self.task_width().max(64));
        let mut products = Mat::zeros(self.candidates(), count);
        for start in (0..rows).step_by(STRETCH_ROWS) {
            let stretch = start..rows.min(start + STRETCH_ROWS);
            let (columns, mut rest, mut tasks) = (probes(&stretch), products.as_mut(), Vec::new());
            let shared = self.shared.chunks(rows * width).map(|cells| (0..rows, cells));
            let specific = self.cohorts.list.iter().map(|cohort| (cohort.rows.clone(), &self.specific[..]));
            for (own, cells) in shared.chain(specific) {
                let (target, tail) = rest.split_at_row_mut(cells.len() / rows);
                rest = tail;
                let own = own.start.max(start)..own.end.min(stretch.end);
                if !own.is_empty() && !cells.is_empty() {
                    tasks.push((target, own, cells));
                }
            }
            tasks.into_par_iter().try_for_each(|(target, own, cells)| {
                let cells = MatRef::from_column_major_slice(cells, rows, target.nrows()).subrows(own.start, own.len());
                multiply(target, Accum::Add, 1.0, cells.transpose(), columns.subrows(own.start - start, own.len()));
                monitor.check()
            })?;
        }
        Ok(products)
    }

    /// The sum of all candidates' columns, each times its effect.
    pub fn combine(&self, effects: &[f64]) -> Vec<f64> {
        let width = self.task_width().max(effects.len().div_ceil(MOST_PARTS));
        let part = |(task, effects): (usize, &[f64])| {
            let mut sum = vec![0.0; self.cohorts.rows()];
            vectorized(
                #[inline(always)]
                || {
                    for (candidate, &effect) in (task * width..).zip(effects) {
                        let (rows, cells) = self.cells(candidate);
                        sum[rows].iter_mut().zip(cells).for_each(|(sum, &cell)| *sum += effect * f64::from(cell));
                    }
                },
            );
            sum
        };
        let parts: Vec<Vec<f64>> = effects.par_chunks(width).enumerate().map(part).collect();
        let mut total = vec![0.0; self.cohorts.rows()];
        parts.iter().for_each(|part| simd::axpy(&mut total, 1.0, part));
        total
    }
}

/// Shared `columns` as candidates. Their standard deviations within cohorts go to `sds`.
fn shared_columns(data: &Data, cohorts: &Cohorts, columns: &[usize], sds: &mut [f64]) -> Mat<f64> {
    let (mut all, rows) = (data.columns(columns, &cohorts.order), cohorts.rows() as f64);
    for (j, lost) in cohorts.project_out(all.as_mut()).into_iter().enumerate() {
        let values = all.col_as_slice_mut(j);
        let left = simd::dot(values, values);
        let within =
            Moments { mean: 0.0, sd: if left > LEAST_NEW_SHARE * rows { ((left + lost) / rows).sqrt() } else { 0.0 } };
        let factor = within.inverse_sd();
        values.iter_mut().for_each(|value| *value *= factor);
        sds[j] = within.sd * data.matrix.moments()[columns[j]].sd;
    }
    all
}

fn narrow(cells: &mut [f32], values: &[f64]) {
    vectorized(
        #[inline(always)]
        || cells.iter_mut().zip(values).for_each(|(cell, &value)| *cell = value as f32),
    );
}

/// An inner product that reads single precision and sums in double.
#[inline(always)]
fn mixed_dot(cells: &[f32], values: &[f64]) -> f64 {
    const LANES: usize = 16;
    let ((cells, cells_tail), (values, values_tail)) = (cells.as_chunks::<LANES>(), values.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (cells, values) in cells.iter().zip(values) {
        for lane in 0..LANES {
            lanes[lane] += f64::from(cells[lane]) * values[lane];
        }
    }
    lanes.iter().sum::<f64>()
        + cells_tail.iter().zip(values_tail).map(|(&cell, value)| f64::from(cell) * value).sum::<f64>()
}
