//! The unpenalised fit that other methods' tests start from.

use faer::MatRef;

use super::settings::INTERPOLATED;
use super::solver::{Algorithm, Solver};
use super::standardised::{Input, Standardised};
use crate::error::Result;
use crate::loss::QuantileFit;
use crate::matrix::Dense;
use crate::runtime::Monitor;

/// The exact fit of an intercept and `columns`, without a penalty.
pub fn unpenalised(
    columns: MatRef<f64>,
    response: &[f64],
    weights: Option<&[f64]>,
    quantile: f64,
    monitor: &Monitor,
) -> Result<QuantileFit> {
    let (matrix, penalty_factors) = (&Dense::new(columns, false, monitor)?, &vec![0.0; columns.ncols()]);
    let input = Input { matrix, response, weights, penalty_factors, standardize: true, preferred: &[] };
    let data = Standardised::new(&input, Algorithm::Exact, monitor)?;
    let mut solver = Solver::new(&data, data.target(quantile));
    let solution = solver.solve(0.0, &[])?;
    let (found, mut effects) = (data.in_user_units(&solution), vec![0.0; columns.ncols()]);
    found.columns.iter().zip(found.effects).for_each(|(&column, effect)| effects[column] = effect);
    let residual = |(y, fit): (&f64, &f64)| if (y - fit).abs() < INTERPOLATED { 0.0 } else { (y - fit) * data.scale };
    let residuals = data.response.iter().zip(&solution.fitted).map(residual).collect();
    Ok(QuantileFit { effects, residuals, rank_scores: solver.problem().duals.clone() })
}
