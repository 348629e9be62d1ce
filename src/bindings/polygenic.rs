//! Bindings of the polygenic model, and what those of the scan and of fine-mapping share.

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Table, Vector, positions};
use super::matrix::{MatrixInput, StoredMatrix};
use super::run::Run;
use crate::error::{Result, require};
use crate::genetics::polygenic::{Heritability, Kinship, Polygenic, Ridge, Winsorised, heritabilities, ridge_effects};
use crate::genetics::score::QuantileSolver;
use crate::matrix::Matrix;
use crate::numeric::linalg::{column, view};
use crate::numeric::projection::Projection;
use crate::runtime::Monitor;

pub fn solver(monitor: &Monitor) -> Box<QuantileSolver<'_>> {
    Box::new(move |columns, response, weights, level| {
        crate::quantile::unpenalised(columns, response, weights, level, monitor)
    })
}

/// Groups of a background, where −1 stands for none.
pub fn groups(array: &PyReadonlyArray1<i64>) -> Vec<Option<usize>> {
    array.as_array().iter().map(|&group| usize::try_from(group).ok()).collect()
}

/// `hetreg.genetics.background.Background`.
#[derive(FromPyObject)]
pub struct BackgroundInput<'py> {
    matrix: MatrixInput<'py>,
    groups: PyReadonlyArray1<'py, i64>,
    keys: PyReadonlyArray1<'py, i64>,
    tested: PyReadonlyArray1<'py, bool>,
    forced: bool,
}

pub struct Background<M> {
    matrix: M,
    groups: Vec<usize>,
    keys: Vec<usize>,
    tested: Vec<bool>,
    pub forced: bool,
}

impl BackgroundInput<'_> {
    pub fn borrow(&self) -> PyResult<Background<StoredMatrix<'_>>> {
        let (groups, keys) = (positions(&self.groups), positions(&self.keys));
        Ok(Background {
            matrix: self.matrix.borrow()?,
            groups,
            keys,
            tested: self.tested.as_array().to_vec(),
            forced: self.forced,
        })
    }
}

impl<'a> Background<StoredMatrix<'a>> {
    pub fn open(self, monitor: &Monitor) -> Result<Background<Box<dyn Matrix + 'a>>> {
        let Self { matrix, groups, keys, tested, forced } = self;
        Ok(Background { matrix: matrix.open(false, monitor)?, groups, keys, tested, forced })
    }
}

impl Background<Box<dyn Matrix + '_>> {
    pub fn kinship<'a>(&'a self, covariates: &'a Projection, monitor: &'a Monitor) -> Result<Kinship<'a>> {
        Kinship::new(&*self.matrix, &self.groups, &self.tested, &self.keys, covariates, monitor)
    }
}

#[derive(IntoPyObject)]
pub struct HeritabilityOutput {
    estimate: f64,
    std_error: f64,
    /// Whether the mixed model is used.
    mixed: bool,
}

impl HeritabilityOutput {
    pub fn new(Heritability { estimate, std_error, .. }: Heritability, model: Option<&Polygenic>) -> Self {
        Self { estimate, std_error, mixed: model.is_some() }
    }
}

/// The fields of a [`Ridge`].
#[derive(FromPyObject)]
struct RidgeInput<'py> {
    rows: PyReadonlyArray1<'py, f64>,
    share: f64,
    favour: PyReadonlyArray1<'py, f64>,
}

#[derive(IntoPyObject)]
struct RidgeFits {
    heritability: HeritabilityOutput,
    /// Columns × ridges, and rows × ridges. The fitted values are free of the covariates.
    effects: Table,
    fitted: Table,
    means: Vector,
    /// What the ridges were fitted to: free of the covariates, and with its outliers cut.
    response: Vector,
}

#[pyfunction]
fn polygenic_ridge(
    background: BackgroundInput,
    covariates: PyReadonlyArray2<f64>,
    response: PyReadonlyArray1<f64>,
    ridges: Vec<RidgeInput>,
    run: Run,
) -> PyResult<RidgeFits> {
    let (stored, columns, values) = (background.borrow()?, view(covariates.as_array())?, response.as_slice()?);
    let ridges = ridges
        .iter()
        .map(|ridge| Ok(Ridge { rows: ridge.rows.as_slice()?, share: ridge.share, favour: ridge.favour.as_slice()? }));
    let ridges = ridges.collect::<PyResult<Vec<_>>>()?;
    let fits = |ridge: &Ridge| (ridge.rows.len(), ridge.favour.len()) == (values.len(), stored.groups.len());
    require(ridges.iter().all(fits) && columns.nrows() == values.len(), "the ridges do not fit the matrix")?;
    run.call(response.py(), |monitor| {
        let (opened, covariates) = (stored.open(monitor)?, Projection::with_intercept(columns));
        let (kinship, core) = (opened.kinship(&covariates, monitor)?, Winsorised::new(values, &covariates).core);
        require(core.iter().any(|&value| value != 0.0), "the response does not vary, so there is no polygenic term")?;
        let heritability = heritabilities(&kinship, column(&core))?[0];
        let (effects, fitted) = ridge_effects(&kinship, &core, heritability.estimate, &ridges)?;
        Ok(RidgeFits {
            heritability: HeritabilityOutput::new(heritability, None),
            effects: Table(effects),
            fitted: Table(fitted),
            means: opened.matrix.moments().iter().map(|moments| moments.mean).collect(),
            response: core.into_iter().collect(),
        })
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(polygenic_ridge, module)?)
}
