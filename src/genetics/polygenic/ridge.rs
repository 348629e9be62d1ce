//! Ridge regression on all columns, some of which may have more prior variance than the rest.

use faer::{Mat, MatRef};

use super::Kinship;
use crate::error::Result;
use crate::genetics::settings::RIDGE_TOLERANCE;
use crate::matrix::{Block, Matrix, Precision};
use crate::numeric::krylov::conjugate_gradients;

pub struct Ridge<'a> {
    /// The root of each row's weight: zero for a row that is held out.
    pub rows: &'a [f64],
    /// The share of the genetic variance that goes to the favoured columns.
    pub share: f64,
    /// Each column's part of that share, to any scale.
    pub favour: &'a [f64],
}

/// For each of `ridges`, the effects of the columns in their own units, and the fitted values of all rows.
pub fn ridge_effects(
    kinship: &Kinship,
    response: &[f64],
    heritability: f64,
    ridges: &[Ridge],
) -> Result<(Mat<f64>, Mat<f64>)> {
    let (columns, total) = (&kinship.columns, kinship.weights.iter().sum::<f64>());
    let favoured: Vec<f64> = ridges.iter().map(|ridge| columns.iter().map(|&j| ridge.favour[j]).sum()).collect();
    let variances = Mat::from_fn(columns.len(), ridges.len(), |j, k| {
        let share = if favoured[k] > 0.0 { ridges[k].share } else { 0.0 };
        let extra = if share > 0.0 { total * ridges[k].favour[columns[j]] / favoured[k] } else { 0.0 };
        heritability * ((1.0 - share) * kinship.weights[j] + share * extra)
    });
    let weighted = |open: &[usize], block: MatRef<f64>| {
        Mat::from_fn(block.nrows(), open.len(), |i, slot| block[(i, slot)] * ridges[open[slot]].rows[i])
    };
    let fit = |open: &[usize], block: MatRef<f64>| {
        let weighted = weighted(open, block);
        kinship.through_columns(&Block::new(weighted.as_ref(), Precision::Half), |j, slot| variances[(j, open[slot])])
    };
    let targets = Mat::from_fn(response.len(), ridges.len(), |i, k| response[i] * ridges[k].rows[i]);
    let tolerances: Vec<f64> = targets.col_iter().map(|target| RIDGE_TOLERANCE * target.norm_l2()).collect();
    kinship.monitor.begin("Fitting the polygenic term", 0);
    let covariance = |open: &[usize], block: MatRef<f64>| {
        kinship.monitor.step()?;
        Ok(weighted(open, fit(open, block)?.0.as_ref()) + block * (1.0 - heritability))
    };
    let leading = kinship.leading()?;
    let precondition = |open: &[usize], block| {
        let block = leading.precondition(block, |_| heritability);
        Mat::from_fn(block.nrows(), open.len(), |i, slot| {
            block[(i, slot)] * f64::from(ridges[open[slot]].rows[i] > 0.0)
        })
    };
    let solved = conjugate_gradients(targets.as_ref(), &tolerances, covariance, precondition)?;
    let (fitted, standardised) = fit(&Vec::from_iter(0..ridges.len()), solved.as_ref())?;
    let mut in_units = Mat::zeros(kinship.matrix.columns(), ridges.len());
    for (j, &column) in columns.iter().enumerate() {
        in_units.row_mut(column).copy_from(standardised.row(j) * kinship.matrix.moments()[column].inverse_sd());
    }
    Ok((in_units, fitted))
}
