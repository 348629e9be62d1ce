//! Bindings of [`crate::network`].

use faer::Mat;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrays::{Table, Vector, positions};
use super::run::Run;
use crate::error::{Error, Result, require};
use crate::network::pairs::{Contrast, Difference, Pairs, Replicates, Replication, Tests, q_values};
use crate::network::{self, Basis, Cells, Expression, FieldOfView, Point, Settings, Storage};
use crate::numeric::linalg;

/// A dense array, or a SciPy CSR matrix's `(indptr, indices, data, columns)`.
#[derive(FromPyObject)]
enum ExpressionInput<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    Sparse(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, f64>, usize),
}

impl ExpressionInput<'_> {
    fn expression(&self) -> PyResult<Expression<'_>> {
        Ok(match self {
            Self::Dense(array) => {
                let matrix = linalg::view(array.as_array())?;
                Expression::new(Storage::Dense(matrix), matrix.nrows(), matrix.ncols())?
            }
            Self::Sparse(starts, genes, values, columns) => {
                let (starts, genes, values) = (starts.as_slice()?, genes.as_slice()?, values.as_slice()?);
                Expression::new(Storage::Sparse { starts, genes, values }, starts.len().saturating_sub(1), *columns)?
            }
        })
    }
}

fn basis_named(name: &str) -> Result<Basis> {
    match name {
        "legendre" => Ok(Basis::Legendre),
        "hermite" => Ok(Basis::Hermite),
        _ => Err(Error::Input(format!("basis must be 'legendre' or 'hermite', not {name:?}"))),
    }
}

fn points(x: &PyReadonlyArray1<f64>, y: &PyReadonlyArray1<f64>) -> Vec<Point> {
    x.as_array().iter().zip(y.as_array()).map(|(&x, &y)| [x, y]).collect()
}

/// Codes as indices. The negative ones belong to cells that no field holds.
fn codes(codes: &PyReadonlyArray1<i64>) -> Vec<usize> {
    codes.as_array().iter().map(|&code| code.max(0) as usize).collect()
}

#[pyfunction]
fn network_reassign_types(
    py: Python<'_>,
    matrix: ExpressionInput,
    cells: PyReadonlyArray1<i64>,
    labels: PyReadonlyArray1<i64>,
    depths: Option<PyReadonlyArray1<f64>>,
    run: Run,
) -> PyResult<Vector<i64>> {
    let (expression, cells, labels) = (matrix.expression()?, positions(&cells), codes(&labels));
    let depths = depths.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let types = run.call(py, |monitor| network::reassign_types(&expression, &cells, &labels, depths, monitor))?;
    Ok(types.into_iter().map(|kind| kind as i64).collect())
}

/// The Rust side of `hetreg.models.network.fitting.Tissue`.
#[derive(FromPyObject)]
struct TissueInput<'py> {
    matrix: ExpressionInput<'py>,
    genes: usize,
    panel: Option<ExpressionInput<'py>>,
    x: PyReadonlyArray1<'py, f64>,
    y: PyReadonlyArray1<'py, f64>,
    totals: Option<PyReadonlyArray1<'py, f64>>,
    types: Option<PyReadonlyArray1<'py, i64>>,
    slides: Vec<PyReadonlyArray1<'py, i64>>,
    fields: Vec<(PyReadonlyArray1<'py, i64>, usize, usize)>,
}

#[derive(FromPyObject)]
struct SettingsInput {
    basis: String,
    borrow: bool,
    fdr: f64,
    random_state: u64,
}

/// Arrays of several dimensions are flat, by rows. Fields are counted among those that have an adjustment.
#[derive(IntoPyObject)]
struct NetworkOutput {
    estimates: Vector<f32>,
    standard_errors: Vector<f32>,
    log_p: Vector<f32>,
    log_q: Vector<f32>,
    sections: Vector<i64>,
    candidates: Vector<i64>,
    variation: Vector,
    by_section: Vector,
    by_type: Vector,
    levels: Vector<f32>,
    edge_fields: Vector<i64>,
    edge_candidates: Vector<i64>,
    probabilities: Vector,
    summaries: Vector,
    shaped: Vector<bool>,
    shapes: Vector,
    adjustments: Vec<Option<(usize, usize, Vector<bool>)>>,
    has_spillover: bool,
    density: f64,
    local_correlation: f64,
    global_correlation: f64,
    rounds: usize,
    converged: bool,
}

