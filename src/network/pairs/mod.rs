//! The test of each pair in the whole tissue and in each region, and the fields' edges in its light.
//!
//! All pairs are tested by the products of their residuals (`conditioning`), added over fields. Those that may be called
//! are then measured cell by cell (`candidates`), tested for `variation`, and given to the fields as a prior
//! (`prevalence`).

mod candidates;
mod chains;
pub(super) mod conditioning;
mod contrast;
mod edges;
mod multiplicity;
mod prevalence;
pub(super) mod type_slopes;
mod variation;

use std::collections::BTreeMap;

use faer::Mat;
use rayon::prelude::*;

pub use contrast::{Contrast, Difference, Replicates, Replication, q_values};
pub use edges::Edge;

use super::factors::Factors;
use super::field::Field;
use super::graph::Graph;
use super::products::{Products, add_field, log_q_values, pooled};
use super::selection::{Selection, all_pairs, pair_index};
use super::settings::{LOCAL_SHARES, LOCAL_WEIGHT, Settings};
use crate::error::Result;
use crate::numeric::special::sigmoid;
use crate::runtime::Monitor;
use candidates::Measurement;
use conditioning::{Conditioned, TissueRegression};
use multiplicity::Weights;
use prevalence::{Evidence, Posterior};

/// The tests of all pairs, by rows of the upper triangle, in the tissue or in one region.
#[derive(Clone, Debug)]
pub struct Tests {
    pub estimates: Vec<f32>,
    pub standard_errors: Vec<f32>,
    pub log_p: Vec<f32>,
    pub log_q: Vec<f32>,
}

impl Tests {
    fn new(sums: &[Products]) -> Self {
        let each = |of: fn(&Products) -> f64| sums.par_iter().map(|sums| of(sums) as f32).collect();
        let log_p = each(|sums| combined_log_p(sums, 0.0));
        Self {
            estimates: each(Products::estimate),
            standard_errors: each(Products::standard_error),
            log_p,
            log_q: Vec::new(),
        }
    }
}

/// Bonferroni's combination of the mean's test with the e-value of edges in some fields, which may cancel in the mean.
fn combined_log_p(sums: &Products, log_e_value: f64) -> f64 {
    (sums.log_p() - (1.0 - LOCAL_WEIGHT).ln()).min(-log_e_value - LOCAL_WEIGHT.ln()).min(0.0)
}

/// The log of the mean Bayes factor of the pair's being an edge in each of `LOCAL_SHARES` of the fields.
fn log_e_value(log_bayes_factors: impl Iterator<Item = f64>) -> f64 {
    let mut logs = [0.0; LOCAL_SHARES.len()];
    for log in log_bayes_factors {
        let (larger, ratio) = (log.max(0.0), (-log.abs()).exp());
        let (absent, present) = if log > 0.0 { (ratio, 1.0) } else { (1.0, ratio) };
        for (sum, share) in logs.iter_mut().zip(LOCAL_SHARES) {
            *sum += larger + ((1.0 - share) * absent + share * present).ln();
        }
    }
    let most = logs.into_iter().fold(f64::MIN, f64::max);
    most + (logs.iter().map(|log| (log - most).exp()).sum::<f64>() / logs.len() as f64).ln()
}

/// A pair that is called somewhere, or came near it.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub genes: [usize; 2],
    /// The q-value of its having one strength all over each slide.
    pub variation: f64,
    /// As measured, and at equal counts.
    pub by_section: Vec<[Replicates; 2]>,
    /// For each cell type: the estimate, its standard error and its weight.
    pub by_type: Vec<[f64; 3]>,
    /// The partial correlation to show for each field.
    pub levels: Vec<f32>,
}

#[derive(Clone, Debug)]
pub struct Pairs {
    /// The tissue's, and then each region's if there are several.
    pub tests: Vec<Tests>,
    /// The slide and region of each section.
    pub sections: Vec<[usize; 2]>,
    pub candidates: Vec<Candidate>,
    pub edges: Vec<Edge>,
}

/// What was learned from the pooled tissue before the fields were fitted.
pub(super) struct Pooled<'a> {
    pub factors: Factors,
    pub profiles: &'a [Mat<f64>],
    pub regressions: Vec<TissueRegression>,
    pub regions: usize,
}

/// One candidate in every field.
struct Track {
    genes: [usize; 2],
    fields: Vec<Measurement>,
    log_bayes_factors: Vec<f32>,
}

fn total(fields: &[Measurement], members: &[usize]) -> Products {
    let mut sums = Products::default();
    members.iter().for_each(|&field| sums += fields[field].products);
    sums
}

fn grouped<K: Ord>(fields: &[Conditioned], key: impl Fn(&Field) -> K) -> (Vec<K>, Vec<Vec<usize>>) {
    let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    fields
        .iter()
        .enumerate()
        .for_each(|(number, field)| groups.entry(key(&field.graph.field)).or_default().push(number));
    groups.into_iter().unzip()
}

