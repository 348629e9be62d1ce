//! Bindings of [`crate::subgroups`].

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::run::Run;
use crate::error::{Error, Result, require};
use crate::numeric::linalg;
use crate::penalty::Penalty;
use crate::subgroups::admm::{self, Admm};
use crate::subgroups::collapsed::Collapsed;
use crate::subgroups::fusion::{Levels, Partition};
use crate::subgroups::sample::Sample;
use crate::subgroups::{self, Criterion, Data, GroupFit, Options, Solver, Start};

type Vector<'py, T> = Bound<'py, PyArray1<T>>;

const PENALTIES: [(&str, Penalty); 2] = [("mcp", Penalty::Mcp), ("scad", Penalty::Scad)];
const SOLVERS: [(&str, Solver); 2] = [("collapsed", Solver::Collapsed), ("admm", Solver::Admm)];

fn named<T>(name: &str, choices: [(&str, T); 2]) -> Result<T> {
    let found = choices.into_iter().find(|choice| choice.0 == name);
    found.map(|choice| choice.1).ok_or_else(|| Error::Input(format!("there is no choice {name:?}")))
}

/// The Rust side of `hetreg.models.subgroups.fitting.Plan`.
#[derive(FromPyObject)]
struct Plan {
    rough: Vec<usize>,
    sparse: Vec<usize>,
    prior: Vec<usize>,
    subgroups: Option<usize>,
    find_groups: bool,
    penalty: String,
    solver: String,
    start: String,
    criterion: String,
    seed: u64,
}

#[derive(IntoPyObject)]
struct FitDict<'py> {
    /// Rough group, coefficients, share and scale.
    subgroups: Vec<(usize, Vector<'py, f64>, f64, f64)>,
    /// λ₁, λ₂, τ and whether the solver converged.
    tunings: Vec<(f64, f64, f64, bool)>,
    labels: Vector<'py, i64>,
    heavy_tails: bool,
    /// Components, score and whether they are distinct.
    trials: Vec<(usize, f64, bool)>,
    rival: Option<(&'static str, f64)>,
}

impl<'py> FitDict<'py> {
    fn new(py: Python<'py>, fit: GroupFit) -> Self {
        Self {
            subgroups: fit
                .subgroups
                .into_iter()
                .map(|s| (s.group, s.coefficients.into_pyarray(py), s.share, s.scale))
                .collect(),
            tunings: fit.tunings.iter().map(|t| (t.sparsity, t.fusion, t.prior_weight, t.converged)).collect(),
            labels: PyArray1::from_iter(py, fit.labels.iter().map(|label| label.map_or(-1, |label| label as i64))),
            heavy_tails: fit.heavy_tails,
            trials: fit.trials.iter().map(|trial| (trial.components, trial.score, trial.distinct)).collect(),
            rival: fit.rival.map(|rival| (rival.name, rival.score)),
        }
    }
}

#[pyfunction]
fn fit_subgroups<'py>(
    py: Python<'py>,
    run: Run,
    matrix: PyReadonlyArray2<f64>,
    response: PyReadonlyArray1<f64>,
    groups: Vec<PyReadonlyArray1<i64>>,
    plan: Plan,
) -> PyResult<Vec<FitDict<'py>>> {
    let groups: Vec<Vec<usize>> =
        groups.iter().map(|rows| rows.as_array().iter().map(|&row| row as usize).collect()).collect();
    let (matrix, response) = (linalg::view(matrix.as_array())?, response.as_slice()?);
    let data = Data { matrix, response, groups: &groups, rough: &plan.rough, sparse: &plan.sparse, prior: &plan.prior };
    let options = Options {
        subgroups: plan.subgroups,
        find_groups: plan.find_groups,
        penalty: named(&plan.penalty, PENALTIES)?,
        solver: named(&plan.solver, SOLVERS)?,
        start: named(&plan.start, [("mixture", Start::Mixture), ("paper", Start::Paper)])?,
        criterion: named(&plan.criterion, [("bic", Criterion::Bic), ("paper", Criterion::Paper)])?,
        seed: plan.seed,
    };
    let fits = run.call(py, |monitor| subgroups::fit(data, &options, monitor))?;
    Ok(fits.into_iter().map(|fit| FitDict::new(py, fit)).collect())
}

#[pyfunction]
fn admm_bytes(rows: usize, rough: usize, sparse: usize) -> f64 {
    admm::most_bytes(rows, rough, sparse)
}

/// The fusion objective at fixed penalties and in the caller's units, for tests and benchmarks of the solvers.
#[pyclass(frozen)]
struct FusionProblem {
    sample: Sample,
    start: Partition,
    levels: Levels<'static>,
}

#[pymethods]
impl FusionProblem {
    /// `design` has `rough` columns, a column of ones, and the sparse columns. `labels` must be sorted.
    #[new]
    fn new(
        design: PyReadonlyArray2<f64>,
        response: Vec<f64>,
        rough: usize,
        start: (Vec<usize>, Vec<Vec<f64>>),
        levels: (String, f64, f64),
    ) -> PyResult<Self> {
        let ((labels, coefficients), (penalty, sparsity, fusion)) = (start, levels);
        let (design, mut used) = (design.as_array(), labels.clone());
        used.dedup();
        let rows_agree = !labels.is_empty() && design.nrows() == labels.len() && response.len() == labels.len();
        let columns_agree = rough < design.ncols() && coefficients.iter().all(|own| own.len() == design.ncols());
        require(rows_agree && columns_agree, "the shapes do not agree")?;
        require(used.into_iter().eq(0..coefficients.len()), "the labels must be sorted and leave no cluster empty")?;
        Ok(Self {
            sample: Sample::new(design.t().iter().copied().collect(), response, rough),
            start: Partition { labels, coefficients },
            levels: Levels { penalty: named(&penalty, PENALTIES)?, sparsity, fusion, exempt: &[] },
        })
    }

    /// The labels, each cluster's coefficients, and whether the solver converged.
    fn solve(&self, py: Python<'_>, run: Run, solver: &str) -> PyResult<(Vec<usize>, Vec<Vec<f64>>, bool)> {
        let (Self { sample, start, levels }, solver) = (self, named(solver, SOLVERS)?);
        let solution = run.call(py, |monitor| match solver {
            Solver::Collapsed => Collapsed::new(sample, start)?.solve(&sample.response, *levels, monitor),
            Solver::Admm => Admm::new(sample, start, &sample.response, *levels)?.solve(monitor),
        })?;
        Ok((solution.partition.labels, solution.partition.coefficients, solution.converged))
    }

    /// ξ, and γ column by column, after this many ADMM iterations.
    fn iterate(&self, py: Python<'_>, run: Run, iterations: usize) -> PyResult<(Vec<f64>, Vec<f64>)> {
        run.call(py, |monitor| {
            let mut admm = Admm::new(&self.sample, &self.start, &self.sample.response, self.levels)?;
            for _ in 0..iterations {
                monitor.check()?;
                admm.step();
            }
            Ok((admm.rough, admm.coefficients))
        })
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_subgroups, module)?)?;
    module.add_function(wrap_pyfunction!(admm_bytes, module)?)?;
    module.add_class::<FusionProblem>()
}
