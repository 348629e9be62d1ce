//! The best mixture with each number of components, from many starts, and which of them stands.

use rayon::prelude::*;

use super::Options;
use super::mixture::{Component, Context, Mixture};
use super::noise::Tails;
use super::sample::Sample;
use super::settings::{
    BRIEF, FINAL, FINALISTS, FIRST_GATE_COLUMNS, LEAST_MEMBERS, LOOK_AHEAD, MOST_COMPONENTS, MOST_SLOPES, NARROW,
    RANDOM_STARTS, SAME_OPTIMUM, WARM_UP_SHARE, WIDE_SURCHARGE,
};
use super::split::{self, Trial};
use super::starts::Starts;
use crate::error::Result;
use crate::numeric::random::generator;

/// Adds components while the score improves. The last mixture to pass the test stands, or the one asked for.
pub fn search(context: Context, options: &Options) -> Result<(Mixture, Vec<Trial>)> {
    let sample = context.sample;
    let fit_single = |tails| Mixture::empty(sample, tails).refined(context, FINAL);
    let singles = Tails::BOTH.into_par_iter().map(fit_single).collect::<Result<Vec<_>>>()?;
    let (mut found, mut accepted) = (vec![lowest(&singles, sample).expect("two fits").clone()], 1);
    let mut trials = vec![Trial { components: 1, score: found[0].score(sample), distinct: true, ..Trial::default() }];
    let mut starts = Starts { context, own_rough: options.find_groups, generator: generator(options.seed, 1) };
    let members = LEAST_MEMBERS + if options.find_groups { sample.rough } else { 0 };
    for count in 2..=options.subgroups.unwrap_or(MOST_COMPONENTS.min(sample.rows() / members)) {
        let screened = starts.screened_costs(singles.iter().chain(&found));
        let narrow = Context { costs: screened.as_deref().unwrap_or(context.costs), ..context };
        let mut fits = fit_components(narrow, &mut starts, &singles, &found[count - 2], count)?;
        if options.find_groups {
            fits.sort_by(|a, b| a.score(sample).total_cmp(&b.score(sample)));
            let merged = fits.par_iter().take(FINALISTS).map(|fit| merge_groups(fit.clone(), narrow));
            fits.extend(merged.collect::<Result<Vec<_>>>()?);
        }
        let mut best = best_gated(fits, narrow)?;
        if screened.is_some() {
            best = best.refined(context, FINAL)?;
        }
        let trial = split::test(context, &best, &found, accepted)?;
        if trial.distinct && trial.gain > split::margin(sample.rows()) {
            accepted = count;
        }
        // Two components may not help where three do, and components may overlap until there are enough of them.
        let is_promising =
            trial.score < trials[count - 2].score && (trial.decided_by.is_empty() || count < accepted + LOOK_AHEAD);
        found.push(best);
        trials.push(trial);
        if options.subgroups.is_none() && count > 2 + usize::from(options.find_groups) && !is_promising {
            break;
        }
    }
    Ok((found.swap_remove(options.subgroups.unwrap_or(accepted) - 1), trials))
}

/// The best of `fits` once their shares may follow the columns, which can put a runner-up far ahead.
fn best_gated(mut fits: Vec<Mixture>, context: Context) -> Result<Mixture> {
    let sample = context.sample;
    let least = [LEAST_MEMBERS, 1].into_iter().find(|&least| fits.iter().any(|fit| fit.is_populated(least)));
    let is_populated = |fit: &Mixture| fit.is_populated(least.unwrap_or(0));
    fits.retain(is_populated);
    fits.sort_by(|a, b| a.score(sample).total_cmp(&b.score(sample)));
    fits.dedup_by(|a, b| a.score(sample) - b.score(sample) < SAME_OPTIMUM);
    let gated =
        fits.par_iter().map(|fit| fit.clone().gated(context, FIRST_GATE_COLUMNS)).collect::<Result<Vec<_>>>()?;
    let best = lowest(gated.iter().filter(|fit| is_populated(fit)).chain(&fits), sample).expect("there are starts");
    let is_cut_short = best.gate_columns().count() == FIRST_GATE_COLUMNS;
    best.clone().gated(context, if is_cut_short { MOST_SLOPES } else { 0 })
}

fn lowest<'a>(fits: impl IntoIterator<Item = &'a Mixture>, sample: &Sample) -> Option<&'a Mixture> {
    fits.into_iter().min_by(|a, b| a.score(sample).total_cmp(&b.score(sample)))
}

/// The best mixtures of `count` components, under each family of tails, with pooled and with separate variances.
fn fit_components(
    context: Context,
    starts: &mut Starts,
    singles: &[Mixture],
    previous: &Mixture,
    count: usize,
) -> Result<Vec<Mixture>> {
    let sample = context.sample;
    let chance = WIDE_SURCHARGE * (sample.sparse().len() as f64 / NARROW as f64).ln().max(0.0);
    let cheap: Vec<f64> = context.costs.iter().map(|&cost| cost.min(WARM_UP_SHARE * cost + chance)).collect();
    let is_costly = singles.iter().any(|single| single.components[0].terms.len() > MOST_SLOPES);
    let is_hard = sample.sparse().len() > 2 * NARROW || starts.own_rough;
    let is_cheap = sample.width() <= NARROW / 2;
    let random = if (is_hard || is_cheap) && !is_costly { RANDOM_STARTS.1 } else { RANDOM_STARTS.0 };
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
    // A mixture that only gathers a few strays may lead now, and yet not count.
    let populated = fits.iter().skip(FINALISTS).filter(|fit| fit.is_populated(LEAST_MEMBERS)).take(1);
    let finalists = fits.iter().take(FINALISTS).chain(populated);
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
