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
mod layout;
mod neighbourhood;
mod regression;
mod selection;
mod settings;
#[cfg(test)]
mod tests;

use rayon::prelude::*;

pub use basis::{Basis, Point, TERMS};
pub use cell_types::reassign_types;
pub use expression::{Expression, Storage};
pub use field::{Adjustment, Cells};
pub use graph::Edge;
pub use layout::SpatialCorrelation;
pub use settings::Settings;

use crate::error::{Result, require};
use crate::numeric::random::generator;
use crate::runtime::Monitor;
use basis::SlabVariances;
use field::Field;
use graph::Graph;
use layout::Layout;
use selection::Selection;
use settings::{MOST_ROUNDS, TOLERANCE};

/// A field of view: its cells, and the group (a region of one slide) within which distance counts.
#[derive(Clone, Debug)]
pub struct FieldOfView {
    pub cells: Vec<usize>,
    pub slide: usize,
    pub region: usize,
}

#[derive(Clone, Debug)]
pub struct Network {
    /// The called edges, each with its field.
    pub edges: Vec<(usize, Edge)>,
    /// For each field, what was regressed out; `None` if too few cells were left to call edges.
    pub adjustments: Vec<Option<Adjustment>>,
    /// The prior probability of an edge, π.
    pub density: f64,
    pub correlation: SpatialCorrelation,
    pub rounds: usize,
    pub converged: bool,
}

/// Calls the edges of every field.
pub fn fit(cells: &Cells, views: &[FieldOfView], settings: Settings, monitor: &Monitor) -> Result<Network> {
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
    let mut variances = SlabVariances::new(settings.basis, graphs.iter().map(|graph| graph.field.degrees_of_freedom));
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
            graph.refit(&variances, pairs, monitor)?;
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
    let Selection { density, correlation, .. } = selection;
    Ok(Network { edges: edges.collect(), adjustments, density, correlation, rounds, converged })
}
