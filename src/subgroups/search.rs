//! Choosing the mixture: how many components, which errors, and whether to split at all.

use rayon::prelude::*;

use super::Options;
use super::guards::{LEAST_MEMBERS, is_distinct, is_populated, isolates, rows_at_limit};
use super::mixture::{Component, Context, Mixture};
use super::noise::Tails;
use super::prior::{flat_costs, learned_costs};
use super::rivals::{Rival, best_rival};
use super::sample::Sample;
use super::settings::{
    BRIEF, FINAL, FINALISTS, MANY_TERMS, MOST_COMPONENTS, NARROW, PRIOR_ROUNDS, RANDOM_STARTS, SAME_OPTIMUM,
    SEARCH_ROWS, WARM_UP_SHARE, WIDE_SURCHARGE,
};
use super::starts::Starts;
use crate::error::Result;
use crate::numeric::random::generator;
use crate::runtime::Monitor;

/// The best score among mixtures with this many components.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct Trial {
    pub components: usize,
    pub score: f64,
    /// Whether its components pass the guards. If no mixture's do, this is the best of the others.
    pub distinct: bool,
}

pub struct Choice {
    pub mixture: Mixture,
    pub costs: Vec<f64>,
    pub trials: Vec<Trial>,
    pub rival: Option<Rival>,
}

/// The mixture that best describes `sample`. `in_prior` has one flag for each column, if there is a prior.
pub fn choose(sample: &Sample, in_prior: Option<&[bool]>, options: &Options, monitor: &Monitor) -> Result<Choice> {
    let search_rows = (sample.rows() / 4).clamp(SEARCH_ROWS.0, SEARCH_ROWS.1);
    let subsample = (sample.rows() > search_rows).then(|| {
        let mut rows = rand::seq::index::sample(&mut generator(options.seed, 0), sample.rows(), search_rows).into_vec();
        rows.sort_unstable();
        sample.select(&rows)
    });
    let searched = subsample.as_ref().unwrap_or(sample);
    let (_, costs) = settle(Mixture::empty(searched, Tails::Heavy), searched, in_prior, monitor)?;
    let context = Context { sample: searched, costs: &costs, monitor };
    let (mixture, trials, rival) = search(context, options)?;
    let (mixture, costs) = settle(mixture.applied_to(sample), sample, in_prior, monitor)?;
    Ok(Choice { mixture, costs, trials, rival })
}

/// Refines `mixture` together with the costs of its slopes.
fn settle(
    mut mixture: Mixture,
    sample: &Sample,
    in_prior: Option<&[bool]>,
    monitor: &Monitor,
) -> Result<(Mixture, Vec<f64>)> {
    let mut costs = flat_costs(sample);
    for _ in 0..if in_prior.is_some() { PRIOR_ROUNDS } else { 1 } {
        if let Some(in_prior) = in_prior {
            costs = learned_costs(sample, in_prior, &mixture);
        }
        mixture = mixture.refined(Context { sample, costs: &costs, monitor }, FINAL)?;
    }
    Ok((mixture, costs))
}

/// Adds components while the score improves, then lets the winner meet the one-group rivals.
fn search(context: Context, options: &Options) -> Result<(Mixture, Vec<Trial>, Option<Rival>)> {
    let sample = context.sample;
    let fit_single = |tails| Mixture::empty(sample, tails).refined(context, FINAL);
    let singles = Tails::BOTH.into_par_iter().map(fit_single).collect::<Result<Vec<_>>>()?;
    let single = lowest(&singles, sample).expect("two fits").clone();
    let at_limit = rows_at_limit(sample, &singles[0]);
    let passes = |fit: &Mixture| fit.components.len() == 1 || (is_distinct(fit) && !isolates(fit, &at_limit));
    let trial = |mixture: &Mixture| Trial {
        components: mixture.components.len(),
        score: mixture.score(sample),
        distinct: passes(mixture),
    };
    let mut starts = Starts { context, own_rough: options.find_groups, generator: generator(options.seed, 1) };
    let (mut winner, mut previous, mut trials) = (single.clone(), single.clone(), vec![trial(&single)]);
    let members = LEAST_MEMBERS + if options.find_groups { sample.rough } else { 0 };
    for count in 2..=options.subgroups.unwrap_or(MOST_COMPONENTS.min(sample.rows() / members)) {
        let mut fits = fit_components(&mut starts, &singles, &previous, count)?;
        if options.find_groups {
            fits.sort_by(|a, b| a.score(sample).total_cmp(&b.score(sample)));
            fits.extend(
                fits.par_iter()
                    .take(FINALISTS)
                    .map(|fit| merge_groups(fit.clone(), context))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        let best = lowest(&fits, sample).expect("there are starts");
        let eligible = |fit: &&Mixture| if options.subgroups.is_some() { is_populated(fit) } else { passes(fit) };
        let contender = lowest(fits.iter().filter(eligible), sample).unwrap_or(best);
        trials.push(trial(contender));
        if options.subgroups.is_some() || (passes(contender) && contender.score(sample) < winner.score(sample)) {
            winner = contender.clone();
        }
        // Two components may not help where three do, and components may overlap until there are enough of them.
        let promising = best.score(sample) < previous.score(sample) && count < winner.components.len() + 4;
        if options.subgroups.is_none() && count > 2 + usize::from(options.find_groups) && !promising {
            break;
        }
        previous = best.clone();
    }
    if options.subgroups.is_some() || winner.components.len() == 1 {
        return Ok((winner, trials, None));
    }
    let columns = |fit: &Mixture| fit.components[0].terms.iter().map(|&(j, _)| j).collect::<Vec<_>>();
    let distinct = if columns(&singles[0]) == columns(&singles[1]) { &singles[1..] } else { &singles[..] };
    let rivals = distinct.iter().map(|single| best_rival(context, single, &winner)).collect::<Result<Vec<_>>>()?;
    let rival = rivals.into_iter().min_by(|a, b| a.score.total_cmp(&b.score));
    let beaten = rival.is_some_and(|rival| rival.score < winner.score(sample));
    Ok((if beaten { single } else { winner }, trials, rival))
}

fn lowest<'a>(fits: impl IntoIterator<Item = &'a Mixture>, sample: &Sample) -> Option<&'a Mixture> {
    fits.into_iter().min_by(|a, b| a.score(sample).total_cmp(&b.score(sample)))
}

