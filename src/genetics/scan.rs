//! Least squares of some outcomes on each variant in turn, adjusted for covariates.
//!
//! A mean test takes the trait as its outcome, and a quantile's rank-score test takes the rank scores. As in PLINK,
//! a variant is tested on the samples that have a call for it.

use faer::{Accum, Mat, MatRef};
use rayon::prelude::*;

use crate::error::{Result, require};
use crate::matrix::{Block, Genotypes, Matrix};
use crate::numeric::linalg::{multiply, product};
use crate::runtime::Monitor;

/// Sums of squares and products that remain after the covariates, for each variant.
pub struct Association {
    pub samples: Vec<f64>,
    /// The number of covariates, the intercept included, that vary independently among those samples.
    pub rank: Vec<f64>,
    /// Zero if the variant is constant, or follows from the covariates.
    pub variant_squares: Vec<f64>,
    /// Variant after variant, one for each outcome.
    pub products: Vec<f64>,
    pub outcome_squares: Vec<f64>,
}

/// What is left of a column, as a share of its squares, when it counts as a combination of earlier ones.
const DEPENDENT: f64 = 1e-9;

/// `covariates` include the intercept, and should be of similar sizes.
pub fn scan(
    genotypes: &Genotypes,
    covariates: MatRef<f64>,
    outcomes: MatRef<f64>,
    monitor: &Monitor,
) -> Result<Association> {
    const TASK: usize = 2048;
    let rows = genotypes.rows();
    require(
        covariates.nrows() == rows && outcomes.nrows() == rows,
        "the covariates and outcomes must fit the samples",
    )?;
    let (adjusted, tested) = (covariates.ncols(), outcomes.ncols());
    let known = adjusted + tested;
    // One column for each sample, since a missing call takes out all of that sample's values.
    let by_sample = faer::concat![[covariates, outcomes]].transpose().to_owned();
    let all_products = product(by_sample.as_ref(), by_sample.transpose());
    let counts = &genotypes.summaries;
    let crossed = genotypes.transpose_times(&genotypes.all_columns(), &Block::exact(by_sample.transpose()), monitor)?;
    let record = 3 + 2 * tested;
    let mut records = vec![0.0; record * counts.len()];
    let batch = ((1 << 16) / rows).clamp(4, 64);
    monitor.begin("Testing variants", counts.len().div_ceil(TASK));
    records.par_chunks_mut(record * TASK).enumerate().try_for_each(|(task, records)| {
        let (mut table, mut missing) = (Mat::zeros(known + 1, known + 1), Mat::zeros(known, 0));
        for (number, records) in records.chunks_mut(record * batch).enumerate() {
            monitor.check()?;
            let variants = (task * TASK + number * batch..).take(records.len() / record);
            for (variant, record) in variants.zip(records.chunks_mut(record)) {
                let (count, absent) = (counts[variant], counts[variant].missing as usize);
                table.get_mut(..known, ..known).copy_from(&all_products);
                if absent > 0 {
                    if missing.ncols() < absent {
                        missing = Mat::zeros(known, 2 * absent);
                    }
                    for (slot, row) in genotypes.source.missing_rows(variant).into_iter().enumerate() {
                        missing.col_as_slice_mut(slot).copy_from_slice(by_sample.col_as_slice(row));
                    }
                    let missing = missing.subcols(0, absent);
                    multiply(table.get_mut(..known, ..known), Accum::Add, -1.0, missing, missing.transpose());
                }
                table.get_mut(known, ..known).copy_from(crossed.row(variant) * genotypes.moments()[variant].sd);
                let squares = count.squares;
                table[(known, known)] = squares;
                record[0] = (rows - absent) as f64;
                record[1] = eliminate(&mut table, adjusted, &all_products) as f64;
                record[2] = if table[(known, known)] > DEPENDENT * squares { table[(known, known)] } else { 0.0 };
                for outcome in 0..tested {
                    record[3 + outcome] = table[(known, adjusted + outcome)];
                    record[3 + tested + outcome] = table[(adjusted + outcome, adjusted + outcome)];
                }
            }
        }
        monitor.step()
    })?;
    let field = |start: usize, length: usize| {
        records.chunks(record).flat_map(|record| &record[start..][..length]).copied().collect()
    };
    Ok(Association {
        samples: field(0, 1),
        rank: field(1, 1),
        variant_squares: field(2, 1),
        products: field(3, tested),
        outcome_squares: field(3 + tested, tested),
    })
}

/// Regresses the first `count` columns out of the lower triangle of a table of products. Returns their rank.
fn eliminate(table: &mut Mat<f64>, count: usize, sizes: &Mat<f64>) -> usize {
    let mut rank = 0;
    for pivot in 0..count {
        if table[(pivot, pivot)] > DEPENDENT * sizes[(pivot, pivot)] {
            rank += 1;
            let inverse = 1.0 / table[(pivot, pivot)];
            for later in pivot + 1..table.ncols() {
                let factor = table[(later, pivot)] * inverse;
                (later..table.nrows()).for_each(|row| table[(row, later)] -= factor * table[(row, pivot)]);
            }
        }
    }
    rank
}
