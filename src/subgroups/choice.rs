//! The data that the search sees: a subsample, with its ties spread and any dense common trend as one column.

use std::borrow::Cow;

use super::mixture::{Context, Mixture};
use super::noise::Tails;
use super::prior::{flat_costs, learned_costs};
use super::sample::Sample;
use super::search::search;
use super::settings::{FINAL, MOST_SLOPES, PRIOR_ROUNDS, SEARCH_ROWS};
use super::split::Trial;
use super::{Criterion, Options, Solver, Task, refit, ties};
use crate::error::Result;
use crate::numeric::random::generator;
use crate::numeric::standardise::standardise;

pub struct Choice {
    pub mixture: Mixture,
    pub costs: Vec<f64>,
    pub trials: Vec<Trial>,
    /// The number of rows that the trials saw.
    pub tested_rows: usize,
}

/// The mixture that best describes `sample`.
pub fn choose(sample: &Sample, task: Task) -> Result<Choice> {
    let searched = searched(sample, task)?;
    let (single, costs) = settle(Mixture::empty(&searched, Tails::Heavy), &searched, task)?;
    match single.components[0].slopes(sample).len() > MOST_SLOPES / 2 {
        true => choose_around_trend(sample, single.applied_to(sample), task),
        false => choose_on(sample, &searched, &costs, task),
    }
}

fn searched<'a>(sample: &'a Sample, task: Task) -> Result<Cow<'a, Sample>> {
    let (mut generator, mut searched) = (generator(task.options.seed, 0), Cow::Borrowed(sample));
    let size = (sample.rows() / 4).clamp(SEARCH_ROWS.0, SEARCH_ROWS.1);
    if sample.rows() > size {
        let mut rows = rand::seq::index::sample(&mut generator, sample.rows(), size).into_vec();
        rows.sort_unstable();
        searched = Cow::Owned(sample.select(&rows));
    }
    let context = Context { sample: &searched, costs: &flat_costs(&searched), monitor: task.monitor };
    Ok(ties::spread(context, &mut generator)?.map_or(searched, Cow::Owned))
}

fn choose_on(sample: &Sample, searched: &Sample, costs: &[f64], task: Task) -> Result<Choice> {
    let (mixture, trials) = search(Context { sample: searched, costs, monitor: task.monitor }, task.options)?;
    let (mixture, costs) = settle(mixture.applied_to(sample), sample, task)?;
    Ok(Choice { mixture, costs, trials, tested_rows: searched.rows() })
}

/// With many effects, the components share one regression's trend, and the search pays only for where they part from it.
fn choose_around_trend(sample: &Sample, single: Mixture, task: Task) -> Result<Choice> {
    let plain = Options { solver: Solver::Collapsed, criterion: Criterion::Bic, ..*task.options };
    let single = refit::refit(single, sample, &flat_costs(sample), Task { in_prior: None, options: &plain, ..task })?.0;
    let slopes = single.components[0].slopes(sample);
    let mut trend = sample.combine(slopes.iter().copied());
    let moments = standardise(&mut trend);
    let in_prior = task.in_prior.map(|flags| [&[false], flags, &[false]].concat());
    let (wider, wider_task) = (sample.between(&trend), Task { in_prior: in_prior.as_deref(), ..task });
    let searched = searched(&wider, wider_task)?;
    let (_, costs) = settle(Mixture::empty(&searched, Tails::Heavy), &searched, wider_task)?;
    let mut choice = choose_on(&wider, &searched, &costs, wider_task)?;

    let original = |j: usize| j.checked_sub(1).filter(|&j| j < sample.width());
    let expanded = |terms: &[(usize, f64)]| {
        let mut coefficients = vec![0.0; sample.width()];
        for &(j, coefficient) in terms {
            if let Some(j) = original(j) {
                coefficients[j] += coefficient;
            } else {
                let factor = coefficient * moments.inverse_sd();
                coefficients[sample.rough] -= factor * moments.mean;
                slopes.iter().for_each(|&(j, slope)| coefficients[j] += factor * slope);
            }
        }
        coefficients
    };
    let gates: Vec<_> = choice.mixture.components.iter().map(|own| expanded(&own.gate)).collect();
    let followed = (0..sample.width()).filter(|&j| j != sample.rough && gates.iter().any(|gate| gate[j] != 0.0));
    let followed: Vec<usize> = [sample.rough].into_iter().chain(followed).collect();
    for (own, gate) in choice.mixture.components.iter_mut().zip(gates) {
        own.set_coefficients(&expanded(&own.terms), sample);
        own.gate = followed.iter().filter(|_| followed.len() > 1).map(|&j| (j, gate[j])).collect();
    }
    for trial in &mut choice.trials {
        trial.decided_by = trial.decided_by.iter().filter_map(|&j| original(j)).collect();
    }
    Ok(Choice { costs: choice.costs[1..=sample.width()].to_vec(), ..choice })
}

/// Refines `mixture` together with the costs of its slopes.
fn settle(mut mixture: Mixture, sample: &Sample, task: Task) -> Result<(Mixture, Vec<f64>)> {
    let mut costs = flat_costs(sample);
    for _ in 0..if task.in_prior.is_some() { PRIOR_ROUNDS } else { 1 } {
        if let Some(in_prior) = task.in_prior {
            costs = learned_costs(sample, in_prior, &mixture);
        }
        mixture = mixture.refined(Context { sample, costs: &costs, monitor: task.monitor }, FINAL)?;
    }
    Ok((mixture, costs))
}
