//! The data of a fit, brought to unit scales, and the way back to the user's units.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::solver::{Algorithm, SharedValues, Solution, Target, Values, combination};
use crate::error::{Result, require};
use crate::matrix::{Block, Matrix, duplicate_sets};
use crate::numeric::linalg::column;
use crate::numeric::random::jitter;
use crate::numeric::simd::{axpy, dot, sum, sum_over};
use crate::numeric::stats::{median, robust_scale};
use crate::runtime::Monitor;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub matrix: &'a dyn Matrix,
    pub response: &'a [f64],
    /// Positive; None means equal.
    pub weights: Option<&'a [f64]>,
    /// Each column's share of the penalty, from zero up.
    pub penalty_factors: &'a [f64],
    /// Whether the penalty is on the effects of one standard deviation, or on the effects as they are.
    pub standardize: bool,
    /// Columns to keep in preference to their duplicates.
    pub preferred: &'a [usize],
}

pub struct Standardised<'a> {
    pub matrix: &'a dyn Matrix,
    pub(super) input: Input<'a>,
    pub(super) monitor: &'a Monitor,
    pub(super) algorithm: Algorithm,
    pub(super) response: Vec<f64>,
    /// Their mean is one.
    pub(super) weights: Vec<f64>,
    /// The penalty factors of the standardised columns; infinite for constant columns and spare duplicates.
    pub(super) factors: Vec<f64>,
    /// Each row's cluster, from 0.
    pub(super) clusters: Option<&'a [usize]>,
    /// How many times `factors` were raised for the clusters, if they were, and the mean square of that.
    pub(super) loadings: Vec<f64>,
    pub(super) design_effect: f64,
    pub(super) unpenalised: Vec<usize>,
    /// The number of finite factors.
    pub(super) usable: usize,
    /// Sets of identical columns. Only the first of each can be selected.
    pub duplicates: Vec<Vec<usize>>,
    centre: f64,
    pub(super) scale: f64,
    shared: SharedValues,
}

/// A fit in the user's units.
#[derive(Clone, Debug, Default)]
pub struct Coefficients {
    pub alpha: f64,
    pub intercept: f64,
    /// The columns with an effect, ascending.
    pub columns: Vec<usize>,
    pub effects: Vec<f64>,
    /// The duality gap as a share of the objective: the optimum is at most this much lower.
    pub gap: f64,
}

impl<'a> Standardised<'a> {
    pub fn new(input: &Input<'a>, algorithm: Algorithm, monitor: &'a Monitor) -> Result<Self> {
        let (matrix, rows) = (input.matrix, input.matrix.rows());
        let lengths_agree = input.response.len() == rows
            && input.weights.is_none_or(|weights| weights.len() == rows)
            && input.penalty_factors.len() == matrix.columns()
            && input.preferred.iter().all(|&column| column < matrix.columns());
        require(lengths_agree && rows > 0, "the response, weights and penalty factors must fit the matrix")?;
        let weights = input.weights.map_or_else(
            || vec![1.0; rows],
            |weights| {
                let mean = sum(weights) / rows as f64;
                weights.iter().map(|weight| weight / mean).collect()
            },
        );
        let mut factors = standardised_factors(input, &weights, monitor)?;
        let any_penalty = factors.iter().any(|&factor| factor > 0.0 && factor.is_finite());
        let mut duplicates = if any_penalty { duplicate_sets(matrix, monitor)? } else { Vec::new() };
        let mut is_preferred = vec![false; factors.len()];
        input.preferred.iter().for_each(|&column| is_preferred[column] = true);
        for set in &mut duplicates {
            // Duplicates' factors can differ by rounding alone, which single precision hides.
            let rank = |&column: &usize| ((factors[column] as f32).to_bits(), !is_preferred[column]);
            set.sort_by_key(rank);
            set[1..].iter().for_each(|&column| factors[column] = f64::INFINITY);
        }
        let (centre, scale) = centre_and_scale(input.response);
        Ok(Self {
            response: input.response.iter().map(|value| (value - centre) / scale).collect(),
            unpenalised: (0..factors.len()).filter(|&column| factors[column] == 0.0).collect(),
            usable: factors.iter().filter(|factor| factor.is_finite()).count(),
            shared: SharedValues::new(matrix),
            input: *input,
            clusters: None,
            loadings: Vec::new(),
            design_effect: 1.0,
            matrix,
            monitor,
            algorithm,
            weights,
            factors,
            duplicates,
            centre,
            scale,
        })
    }

    pub fn with_clusters(self, clusters: Option<&'a [usize]>) -> Result<Self> {
        require(
            clusters.is_none_or(|clusters| clusters.len() == self.weights.len()),
            "the clusters must fit the rows",
        )?;
        Ok(Self { clusters, ..self })
    }

    /// The factor that a column would have if the rows were independent, which is what its null scores are drawn for.
    pub(super) fn unloaded_factor(&self, column: usize) -> f64 {
        self.factors[column] / self.loadings.get(column).unwrap_or(&1.0)
    }

