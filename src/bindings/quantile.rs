//! Bindings of [`crate::quantile`].

use std::collections::BTreeSet;

use faer::Mat;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::arrays::{Table, Vector, positions};
use super::matrix::MatrixInput;
use super::run::Run;
use crate::error::{Error, Result};
use crate::numeric::limits::Limits;
use crate::penalty::Penalty;
use crate::quantile::{self, Algorithm, Analysis, Coefficients, Input, Options, Prior, Rule, Standardised};

/// `hetreg.data.problem.Problem`.
#[derive(FromPyObject)]
struct Problem<'py> {
    matrix: MatrixInput<'py>,
    response: PyReadonlyArray1<'py, f64>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    penalty_factors: PyReadonlyArray1<'py, f64>,
    penalty: String,
    standardize: bool,
    solver: String,
    clusters: Option<PyReadonlyArray1<'py, i64>>,
    limits: (f64, f64),
    levels: Vec<(usize, usize)>,
}

impl Problem<'_> {
    fn penalty(&self) -> Result<Option<Penalty>> {
        match self.penalty.as_str() {
            "lasso" => Ok(Some(Penalty::Lasso)),
            "scad" => Ok(Some(Penalty::Scad)),
            "mcp" => Ok(Some(Penalty::Mcp)),
            "none" => Ok(None),
            other => Err(Error::Input(format!("there is no penalty {other:?}"))),
        }
    }

    fn solve<T: Send>(
        &self,
        run: &Run,
        preferred: &[usize],
        work: impl FnOnce(&mut Standardised) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (stored, response, penalty_factors) =
            (self.matrix.borrow()?, self.response.as_slice()?, self.penalty_factors.as_slice()?);
        let weights = self.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        let algorithm = if self.solver == "cd" { Algorithm::Descent } else { Algorithm::Exact };
        let (standardize, clusters) = (self.standardize, self.clusters.as_ref().map(positions));
        run.call(self.response.py(), |monitor| {
            let matrix = &*stored.open(penalty_factors.iter().any(|&factor| factor > 0.0), monitor)?;
            let input = Input { matrix, response, weights, penalty_factors, standardize, preferred };
            work(&mut Standardised::new(&input, algorithm, monitor)?.with_clusters(clusters.as_deref())?)
        })
    }
}

/// `hetreg.data.problem.Tuning`.
#[derive(FromPyObject)]
struct Tuning<'py> {
    quantiles: Vec<f64>,
    alpha: Alpha,
    null_entries: Option<f64>,
    folds: usize,
    prior_columns: Vec<usize>,
    prior_scores: Vec<PyReadonlyArray1<'py, f64>>,
    prior_weight: Option<f64>,
    seed: u64,
    shifts: bool,
}

#[derive(FromPyObject)]
enum Alpha {
    Fixed(f64),
    Rule(String),
}

/// Several fits, with the effects of the `terms` that any of them uses.
#[derive(IntoPyObject)]
struct Trace {
    alphas: Vector,
    intercepts: Vector,
    duality_gaps: Vector,
    terms: Vector<i64>,
    effects: Table,
}

impl Trace {
    fn of<'a>(fits: impl Iterator<Item = &'a Coefficients> + Clone) -> Self {
        let terms = Vec::from_iter(BTreeSet::from_iter(fits.clone().flat_map(|fit| &fit.columns).copied()));
        let mut effects = Mat::zeros(fits.clone().count(), terms.len());
        for (number, fit) in fits.clone().enumerate() {
            for (column, &effect) in fit.columns.iter().zip(&fit.effects) {
                effects[(number, terms.partition_point(|term| term < column))] = effect;
            }
        }
        Self {
            alphas: fits.clone().map(|fit| fit.alpha).collect(),
            intercepts: fits.clone().map(|fit| fit.intercept).collect(),
            duality_gaps: fits.map(|fit| fit.gap).collect(),
            terms: terms.iter().map(|&term| term as i64).collect(),
            effects: Table(effects),
        }
    }
}

#[derive(IntoPyObject)]
struct Search {
    prior_p_value: Option<f64>,
    prior_alpha: Option<f64>,
    prior_weight: f64,
    /// Each row is alpha, the prior's weight, the criterion and the size.
    trials: Table,
    path: Trace,
    shift: f64,
    residuals: Vector,
    /// The share of the rows that tie on the fit, and their value if they have one.
    ties: (f64, Option<f64>),
    errors: Option<Errors>,
}

#[derive(IntoPyObject)]
struct Errors {
    estimates: Vector,
    ties_spread: bool,
    steps: Table,
    root: Table,
    by_unit: bool,
    degrees_of_freedom: Vector,
    nearest: Vector,
    /// Each estimate's scores as it falls and as it rises, one after the other.
    scores: Vector,
    level_scores: Vector,
}

