//! A simplex tableau whose pivots are put off and then applied many at once.
//!
//! A pivot is a rank-one update. Done singly it runs at the speed of memory; a block of them is a matrix product,
//! which runs some twenty times faster. Meanwhile a row or column costs only its length times the pending pivots.

use faer::{Accum, Mat, MatMut};

use crate::numeric::linalg::par_multiply;
use crate::numeric::simd::{add_combination, vectorized};

/// The first rows, which are kept current at every pivot. Their columns' lengths rank the edges.
pub const PROBES: usize = 16;

#[derive(Clone)]
pub struct Tableau {
    /// Row i of the tableau is the start of column i here.
    storage: Mat<f64>,
    rows: usize,
    columns: usize,
    /// The tableau is `storage` less the sum of pending column × pending row.
    pending_columns: Mat<f64>,
    pending_rows: Mat<f64>,
    pending: usize,
}

impl Tableau {
    pub fn new() -> Self {
        Self {
            storage: Mat::new(),
            rows: 0,
            columns: 0,
            pending_columns: Mat::new(),
            pending_rows: Mat::new(),
            pending: 0,
        }
    }

    /// Adds rows and columns of zeros, or cuts off the last ones.
    pub fn resize(&mut self, rows: usize, columns: usize) {
        self.flush();
        if rows > self.storage.ncols() || columns > self.storage.nrows() {
            // Rows and columns grow together along a path, so one move makes room for both.
            let room = |needed: usize, held: usize| held.max(needed + needed / 3);
            self.reallocate(room(rows, self.storage.ncols()), room(columns, self.storage.nrows()));
        } else {
            self.storage.get_mut(..columns, self.rows.min(rows)..rows).fill(0.0);
            self.storage.get_mut(self.columns.min(columns)..columns, ..rows).fill(0.0);
        }
        (self.rows, self.columns) = (rows, columns);
    }

    pub fn shrink(&mut self) {
        self.reallocate(self.rows, self.columns);
    }

    fn reallocate(&mut self, rows: usize, columns: usize) {
        // An odd number of cache lines to a row spreads a column over the whole cache.
        let width = 8 * (columns.div_ceil(8) | 1);
        let mut storage = Mat::zeros(width, rows);
        let (kept_columns, kept_rows) = (self.columns.min(columns), self.rows.min(rows));
        storage.get_mut(..kept_columns, ..kept_rows).copy_from(self.storage.get(..kept_columns, ..kept_rows));
        // Longer blocks multiply faster but make each row and column dearer; they balance near here.
        let block = (storage.ncols().min(width) / 8).clamp(8, 96).next_multiple_of(4);
        (self.pending_columns, self.pending_rows) = (Mat::zeros(storage.ncols(), block), Mat::zeros(width, block));
        self.storage = storage;
    }

    pub fn matrix_mut(&mut self) -> MatMut<'_, f64> {
        self.flush();
        self.storage.get_mut(..self.columns, ..self.rows).transpose_mut()
    }

    /// A row without the pending pivots.
    pub fn stored_row(&self, row: usize) -> &[f64] {
        &self.storage.col_as_slice(row)[..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.storage.col_as_slice_mut(row)[..self.columns]
    }

    /// Keeps `count` rows, after copying each `from` to its `to`.
    pub fn compact_rows(&mut self, moves: &[(usize, usize)], count: usize) {
        self.flush();
        for &(from, to) in moves {
            let (mut target, source) = self.storage.get_mut(..self.columns, ..).two_cols_mut(to, from);
            target.copy_from(source);
        }
        self.rows = count;
    }

    pub fn compact_columns(&mut self, moves: &[(usize, usize)], count: usize) {
        self.flush();
        for row in 0..self.rows {
            let row = self.storage.col_as_slice_mut(row);
            moves.iter().for_each(|&(from, to)| row[to] = row[from]);
        }
        self.columns = count;
    }

    pub fn read_column(&self, column: usize, target: &mut [f64]) {
        target.iter_mut().zip(self.storage.row(column).iter()).for_each(|(target, stored)| *target = *stored);
        let updates =
            (0..self.pending).map(|k| (-self.pending_rows[(column, k)], self.pending_columns.col_as_slice(k)));
        add_combination(target, updates);
    }

    /// `target += Σ factor · row`.
    pub fn add_rows(&self, rows: &[(usize, f64)], target: &mut [f64]) {
        let stored = rows.iter().map(|&(row, factor)| (factor, self.stored_row(row)));
        let updates = (0..self.pending).map(|k| {
            let column = self.pending_columns.col_as_slice(k);
            (-rows.iter().map(|&(row, factor)| factor * column[row]).sum::<f64>(), self.pending_rows.col_as_slice(k))
        });
        add_combination(target, stored.chain(updates));
    }

    /// Exchanges the variables of a row and a column, given that column and the row divided by the pivot.
    ///
    /// `scaled_row` holds −1/pivot at the column's own place.
    pub fn exchange(&mut self, (row, column): (usize, usize), entries: &[f64], scaled_row: &[f64]) {
        // With the old row and column gone, one outer product gives all new entries, and without cancellation.
        self.storage.col_as_slice_mut(row)[..self.columns].fill(0.0);
        self.storage.get_mut(column, ..self.rows).fill(0.0);
        self.pending_columns.get_mut(row, ..self.pending).fill(0.0);
        self.pending_rows.get_mut(column, ..self.pending).fill(0.0);
        let pending_column = &mut self.pending_columns.col_as_slice_mut(self.pending)[..self.rows];
        pending_column[PROBES..].copy_from_slice(&entries[PROBES..]);
        pending_column[row] = 1.0;
        self.pending_rows.col_as_slice_mut(self.pending)[..self.columns].copy_from_slice(scaled_row);
        self.pending += 1;
        vectorized(
            #[inline(always)]
            || {
                for (probe, entry) in entries[..PROBES].iter().enumerate() {
                    let values = self.storage.col_as_slice_mut(probe);
                    values.iter_mut().zip(scaled_row).for_each(|(value, scaled)| *value -= entry * scaled);
                }
            },
        );
        if self.pending == self.pending_rows.ncols() {
            self.flush();
        }
    }

    /// Applies the pending pivots.
    pub fn flush(&mut self) {
        let count = std::mem::take(&mut self.pending);
        if count > 0 {
            let rows = self.pending_rows.get(..self.columns, ..count);
            let columns = self.pending_columns.get(PROBES..self.rows, ..count);
            let target = self.storage.get_mut(..self.columns, PROBES..self.rows);
            par_multiply(target, Accum::Add, -1.0, rows, columns.transpose());
        }
    }
}
