//! Spatially varying gene networks, after "Multi-resolution Spatial Graphical Regression Models for Hierarchical
//! Spatial Transcriptomics Data".
//!
//! In each field of view every gene is regressed on the others, with coefficients that vary smoothly over the field
//! and are zero unless the pair is an edge. A round sweeps each regression's likely neighbours (`regression`), weighs
//! every pair (`evidence`), and turns the evidence of all fields into probabilities (`selection`, `borrowing`).

mod basis;
mod borrowing;
mod cell_types;
mod covariates;
mod evidence;
mod expression;
mod field;
mod graph;
mod kernels;
mod kinship;
mod neighbourhood;
mod regression;
mod selection;
#[cfg(test)]
mod tests;

use rayon::prelude::*;

pub use basis::{Basis, Point, TERMS};
pub use cell_types::reassign_types;
pub use expression::{Expression, Storage};
pub use field::{Adjustment, Cells};
pub use graph::Edge;
pub use kinship::Kinship;

use crate::error::{Result, require};
use crate::numeric::random::generator;
use crate::runtime::Monitor;
use basis::SlabVariances;
use field::Field;
use graph::Graph;
use kinship::Layout;
use selection::Selection;

/// The fit has converged when a round moves the likely edges' probabilities by less than this, on average.
const TOLERANCE: f64 = 0.02;
const MOST_ROUNDS: usize = 10;

/// A field of view: its cells, and the group (a region of one slide) within which distance counts.
#[derive(Clone, Debug)]
pub struct FieldOfView {
    pub cells: Vec<usize>,
    pub slide: usize,
    pub region: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub basis: Basis,
    /// Whether fields share evidence about which pairs are edges.
    pub borrow: bool,
    /// The expected share of false edges among those called.
    pub fdr: f64,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Network {
    /// The called edges, each with its field.
    pub edges: Vec<(usize, Edge)>,
    /// For each field, what was regressed out; `None` if too few cells were left to call edges.
    pub adjustments: Vec<Option<Adjustment>>,
    /// The prior probability of an edge, π.
    pub density: f64,
    pub kinship: Kinship,
    pub rounds: usize,
    pub converged: bool,
}

/// Calls the edges of every field.
pub fn fit(cells: &Cells, views: &[FieldOfView], settings: Settings, monitor: &Monitor) -> Result<Network> {
    fit_above(regression::LEAST_ACTIVE, cells, views, settings, monitor)
}

/// [`fit`], sweeping the pairs whose probability is at least `least_active`.
fn fit_above(
    least_active: f64,
    cells: &Cells,
    views: &[FieldOfView],
    settings: Settings,
    monitor: &Monitor,
) -> Result<Network> {
    cells.check(views)?;
    monitor.begin("Adjusting the fields", views.len());
    let prepare = |(number, view): (usize, &FieldOfView)| {
        let rng = generator(settings.seed, number as u64);
        let field = Field::prepare(cells, &view.cells, settings.basis, rng, monitor)?;
        monitor.step().map(|()| field)
    };
    let fields: Vec<Option<Field>> = views.par_iter().enumerate().map(prepare).collect::<Result<_>>()?;
    let adjustments: Vec<_> = fields.iter().map(|field| field.as_ref().map(|field| field.adjustment.clone())).collect();
    let usable: Vec<usize> = (0..views.len()).filter(|&number| fields[number].is_some()).collect();
    require(!usable.is_empty(), "no field of view has enough cells for its cell types; merge fields or types")?;

    let mut graphs: Vec<Graph> = fields.into_iter().flatten().map(Graph::empty).collect();
    let layout = (settings.borrow && usable.len() > 1)
        .then(|| Layout::new(usable.iter().map(|&number| &views[number]), cells.positions));
    let mut variances = SlabVariances::new(settings.basis, graphs.iter().map(|graph| graph.field.freedom));
    let mut selection = Selection::new(cells.expression.genes, graphs.len());

    monitor.begin("Screening pairs", graphs.len());
    graphs.par_iter_mut().zip(selection.by_field()).try_for_each(|(graph, pairs)| {
        graph.screen(&variances, pairs, monitor)?;
        monitor.step()
    })?;

    let (mut rounds, mut converged) = (0, false);
    while rounds < MOST_ROUNDS && !converged {
        monitor.begin("Weighing pairs", graphs.len());
        graphs.par_iter_mut().zip(selection.by_field()).try_for_each(|(graph, pairs)| {
            graph.refit(&variances, pairs, least_active, monitor)?;
            monitor.step()
        })?;
        variances.learn(graphs.iter().flat_map(Graph::weighted_second_moments));
        let change = selection.update(layout.as_ref(), monitor)?;
        rounds += 1;
        // The first round is measured against the screening, which says nothing about convergence.
        converged = rounds > 1 && change < TOLERANCE;
    }

    let calls = selection.calls(settings.fdr, |field, gene| graphs[field].field.adjustment.varying[gene]);
    let described = graphs.par_iter().zip(calls).map(|(graph, calls)| graph.describe(&calls, monitor));
    let described: Vec<Vec<Edge>> = described.collect::<Result<_>>()?;
    let edges = usable.iter().zip(described).flat_map(|(&field, edges)| edges.into_iter().map(move |e| (field, e)));
    let Selection { density, kinship, .. } = selection;
    Ok(Network { edges: edges.collect(), adjustments, density, kinship, rounds, converged })
}
