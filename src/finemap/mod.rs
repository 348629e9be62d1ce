//! Fine-mapping of a quantile by a sum of single effects.
//!
//! Each signal is a single-effect regression on the quantile's score, taken with the other signals subtracted from the
//! response. The score is exact and not a linearisation, so a signal's evidence needs no estimate of a density.

mod candidates;
mod enrichment;
mod search;
mod settings;

use std::collections::{HashMap, HashSet};

use faer::Mat;
use rayon::prelude::*;

use self::candidates::Candidates;
use self::enrichment::{Enrichment, PriorOdds};
use self::search::{Evidence, Region, Search, Signal};
use self::settings::MOST_ROUNDS;
use crate::error::{Result, require};
use crate::genetics::polygenic::{Kinship, Polygenic};
use crate::genetics::refit::Refit;
use crate::genetics::score::{QuantileSolver, density, exceedances, nonlinear_inflations};
use crate::matrix::{Adjusted, Matrix};
use crate::numeric::projection::Projection;
use crate::numeric::simd::dot;
use crate::numeric::single_effect::{credible_set, log_sum, shares};
use crate::numeric::special::{normal_deviate, sigmoid};
use crate::runtime::Monitor;

pub struct Data<'a> {
    pub matrix: &'a dyn Matrix,
    pub covariates: &'a Projection,
    pub response: &'a [f64],
    /// Each column's chromosome, numbered from zero. No signal spans two.
    pub chromosomes: &'a [usize],
    /// For each chromosome, the group of the background to leave out.
    pub groups: &'a [Option<usize>],
    pub in_prior: &'a [bool],
    pub clusters: Option<&'a [usize]>,
    pub polygenic: Option<(&'a Kinship<'a>, &'a Polygenic)>,
}

/// A column linked to a signal's lead.
pub struct Linked {
    pub column: usize,
    pub correlation: f64,
    pub z: f64,
    /// That it holds the effect, given that the signal is real.
    pub probability: f64,
    /// For a member of the credible set: the effect, were it the one, and its standard error.
    pub effect: Option<(f64, f64)>,
}

pub struct Found {
    pub probability: f64,
    pub columns: Vec<Linked>,
}

pub struct Mapping {
    /// Strongest first.
    pub signals: Vec<Found>,
    /// The prior probability of a column in the prior over that of any other.
    pub enrichment: f64,
    /// Whether the search ended because no further signal was found.
    pub is_complete: bool,
}

/// The signals at each of `levels`, with sets that hold their effects with probability `coverage`.
pub fn fine_map(
    data: &Data,
    levels: &[f64],
    coverage: f64,
    solver: &QuantileSolver,
    monitor: &Monitor,
) -> Result<Vec<Mapping>> {
    let (rows, count) = (data.matrix.rows(), data.matrix.columns());
    let fits = [data.response.len(), data.clusters.map_or(rows, <[_]>::len), data.covariates.basis().nrows()]
        == [rows; 3]
        && [data.chromosomes.len(), data.in_prior.len()] == [count; 2]
        && data.chromosomes.iter().all(|&chromosome| chromosome < data.groups.len());
    require(fits && rows > data.covariates.rank() + 2, "fine-mapping needs more rows than covariates")?;
    let adjusted = Adjusted::new(data.matrix, data.covariates, monitor)?;
    let (mut chromosomes, mut enrichment) = (vec![Vec::new(); data.groups.len()], Enrichment { counts: [0; 2] });
    for column in (0..count).filter(|&column| adjusted.moments()[column].sd > 0.0) {
        chromosomes[data.chromosomes[column]].push(column);
        enrichment.counts[usize::from(data.in_prior[column])] += 1;
    }
    let Data { matrix: given, covariates, clusters, polygenic, in_prior, .. } = *data;
    let (shapes, exact) = (HashMap::new(), HashMap::new());
    let mut candidates =
        Candidates { given, adjusted: &adjusted, covariates, clusters, polygenic, monitor, shapes, exact };
    let map = |&level: &f64| {
        let mut inflation = 1.0;
        if let Some((kinship, model)) = polygenic {
            let (core, whole) = model.residuals(None);
            inflation = nonlinear_inflations(kinship, &[exceedances(&whole, level)], &core)?[0];
        }
        let (candidates, chromosomes, enrichment, tried) =
            (&mut candidates, &chromosomes[..], &enrichment, HashSet::new());
        run(
            Search { candidates, chromosomes, in_prior, enrichment, solver, level, inflation, tried },
            regions(data),
            coverage,
        )
    };
    levels.iter().map(map).collect()
}

fn regions(data: &Data) -> Vec<Region> {
    let mut regions: Vec<Region> = Vec::new();
    for (chromosome, &group) in data.groups.iter().enumerate() {
        let group = group.filter(|_| data.polygenic.is_some());
        if let Some(region) = regions.iter_mut().find(|region| region.group == group) {
            region.chromosomes.push(chromosome);
            continue;
        }
        let (core, response) =
            data.polygenic.map_or((Vec::new(), data.response.to_vec()), |(_, model)| model.residuals(group));
        let outliers = response.iter().zip(core).map(|(whole, core)| whole - core).collect();
        regions.push(Region {
            group,
            chromosomes: vec![chromosome],
            response,
            outliers,
            residuals: Vec::new(),
            signals: Vec::new(),
        });
    }
    regions
}

