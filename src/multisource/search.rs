//! The search for the most probable set of effects under a point-mass spike.

use std::collections::HashSet;

use super::calibration::Calibration;
use super::newton::Model;
use super::posterior::{Posterior, Task};
use super::scores::{Scores, best};
use super::settings::{
    LEAST_GAIN, LONG_SHOT, LOOK_AHEAD, MOST_IDLE_ROUNDS, MOST_ROUNDS, RESTART_DEPTH, RESTART_STRIDE, SETTLED,
    SINGLE_MOVES, SWAP_OVERLAP,
};
use crate::error::Result;
use crate::loss::check;

/// A model with the scales that it was fitted under.
#[derive(Clone)]
pub struct State {
    pub calibration: Calibration,
    pub posterior: Posterior,
}

/// Where a search ended.
pub struct Found {
    pub state: State,
    pub survey: Scores,
    pub converged: bool,
}

impl State {
    /// The dense blocks alone.
    pub fn empty(task: Task) -> Result<Self> {
        let cohorts = &task.design.cohorts;
        let mut dense = vec![0.0; cohorts.precisions.len()];
        let intercepts = cohorts.quantiles(&cohorts.response, task.quantile);
        dense.iter_mut().step_by(cohorts.width()).zip(intercepts).for_each(|(slot, intercept)| *slot = intercept);
        let model = Model::new(task.design, dense, []);
        let calibration = Calibration::new(cohorts, task.quantile, &model, &model.residuals);
        Self::new(task, calibration, model)
    }

    fn new(task: Task, calibration: Calibration, model: Model) -> Result<Self> {
        Ok(Self { posterior: Posterior::new(task, &calibration, model)?, calibration })
    }

    fn recalibrated(&self, task: Task) -> Result<Self> {
        let (design, model) = (task.design, &self.posterior.model);
        let held_out = self.posterior.held_out(design, &self.calibration);
        Self::new(task, Calibration::new(&design.cohorts, task.quantile, model, &held_out), model.clone())
    }

    /// Another model, with the scales that suit it.
    pub fn settled_on(&self, task: Task, model: Model) -> Result<Self> {
        let mut state = Self::new(task, self.calibration.clone(), model)?;
        for _ in 0..MOST_IDLE_ROUNDS {
            let next = state.recalibrated(task)?;
            if std::mem::replace(&mut state, next).calibration.distance(&state.calibration) < SETTLED {
                break;
            }
        }
        Ok(state)
    }

    fn changed(&self, task: Task, drops: &[usize], additions: &[usize]) -> Result<Posterior> {
        let (mut model, mut drops) = (self.posterior.model.clone(), drops.to_vec());
        drops.sort_unstable();
        drops.into_iter().rev().for_each(|slot| model.remove(slot));
        additions.iter().for_each(|&candidate| model.add(task.design, candidate, 0.0));
        Posterior::new(task, &self.calibration, model)
    }

    /// The first of some moves, each a list of slots to drop and of candidates to add, that raises the evidence.
    fn first_better(
        &self,
        task: Task,
        moves: impl IntoIterator<Item = (Vec<usize>, Vec<usize>)>,
    ) -> Result<Option<Posterior>> {
        for (drops, additions) in moves {
            let trial = self.changed(task, &drops, &additions)?;
            if trial.evidence > self.posterior.evidence + LEAST_GAIN {
                return Ok(Some(trial));
            }
        }
        Ok(None)
    }

    /// The active slots, weakest first, each with the log odds of keeping it.
    fn weakest(&self, task: Task) -> Vec<(usize, f64)> {
        let odds = self.posterior.odds_of_keeping(task.design, self.calibration.slab);
        let mut slots: Vec<_> = odds.into_iter().enumerate().collect();
        slots.sort_by(|a, b| a.1.total_cmp(&b.1));
        slots
    }

    /// How many more effects fit: half the rows stay free, to calibrate on.
    fn room(&self, task: Task) -> usize {
        (task.design.cohorts.residual_df() / 2).saturating_sub(self.posterior.model.active.len())
    }

    /// Drops the effects that the approximation would drop at a gain above `least`: all at once, or else one.
    fn drop_weak(&self, task: Task, least: f64) -> Result<Option<Posterior>> {
        let weakest = self.weakest(task);
        let below = |least: f64| weakest.iter().take_while(move |(_, odds)| -odds > least).map(|&(slot, _)| slot);
        let together = Some(below(0.0).collect::<Vec<_>>()).filter(|slots| slots.len() > 1);
        let singly = below(least).take(SINGLE_MOVES).map(|slot| vec![slot]);
        self.first_better(task, together.into_iter().chain(singly).map(|slots| (slots, vec![])))
    }

