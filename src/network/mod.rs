//! Spatially varying gene networks, after "Multi-resolution Spatial Graphical Regression Models for Hierarchical
//! Spatial Transcriptomics Data".
//!
//! Each field of view is adjusted (`field`), and what depth and spillover leave in it is estimated (`artefacts`,
//! `amounts`, `factors`). Then every gene is regressed on the others, with coefficients that vary smoothly over the field and are
//! zero unless the pair is an edge. A round sweeps each regression's likely neighbours (`regression`), weighs the pairs
//! (`evidence`), and turns the evidence of all fields into probabilities (`selection`, `borrowing`). Last, each pair is
//! tested over the whole tissue, and the edges are called in that light (`pairs`).

mod amounts;
mod artefacts;
mod basis;
mod borrowing;
mod cell_types;
mod cells;
mod covariates;
mod evidence;
mod expression;
mod factors;
mod field;
mod graph;
mod kernels;
mod layout;
mod neighbourhood;
pub mod pairs;
mod patches;
mod products;
mod regression;
mod selection;
mod settings;
mod spillover;
#[cfg(test)]
mod tests;

use rayon::prelude::*;

pub use basis::{Basis, Point};
pub use cell_types::reassign_types;
pub use cells::Cells;
pub use expression::{Expression, Storage};
pub use field::Adjustment;
pub use layout::SpatialCorrelation;
pub use settings::Settings;

use crate::error::{Result, require};
use crate::numeric::random::generator;
use crate::runtime::Monitor;
use basis::SlabVariances;
use cells::Surroundings;
use factors::Factors;
use field::Field;
use graph::Graph;
use layout::Layout;
use pairs::{Pairs, Pooled};
use selection::{Selection, all_pairs, pair_index};
use settings::{LEARNING_ROUNDS, MOST_ROUNDS, TOLERANCE};

/// A field of view: its cells, and the group (a region of one slide) within which distance counts.
#[derive(Clone, Debug)]
pub struct FieldOfView {
    pub cells: Vec<usize>,
    pub slide: usize,
    pub region: usize,
}

#[derive(Clone, Debug)]
pub struct Network {
    /// Its fields are those that have an adjustment.
    pub pairs: Pairs,
    /// For each field, what was regressed out; `None` if too few cells were left to call edges.
    pub adjustments: Vec<Option<Adjustment>>,
    /// Whether spillover could be estimated.
    pub has_spillover: bool,
    /// The prior probability of an edge, π.
    pub density: f64,
    pub correlation: SpatialCorrelation,
    pub rounds: usize,
    pub converged: bool,
}

/// Tests the tissue's pairs, and calls the edges of every field.
pub fn fit(cells: &Cells, views: &[FieldOfView], settings: Settings, monitor: &Monitor) -> Result<Network> {
    cells.check(views)?;
    monitor.begin("Adjusting the fields", views.len());
    let surroundings = Surroundings::new(cells, monitor)?;
    let prepare = |(number, view): (usize, &FieldOfView)| {
        let rng = generator(settings.seed, number as u64);
        let field = Field::prepare(cells, &surroundings, view, settings.basis, rng, monitor)?;
        monitor.step().map(|()| field)
    };
    let fields: Vec<Option<Field>> = views.par_iter().enumerate().map(prepare).collect::<Result<_>>()?;
    let analysed: Vec<bool> = fields.iter().map(Option::is_some).collect();
    let mut fields: Vec<Field> = fields.into_iter().flatten().collect();
    require(!fields.is_empty(), "no field of view has enough cells for its cell types; merge fields or types")?;
    field::scale_by_slide(&mut fields, cells.slides.len());

    let regions = views.iter().map(|view| view.region + 1).max().unwrap_or(1);
    let tissue = pool(&mut fields, cells.genes, &surroundings, regions, monitor)?;
    let mut made = fields.iter().map(|field| field.adjustment.clone());
    let adjustments = analysed.iter().map(|&analysed| if analysed { made.next() } else { None }).collect();
    let usable = views.iter().zip(analysed).filter_map(|(view, analysed)| analysed.then_some(view));
    let layout = (settings.borrow && fields.len() > 1).then(|| Layout::new(usable, cells.positions));
    let mut variances = SlabVariances::new(settings.basis, fields.iter().map(|field| field.degrees_of_freedom));
    let mut graphs: Vec<Graph> = fields.into_iter().map(Graph::empty).collect();
    let mut selection = Selection::new(cells.genes, graphs.len());

    monitor.begin("Screening pairs", graphs.len());
    graphs.par_iter().zip(selection.by_field()).try_for_each(|(graph, pairs)| {
        graph.screen(&variances, pairs);
        monitor.step()
    })?;

    selection.learn(None, monitor)?;
    selection.update(None, monitor)?;

    let (mut rounds, mut converged) = (0, false);
    while rounds < MOST_ROUNDS && !converged {
        // Once the prior is fixed the rounds are averaged, since rival edges would otherwise take turns.
        let step = 1.0 / (1 + (rounds + 1).saturating_sub(LEARNING_ROUNDS)) as f32;
        monitor.begin("Weighing pairs", graphs.len());
        graphs.par_iter_mut().zip(selection.by_field()).try_for_each(|(graph, pairs)| {
            graph.refit(&variances, pairs, step, monitor)?;
            monitor.step()
        })?;
        if rounds < LEARNING_ROUNDS {
            variances.learn(graphs.iter().flat_map(Graph::weighted_second_moments));
            selection.learn(layout.as_ref(), monitor)?;
        }
        let change = selection.update(layout.as_ref(), monitor)?;
        rounds += 1;
        // The first round is measured against the screening, which says nothing about convergence.
        converged = rounds > 1 && change < TOLERANCE;
    }

    let pairs = pairs::test(graphs, &selection, &tissue, settings, monitor)?;
    let Selection { density, correlation, .. } = selection;
    Ok(Network {
        pairs,
        adjustments,
        has_spillover: tissue.factors.amounts.has_spillover,
        density,
        correlation,
        rounds,
        converged,
    })
}

/// Learns the artefacts and each gene's regressors from all fields together, and gives each field its artefacts.
fn pool<'a>(
    fields: &mut [Field],
    wanted: usize,
    around: &'a Surroundings,
    regions: usize,
    monitor: &Monitor,
) -> Result<Pooled<'a>> {
    let (genes, profiles) = (fields[0].genes, &around.profiles);
    monitor.begin("Estimating artefacts", 2 * fields.len());
    let mut sums = products::pooled(fields, genes * (genes - 1) / 2, |field, sums| {
        products::add_field(field, &field.in_slide_units(), sums);
        monitor.step()
    })?;
    let factors = Factors::fit(fields, profiles, &mut sums, monitor)?;
    if factors.amounts.has_spillover && fields.len() > 1 {
        spillover::scale_fields(fields, &factors, profiles, monitor)?;
    }
    patches::steady(fields);
    fields.par_iter_mut().try_for_each(|field| {
        field.artefacts = factors.artefacts(&factors.loadings(field, profiles), |_| true);
        field.patch_size = patches::size(field, &sums);
        monitor.step()
    })?;
    if wanted < genes {
        fields.iter_mut().for_each(|field| field.keep(wanted));
        sums = all_pairs(wanted).map(|[a, b]| sums[pair_index(genes, a, b)]).collect();
    }
    let mut regressions = pairs::conditioning::select(fields, &sums, monitor)?;
    pairs::type_slopes::fit(fields, &mut regressions, monitor)?;
    Ok(Pooled { factors, profiles, regressions, regions })
}