fn run(mut search: Search, mut regions: Vec<Region>, coverage: f64) -> Result<Mapping> {
    /// After the last signal is found, the others have settled within this many sweeps.
    const LAST_SWEEPS: usize = 2;
    regions.par_iter_mut().try_for_each(|region| search.refit(region))?;
    // A region is searched again after it has changed, or after the prior has gained weight.
    let mut searched_with: Vec<Option<f64>> = vec![None; regions.len()];
    for _ in 0..MOST_ROUNDS {
        let mut any_found = false;
        for number in 0..regions.len() {
            search.candidates.monitor.begin("Fine-mapping", 0);
            let odds = search.prior_odds(&regions, None);
            if searched_with[number].is_some_and(|before| odds.0[1] < before + 0.1) {
                continue;
            }
            searched_with[number] = Some(odds.0[1]);
            if search.discover(&mut regions[number], odds)? {
                (any_found, searched_with[number]) = (true, None);
                search.refit(&mut regions[number])?;
                search.sweep(&mut regions, number)?;
            }
        }
        if !any_found {
            break;
        }
    }
    for number in (0..LAST_SWEEPS * regions.len()).map(|turn| turn % searched_with.len()) {
        if !regions[number].signals.is_empty() {
            search.sweep(&mut regions, number)?;
        }
    }
    let mut signals = Vec::new();
    for region in &regions {
        for signal in &region.signals {
            signals.extend(describe(
                &search,
                region,
                signal,
                search.prior_odds(&regions, Some(signal.lead)),
                coverage,
            )?);
        }
    }
    signals.sort_by(|a, b| b.0.total_cmp(&a.0));
    let PriorOdds([outside, inside]) = search.prior_odds(&regions, None);
    Ok(Mapping {
        signals: signals.into_iter().map(|(_, found)| found).collect(),
        enrichment: (inside - outside).exp(),
        is_complete: searched_with.iter().all(Option::is_some),
    })
}

/// A signal's log odds and credible set. None if its effect does not show at this quantile.
///
/// Few carriers' ranks can be high, and tied rows can change sides, while the quantile stays where it is.
fn describe(
    search: &Search,
    region: &Region,
    signal: &Signal,
    odds: PriorOdds,
    coverage: f64,
) -> Result<Option<(f64, Found)>> {
    let (candidates, log_odds) = (&search.candidates, search.log_odds(&signal.columns, &signal.z, odds));
    let (shares, restored) = (shares(&log_odds), signal.restored(&region.residuals));
    let members = credible_set(&shares, coverage);
    let columns: Vec<usize> = members.iter().map(|&j| signal.columns[j]).collect();
    // The scores of the noise alone give the errors, and the response with the signal gives the slopes.
    let (score, ..) = search.scores(&region.residuals, &region.outliers, Evidence::Signs);
    let (.., core) = search.scores(&restored, &region.outliers, Evidence::Signs);
    let intercept = Projection::with_intercept(Mat::zeros(restored.len(), 0).as_ref());
    let null_density = density(&restored, search.level, 0);
    let effect = |(&column, clustered): (&usize, f64)| {
        let (values, rows) = (&candidates.adjusted.gather(&[column])[0], restored.len() as f64);
        let carriers = candidates.shapes.get(&column).map_or(rows, |shape| shape.carriers());
        let fitted = match Refit::new(intercept.clone(), values, carriers, search.solver, candidates.monitor) {
            Some(refit) => refit.slope(&restored, search.level, null_density)?,
            None => (f64::NAN, f64::NAN),
        };
        let (mean_slope, ratio) =
            (core.as_ref().map_or(0.0, |core| dot(core, values) / rows), candidates.ratio(column, Some(signal.lead)));
        let (effect, error) = score.effect(fitted.0, mean_slope, ratio, fitted.1, rows);
        let (sd, widening) =
            (candidates.adjusted.moments()[column].sd, (clustered / score.variance_factor(ratio)).max(1.0));
        Ok((effect / sd, error * widening.sqrt() / sd))
    };
    let effects =
        columns.par_iter().zip(candidates.design_effects(&columns, &score)?).map(effect).collect::<Result<Vec<_>>>()?;
    // Ties can leave an effect without an error. It then has only to be there.
    let shows = effects[0].0 * signal.z[members[0]].signum() > (normal_deviate(0.05) * effects[0].1).max(0.0);
    let total = log_sum(log_odds.iter().copied());
    let linked = |j: usize| Linked {
        column: signal.columns[j],
        correlation: signal.correlations[j],
        z: signal.z[j],
        probability: shares[j],
        effect: members.iter().position(|&member| member == j).map(|slot| effects[slot]),
    };
    let found = Found { probability: sigmoid(total), columns: (0..shares.len()).map(linked).collect() };
    Ok((total > 0.0 && shows).then_some((total, found)))
}
