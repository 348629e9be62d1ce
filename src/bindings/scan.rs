//! Bindings of the scan.

use faer::Mat;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::arrays::{Table, Vector};
use super::matrix::GenotypesInput;
use super::polygenic::{BackgroundInput, HeritabilityOutput, groups, solver};
use super::run::Run;
use crate::error::{Error, require};
use crate::genetics::distant_inflation;
use crate::genetics::scan::{self, Background, Request, Test, Tests};
use crate::numeric::linalg::view;
use crate::numeric::projection::Projection;

/// It is pickled to reach the workers of a cluster.
#[pyclass(frozen, module = "hetreg._core")]
struct NullModel(scan::NullModel);

#[pymethods]
impl NullModel {
    #[new]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(postcard::from_bytes(bytes).map_err(|error| Error::Input(error.to_string()))?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (Vec<u8>,))> {
        let bytes = postcard::to_allocvec(&self.0).map_err(|error| Error::Input(error.to_string()))?;
        Ok((py.get_type::<Self>(), (bytes,)))
    }

    /// For each trait; None without a background.
    fn heritabilities(&self) -> Vec<Option<HeritabilityOutput>> {
        let output =
            |fitted: &scan::Trait| Some(HeritabilityOutput::new(fitted.heritability?, fitted.polygenic.as_ref()));
        self.0.traits.iter().map(output).collect()
    }
}

#[pyfunction]
fn scan_fit_null(
    py: Python<'_>,
    covariates: PyReadonlyArray2<f64>,
    responses: PyReadonlyArray2<f64>,
    quantiles: Vec<f64>,
    background: Option<BackgroundInput>,
    run: Run,
) -> PyResult<NullModel> {
    let (covariates, responses) = (view(covariates.as_array())?, view(responses.as_array())?);
    let stored = background.as_ref().map(BackgroundInput::borrow).transpose()?;
    run.call(py, |monitor| {
        let covariates = Projection::with_intercept(covariates);
        let opened = stored.map(|stored| stored.open(monitor)).transpose()?;
        let kinship = opened.as_ref().map(|opened| opened.kinship(&covariates, monitor)).transpose()?;
        let background = kinship
            .as_ref()
            .zip(opened.as_ref())
            .map(|(kinship, opened)| Background { kinship, forced: opened.forced });
        let traits = scan::NullModel::traits(&covariates, responses, &quantiles, background, &solver(monitor))?;
        Ok(NullModel(scan::NullModel { covariates: covariates.clone(), traits }))
    })
}

/// `hetreg.genetics.association.blocks.Request`.
#[derive(FromPyObject)]
struct RequestInput<'py> {
    group: Option<usize>,
    traits: Vec<usize>,
    ratios: PyReadonlyArray1<'py, f64>,
    refitted: PyReadonlyArray1<'py, bool>,
}

/// The tables have a column for the mean, and then one for each quantile.
#[derive(IntoPyObject)]
struct VariantTests {
    samples: Vector,
    frequencies: Vector,
    too_rare: Vector<bool>,
    effects: Table,
    std_errors: Table,
    p_values: Table,
    student_p: Vector,
    combined_p: Vector,
    heterogeneity_p: Vector,
    overall_p: Vector,
}

impl VariantTests {
    fn new(variants: &[Tests]) -> Self {
        let width = 1 + variants.first().map_or(0, |tests| tests.quantiles.len());
        let test = |j: usize, k: usize| if k == 0 { variants[j].mean } else { variants[j].quantiles[k - 1] };
        let table = |field: fn(Test) -> f64| Table(Mat::from_fn(variants.len(), width, |j, k| field(test(j, k))));
        let vector = |field: fn(&Tests) -> f64| variants.iter().map(field).collect();
        Self {
            samples: vector(|tests| tests.samples),
            frequencies: vector(|tests| tests.frequency),
            too_rare: variants.iter().map(|tests| tests.is_too_rare).collect(),
            effects: table(|test| test.effect),
            std_errors: table(|test| test.std_error),
            p_values: table(|test| test.p_value),
            student_p: vector(|tests| tests.student_p),
            combined_p: vector(|tests| tests.combined_p),
            heterogeneity_p: vector(|tests| tests.heterogeneity_p),
            overall_p: vector(|tests| tests.overall_p),
        }
    }
}

/// One result for each requested trait.
#[pyfunction]
fn scan_test(
    py: Python<'_>,
    null: &NullModel,
    genotypes: GenotypesInput,
    request: RequestInput,
    run: Run,
) -> PyResult<Vec<VariantTests>> {
    let (ratios, refitted) = (request.ratios.as_slice()?, request.refitted.as_slice()?);
    let (stored, request) =
        (genotypes.borrow()?, Request { group: request.group, traits: &request.traits, ratios, refitted });
    run.call(py, |monitor| {
        let found = scan::scan(&null.0, &stored.open(monitor)?, &request, &solver(monitor), monitor)?;
        Ok(found.iter().map(|variants| VariantTests::new(variants)).collect())
    })
}

/// One trait's exact variance ratio for each variant, with its entry of `left_out` left out of the background.
#[pyfunction]
fn scan_exact_ratios(
    null: &NullModel,
    number: usize,
    genotypes: GenotypesInput,
    left_out: PyReadonlyArray1<i64>,
    background: BackgroundInput,
    run: Run,
) -> PyResult<Vector> {
    let (stored, background, groups) = (genotypes.borrow()?, background.borrow()?, groups(&left_out));
    run.call(left_out.py(), |monitor| {
        let (genotypes, opened) = (stored.open(monitor)?, background.open(monitor)?);
        let model = null.0.traits.get(number).and_then(|fitted| fitted.polygenic.as_ref());
        let model = model.ok_or_else(|| Error::Input("the trait has no polygenic model".into()))?;
        require(groups.len() == genotypes.summaries.len(), "each variant needs its group")?;
        monitor.begin("Exact variances", 0);
        let kinship = opened.kinship(&null.0.covariates, monitor)?;
        model.ratios(&kinship, &genotypes, &Vec::from_iter(0..groups.len()), &groups).map(Vector)
    })
}

#[pyfunction]
fn scan_distant_inflation(
    genotypes: GenotypesInput,
    split: usize,
    covariates: PyReadonlyArray2<f64>,
    run: Run,
) -> PyResult<f64> {
    let (stored, columns) = (genotypes.borrow()?, view(covariates.as_array())?);
    run.call(covariates.py(), |monitor| {
        distant_inflation(&stored.open(monitor)?, split, &Projection::with_intercept(columns), monitor)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<NullModel>()?;
    module.add_function(wrap_pyfunction!(scan_fit_null, module)?)?;
    module.add_function(wrap_pyfunction!(scan_test, module)?)?;
    module.add_function(wrap_pyfunction!(scan_exact_ratios, module)?)?;
    module.add_function(wrap_pyfunction!(scan_distant_inflation, module)?)
}
