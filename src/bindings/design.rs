//! The forms in which Python hands over a matrix.

use std::path::PathBuf;

use faer::MatRef;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::design::{Dense, Design, Genotypes, Panel, Sparse, Stacked};
use crate::error::Result;
use crate::numeric::linalg::view;
use crate::runtime::Monitor;

/// Positions, which NumPy holds as signed integers. A negative one becomes too large, and is refused later.
pub fn positions(array: &PyReadonlyArray1<i64>) -> Vec<usize> {
    array.as_array().iter().map(|&position| position as usize).collect()
}

/// `hetreg.data.genotypes.Packed`.
#[derive(FromPyObject)]
pub struct Packed<'py> {
    files: Vec<(PathBuf, usize)>,
    file_samples: usize,
    samples: PyReadonlyArray1<'py, i64>,
    variants: PyReadonlyArray1<'py, i64>,
}

impl Packed<'_> {
    pub fn open(&self) -> Result<Panel> {
        Panel::open(&self.files, self.file_samples, positions(&self.samples), positions(&self.variants))
    }
}

#[derive(FromPyObject)]
pub enum Matrix<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    /// Genotypes, then covariates.
    Packed(Packed<'py>, PyReadonlyArray2<'py, f64>),
    /// The rows, and SciPy's `indptr`, `indices` and `data`.
    Sparse(usize, PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, f64>),
}

/// A [`Matrix`] that other threads can read.
pub enum Source<'a> {
    Dense(MatRef<'a, f64>),
    Packed(Panel, MatRef<'a, f64>),
    Sparse(usize, &'a [i64], &'a [i64], &'a [f64]),
}

impl Matrix<'_> {
    pub fn source(&self) -> PyResult<Source<'_>> {
        Ok(match self {
            Self::Dense(matrix) => Source::Dense(view(matrix.as_array())?),
            Self::Packed(packed, covariates) => Source::Packed(packed.open()?, view(covariates.as_array())?),
            Self::Sparse(rows, starts, row_numbers, values) => {
                Source::Sparse(*rows, starts.as_slice()?, row_numbers.as_slice()?, values.as_slice()?)
            }
        })
    }
}

impl Source<'_> {
    /// `swept` says whether the columns will be searched, which is worth preparing for.
    pub fn design(&self, swept: bool, monitor: &Monitor) -> Result<Box<dyn Design + '_>> {
        Ok(match self {
            Self::Dense(matrix) => Box::new(Dense::new(*matrix, swept, monitor)?),
            Self::Packed(panel, covariates) => {
                Box::new(Stacked::new(Genotypes::new(panel, monitor)?, Dense::new(*covariates, false, monitor)?))
            }
            Self::Sparse(rows, starts, row_numbers, values) => {
                Box::new(Sparse::new(*rows, starts, row_numbers, values)?)
            }
        })
    }
}
