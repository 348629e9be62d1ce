//! A fit in the user's units and row order.
//!
//! Effects are listed shared ones first, then the specific ones source by source, whether or not these are selected.

use super::correction::Errors;
use super::descent::FullModel;
use super::design::Design;
use super::inclusion::{Alternative, Inclusion};
use super::influence::{self, Measures};
use super::newton::{Model, moved};
use super::posterior::Problem;
use crate::numeric::linalg::{column, product};
use crate::numeric::simd;

pub struct Fit {
    /// The sparse fit.
    pub coefficients: Coefficients,
    /// The fit under the wide spike, if the data call for one.
    pub predictive: Option<Coefficients>,
    pub effects: Effects,
    /// The selected effects.
    pub active: Vec<usize>,
    pub alternatives: Vec<Alternative>,
    /// Each source's residual scale.
    pub spreads: Vec<f64>,
    pub cases: Cases,
    /// For all of `active` together, then for each.
    pub prior_influence: Vec<Measures>,
    pub source_influence: Vec<Measures>,
    /// After each sweep of the mean-field method, for the standardised response.
    pub elbo: Vec<f64>,
    pub converged: bool,
}

pub struct Coefficients {
    pub intercepts: Vec<f64>,
    pub slopes: Vec<f64>,
}

impl Coefficients {
    pub(super) fn new(design: &Design, model: &FullModel) -> Self {
        let sources = &design.sources;
        let mut slopes = in_given_units(design, &model.effects);
        let moved_in = sources.coordinates(&design.combine_given(model.effects.iter().copied().enumerate()));
        let coordinates: Vec<f64> = moved(&model.dense, -1.0, &moved_in).iter().map(|x| x * sources.scale).collect();
        let mut intercepts = Vec::new();
        for (source, coordinates) in sources.list.iter().zip(coordinates.chunks(sources.width())) {
            let dense = product(source.to_slopes.as_ref(), column(coordinates));
            intercepts.push(source.centre + coordinates[0] - simd::dot(&source.means, dense.col_as_slice(0)));
            slopes.extend(dense.col_as_slice(0));
        }
        Self { intercepts, slopes }
    }
}

/// How sure each effect is.
pub struct Effects {
    /// Whether the rows can show the effect at all.
    pub estimable: Vec<bool>,
    pub probabilities: Vec<f64>,
    /// The estimate that an unselected effect would have in the model; zero for the others.
    pub if_added: Vec<f64>,
    pub errors: Vec<f64>,
}

impl Effects {
    pub(super) fn new(design: &Design, model: &Model, inclusion: &Inclusion, sandwich: &Errors) -> Self {
        let (mut if_added, mut errors) = (inclusion.effects.clone(), inclusion.errors.clone());
        for (&active, &error) in model.active.iter().zip(&sandwich.active) {
            (if_added[active], errors[active]) = (0.0, error);
        }
        let mut effects = Self {
            estimable: design.sds.iter().map(|&sd| sd > 0.0).collect(),
            probabilities: inclusion.probabilities.clone(),
            if_added: in_given_units(design, &if_added),
            errors: in_given_units(design, &errors),
        };
        for row in design.sources.list.iter().flat_map(|source| source.to_slopes.row_iter()) {
            let varies = row.norm_max() > 0.0;
            effects.estimable.push(varies);
            effects.probabilities.push(f64::from(varies));
            effects.if_added.push(0.0);
        }
        effects.errors.extend(sandwich.dense.iter().map(|error| error * design.sources.scale));
        effects
    }
}

/// Results for each row.
pub struct Cases {
    pub residuals: Vec<f64>,
    /// The posterior standard deviation of the fitted quantile.
    pub sds: Vec<f64>,
    pub influence: Vec<Measures>,
}

impl Cases {
    pub(super) fn new(problem: Problem, model: &FullModel, variances: &[f64]) -> Self {
        let (design, sources, rows) = (problem.design, &problem.design.sources, problem.design.sources.rows());
        let measures = influence::of_cases(sources, problem.quantile, &model.residuals, variances);
        let mut cases = Self { residuals: vec![0.0; rows], sds: vec![0.0; rows], influence: vec![[0.0; 5]; rows] };
        for source in &sources.list {
            for (at, &row) in source.rows.clone().zip(&sources.order[source.rows.clone()]) {
                let fitted = (sources.response[at] - model.residuals[at]) * sources.scale;
                cases.residuals[row] = design.data.response[row] - source.centre - fitted;
                cases.sds[row] = variances[at].sqrt() * sources.scale;
                cases.influence[row] = measures[at];
            }
        }
        cases
    }
}

fn in_given_units(design: &Design, effects: &[f64]) -> Vec<f64> {
    let convert = |(effect, &sd): (&f64, &f64)| if sd > 0.0 { effect * design.sources.scale / sd } else { 0.0 };
    effects.iter().zip(&design.sds).map(convert).collect()
}