    /// Adds the best stretch of a forward selection, or one candidate, or makes the best swap.
    fn add_or_swap(&self, task: Task, survey: &Scores, least: f64, patience: usize) -> Result<Option<Posterior>> {
        let (mut moves, room) = (Vec::new(), self.room(task));
        let most = room.min(LOOK_AHEAD + self.posterior.model.active.len());
        let (path, gains): (Vec<_>, Vec<_>) =
            survey.forward(task, &self.calibration, most, patience)?.into_iter().unzip();
        if let Some(last) = gains.get(1..).and_then(best).map(|at| at + 1)
            && gains[last] > least.max(gains[0])
        {
            moves.push((vec![], path[..=last].to_vec()));
        }
        let mut odds = survey.statistics.odds(task.design);
        for _ in 0..SINGLE_MOVES.min(room) {
            let Some(candidate) = best(&odds).filter(|&candidate| odds[candidate] > least) else { break };
            odds[candidate] = f64::NEG_INFINITY;
            moves.push((vec![], vec![candidate]));
        }
        let swap = std::iter::once_with(|| {
            let swaps = survey.swaps(task.design, &self.posterior, SWAP_OVERLAP).into_iter();
            swaps.filter(|swap| swap.gain > least).max_by(|a, b| a.gain.total_cmp(&b.gain))
        });
        self.first_better(
            task,
            moves.into_iter().chain(swap.flatten().map(|swap| (vec![swap.slot], vec![swap.candidate]))),
        )
    }

    /// Moves and recalibrates until neither changes anything.
    pub fn stepwise(mut self, task: Task) -> Result<Found> {
        let mut seen = HashSet::new();
        let (mut frozen, mut settled, mut idle_rounds) = (false, false, 0);
        for _ in 0..MOST_ROUNDS {
            // Long shots wait until the scales are still and the plain moves have run out.
            let thorough = idle_rounds > 0 && (settled || frozen);
            let (least, patience) = if thorough { (LONG_SHOT, LOOK_AHEAD) } else { (0.0, 1) };
            let mut better = self.drop_weak(task, least)?;
            if better.is_none() {
                let survey = Scores::new(task, &self.calibration, &self.posterior)?;
                better = self.add_or_swap(task, &survey, least, patience)?;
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
                let next = self.recalibrated(task)?;
                settled = next.calibration.distance(&self.calibration) < SETTLED;
                self = next;
            }
        }
        let survey = Scores::new(task, &self.calibration, &self.posterior)?;
        Ok(Found { state: self, survey, converged: false })
    }

    /// A log posterior that compares models under different scales: the profile likelihood of held-out residuals.
    pub fn criterion(&self, task: Task) -> f64 {
        let held_out = self.posterior.held_out(task.design, &self.calibration);
        let misfit = task.design.cohorts.list.iter().map(|cohort| {
            let loss: f64 = held_out[cohort.rows.clone()].iter().map(|&residual| check(residual, task.quantile)).sum();
            cohort.residual_df() as f64 * loss.max(f64::MIN_POSITIVE).ln()
        });
        -misfit.sum::<f64>() - self.posterior.complexity
    }

    /// Grows the model far past what the evidence supports and prunes it back, and returns the best model on the way
    /// if that beats this one.
    ///
    /// Many effects of like size are each other's noise, so that none pays for itself until most are in.
    pub fn forward_backward(&self, task: Task) -> Result<Option<Self>> {
        let size = |state: &Self| state.posterior.model.active.len();
        let stride = |state: &Self| (RESTART_STRIDE * size(state) as f64).ceil() as usize;
        let [shared, specific] = task.design.usable;
        let depth = (task.design.cohorts.residual_df() / 3).min(size(self) + RESTART_DEPTH).min(shared + specific);
        let mut state = self.clone();
        while size(&state) < depth {
            let steps = stride(&state).max(LOOK_AHEAD).min(depth - size(&state));
            let survey = Scores::new(task, &state.calibration, &state.posterior)?;
            let path = survey.forward(task, &state.calibration, steps, steps)?;
            if path.is_empty() {
                break;
            }
            let additions: Vec<usize> = path.into_iter().map(|(candidate, _)| candidate).collect();
            state.posterior = state.changed(task, &[], &additions)?;
            state = state.recalibrated(task)?;
        }
        let (mut best_criterion, mut best_state) = (self.criterion(task), None);
        while size(&state) > size(self) {
            let criterion = state.criterion(task);
            if criterion > best_criterion {
                (best_criterion, best_state) = (criterion, Some(state.clone()));
            }
            let drops: Vec<usize> = state.weakest(task).iter().take(stride(&state)).map(|&(slot, _)| slot).collect();
            state.posterior = state.changed(task, &drops, &[])?;
            state = state.recalibrated(task)?;
        }
        Ok(best_state)
    }
}
