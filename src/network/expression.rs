//! The matrix of cells by genes, dense or sparse.

use faer::{Mat, MatRef};

use crate::error::{Result, require};

#[derive(Clone, Copy, Debug)]
pub enum Storage<'a> {
    Dense(MatRef<'a, f64>),
    /// Compressed rows, without repeated entries.
    Sparse {
        starts: &'a [i64],
        genes: &'a [i32],
        values: &'a [f64],
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Expression<'a> {
    storage: Storage<'a>,
    pub(super) cells: usize,
    pub(super) genes: usize,
}

impl<'a> Expression<'a> {
    pub fn new(storage: Storage<'a>, cells: usize, genes: usize) -> Result<Self> {
        let sound = match storage {
            Storage::Dense(matrix) => matrix.shape() == (cells, genes),
            Storage::Sparse { starts, genes: columns, values } => {
                starts.len() == cells + 1
                    && starts.is_sorted()
                    && (starts[0], starts[cells]) == (0, values.len() as i64)
                    && columns.len() == values.len()
                    && columns.iter().all(|&gene| (gene as usize) < genes)
            }
        };
        require(sound, "the expression matrix is damaged: its parts do not match its shape")?;
        Ok(Self { storage, cells, genes })
    }

    /// Calls `visit` with each gene that is not zero in `cell`, and its value.
    #[inline]
    pub(super) fn for_each_nonzero(&self, cell: usize, mut visit: impl FnMut(usize, f64)) {
        match self.storage {
            Storage::Dense(matrix) => {
                let entries = matrix.row(cell).iter().enumerate();
                entries.filter(|(_, value)| **value != 0.0).for_each(|(gene, &value)| visit(gene, value));
            }
            Storage::Sparse { starts, genes, values } => {
                let span = starts[cell] as usize..starts[cell + 1] as usize;
                genes[span.clone()].iter().zip(&values[span]).for_each(|(&gene, &value)| visit(gene as usize, value));
            }
        }
    }

    /// The rows of `cells`, dense, after a `transform` that keeps zero.
    pub(super) fn gather(&self, cells: &[usize], transform: impl Fn(f64) -> f64) -> Mat<f64> {
        if let Storage::Dense(matrix) = self.storage {
            let nonzero = |value: f64| if value == 0.0 { 0.0 } else { transform(value) };
            return Mat::from_fn(cells.len(), self.genes, |row, gene| nonzero(matrix[(cells[row], gene)]));
        }
        let mut dense = Mat::zeros(cells.len(), self.genes);
        for (row, &cell) in cells.iter().enumerate() {
            self.for_each_nonzero(cell, |gene, value| dense[(row, gene)] = transform(value));
        }
        dense
    }
}
