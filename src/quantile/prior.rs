//! Prior knowledge, as a second response that the fit is drawn towards.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::reweighting::{Fitter, Shape};
use super::solver::{Target, Values, fit_freely};
use super::standardised::Standardised;
use crate::error::Result;
use crate::matrix::{Dense, Matrix};
use crate::numeric::linalg::column;

#[derive(Clone, Debug)]
pub enum Prior {
    /// Columns believed to matter.
    Variables(Vec<usize>),
    /// Each row's value of an earlier model, in any units.
    Score(Vec<f64>),
}

impl Prior {
    /// The fit that trusts the prior fully (the paper's X·βᵖ), learnt only from the rows that `target` weights.
    pub(super) fn pseudo_response(
        &self,
        data: &Standardised,
        shape: &Shape,
        target: &Arc<Target>,
        alpha: f64,
    ) -> Result<Vec<f64>> {
        match self {
            Self::Variables(columns) => {
                let free = Vec::from_iter(listed(data, columns).into_iter().map(|column| (column, 0.0)));
                Ok(Fitter::new(data, shape, target.clone()).fit(alpha, &free)?.fitted)
            }
            Self::Score(score) => {
                let score: &dyn Matrix = &Dense::new(column(score), false, data.monitor)?;
                let score = score.gather(&[0]).into_iter().map(|values| Arc::new(Values::dense(values)));
                fit_freely(target, score.chain(data.values(&data.unpenalised)), data.monitor)
            }
        }
    }
}

/// The candidates among `columns`, ascending. A duplicate stands for the column that was kept in its place.
pub fn listed(data: &Standardised, columns: &[usize]) -> Vec<usize> {
    let mut listed = BTreeSet::from_iter(columns.iter().copied());
    for set in &data.duplicates {
        if set.iter().any(|column| listed.contains(column)) {
            listed.insert(set[0]);
        }
    }
    listed.into_iter().filter(|&column| data.is_candidate(column)).collect()
}

/// The rows of `target` at weight 1 − ξ, followed by those of the pseudo-response at weight ξ.
pub fn fused(target: &Arc<Target>, pseudo_response: &[f64], prior_weight: f64) -> Arc<Target> {
    if prior_weight == 0.0 {
        return target.clone();
    }
    let scaled = |share: f64| target.weights.iter().map(move |weight| share * weight);
    Arc::new(Target {
        quantile: target.quantile,
        response: [&target.response, pseudo_response].concat(),
        weights: scaled(1.0 - prior_weight).chain(scaled(prior_weight)).collect(),
    })
}