pub(super) fn test(
    graphs: Vec<Graph>,
    selection: &Selection,
    tissue: &Pooled,
    settings: Settings,
    monitor: &Monitor,
) -> Result<Pairs> {
    let genes = tissue.regressions.len();
    monitor.begin("Testing pairs", 3 * graphs.len());
    let condition = |graph| monitor.step().and_then(|()| Conditioned::new(graph, &tissue.regressions, monitor));
    let mut fields: Vec<Conditioned> = graphs.into_par_iter().map(condition).collect::<Result<_>>()?;
    let of_region = |region| (0..fields.len()).filter(|&field| fields[field].graph.field.region == region).collect();
    let regions: Vec<Vec<usize>> = (0..tissue.regions).map(of_region).collect();
    let mut scopes = vec![(0..fields.len()).collect()];
    scopes.extend(regions.iter().filter(|_| regions.len() > 1).cloned());

    let mut tests = test_all(&fields, &regions, monitor)?;
    let weights = Weights::new(&tissue.regressions);
    let listed =
        multiplicity::shortlist(&linked(&fields, selection, &tissue.regressions), &tests, &weights, settings.fdr);
    let listed: Vec<[usize; 2]> =
        all_pairs(genes).zip(listed).filter_map(|(pair, listed)| listed.then_some(pair)).collect();
    let (mut tracks, by_type) = follow(&mut fields, selection, tissue, &listed, monitor)?;
    tracks.par_iter_mut().for_each(chains::discount_types);
    chains::discount(&mut tracks, &regions, &by_type, &tissue.regressions);

    let (bar, mut signs) = (settings.fdr.ln() as f32, vec![0.0; tracks.len()]);
    for (tests, members) in tests.iter_mut().zip(&scopes) {
        let retest = |track: &Track| {
            let local = log_e_value(members.iter().map(|&field| track.log_bayes_factors[field].into()));
            let sums = total(&track.fields, members);
            [sums.estimate(), sums.standard_error(), combined_log_p(&sums, local)].map(|value| value as f32)
        };
        let places = || listed.iter().map(|&[a, b]| pair_index(genes, a, b));
        for (pair, values) in places().zip(tracks.par_iter().map(retest).collect::<Vec<_>>()) {
            [tests.estimates[pair], tests.standard_errors[pair], tests.log_p[pair]] = values;
        }
        tests.log_q = weights.log_q_values(&tests.log_p);
        for (pair, sign) in places().zip(&mut signs).filter(|(pair, sign)| **sign == 0.0 && tests.log_q[*pair] <= bar) {
            *sign = f64::from(tests.estimates[pair].signum());
        }
    }

    let (sections, of_sections) = grouped(&fields, |field| [field.slide, field.region]);
    let slides = grouped(&fields, |field| field.slide).1;
    let evidence = |candidate: usize, field: usize| {
        let (track, [a, b]) = (&tracks[candidate], listed[candidate]);
        Evidence {
            products: track.fields[field].products,
            log_bayes_factor: track.log_bayes_factors[field].into(),
            prior_log_odds: selection.prior_log_odds(field, pair_index(genes, a, b)).into(),
        }
    };
    let posteriors = if settings.borrow && fields.len() > 1 {
        prevalence::posteriors(evidence, &signs, &of_sections, tests[0].log_p.len(), selection.density, monitor)?
    } else {
        let alone = |evidence: Evidence| {
            let log_odds = evidence.log_bayes_factor + evidence.prior_log_odds;
            Posterior { probability: sigmoid(log_odds) as f32, log_odds: log_odds as f32 }
        };
        (0..tracks.len()).map(|pair| (0..fields.len()).map(|field| alone(evidence(pair, field))).collect()).collect()
    };

    for (track, _) in tracks.iter_mut().zip(&signs).filter(|(_, sign)| **sign != 0.0) {
        chains::restore(track);
        let pair = pair_index(genes, track.genes[0], track.genes[1]);
        for (tests, members) in tests.iter_mut().zip(&scopes) {
            let sums = total(&track.fields, members);
            (tests.estimates[pair], tests.standard_errors[pair]) =
                (sums.estimate() as f32, sums.standard_error() as f32);
        }
    }

    let log_p: Vec<f32> =
        tracks.par_iter().map(|track| variation::p_value(&track.fields, &slides).ln() as f32).collect();
    let variation = log_q_values(&log_p, log_p.len());
    let varies: Vec<bool> = variation.iter().map(|&log_q| log_q <= bar).collect();
    let (edges, levels) = edges::call(&fields, &tracks, &posteriors, &varies, &slides, settings.fdr, monitor)?;
    let types = by_type.len() / tracks.len().max(1);
    let describe = |(number, (track, levels)): (usize, (&Track, Vec<f32>))| Candidate {
        genes: track.genes,
        variation: f64::from(variation[number]).exp(),
        by_section: replicates(&track.fields, &of_sections),
        by_type: apportioned(&by_type[number * types..][..types], total(&track.fields, &scopes[0])),
        levels,
    };
    let candidates = tracks.iter().zip(levels).enumerate().map(describe).collect();
    Ok(Pairs { tests, sections, candidates, edges })
}