#[pyfunction]
fn network_fit(py: Python<'_>, tissue: TissueInput, settings: SettingsInput, run: Run) -> PyResult<NetworkOutput> {
    let (places, types) = (points(&tissue.x, &tissue.y), tissue.types.as_ref().map(codes));
    let slides: Vec<Vec<usize>> = tissue.slides.iter().map(positions).collect();
    let cells = Cells {
        expression: tissue.matrix.expression()?,
        genes: tissue.genes,
        panel: tissue.panel.as_ref().map(ExpressionInput::expression).transpose()?,
        positions: &places,
        totals: tissue.totals.as_ref().map(PyReadonlyArray1::as_slice).transpose()?,
        types: types.as_deref(),
        slides: &slides,
    };
    let view = |&(ref cells, slide, region)| FieldOfView { cells: positions(cells), slide, region };
    let views: Vec<FieldOfView> = tissue.fields.iter().map(view).collect();
    let SettingsInput { basis, borrow, fdr, random_state: seed } = settings;
    let settings = Settings { basis: basis_named(&basis)?, borrow, fdr, seed };
    let network = run.call(py, |monitor| network::fit(&cells, &views, settings, monitor))?;
    let Pairs { tests, sections, candidates, edges } = &network.pairs;
    let of_tests = |part: fn(&Tests) -> &[f32]| Vector(tests.iter().map(part).collect::<Vec<_>>().concat());
    let adjustments = network
        .adjustments
        .into_iter()
        .map(|adjustment| adjustment.map(|field| (field.trend_degree, field.local_patterns, Vector(field.varying))));
    Ok(NetworkOutput {
        estimates: of_tests(|tests| &tests.estimates),
        standard_errors: of_tests(|tests| &tests.standard_errors),
        log_p: of_tests(|tests| &tests.log_p),
        log_q: of_tests(|tests| &tests.log_q),
        sections: sections.iter().flatten().map(|&code| code as i64).collect(),
        candidates: candidates.iter().flat_map(|pair| pair.genes).map(|gene| gene as i64).collect(),
        variation: candidates.iter().map(|pair| pair.variation).collect(),
        by_section: candidates.iter().flat_map(|pair| &pair.by_section).flatten().flat_map(|sums| sums.0).collect(),
        by_type: candidates.iter().flat_map(|pair| &pair.by_type).flatten().copied().collect(),
        levels: candidates.iter().flat_map(|pair| &pair.levels).copied().collect(),
        edge_fields: edges.iter().map(|edge| edge.field as i64).collect(),
        edge_candidates: edges.iter().map(|edge| edge.candidate as i64).collect(),
        probabilities: edges.iter().map(|edge| edge.probability).collect(),
        summaries: edges.iter().flat_map(|edge| edge.summary).collect(),
        shaped: edges.iter().map(|edge| edge.shape.is_some()).collect(),
        shapes: edges.iter().filter_map(|edge| edge.shape.as_deref()).flatten().copied().collect(),
        adjustments: adjustments.collect(),
        has_spillover: network.has_spillover,
        density: network.density,
        local_correlation: network.correlation.local,
        global_correlation: network.correlation.global,
        rounds: network.rounds,
        converged: network.converged,
    })
}

/// The Rust side of `hetreg.models.network.comparison.Sides`.
#[derive(FromPyObject)]
struct SidesInput {
    slides: Vec<usize>,
    sections: [Vec<usize>; 2],
    linked: Vec<bool>,
    pairs: usize,
}

#[derive(IntoPyObject)]
struct ContrastOutput {
    replicates: &'static str,
    estimates: Table,
    bounds: Table,
    p_values: Vector,
    q_values: Vector,
}

/// `by_section` is that of `network_fit`.
#[pyfunction]
fn network_compare(
    py: Python<'_>,
    by_section: PyReadonlyArray1<f64>,
    sides: SidesInput,
    run: Run,
) -> PyResult<ContrastOutput> {
    let sums: Vec<Replicates> = by_section.as_slice()?.as_chunks().0.iter().copied().map(Replicates).collect();
    let sums = sums.as_chunks().0;
    let SidesInput { slides, sections, linked, pairs } = sides;
    let sound = sums.len() == linked.len() * slides.len() && linked.len() <= pairs && !slides.is_empty();
    require(sound && sections.iter().flatten().all(|&at| at < slides.len()), "the sides do not match the sections")?;
    let contrast = Contrast::new(&slides, &sections);
    let (differences, q_values) = run.call(py, |_| {
        let differences: Vec<Difference> = sums.par_chunks(slides.len()).map(|sums| contrast.test(sums)).collect();
        let q_values = q_values(&differences, &linked, pairs);
        Ok((differences, q_values))
    })?;
    Ok(ContrastOutput {
        replicates: match contrast.replication {
            Replication::Fields => "fields",
            Replication::Slides => "slides",
            Replication::PairedSlides => "paired slides",
        },
        estimates: Table(Mat::from_fn(differences.len(), 2, |pair, side| differences[pair].estimates[side])),
        bounds: Table(Mat::from_fn(differences.len(), 2, |pair, end| differences[pair].bounds[end])),
        p_values: differences.iter().map(|difference| difference.p_value).collect(),
        q_values: Vector(q_values),
    })
}

/// The basis functions at the cells of one field.
#[pyfunction]
fn network_basis(x: PyReadonlyArray1<f64>, y: PyReadonlyArray1<f64>, basis: &str) -> PyResult<Table> {
    Ok(Table(basis_named(basis)?.evaluate(&points(&x, &y))))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(network_reassign_types, module)?)?;
    module.add_function(wrap_pyfunction!(network_fit, module)?)?;
    module.add_function(wrap_pyfunction!(network_compare, module)?)?;
    module.add_function(wrap_pyfunction!(network_basis, module)?)
}