#[derive(IntoPyObject)]
struct Fits {
    chosen: Trace,
    searches: Vec<Search>,
    null_entries: f64,
    means: Vector,
    /// Of the columns that have an effect.
    standard_deviations: Vector,
    constant: Vec<usize>,
    imputed_calls: u64,
    spare_duplicates: usize,
    /// The sets whose first column has an effect.
    duplicates: Vec<Vec<usize>>,
}

#[pyfunction]
fn quantile_fit(problem: Problem<'_>, tuning: Tuning<'_>, run: Run) -> PyResult<Fits> {
    let rule = match tuning.alpha {
        Alpha::Fixed(alpha) => Rule::Fixed(alpha),
        Alpha::Rule(rule) if rule == "cv" => Rule::CrossValidation { folds: tuning.folds },
        Alpha::Rule(rule) if rule == "hbic" => Rule::Hbic,
        Alpha::Rule(_) => Rule::Select(tuning.null_entries),
    };
    let mut priors: Vec<_> = tuning.prior_scores.iter().map(|score| Prior::Score(score.as_array().to_vec())).collect();
    if priors.is_empty() && !tuning.prior_columns.is_empty() {
        priors = vec![Prior::Variables(tuning.prior_columns.clone()); tuning.quantiles.len()];
    }
    let Tuning { quantiles, prior_weight, seed, shifts, .. } = tuning;
    let options = Options { quantiles, penalty: problem.penalty()?, rule, priors, prior_weight, seed, shifts };
    let limits = Limits { lower: problem.limits.0, upper: problem.limits.1 };
    let levels = &problem.levels;
    problem.solve(&run, &tuning.prior_columns, |data| {
        let (fits, moments) = (quantile::analyse(data, &options, limits, levels)?, data.matrix.moments());
        let chosen = Trace::of(fits.iter().map(|analysis| &analysis.fit.coefficients));
        let (terms, duplicates) = (&chosen.terms.0, data.duplicates.iter());
        let search = |Analysis { fit, residuals, ties, errors }| Search {
            prior_p_value: fit.prior_p_value,
            prior_alpha: fit.prior_alpha,
            prior_weight: fit.chosen.prior_weight,
            trials: Table(Mat::from_fn(fit.trials.len(), 4, |number, k| {
                let trial = fit.trials[number];
                [trial.alpha, trial.prior_weight, trial.criterion, trial.size][k]
            })),
            path: Trace::of(fit.path.iter()),
            shift: fit.shift,
            residuals: Vector(residuals),
            ties: (ties.share, ties.value),
            errors: errors.map(|errors| Errors {
                estimates: Vector(errors.estimates),
                ties_spread: errors.ties_spread,
                steps: Table(errors.steps),
                root: Table(errors.root),
                by_unit: errors.by_unit,
                degrees_of_freedom: Vector(errors.degrees_of_freedom),
                nearest: errors.curves.iter().map(|curve| curve.nearest).collect(),
                scores: errors.curves.iter().flat_map(|curve| curve.scores).flatten().collect(),
                level_scores: Vector(errors.level_scores),
            }),
        };
        Ok(Fits {
            null_entries: fits.first().map_or(0.0, |first| first.fit.null_entries),
            searches: fits.into_iter().map(search).collect(),
            means: moments.iter().map(|moments| moments.mean).collect(),
            standard_deviations: terms.iter().map(|&term| moments[term as usize].sd).collect(),
            constant: (0..moments.len()).filter(|&column| moments[column].sd == 0.0).collect(),
            imputed_calls: data.matrix.imputed(),
            spare_duplicates: duplicates.clone().map(|set| set.len() - 1).sum(),
            duplicates: duplicates.filter(|set| terms.binary_search(&(set[0] as i64)).is_ok()).cloned().collect(),
            chosen,
        })
    })
}

/// `hetreg.data.problem.Grid`.
#[derive(FromPyObject)]
struct Grid {
    quantile: f64,
    alphas: Vec<f64>,
    relative: bool,
}

#[pyfunction]
fn quantile_has_errors(rows: f64, quantile: f64) -> bool {
    quantile::is_enough(rows, quantile)
}

#[pyfunction]
fn quantile_path(problem: Problem<'_>, grid: Grid, run: Run) -> PyResult<Trace> {
    let penalty = problem.penalty()?.unwrap_or(Penalty::Lasso);
    let path = |data: &mut Standardised| quantile::path(data, grid.quantile, penalty, &grid.alphas, grid.relative);
    Ok(Trace::of(problem.solve(&run, &[], path)?.iter()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(quantile_fit, module)?)?;
    module.add_function(wrap_pyfunction!(quantile_has_errors, module)?)?;
    module.add_function(wrap_pyfunction!(quantile_path, module)?)
}