/// The tissue's tests and the regions'. They do not hold for a pair of which one gene is regressed on the other.
fn test_all(fields: &[Conditioned], regions: &[Vec<usize>], monitor: &Monitor) -> Result<Vec<Tests>> {
    let pairs = fields[0].graph.field.artefacts.len();
    let (mut tissue, mut tests) = (vec![Products::default(); pairs], Vec::new());
    for members in regions {
        let sums = pooled(&mut members.clone(), pairs, |&mut field, sums| {
            add_field(&fields[field].graph.field, &fields[field].residuals(), sums);
            monitor.step()
        })?;
        tests.extend((regions.len() > 1).then(|| Tests::new(&sums)));
        tissue.iter_mut().zip(sums).for_each(|(total, sums)| *total += sums);
    }
    tests.insert(0, Tests::new(&tissue));
    Ok(tests)
}

/// Whether each pair is linked in some regression or likely in some field.
fn linked(fields: &[Conditioned], selection: &Selection, tissue: &[TissueRegression]) -> Vec<bool> {
    let (genes, mut linked) = (tissue.len(), selection.likely_anywhere());
    for (a, regression) in tissue.iter().enumerate() {
        let in_fields = fields.iter().flat_map(|field| field.graph.likely_links(a)).map(|link| link.source);
        in_fields
            .chain(regression.coefficients.iter().map(|term| term.0))
            .for_each(|b| linked[pair_index(genes, a, b)] = true);
    }
    linked
}

/// The `listed` pairs in every field, and a row of the cell types' products for each.
fn follow(
    fields: &mut [Conditioned],
    selection: &Selection,
    tissue: &Pooled,
    listed: &[[usize; 2]],
    monitor: &Monitor,
) -> Result<(Vec<Track>, Vec<Products>)> {
    let classes = fields.iter().flat_map(|field| &field.graph.field.classes);
    let types = classes.map(|class| class.kind + 1).max().unwrap_or(1);
    let mut measured: Vec<_> = fields.iter().map(|field| (field, Vec::new())).collect();
    let by_type = pooled(&mut measured, listed.len() * types, |(field, measurements), by_type| {
        let loadings = tissue.factors.loadings(&field.graph.field, tissue.profiles);
        *measurements = candidates::measure(field, &loadings, listed, by_type, monitor)?;
        monitor.step()
    })?;
    let track = |(number, &[a, b]): (usize, &[usize; 2])| {
        let pair = pair_index(tissue.regressions.len(), a, b);
        Track {
            genes: [a, b],
            fields: measured.iter().map(|(_, measurements)| measurements[number]).collect(),
            log_bayes_factors: (0..measured.len()).map(|field| selection.evidence(field, pair)).collect(),
        }
    };
    Ok((listed.par_iter().enumerate().map(track).collect(), by_type))
}

/// Each section's fields as they were measured, and as if their counts revealed as much as the whole tissue's do.
fn replicates(fields: &[Measurement], sections: &[Vec<usize>]) -> Vec<[Replicates; 2]> {
    let sum = |of: fn(&Measurement) -> f32| fields.iter().map(of).sum::<f32>();
    let revealed = sum(|field| field.exposure) / sum(|field| field.products.weight);
    let levelled = |&Measurement { products, exposure, .. }: &Measurement| {
        if revealed > 0.0 { Products { weight: exposure / revealed, ..products } } else { products }
    };
    let of_section = |members: &Vec<usize>| {
        let members = || members.iter().map(|&field| &fields[field]);
        [Replicates::of_fields(members().map(|field| field.products)), Replicates::of_fields(members().map(levelled))]
    };
    sections.iter().map(of_section).collect()
}

/// Each type's estimate, standard error and weight. The part of the `whole` artefact that no type owns goes by weight.
fn apportioned(types: &[Products], whole: Products) -> Vec<[f64; 3]> {
    let unowned = whole.artefact - types.iter().map(|sums| sums.artefact).sum::<f32>();
    let weight = types.iter().map(|sums| sums.weight).sum::<f32>().max(f32::MIN_POSITIVE);
    let of_type = |sums: &Products| {
        let sums = Products { artefact: sums.artefact + unowned * (sums.weight / weight), ..*sums };
        [sums.estimate(), sums.standard_error(), sums.weight.into()]
    };
    types.iter().map(of_type).collect()
}
