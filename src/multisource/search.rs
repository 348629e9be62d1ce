//! The search for the most probable set of effects under a point-mass spike.

use std::collections::HashSet;

use super::calibration::Calibration;
use super::loss::check;
use super::newton::Model;
use super::posterior::{Posterior, Problem};
use super::survey::{Survey, best};
use crate::error::Result;

/// A move is fitted if the quadratic approximation puts its gain in evidence above this.
const WORTH_FITTING: f64 = -2.0;
/// A move must gain this much, which is above the error of a fit.
const LEAST_GAIN: f64 = 1e-4;
/// How many single drops, and how many single additions, are fitted in a round.
const SINGLE_MOVES: usize = 3;
/// How many losing steps the look-ahead takes, for effects that show only together.
const LOOK_AHEAD: usize = 10;
/// Columns that overlap less are exchanged by an addition and a drop.
const SWAP_OVERLAP: f64 = 0.1;
/// The scales have settled when they change by less than this share.
const SETTLED: f64 = 0.02;
/// Scales that still move after this many rounds on one model are going round in a circle, and are frozen.
const MOST_IDLE_ROUNDS: usize = 30;
const MOST_ROUNDS: usize = 2000;
/// The share by which a plunge grows or shrinks the model between two calibrations.
const PLUNGE_STRIDE: f64 = 0.15;
/// The most effects that a plunge adds.
const PLUNGE_DEPTH: usize = 400;

/// A model with the scales that it was fitted under.
#[derive(Clone)]
pub struct State {
    pub calibration: Calibration,
    pub posterior: Posterior,
}

/// Where a search ended.
pub struct Found {
    pub state: State,
    pub survey: Survey,
    pub converged: bool,
}

impl State {
    /// The dense blocks alone.
    pub fn empty(problem: Problem) -> Result<Self> {
        let sources = &problem.design.sources;
        let mut dense = vec![0.0; sources.precisions.len()];
        let intercepts = sources.quantiles(&sources.response, problem.quantile);
        dense.iter_mut().step_by(sources.width()).zip(intercepts).for_each(|(slot, intercept)| *slot = intercept);
        let model = Model::new(problem.design, dense, []);
        let calibration = Calibration::new(sources, problem.quantile, &model, &model.residuals);
        Self::new(problem, calibration, model)
    }

    fn new(problem: Problem, calibration: Calibration, model: Model) -> Result<Self> {
        Ok(Self { posterior: Posterior::new(problem, &calibration, model)?, calibration })
    }

    fn recalibrated(&self, problem: Problem) -> Result<Self> {
        let (design, model) = (problem.design, &self.posterior.model);
        let held_out = self.posterior.held_out(design, &self.calibration);
        Self::new(problem, Calibration::new(&design.sources, problem.quantile, model, &held_out), model.clone())
    }

    /// Another model, with the scales that suit it.
    pub fn settled_on(&self, problem: Problem, model: Model) -> Result<Self> {
        let mut state = Self::new(problem, self.calibration.clone(), model)?;
        for _ in 0..MOST_IDLE_ROUNDS {
            let next = state.recalibrated(problem)?;
            if std::mem::replace(&mut state, next).calibration.distance(&state.calibration) < SETTLED {
                break;
            }
        }
        Ok(state)
    }

    fn changed(&self, problem: Problem, drops: &[usize], additions: &[usize]) -> Result<Posterior> {
        let (mut model, mut drops) = (self.posterior.model.clone(), drops.to_vec());
        drops.sort_unstable();
        drops.into_iter().rev().for_each(|slot| model.remove(slot));
        additions.iter().for_each(|&candidate| model.add(problem.design, candidate, 0.0));
        Posterior::new(problem, &self.calibration, model)
    }

    /// The first of some moves, each a list of slots to drop and of candidates to add, that raises the evidence.
    fn first_better(
        &self,
        problem: Problem,
        moves: impl IntoIterator<Item = (Vec<usize>, Vec<usize>)>,
    ) -> Result<Option<Posterior>> {
        for (drops, additions) in moves {
            let trial = self.changed(problem, &drops, &additions)?;
            if trial.evidence > self.posterior.evidence + LEAST_GAIN {
                return Ok(Some(trial));
            }
        }
        Ok(None)
    }

    /// The active slots, weakest first, each with the log odds of keeping it.
    fn weakest(&self, problem: Problem) -> Vec<(usize, f64)> {
        let odds = self.posterior.odds_of_keeping(problem.design, self.calibration.slab);
        let mut slots: Vec<_> = odds.into_iter().enumerate().collect();
        slots.sort_by(|a, b| a.1.total_cmp(&b.1));
        slots
    }

    /// How many more effects fit: half the rows stay free, to calibrate on.
    fn room(&self, problem: Problem) -> usize {
        (problem.design.sources.freedom() / 2).saturating_sub(self.posterior.model.active.len())
    }

    fn drop_one(&self, problem: Problem) -> Result<Option<Posterior>> {
        let weak = self.weakest(problem).into_iter().take(SINGLE_MOVES).filter(|&(_, odds)| -odds > WORTH_FITTING);
        self.first_better(problem, weak.map(|(slot, _)| (vec![slot], vec![])))
    }

