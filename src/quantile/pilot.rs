//! A generous first fit of the median, which gives SCAD and MCP the size of the noise and a better start.

use rayon::prelude::*;

use super::pivotal::pivotal_alpha;
use super::reweighting::Shape;
use super::settings::{EVIDENT_SHARE, INTERPOLATED, NOISE_SHARE, PILOT_GENEROSITY, REWEIGHTINGS};
use super::solver::{Solution, Solver};
use super::standardised::Standardised;
use crate::error::Result;
use crate::numeric::simd::dot;
use crate::numeric::special::normal_quantile;
use crate::numeric::stats::{MAD_TO_SD, absolute_deviations, median, robust_scale};
use crate::penalty::Penalty;

impl Shape {
    /// Takes σ from a generous pilot fit of the median. `null_entries` is that of the main fit.
    pub fn from_pilot(data: &Standardised, penalty: Penalty, null_entries: f64, seed: u64) -> Result<Self> {
        if penalty == Penalty::Lasso || data.penalised() == 0 {
            return Ok(Self { penalty, unit: 1.0, evident: Vec::new() });
        }
        let alpha = pivotal_alpha(data, 0.5, PILOT_GENEROSITY * null_entries, seed)?;
        data.monitor.begin("Estimating the noise", REWEIGHTINGS + 1);
        let mut solver = Solver::new(data, data.target(0.5));
        let mut shares = Vec::new();
        for step in 0.. {
            let solution = solver.solve(alpha, &shares)?;
            let noise = residual_scale(data, &solution);
            let pilot = Self { penalty: Penalty::Scad, unit: noise, evident: Vec::new() };
            let last_shares = std::mem::replace(&mut shares, pilot.shares(data, &solution, alpha, &[]));
            data.monitor.step()?;
            if step == REWEIGHTINGS || last_shares == shares {
                let z = |entries: f64| -normal_quantile(0.5 * entries / data.penalised() as f64);
                let level = alpha * z(EVIDENT_SHARE * null_entries) / z(PILOT_GENEROSITY * null_entries);
                let mut evident = evident_columns(data, &solution, level);
                // The pilot's chance picks prop each other up, so the test is repeated without those that fail it.
                let mut tested = solution.terms.len();
                while (1..tested).contains(&evident.len()) {
                    tested = evident.len();
                    let refit = solver.solve(level, &Vec::from_iter(evident.iter().map(|&column| (column, 0.0))))?;
                    let passed = evident_columns(data, &refit, level);
                    evident.retain(|column| passed.contains(column));
                }
                return Ok(Self { penalty, unit: NOISE_SHARE * noise, evident });
            }
        }
        unreachable!("the loop returns by its last step")
    }
}

/// The columns of a fit of the median whose sign test, with their own effect taken out, passes `level`.
fn evident_columns(data: &Standardised, solution: &Solution, level: f64) -> Vec<usize> {
    let rows = data.response.len();
    let is_evident = |&&(column, effect): &&(usize, f64)| {
        let values = &data.matrix.gather(&[column])[0];
        let mut residuals: Vec<f64> =
            (0..rows).map(|i| data.response[i] - solution.fitted[i] + effect * values[i]).collect();
        let centre = median(&mut residuals.clone());
        for (residual, weight) in residuals.iter_mut().zip(&data.weights) {
            *residual = if (*residual - centre).abs() < INTERPOLATED {
                0.0
            } else {
                0.5 * weight * (*residual - centre).signum()
            };
        }
        dot(values, &residuals).abs() > level * rows as f64 * data.factors[column]
    };
    solution.terms.par_iter().filter(is_evident).map(|(column, _)| *column).collect()
}

/// The spread of the residuals that the fit does not interpolate.
fn residual_scale(data: &Standardised, solution: &Solution) -> f64 {
    let residuals: Vec<f64> = data.response.iter().zip(&solution.fitted).map(|(y, fit)| y - fit).collect();
    let free: Vec<f64> = residuals.iter().copied().filter(|residual| residual.abs() > INTERPOLATED).collect();
    let mad = if free.is_empty() { 0.0 } else { MAD_TO_SD * median(&mut absolute_deviations(&free)) };
    if mad > INTERPOLATED { mad } else { robust_scale(&residuals).max(INTERPOLATED) }
}
