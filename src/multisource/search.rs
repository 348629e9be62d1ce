//! The search for the most probable set of effects under a point-mass spike.

use std::collections::HashSet;

use super::calibration::Calibration;
use super::newton::Model;
use super::posterior::{Posterior, Problem};
use super::survey::{Survey, best};
use crate::error::Result;
use crate::loss::check;

/// In the end, a move is fitted if the quadratic approximation puts its gain in evidence above this.
const LONG_SHOT: f64 = -2.0;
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

    /// Drops the effects that the approximation would drop at a gain above `least`: all at once, or else one.
    fn drop_weak(&self, problem: Problem, least: f64) -> Result<Option<Posterior>> {
        let weakest = self.weakest(problem);
        let below = |least: f64| weakest.iter().take_while(move |(_, odds)| -odds > least).map(|&(slot, _)| slot);
        let together = Some(below(0.0).collect::<Vec<_>>()).filter(|slots| slots.len() > 1);
        let singly = below(least).take(SINGLE_MOVES).map(|slot| vec![slot]);
        self.first_better(problem, together.into_iter().chain(singly).map(|slots| (slots, vec![])))
    }

    /// Adds the best stretch of a forward selection, or one candidate, or makes the best swap.
    fn add_or_swap(&self, problem: Problem, survey: &Survey, least: f64, patience: usize) -> Result<Option<Posterior>> {
        let (mut moves, room) = (Vec::new(), self.room(problem));
        let most = room.min(LOOK_AHEAD + self.posterior.model.active.len());
        let (path, gains): (Vec<_>, Vec<_>) =
            survey.forward(problem, &self.calibration, most, patience)?.into_iter().unzip();
        if let Some(last) = gains.get(1..).and_then(best).map(|at| at + 1)
            && gains[last] > least.max(gains[0])
        {
            moves.push((vec![], path[..=last].to_vec()));
        }
        let mut odds = survey.prospects.odds(problem.design);
        for _ in 0..SINGLE_MOVES.min(room) {
            let Some(candidate) = best(&odds).filter(|&candidate| odds[candidate] > least) else { break };
            odds[candidate] = f64::NEG_INFINITY;
            moves.push((vec![], vec![candidate]));
        }
        let swap = std::iter::once_with(|| {
            let swaps = survey.swaps(problem.design, &self.posterior, SWAP_OVERLAP).into_iter();
            swaps.filter(|swap| swap.gain > least).max_by(|a, b| a.gain.total_cmp(&b.gain))
        });
        self.first_better(
            problem,
            moves.into_iter().chain(swap.flatten().map(|swap| (vec![swap.slot], vec![swap.candidate]))),
        )
    }

    /// Moves and recalibrates until neither changes anything.
    pub fn climb(mut self, problem: Problem) -> Result<Found> {
        let mut seen = HashSet::new();
        let (mut frozen, mut settled, mut idle_rounds) = (false, false, 0);
        for _ in 0..MOST_ROUNDS {
            // Long shots wait until the scales are still and the plain moves have run out.
            let thorough = idle_rounds > 0 && (settled || frozen);
            let (least, patience) = if thorough { (LONG_SHOT, LOOK_AHEAD) } else { (0.0, 1) };
            let mut better = self.drop_weak(problem, least)?;
            if better.is_none() {
                let survey = Survey::new(problem, &self.calibration, &self.posterior)?;
                better = self.add_or_swap(problem, &survey, least, patience)?;
                if better.is_none() && thorough {
                    return Ok(Found { state: self, survey, converged: true });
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
                held_out[source.rows.clone()].iter().map(|&residual| check(residual, problem.quantile)).sum();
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
