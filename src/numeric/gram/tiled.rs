//! The smaller of BᵀB and B·Bᵀ, for a matrix B that is made tile by tile and never held whole.

use std::ops::Range;

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::traits::{ComplexField, math_utils::one};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::error::Result;
use crate::numeric::linalg::MOST_PARTS;
use crate::runtime::Monitor;

/// The length of a tile along the long side: enough for matrix products to run at full speed.
const TILE: usize = 256;
/// The cells of all partial sums together.
const MOST_PARTIAL_CELLS: usize = 1 << 23;

/// A matrix given by a function from its rows and columns to their cells.
pub struct Tiled<F> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub tile: F,
}

impl<T: ComplexField + Copy + Into<f64>, F: Fn(Range<usize>, Range<usize>) -> Mat<T> + Sync> Tiled<F> {
    /// Whether the rows are the short side, as in Woodbury's identity.
    pub fn is_wide(&self) -> bool {
        self.columns.len() > self.rows.len()
    }

    fn stretches(&self) -> Vec<Range<usize>> {
        let long = if self.is_wide() { &self.columns } else { &self.rows };
        long.clone().step_by(TILE).map(|start| start..long.end.min(start + TILE)).collect()
    }

    /// Calls `read` on a stretch of the long side, laid out with the short side as rows.
    fn with_panel<R>(&self, stretch: &Range<usize>, read: impl FnOnce(MatRef<T>) -> R) -> R {
        match self.is_wide() {
            true => read((self.tile)(self.rows.clone(), stretch.clone()).as_ref()),
            false => read((self.tile)(stretch.clone(), self.columns.clone()).transpose()),
        }
    }

    /// `read` of each panel, in order.
    pub fn map_panels<R: Send>(&self, monitor: &Monitor, read: impl Fn(MatRef<T>) -> R + Sync) -> Result<Vec<R>> {
        self.stretches().par_iter().map(|stretch| monitor.check().map(|()| self.with_panel(stretch, &read))).collect()
    }

    /// The lower triangle of the short side's Gram matrix.
    pub fn gram(&self, monitor: &Monitor) -> Result<Mat<f64>> {
        const LEAST_TILES_A_PART: usize = 4;
        let (size, stretches) = (self.rows.len().min(self.columns.len()), self.stretches());
        let parts = (MOST_PARTIAL_CELLS / (size * size).max(1)).clamp(2, MOST_PARTS);
        let part = |stretches: &[Range<usize>]| {
            let mut sum = Mat::<T>::zeros(size, size);
            for stretch in stretches {
                monitor.check()?;
                self.with_panel(stretch, |panel| {
                    let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
                    triangular::matmul(
                        &mut sum,
                        lower,
                        Accum::Add,
                        panel,
                        full,
                        panel.transpose(),
                        full,
                        one(),
                        Par::Seq,
                    );
                });
            }
            Ok(sum)
        };
        let length = stretches.len().div_ceil(parts).max(LEAST_TILES_A_PART.min(stretches.len().div_ceil(2))).max(1);
        let mut gram = Mat::zeros(size, size);
        // The parts are added in one order for any number of threads, but only as many are held as run at once.
        for wave in stretches.chunks(length * rayon::current_num_threads()) {
            for sum in wave.par_chunks(length).map(part).collect::<Result<Vec<_>>>()? {
                for j in 0..size {
                    let cells = gram.col_as_slice_mut(j)[j..].iter_mut().zip(&sum.col_as_slice(j)[j..]);
                    cells.for_each(|(total, &cell): (&mut f64, _)| *total += cell.into());
                }
            }
        }
        Ok(gram)
    }
}
