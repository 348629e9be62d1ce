//! Prior knowledge, as a second response that the fit is drawn towards.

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
                let mut free = columns.clone();
                for set in &data.duplicates {
                    free.iter_mut().filter(|column| set.contains(column)).for_each(|column| *column = set[0]);
                }
                free.sort_unstable();
                free.dedup();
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