    /// Adds the best stretch of a forward selection, if that is longer than one step.
    fn add_several(&self, problem: Problem, survey: &Survey, patience: usize) -> Result<Option<Posterior>> {
        let most = self.room(problem).min(LOOK_AHEAD + self.posterior.model.active.len());
        let (mut path, gains): (Vec<_>, Vec<_>) =
            survey.forward(problem, &self.calibration, most, patience)?.into_iter().unzip();
        let last =
            gains.get(1..).and_then(best).map(|at| at + 1).filter(|&last| gains[last] > WORTH_FITTING.max(gains[0]));
        path.truncate(last.map_or(0, |last| last + 1));
        self.first_better(problem, last.map(|_| (vec![], path)))
    }

    fn add_or_swap(&self, problem: Problem, survey: &Survey) -> Result<Option<Posterior>> {
        if let Some(better) = self.add_several(problem, survey, 1)? {
            return Ok(Some(better));
        }
        let (mut odds, mut moves) = (survey.prospects.odds(problem.design), Vec::new());
        while moves.len() < SINGLE_MOVES.min(self.room(problem))
            && let Some(candidate) = best(&odds).filter(|&candidate| odds[candidate] > WORTH_FITTING)
        {
            odds[candidate] = f64::NEG_INFINITY;
            moves.push((vec![], vec![candidate]));
        }
        let swaps = survey.swaps(problem.design, &self.posterior, SWAP_OVERLAP).into_iter();
        let swap = swaps.filter(|swap| swap.gain > WORTH_FITTING).max_by(|a, b| a.gain.total_cmp(&b.gain));
        moves.extend(swap.map(|swap| (vec![swap.slot], vec![swap.candidate])));
        self.first_better(problem, moves)
    }

    /// Moves and recalibrates until neither changes anything.
    pub fn climb(mut self, problem: Problem) -> Result<Found> {
        let mut seen = HashSet::new();
        let (mut frozen, mut settled, mut idle_rounds) = (false, false, 0);
        for _ in 0..MOST_ROUNDS {
            let mut better = self.drop_one(problem)?;
            if better.is_none() {
                let survey = Survey::new(problem, &self.calibration, &self.posterior)?;
                better = self.add_or_swap(problem, &survey)?;
                if better.is_none() && (settled || frozen) {
                    better = self.add_several(problem, &survey, LOOK_AHEAD)?;
                    if better.is_none() {
                        return Ok(Found { state: self, survey, converged: true });
                    }
                }
            }
            idle_rounds = if better.is_some() { 0 } else { idle_rounds + 1 };
            if let Some(better) = better {
                let mut set = better.model.active.clone();
                set.sort_unstable();
                // Each model may prefer the next under its own scales. With the scales fixed, evidence only rises.
                frozen |= !seen.insert(set);
                self.posterior = better;
            }
            frozen |= idle_rounds >= MOST_IDLE_ROUNDS;
            if !frozen {
                let next = self.recalibrated(problem)?;
                settled = next.calibration.distance(&self.calibration) < SETTLED;
                self = next;
            }
        }
        let survey = Survey::new(problem, &self.calibration, &self.posterior)?;
        Ok(Found { state: self, survey, converged: false })
    }

    /// A log posterior that compares models under different scales: the profile likelihood of held-out residuals.
    pub fn merit(&self, problem: Problem) -> f64 {
        let held_out = self.posterior.held_out(problem.design, &self.calibration);
        let misfit = problem.design.sources.list.iter().map(|source| {
            let loss: f64 =
                held_out[source.rows.clone()].iter().map(|&residual| check(problem.quantile, residual)).sum();
            source.freedom() as f64 * loss.max(f64::MIN_POSITIVE).ln()
        });
        -misfit.sum::<f64>() - self.posterior.complexity
    }

    /// Grows the model far past what the evidence supports and prunes it back, and returns the best model on the way
    /// if that beats this one.
    ///
    /// Many effects of like size are each other's noise, so that none pays for itself until most are in.
    pub fn plunge(&self, problem: Problem) -> Result<Option<Self>> {
        let size = |state: &Self| state.posterior.model.active.len();
        let stride = |state: &Self| (PLUNGE_STRIDE * size(state) as f64).ceil() as usize;
        let [shared, specific] = problem.design.usable;
        let depth = (problem.design.sources.freedom() / 3).min(size(self) + PLUNGE_DEPTH).min(shared + specific);
        let mut state = self.clone();
        while size(&state) < depth {
            let steps = stride(&state).max(LOOK_AHEAD).min(depth - size(&state));
            let survey = Survey::new(problem, &state.calibration, &state.posterior)?;
            let path = survey.forward(problem, &state.calibration, steps, steps)?;
            if path.is_empty() {
                break;
            }
            let additions: Vec<usize> = path.into_iter().map(|(candidate, _)| candidate).collect();
            state.posterior = state.changed(problem, &[], &additions)?;
            state = state.recalibrated(problem)?;
        }
        let (mut best_merit, mut best_state) = (self.merit(problem), None);
        while size(&state) > size(self) {
            let merit = state.merit(problem);
            if merit > best_merit {
                (best_merit, best_state) = (merit, Some(state.clone()));
            }
            let drops: Vec<usize> = state.weakest(problem).iter().take(stride(&state)).map(|&(slot, _)| slot).collect();
            state.posterior = state.changed(problem, &drops, &[])?;
            state = state.recalibrated(problem)?;
        }
        Ok(best_state)
    }
}
