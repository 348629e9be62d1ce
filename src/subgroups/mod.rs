//! Sparse hierarchical subgroups, after "Information-incorporated sparse hierarchical cancer heterogeneity analysis".
//!
//! A subject of subgroup k in rough group g has y = xᵀξ_g + a_k + zᵀα_k + noise, with sparse α_k. In each rough group
//! a sparse mixture proposes subgroups (`search`), one test decides (`split`), and the mixture that stands is refitted
//! under the paper's penalties (`refit`).

mod admm;
mod choice;
mod collapsed;
mod flexible;
mod fusion;
mod gate;
mod group;
mod inputs;
mod intervals;
mod means;
mod mixture;
mod noise;
mod pairs;
mod prior;
mod refit;
mod rescale;
mod ridge_start;
mod sample;
mod search;
mod settings;
#[cfg(test)]
mod solver_tests;
mod spline;
mod split;
mod starts;
mod stepwise;
mod sweep;
mod threshold;
mod ties;
mod tuning;
mod two_piece;
mod unimodal;

use faer::MatRef;
use rayon::prelude::*;

pub use self::admm::most_bytes as admm_bytes;
pub use self::group::{GroupFit, Subgroup};
use self::sample::Sample;
pub use self::split::Trial;
pub use self::tuning::Tuning;
use crate::error::{Result, require};
use crate::penalty::Penalty;
use crate::runtime::Monitor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Solver {
    Collapsed,
    Admm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Mixture,
    /// Ridge fusion, a split at quantiles, and a lasso in each part.
    Paper,
}

/// How the fusion objective's penalties are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Criterion {
    /// The misfit in units of the start's noise, plus the mixture's costs for the slopes.
    Bic,
    /// The paper's modified BIC.
    Paper,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The number of subgroups in each known group, or `None` to choose it.
    pub subgroups: Option<usize>,
    /// Whether to look for rough groups within each known group. It needs the mixture start.
    pub find_groups: bool,
    pub penalty: Penalty,
    pub solver: Solver,
    pub start: Start,
    pub criterion: Criterion,
    pub seed: u64,
}

/// Finite data, with the roles of its rows and columns.
#[derive(Clone, Copy, Debug)]
pub struct Data<'a> {
    pub matrix: MatRef<'a, f64>,
    pub response: &'a [f64],
    /// The rows of each known rough group.
    pub groups: &'a [Vec<usize>],
    pub rough: &'a [usize],
    pub sparse: &'a [usize],
    /// The sparse columns that prior knowledge suggests.
    pub prior: &'a [usize],
}

/// What the fits of all known groups share.
#[derive(Clone, Copy)]
struct Task<'a> {
    /// One flag for each column of a sample, if there is a prior.
    in_prior: Option<&'a [bool]>,
    /// The rows of all groups, which the paper's criterion counts.
    all_rows: usize,
    options: &'a Options,
    monitor: &'a Monitor,
}

/// Fits each known group. Coefficients are in the order rough columns, intercept, sparse columns.
pub fn fit(data: Data, options: &Options, monitor: &Monitor) -> Result<Vec<GroupFit>> {
    let Data { matrix, response, groups, rough, sparse, prior } = data;
    let least_rows = options.subgroups.unwrap_or(1).max(2);
    require(response.len() == matrix.nrows(), "the response must have one value for each row")?;
    require(groups.iter().all(|rows| rows.len() >= least_rows), "a group has too few rows")?;
    require(groups.iter().flatten().all(|&row| row < matrix.nrows()), "a group names a row that does not exist")?;
    require(rough.iter().chain(sparse).all(|&j| j < matrix.ncols()), "a column does not exist")?;
    require(options.subgroups != Some(0), "there must be at least one subgroup")?;
    let suggested: std::collections::HashSet<_> = prior.iter().collect();
    let in_prior: Vec<bool> =
        std::iter::repeat_n(false, rough.len() + 1).chain(sparse.iter().map(|j| suggested.contains(j))).collect();
    let in_prior = in_prior.contains(&true).then_some(&in_prior[..]);

    monitor.begin("Finding subgroups", groups.len());
    let fit_group = |rows: &Vec<usize>| {
        let (sample, units) =
            Sample::standardised(matrix, response, rows, rough, sparse, options.start == Start::Mixture);
        let fit = group::fit(sample, &units, Task { in_prior, all_rows: response.len(), options, monitor })?;
        monitor.step().map(|()| fit)
    };
    groups.par_iter().map(fit_group).collect()
}
