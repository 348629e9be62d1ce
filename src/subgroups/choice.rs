//! The data that the search sees: a subsample, with its ties spread and any dense common trend as one column.

use std::borrow::Cow;

use super::mixture::{Context, Mixture};
use super::noise::Tails;
use super::prior::{flat_costs, learned_costs};
use super::sample::Sample;
use super::search::search;
use super::settings::{FINAL, MOST_SLOPES, PRIOR_ROUNDS, SEARCH_ROWS};
use super::split::{Trial, margin};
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
    // Any mixture of two-valued responses is a two-valued response.
    let mut others = sample.response.iter().filter(|&&value| value != sample.response[0]);
    let is_binary = others.next().is_none_or(|second| others.all(|value| value == second));
    let options = Options { subgroups: task.options.subgroups.or(is_binary.then_some(1)), ..*task.options };
    let task = Task { options: &options, ..task };
    let draw = Draw::first(sample, task)?;
    match draw.single.components[0].slopes(sample).len() > MOST_SLOPES / 2 {
        true => choose_around_trend(sample, draw.single.applied_to(sample), task),
        false => choose_on(sample, draw, task),
    }
}

/// What one search sees, and one regression of it.
struct Draw<'a> {
    /// Borrowed if chance had no part in it.
    sample: Cow<'a, Sample>,
    single: Mixture,
    costs: Vec<f64>,
}

impl<'a> Draw<'a> {
    fn first(sample: &'a Sample, task: Task) -> Result<Self> {
        Self::new(sample, (sample.rows() / 4).clamp(SEARCH_ROWS.0, SEARCH_ROWS.1), 0, task)
    }

    fn new(whole: &'a Sample, size: usize, number: u64, task: Task) -> Result<Self> {
        // The starts have stream 1.
        let (mut generator, mut sample) = (generator(task.options.seed, 2 * number), Cow::Borrowed(whole));
        if whole.rows() > size {
            let mut rows = rand::seq::index::sample(&mut generator, whole.rows(), size).into_vec();
            rows.sort_unstable();
            sample = Cow::Owned(whole.select(&rows));
        }
        let context = Context { sample: &sample, costs: &flat_costs(&sample), monitor: task.monitor };
        let spread = ties::spread(context, &mut generator)?;
        let sample = spread.map_or(sample, Cow::Owned);
        let (single, costs) = settle(Mixture::empty(&sample, Tails::Heavy), &sample, task)?;
        Ok(Self { sample, single, costs })
    }

    fn search(&self, task: Task) -> Result<(Mixture, Vec<Trial>)> {
        search(Context { sample: &self.sample, costs: &self.costs, monitor: task.monitor }, task.options)
    }
}

/// A close call is made again on as many rows as a search may see, and then by the median of three draws.
fn choose_on<'a>(sample: &'a Sample, mut draw: Draw<'a>, task: Task) -> Result<Choice> {
    let is_close = |trials: &[Trial], draw: &Draw| {
        let margin = margin(draw.sample.rows());
        let is_close = |own: &Trial| own.distinct && own.gain > 0.0 && own.gain < margin + 2.0 * own.gain_error;
        task.options.subgroups.is_none() && trials.iter().any(is_close)
    };
    let (mut found, most) = (draw.search(task)?, sample.rows().min(SEARCH_ROWS.1));
    if draw.sample.rows() < most && is_close(&found.1, &draw) {
        draw = Draw::new(sample, most, 0, task)?;
        found = draw.search(task)?;
    }
    if matches!(draw.sample, Cow::Owned(_)) && is_close(&found.1, &draw) {
        let again = |number: u64| Draw::new(sample, most, number, task)?.search(task);
        let mut three = [found, again(1)?, again(2)?];
        three.sort_by_key(|own| own.0.components.len());
        [_, found, _] = three;
    }
    let (mixture, costs) = settle(found.0.applied_to(sample), sample, task)?;
    Ok(Choice { mixture, costs, trials: found.1, tested_rows: draw.sample.rows() })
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
    let mut choice = choose_on(&wider, Draw::first(&wider, wider_task)?, wider_task)?;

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
