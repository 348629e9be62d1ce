//! The one form in which Python hands over a matrix, and products with it.

use std::path::PathBuf;

use faer::{Mat, MatRef};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Table, positions};
use super::run::Run;
use crate::error::{Result, require};
use crate::genotypes::{Calls, Dosages, Source};
use crate::matrix::{Block, Dense, Matrix, Sparse, Stacked};
use crate::numeric::linalg::view;
use crate::runtime::Monitor;

#[derive(FromPyObject)]
enum StoreInput<'py> {
    /// A row for each variant.
    Dosages(PyReadonlyArray2<'py, u16>),
    Calls(PyReadonlyArray2<'py, u8>),
    /// Each `.bed` with its number of variants.
    Beds(Vec<(PathBuf, usize)>),
}

/// `hetreg.data.storage.Packed`, once it is decoded.
#[derive(FromPyObject)]
pub struct GenotypesInput<'py> {
    store: StoreInput<'py>,
    stored_samples: usize,
    samples: PyReadonlyArray1<'py, i64>,
    variants: PyReadonlyArray1<'py, i64>,
}

impl GenotypesInput<'_> {
    /// Refuses files whose header or length is wrong.
    pub fn borrow(&self) -> PyResult<Source<'_>> {
        let (stored, samples, variants) = (self.stored_samples, positions(&self.samples), positions(&self.variants));
        Ok(match &self.store {
            StoreInput::Dosages(values) => {
                Source::Dosages(Dosages::new(values.as_slice()?, stored, samples, variants)?)
            }
            StoreInput::Calls(codes) => {
                Source::Calls(Calls::of_codes(codes.as_slice()?.into(), stored, samples, variants)?)
            }
            StoreInput::Beds(files) => Source::Calls(Calls::open(files, stored, samples, variants)?),
        })
    }
}

#[derive(FromPyObject)]
enum PartInput<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    /// The rows, and SciPy's `indptr`, `indices` and `data`.
    Sparse(usize, PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, f64>),
    Genotypes(GenotypesInput<'py>),
}

/// What `hetreg.data.matrix.Matrix` gives the core.
#[derive(FromPyObject)]
pub struct MatrixInput<'py> {
    blocks: Vec<PartInput<'py>>,
    order: Option<PyReadonlyArray1<'py, i64>>,
}

enum Part<'a> {
    Dense(MatRef<'a, f64>),
    Sparse(usize, &'a [i64], &'a [i64], &'a [f64]),
    Genotypes(Source<'a>),
}

/// A [`MatrixInput`] that other threads can read.
pub struct StoredMatrix<'a> {
    parts: Vec<Part<'a>>,
    order: Option<Vec<usize>>,
}

impl MatrixInput<'_> {
    pub fn borrow(&self) -> PyResult<StoredMatrix<'_>> {
        let parts = self.blocks.iter().map(|block| {
            Ok(match block {
                PartInput::Dense(matrix) => Part::Dense(view(matrix.as_array())?),
                PartInput::Sparse(rows, starts, row_numbers, values) => {
                    Part::Sparse(*rows, starts.as_slice()?, row_numbers.as_slice()?, values.as_slice()?)
                }
                PartInput::Genotypes(genotypes) => Part::Genotypes(genotypes.borrow()?),
            })
        });
        Ok(StoredMatrix { parts: parts.collect::<PyResult<_>>()?, order: self.order.as_ref().map(positions) })
    }
}

impl<'a> StoredMatrix<'a> {
    /// `swept` says whether the columns will be searched, which is worth preparing for.
    pub fn open(self, swept: bool, monitor: &Monitor) -> Result<Box<dyn Matrix + 'a>> {
        let open = |part| -> Result<Box<dyn Matrix + 'a>> {
            Ok(match part {
                Part::Dense(matrix) => Box::new(Dense::new(matrix, swept, monitor)?),
                Part::Sparse(rows, starts, numbers, values) => Box::new(Sparse::new(rows, starts, numbers, values)?),
                Part::Genotypes(source) => Box::new(source.open(monitor)?),
            })
        };
        let mut parts = self.parts.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 && self.order.is_none() {
            return Ok(parts.remove(0));
        }
        Ok(Box::new(Stacked::new(parts, self.order.as_deref())?))
    }
}

/// Rows × outputs: Σ effect · (column − its mean), for `effects` with a row for each of `columns`.
#[pyfunction]
fn matrix_times(
    py: Python<'_>,
    matrix: MatrixInput<'_>,
    columns: PyReadonlyArray1<i64>,
    effects: PyReadonlyArray2<f64>,
    run: Run,
) -> PyResult<Table> {
    let (stored, columns, effects) = (matrix.borrow()?, positions(&columns), view(effects.as_array())?);
    run.call(py, |monitor| {
        let matrix = stored.open(false, monitor)?;
        let fits = effects.nrows() == columns.len() && columns.iter().all(|&column| column < matrix.columns());
        require(fits, "the effects do not fit the matrix")?;
        let sd = |j: usize| matrix.moments()[columns[j]].sd;
        let effects = Mat::from_fn(columns.len(), effects.ncols(), |j, k| effects[(j, k)] * sd(j));
        matrix.times(&columns, &Block::exact(effects.as_ref()), monitor).map(Table)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(matrix_times, module)?)
}
