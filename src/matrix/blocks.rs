//! Blocks of vectors, and the products with them that serve any matrix.

use faer::{Accum, Mat, MatRef};
use rayon::prelude::*;

use super::{BATCH, Estimate, Matrix, Moments, Probe};
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{MOST_PARTS, multiply};
use crate::numeric::simd::dot;
use crate::runtime::Monitor;

/// How far a product may round a vector, as a share of its largest entry. Packed genotypes save time by it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    /// To 0.4%.
    Byte = 1,
    /// To 2e-5.
    Half = 2,
    /// To 7e-8.
    Single = 3,
    Double = 7,
}

pub struct Block<'a> {
    pub vectors: MatRef<'a, f64>,
    /// One for each vector.
    pub precisions: Vec<Precision>,
}

impl<'a> Block<'a> {
    pub fn new(vectors: MatRef<'a, f64>, precision: Precision) -> Self {
        Self { vectors, precisions: vec![precision; vectors.ncols()] }
    }

    pub fn exact(vectors: MatRef<'a, f64>) -> Self {
        Self::new(vectors, Precision::Double)
    }

    /// Other vectors, to be rounded alike.
    pub fn with<'b>(&self, vectors: MatRef<'b, f64>) -> Block<'b> {
        Block { vectors, precisions: self.precisions.clone() }
    }

    /// The bytes that each vector's entries need.
    pub(super) fn digits(&self) -> Vec<usize> {
        self.precisions.iter().map(|&precision| precision as usize).collect()
    }
}

/// The columns that are decoded together: they stay in the second-level cache where the rows are few.
fn tile_width(rows: usize) -> usize {
    ((1 << 15) / rows).clamp(BATCH, 128)
}

fn decode<'a, M: Matrix + ?Sized>(matrix: &M, columns: &[usize], buffer: &'a mut Vec<f64>) -> MatRef<'a, f64> {
    buffer.resize(matrix.rows() * columns.len(), 0.0);
    matrix.fill(columns, &mut buffer.chunks_mut(matrix.rows()).collect::<Vec<_>>());
    MatRef::from_column_major_slice(buffer, matrix.rows(), columns.len())
}

pub(super) fn to_dense<M: Matrix + ?Sized>(matrix: &M, columns: &[usize]) -> Mat<f64> {
    let (mut dense, width) = (Mat::zeros(matrix.rows(), columns.len()), tile_width(matrix.rows()));
    let contiguous = dense.col_iter_mut().filter_map(|column| column.try_as_col_major_mut());
    let mut targets: Vec<&mut [f64]> = contiguous.map(|column| column.as_slice_mut()).collect();
    let tiles = columns.par_chunks(width).zip(targets.par_chunks_mut(width));
    tiles.for_each(|(columns, targets)| matrix.fill(columns, targets));
    dense
}

pub(super) fn transpose_times<M: Matrix + ?Sized>(
    matrix: &M,
    columns: &[usize],
    vectors: MatRef<f64>,
    monitor: &Monitor,
) -> Result<Mat<f64>> {
    let (width, count) = (tile_width(matrix.rows()), vectors.ncols());
    let mut products = vec![0.0; columns.len() * count];
    let tiles = products.par_chunks_mut((width * count).max(1)).zip(columns.par_chunks(width));
    tiles.try_for_each_init(Vec::new, |buffer, (products, columns)| {
        let target = faer::MatMut::from_column_major_slice_mut(products, count, columns.len());
        multiply(target, Accum::Replace, 1.0, vectors.transpose(), decode(matrix, columns, buffer));
        monitor.check()
    })?;
    Ok(MatRef::from_row_major_slice(&products, columns.len(), count).to_owned())
}

pub(super) fn times<M: Matrix + ?Sized>(
    matrix: &M,
    columns: &[usize],
    effects: MatRef<f64>,
    monitor: &Monitor,
) -> Result<Mat<f64>> {
    let (width, zeros) = (tile_width(matrix.rows()), || Mat::zeros(matrix.rows(), effects.ncols()));
    let length = columns.len().div_ceil(MOST_PARTS).max(1).next_multiple_of(width);
    let parts = columns.par_chunks(length).enumerate().map(|(part, columns)| {
        let (mut sums, mut buffer) = (zeros(), Vec::new());
        for (tile, columns) in columns.chunks(width).enumerate() {
            monitor.check()?;
            let effects = effects.subrows(part * length + tile * width, columns.len());
            multiply(sums.as_mut(), Accum::Add, 1.0, decode(matrix, columns, &mut buffer), effects);
        }
        Ok(sums)
    });
    Ok(parts.collect::<Result<Vec<_>>>()?.into_iter().fold(zeros(), |total, part| total + part))
}

/// The probe of a matrix that has no narrow form.
pub(super) fn exact_probe<'a, M: Matrix + ?Sized>(matrix: &'a M, vector: &'a [f64]) -> Probe<'a> {
    Box::new(move |columns, estimates| {
        let mut values = vec![0.0; matrix.rows()];
        for &column in columns {
            matrix.fill(&[column], &mut [&mut values]);
            estimates.push(Estimate { value: dot(&values, vector), error: 0.0 });
        }
    })
}

/// `values`, which has a row for each of `columns`, over those columns' standard deviations.
pub(super) fn rescaled(values: MatRef<f64>, columns: &[usize], moments: &[Moments]) -> Mat<f64> {
    weighted(values, &Vec::from_iter(columns.iter().map(|&column| moments[column].inverse_sd())))
}
