//! Bindings of [`crate::quantile`].

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::matrix::MatrixInput;
use super::run::Run;
use crate::error::{Error, Result};
use crate::penalty::Penalty;
use crate::quantile::{self, Algorithm, Coefficients, Data, Level, Prior, Settings, Study};

/// `hetreg.models.quantile.problem.Problem`.
#[derive(FromPyObject)]
struct Problem<'py> {
    matrix: MatrixInput<'py>,
    response: PyReadonlyArray1<'py, f64>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    penalty_factors: PyReadonlyArray1<'py, f64>,
    penalty: String,
    standardize: bool,
    solver: String,
    memory: f64,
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
        work: impl FnOnce(&Study) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (source, response, penalty_factors) =
            (self.matrix.borrow()?, self.response.as_slice()?, self.penalty_factors.as_slice()?);
        let weights = self.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        let algorithm = if self.solver == "cd" { Algorithm::Descent } else { Algorithm::Exact };
        let (standardize, memory) = (self.standardize, self.memory);
        run.call(self.response.py(), |monitor| {
            let design = &*source.open(penalty_factors.iter().any(|&factor| factor > 0.0), monitor)?;
            let data = Data { design, response, weights, penalty_factors, standardize, preferred, memory };
            work(&Study::new(&data, algorithm, monitor)?)
        })
    }
}

/// `hetreg.models.quantile.problem.Tuning`.
#[derive(FromPyObject)]
struct Tuning<'py> {
    quantiles: Vec<f64>,
    alpha: Alpha,
    null_entries: Option<f64>,
    folds: usize,
    prior_columns: Vec<usize>,
    prior_scores: Vec<PyReadonlyArray1<'py, f64>>,
    prior_weights: Vec<f64>,
    seed: u64,
}

#[derive(FromPyObject)]
enum Alpha {
    Fixed(f64),
    Rule(String),
}

#[derive(IntoPyObject)]
struct Point {
    alpha: f64,
    intercept: f64,
    columns: Vec<usize>,
    effects: Vec<f64>,
    gap: f64,
}

impl From<(f64, Coefficients)> for Point {
    fn from((alpha, Coefficients { intercept, columns, effects, gap }): (f64, Coefficients)) -> Self {
        Self { alpha, intercept, columns, effects, gap }
    }
}

#[derive(IntoPyObject)]
struct Fit {
    point: Point,
    prior_weight: f64,
    null_entries: f64,
    /// Each is alpha, the prior's weight, the criterion and the size.
    trials: Vec<[f64; 4]>,
    path: Vec<Point>,
    standard_errors: Option<Vec<f64>>,
}

#[derive(IntoPyObject)]
struct Fits {
    fits: Vec<Fit>,
    constant: Vec<usize>,
    spare_twins: usize,
    /// The sets of twins whose first column has an effect.
    twins: Vec<Vec<usize>>,
    /// The means and standard deviations of the columns that have an effect.
    moments: Vec<(usize, f64, f64)>,
}

#[pyfunction]
fn quantile_fit(problem: Problem<'_>, tuning: Tuning<'_>, run: Run) -> PyResult<Fits> {
    let level = match tuning.alpha {
        Alpha::Fixed(alpha) => Level::Fixed(alpha),
        Alpha::Rule(rule) if rule == "cv" => Level::CrossValidation { folds: tuning.folds },
        Alpha::Rule(rule) if rule == "hbic" => Level::Hbic,
        Alpha::Rule(_) => Level::Select(tuning.null_entries),
    };
    let mut priors: Vec<_> = tuning.prior_scores.iter().map(|score| Prior::Score(score.as_array().to_vec())).collect();
    if priors.is_empty() && !tuning.prior_columns.is_empty() {
        priors = vec![Prior::Variables(tuning.prior_columns.clone()); tuning.quantiles.len()];
    }
    let Tuning { quantiles, prior_weights, seed, .. } = tuning;
    let settings = Settings { quantiles, penalty: problem.penalty()?, level, priors, prior_weights, seed };
    problem.solve(&run, &tuning.prior_columns, |study| {
        let fits = quantile::fit(study, &settings)?;
        let mut used: Vec<usize> = fits.iter().flat_map(|fit| &fit.coefficients.columns).copied().collect();
        used.sort_unstable();
        used.dedup();
        let moments = study.design.moments();
        let convert = |fit: quantile::Fit| Fit {
            point: (fit.chosen.alpha, fit.coefficients).into(),
            prior_weight: fit.chosen.prior_weight,
            null_entries: fit.null_entries,
            trials: fit
                .trials
                .iter()
                .map(|trial| [trial.alpha, trial.prior_weight, trial.criterion, trial.size])
                .collect(),
            path: fit.path.into_iter().map(Point::from).collect(),
            standard_errors: fit
                .covariance
                .map(|matrix| (0..matrix.nrows()).map(|k| matrix[(k, k)].max(0.0).sqrt()).collect()),
        };
        Ok(Fits {
            fits: fits.into_iter().map(convert).collect(),
            constant: (0..moments.len()).filter(|&column| moments[column].sd == 0.0).collect(),
            spare_twins: study.twins.iter().map(|set| set.len() - 1).sum(),
            twins: study.twins.iter().filter(|set| used.binary_search(&set[0]).is_ok()).cloned().collect(),
            moments: used.iter().map(|&column| (column, moments[column].mean, moments[column].sd)).collect(),
        })
    })
}

#[pyfunction]
fn quantile_path(problem: Problem<'_>, level: f64, alphas: Vec<f64>, relative: bool, run: Run) -> PyResult<Vec<Point>> {
    let penalty = problem.penalty()?.unwrap_or(Penalty::Lasso);
    let path = problem.solve(&run, &[], |study| quantile::path(study, level, penalty, &alphas, relative))?;
    Ok(path.into_iter().map(Point::from).collect())
}

#[pyfunction]
fn quantile_rank_scores(problem: Problem<'_>, level: f64, run: Run) -> PyResult<(Vec<f64>, Vec<bool>)> {
    problem.solve(&run, &[], |study| quantile::rank_scores(study, level))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(quantile_fit, module)?)?;
    module.add_function(wrap_pyfunction!(quantile_path, module)?)?;
    module.add_function(wrap_pyfunction!(quantile_rank_scores, module)?)
}