/// The best mixtures of `count` components, under each family of tails, with pooled and with separate variances.
fn fit_components(starts: &mut Starts, singles: &[Mixture], previous: &Mixture, count: usize) -> Result<Vec<Mixture>> {
    let context = starts.context;
    let sample = context.sample;
    let chance = WIDE_SURCHARGE * (sample.sparse().len() as f64 / NARROW as f64).ln().max(0.0);
    let cheap: Vec<f64> = context.costs.iter().map(|&cost| cost.min(WARM_UP_SHARE * cost + chance)).collect();
    let is_costly = singles.iter().any(|single| single.components[0].terms.len() > MANY_TERMS);
    let is_hard = sample.sparse().len() > 2 * NARROW || starts.own_rough;
    let random = if is_hard && !is_costly { RANDOM_STARTS.1 } else { RANDOM_STARTS.0 };
    let mut guesses = starts.grown(previous)?;
    for single in &singles[..if is_costly { 1 } else { singles.len() }] {
        guesses.extend(starts.fresh(single, count, random)?);
    }
    let heat = |guess: Mixture| guess.refined(Context { costs: &cheap, ..context }, BRIEF)?.refined(context, BRIEF);
    let mut fits = guesses.into_par_iter().map(heat).collect::<Result<Vec<_>>>()?;
    fits.sort_by(|a, b| a.score(sample).total_cmp(&b.score(sample)));
    fits.dedup_by(|a, b| a.score(sample) - b.score(sample) < SAME_OPTIMUM);
    let finish = |(fit, tails): (&Mixture, Tails)| {
        let pooled = Mixture { tails, ..fit.clone() }.refined(context, FINAL)?;
        Ok([Mixture { separate_variances: true, ..pooled.clone() }.refined(context, FINAL)?, pooled])
    };
    // An overlapping mixture may lead now, and yet a distinct one win once its variances are separate.
    let distinct = fits.iter().skip(FINALISTS).filter(|fit| is_distinct(fit)).take(1);
    let finalists = fits.iter().take(FINALISTS).chain(distinct);
    let finalists: Vec<_> = finalists.flat_map(|fit| Tails::BOTH.map(|tails| (fit, tails))).collect();
    Ok(finalists.into_par_iter().map(finish).collect::<Result<Vec<_>>>()?.into_flattened())
}

/// Lets components share their rough coefficients, one pair of groups at a time, while the score improves.
fn merge_groups(mut mixture: Mixture, context: Context) -> Result<Mixture> {
    loop {
        let pairs: Vec<_> = (0..mixture.groups()).flat_map(|b| (0..b).map(move |a| (a, b))).collect();
        let merge = |(a, b): (usize, usize)| {
            let mut merged = mixture.clone();
            for Component { group, .. } in &mut merged.components {
                *group = if *group == b { a } else { *group - usize::from(*group > b) };
            }
            merged.refined(context, FINAL)
        };
        let merged = pairs.into_par_iter().map(merge).collect::<Result<Vec<_>>>()?;
        match lowest(&merged, context.sample) {
            Some(best) if best.score(context.sample) < mixture.score(context.sample) => mixture = best.clone(),
            _ => return Ok(mixture),
        }
    }
}
