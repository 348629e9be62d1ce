//! Bindings of [`crate::subgroups`].

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Vector, positions};
use super::run::Run;
use crate::error::{Error, Result};
use crate::numeric::linalg;
use crate::penalty::Penalty;
use crate::subgroups::{self, Criterion, Data, GroupFit, Options, Solver, Start, Trial, Tuning};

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
struct SubgroupEstimates {
    group: usize,
    coefficients: Vector,
    offset: f64,
    standard_errors: Vector,
    gate: Vector,
    share: f64,
    scale: f64,
}

#[derive(IntoPyObject)]
struct SubgroupSearch {
    subgroups: Vec<SubgroupEstimates>,
    tunings: Vec<Tuning>,
    labels: Vector<i64>,
    /// Two for each column.
    bounds: Vector,
    set_aside: Vector<bool>,
    heavy_tails: bool,
    trials: Vec<Trial>,
    tested_rows: usize,
    margin: f64,
}

impl From<GroupFit> for SubgroupSearch {
    fn from(fit: GroupFit) -> Self {
        let estimates = |subgroups::Subgroup { group, coefficients, offset, standard_errors, gate, share, scale }| {
            SubgroupEstimates {
                group,
                coefficients: Vector(coefficients),
                offset,
                standard_errors: Vector(standard_errors),
                gate: Vector(gate),
                share,
                scale,
            }
        };
        Self {
            subgroups: fit.subgroups.into_iter().map(estimates).collect(),
            tunings: fit.tunings,
            labels: fit.labels.into_iter().map(|label| label as i64).collect(),
            bounds: Vector(fit.bounds.into_flattened()),
            set_aside: Vector(fit.set_aside),
            heavy_tails: fit.heavy_tails,
            trials: fit.trials,
            tested_rows: fit.tested_rows,
            margin: fit.margin,
        }
    }
}

/// The matrix is taken as it is stored, because each group standardises its own rows.
#[pyfunction]
fn subgroups_fit(
    py: Python<'_>,
    matrix: PyReadonlyArray2<f64>,
    response: PyReadonlyArray1<f64>,
    groups: Vec<PyReadonlyArray1<i64>>,
    plan: Plan,
    run: Run,
) -> PyResult<Vec<SubgroupSearch>> {
    let groups: Vec<_> = groups.iter().map(positions).collect();
    let (matrix, response) = (linalg::view(matrix.as_array())?, response.as_slice()?);
    let data = Data { matrix, response, groups: &groups, rough: &plan.rough, sparse: &plan.sparse, prior: &plan.prior };
    let options = Options {
        subgroups: plan.subgroups,
        find_groups: plan.find_groups,
        penalty: named(&plan.penalty, [("mcp", Penalty::Mcp), ("scad", Penalty::Scad)])?,
        solver: named(&plan.solver, [("collapsed", Solver::Collapsed), ("admm", Solver::Admm)])?,
        start: named(&plan.start, [("mixture", Start::Mixture), ("paper", Start::Paper)])?,
        criterion: named(&plan.criterion, [("bic", Criterion::Bic), ("paper", Criterion::Paper)])?,
        seed: plan.seed,
    };
    let fits = run.call(py, |monitor| subgroups::fit(data, &options, monitor))?;
    Ok(fits.into_iter().map(SubgroupSearch::from).collect())
}

#[pyfunction]
fn subgroups_admm_bytes(rows: usize, rough: usize, sparse: usize) -> f64 {
    subgroups::admm_bytes(rows, rough, sparse)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(subgroups_fit, module)?)?;
    module.add_function(wrap_pyfunction!(subgroups_admm_bytes, module)?)
}