    /// Each row's independent unit, which is its cluster or itself, numbered in canonical order; and their number.
    pub(super) fn units(&self) -> (Vec<usize>, usize) {
        let (mut units, mut numbers) = (vec![0; self.weights.len()], HashMap::new());
        for row in self.canonical_order() {
            let next = numbers.len();
            units[row] = *numbers.entry(self.clusters.map_or(row, |clusters| clusters[row])).or_insert(next);
        }
        (units, numbers.len())
    }

    /// A value of the response, as `response` holds it.
    pub(super) fn scaled(&self, value: f64) -> f64 {
        (value - self.centre) / self.scale
    }

    pub(super) fn scaled_predictions(&self, fit: &Coefficients) -> Result<Vec<f64>> {
        let terms = || fit.columns.iter().map(|&column| self.matrix.moments()[column]).zip(&fit.effects);
        let slopes = Vec::from_iter(terms().map(|(moments, effect)| effect * moments.sd / self.scale));
        let mean = self.scaled(fit.intercept + terms().map(|(moments, effect)| effect * moments.mean).sum::<f64>());
        if self.penalised() > 0 {
            let centred = self.matrix.times(&fit.columns, &Block::exact(column(&slopes)), self.monitor)?;
            return Ok(centred.col(0).iter().map(|value| value + mean).collect());
        }
        // Without a penalty the columns are still held, which spares reading them again.
        let held = self.values(&fit.columns);
        let start = mean + held.iter().zip(&slopes).map(|(values, slope)| values.offset * slope).sum::<f64>();
        Ok(combination(self.response.len(), start, slopes.iter().copied().zip(held.iter().map(Arc::as_ref))))
    }

    pub(super) fn target(&self, quantile: f64) -> Arc<Target> {
        Arc::new(Target { quantile, response: self.response.clone(), weights: self.weights.clone() })
    }

    pub(super) fn values(&self, columns: &[usize]) -> Vec<Arc<Values>> {
        self.shared.get(self.matrix, columns)
    }

    /// The rows in an order that follows from their values. Random numbers dealt in it ignore how a file is sorted.
    pub(super) fn canonical_order(&self) -> Vec<usize> {
        /// This many columns, spread evenly, part the rows whose responses tie.
        const COLUMNS: usize = 32;
        let columns = Vec::from_iter((0..self.factors.len()).step_by(self.factors.len().div_ceil(COLUMNS).max(1)));
        let (mut marks, mut values) = (self.weights.clone(), vec![0.0; self.weights.len()]);
        for column in columns {
            self.matrix.fill(&[column], &mut [&mut values]);
            axpy(&mut marks, jitter(column as u64), &values);
        }
        let mut order = Vec::from_iter(0..marks.len());
        order.par_sort_by(|&a, &b| self.response[a].total_cmp(&self.response[b]).then(marks[a].total_cmp(&marks[b])));
        order
    }

    /// The columns that the penalty chooses among.
    pub(super) fn candidates(&self) -> Vec<usize> {
        (0..self.factors.len()).filter(|&column| self.is_candidate(column)).collect()
    }

    pub(super) fn is_candidate(&self, column: usize) -> bool {
        self.factors[column] > 0.0 && self.factors[column].is_finite()
    }

    /// The number of columns that the penalty chooses among.
    pub(super) fn penalised(&self) -> usize {
        self.usable - self.unpenalised.len()
    }

    pub(super) fn in_user_units(&self, solution: &Solution) -> Coefficients {
        let moments = self.matrix.moments();
        let effect = |&(column, value): &(usize, f64)| value * self.scale / moments[column].sd;
        let shift: f64 = solution.terms.iter().map(|term| effect(term) * moments[term.0].mean).sum();
        Coefficients {
            alpha: solution.alpha,
            intercept: self.centre + self.scale * solution.intercept - shift,
            columns: solution.terms.iter().map(|(column, _)| *column).collect(),
            effects: solution.terms.iter().map(effect).collect(),
            gap: solution.gap,
        }
    }
}

fn standardised_factors(input: &Input, weights: &[f64], monitor: &Monitor) -> Result<Vec<f64>> {
    let (moments, rows) = (input.matrix.moments(), weights.len());
    let deviations = match input.weights {
        _ if !input.standardize => moments.iter().map(|moments| 1.0 / moments.sd).collect(),
        // A weight of two then acts as a repeated row does.
        Some(_) => input.matrix.summarise(&Vec::from_iter(0..moments.len()), monitor, |values| {
            let mean = dot(values, weights) / rows as f64;
            (sum_over(rows, |i| weights[i] * (values[i] - mean).powi(2)) / rows as f64).sqrt()
        })?,
        None => vec![1.0; moments.len()],
    };
    let factors = input.penalty_factors.iter().zip(deviations).zip(moments);
    Ok(factors
        .map(|((factor, spread), moments)| if moments.sd > 0.0 { factor * spread } else { f64::INFINITY })
        .collect())
}

/// Any centre and scale of the right size would do, so a long response is sampled.
fn centre_and_scale(response: &[f64]) -> (f64, f64) {
    const SAMPLE: usize = 20_000;
    let mut sample: Vec<f64> = response.iter().copied().step_by(response.len().div_ceil(SAMPLE)).collect();
    let scale = [sample.as_slice(), response].into_iter().map(robust_scale).find(|&scale| scale > 0.0);
    (median(&mut sample), scale.unwrap_or(1.0))
}
