//! The search for the effects that are more likely real than not, each given the others.

use std::collections::HashSet;

use faer::Mat;

use super::calibration::Calibration;
use super::evidence::{Evidence, Tests};
use super::newton::Model;
use super::posterior::{Posterior, Task, prior_odds};
use super::scores::{Scores, best};
use super::settings::{
    LEAST_GAIN, LEAST_OVERLAP, LOOK_AHEAD, MOST_IDLE_ROUNDS, MOST_NEAR_MISSES, MOST_ROUNDS, NEAR_MISS_ODDS,
    RESTART_DEPTH, RESTART_STRIDE, SETTLED,
};
use super::signals::{Member, signals};
use crate::error::Result;
use crate::loss::check;

/// A model with the scales that it was fitted under.
#[derive(Clone)]
pub struct State {
    pub calibration: Calibration,
    pub posterior: Posterior,
}

/// A model, and the evidence on every candidate beside it.
pub struct Found {
    pub state: State,
    pub scores: Scores,
    pub loadings: Mat<f32>,
    /// For each active effect.
    pub evidence: Vec<Evidence>,
    /// For each selected effect.
    pub signals: Vec<Vec<Member>>,
    /// The inactive candidates that come closest, with their evidence from the full test.
    pub near_misses: Vec<(usize, Evidence)>,
    pub converged: bool,
}

impl Found {
    pub fn new(task: Task, state: State, converged: bool) -> Result<Self> {
        let tests = Tests::new(task, &state.calibration, &state.posterior.model)?;
        Self::with(
            task,
            &state,
            &tests,
            tests.of_active(),
            Scores::new(task, &state.calibration, &state.posterior)?,
            converged,
        )
    }

    fn with(
        task: Task,
        state: &State,
        tests: &Tests,
        evidence: Vec<Evidence>,
        scores: Scores,
        converged: bool,
    ) -> Result<Self> {
        let (mut odds, mut near_misses) = (scores.statistics.odds(task.design, &state.calibration), Vec::new());
        while let Some(candidate) =
            best(&odds).filter(|&at| odds[at] > NEAR_MISS_ODDS && near_misses.len() < MOST_NEAR_MISSES)
        {
            task.monitor.check()?;
            odds[candidate] = f64::NEG_INFINITY;
            near_misses.push((candidate, tests.of_candidate(candidate)));
        }
        let loadings = scores.loadings(&state.posterior);
        let signals = signals(task, state, &scores, &loadings)?;
        Ok(Self { state: state.clone(), scores, loadings, evidence, signals, near_misses, converged })
    }

    /// The swaps and then the single additions that the evidence favours, each as what it drops and what it adds.
    fn moves(&self, task: Task) -> Vec<(Vec<usize>, Vec<usize>)> {
        let swaps = self.signals.iter().filter_map(|members| {
            let likeliest = members.iter().max_by(|a, b| a.share.total_cmp(&b.share))?;
            let is_better = likeliest.share > LEAST_GAIN.exp() * members[0].share;
            is_better.then(|| (vec![members[0].candidate], vec![likeliest.candidate]))
        });
        let wanted = |&&(candidate, evidence): &&(usize, Evidence)| {
            self.state.room(task) > 0 && self.state.odds(task, candidate, evidence) > LEAST_GAIN
        };
        swaps.chain(self.near_misses.iter().filter(wanted).map(|&(candidate, _)| (vec![], vec![candidate]))).collect()
    }
}

impl State {
    /// The dense blocks and the unpenalised effects alone.
    pub fn empty(task: Task) -> Result<Self> {
        let (design, cohorts) = (task.design, &task.design.cohorts);
        let mut dense = vec![0.0; cohorts.precisions.len()];
        let intercepts = cohorts.quantiles(&cohorts.response, task.quantile);
        dense.iter_mut().step_by(cohorts.width()).zip(intercepts).for_each(|(slot, intercept)| *slot = intercept);
        let model = Model::new(design, dense, []);
        let first = Self::new(task, Calibration::first(task, &model, &model.residuals), model)?;
        let (held_out, mut model) = (first.posterior.held_out(design, &first.calibration), first.posterior.model);
        let calibration = Calibration::first(task, &model, &held_out);
        design.unpenalized().for_each(|candidate| model.add(design, candidate, 0.0));
        Self::new(task, calibration, model)
    }

    fn new(task: Task, calibration: Calibration, model: Model) -> Result<Self> {
        Ok(Self { posterior: Posterior::new(task, &calibration, model)?, calibration })
    }

    /// `model` under the scales that this state's held-out residuals give.
    fn recalibrated(&self, task: Task) -> Result<Self> {
        let (model, held_out) = (&self.posterior.model, self.posterior.held_out(task.design, &self.calibration));
        Self::new(task, self.calibration.next(task, model, &held_out), model.clone())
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

    pub fn change(&mut self, task: Task, drops: &[usize], additions: &[usize]) -> Result<()> {
        let mut model = self.posterior.model.without(drops);
        additions.iter().for_each(|&candidate| model.add(task.design, candidate, 0.0));
        Posterior::new(task, &self.calibration, model).map(|posterior| self.posterior = posterior)
    }

    /// The log odds that a candidate, in the model or not, has an effect beside the other active ones.
    pub fn odds(&self, task: Task, candidate: usize, evidence: Evidence) -> f64 {
        let (design, model, block) = (task.design, &self.posterior.model, task.design.block_of(candidate));
        let others = model.sizes(design)[block] - usize::from(model.active.contains(&candidate));
        evidence.log_bayes_factor(&self.calibration.slabs) + prior_odds(others, design.usable[block])
    }

    /// The selected effects that their `evidence` does not support, as slots, the weakest first.
    pub fn unsupported(&self, task: Task, evidence: &[Evidence]) -> Vec<usize> {
        let model = &self.posterior.model;
        let odds =
            model.selectable(task.design).map(|slot| (self.odds(task, model.active[slot], evidence[slot]), slot));
        let mut weak: Vec<(f64, usize)> = odds.filter(|&(odds, _)| odds <= LEAST_GAIN).collect();
        weak.sort_by(|a, b| a.0.total_cmp(&b.0));
        weak.into_iter().map(|(_, slot)| slot).collect()
    }

    /// The unsupported effects that can go together. Of two that stand in for each other, only the weaker goes.
    fn to_drop(&self, task: Task, tests: &Tests, evidence: &[Evidence]) -> Vec<usize> {
        let (covariance, mut slots) = (&tests.covariance, Vec::new());
        for a in self.unsupported(task, evidence) {
            let overlap = |&b: &usize| covariance[(a, b)].powi(2) / (covariance[(a, a)] * covariance[(b, b)]);
            if slots.iter().map(overlap).sum::<f64>() < LEAST_OVERLAP {
                slots.push(a);
            }
        }
        slots.into_iter().map(|slot| self.posterior.model.active[slot]).collect()
    }

    /// How many more effects fit: half the rows stay free, to calibrate on.
    pub fn room(&self, task: Task) -> usize {
        (task.design.cohorts.residual_df() / 2).saturating_sub(self.posterior.model.active.len())
    }

    /// Drops, adds, swaps and recalibrates until none of them changes anything.
    pub fn stepwise(mut self, task: Task) -> Result<Found> {
        // The search ends because only a drop may return to a set that it has seen, and because forward selection
        // passes over what was dropped until the model has grown.
        let (mut seen, mut dropped, mut largest) = (HashSet::new(), Vec::new(), 0);
        let (mut settled, mut idle_rounds) = (false, 0);
        for _ in 0..MOST_ROUNDS {
            let model = &self.posterior.model;
            seen.insert(model.set_after(&[], &[]));
            let tests = Tests::new(task, &self.calibration, model)?;
            let evidence = tests.of_active();
            let (mut drops, mut additions) = (self.to_drop(task, &tests, &evidence), Vec::new());
            // Long shots wait until the scales are still, and so does a second look at one model.
            let thorough = settled || idle_rounds >= MOST_IDLE_ROUNDS;
            if drops.is_empty() && (thorough || idle_rounds == 0) {
                if model.active.len() > largest {
                    (largest, dropped) = (model.active.len(), Vec::new());
                }
                let (most, patience) =
                    (self.room(task).min(LOOK_AHEAD + largest), if thorough { LOOK_AHEAD } else { 1 });
                let scores = Scores::new(task, &self.calibration, &self.posterior)?;
                let (path, length) = scores.forward(task, &self.calibration, &dropped, most, patience)?;
                additions = path[..length].to_vec();
                if additions.is_empty() && thorough {
                    let found = Found::with(task, &self, &tests, evidence, scores, true)?;
                    let mut moves = found.moves(task).into_iter();
                    match moves.find(|(drops, additions)| !seen.contains(&model.set_after(drops, additions))) {
                        Some(next) => (drops, additions) = next,
                        None if self.calibration.guard.lift_caps(&self.calibration.says) => {}
                        None => return Ok(found),
                    }
                }
            }
            idle_rounds += 1;
            if drops.len() + additions.len() > 0 {
                self.change(task, &drops, &additions)?;
                dropped.extend(drops);
                idle_rounds = 0;
            }
            let next = self.recalibrated(task)?;
            settled = next.calibration.distance(&self.calibration) < SETTLED;
            self = next;
        }
        Found::new(task, self, false)
    }

    /// A log posterior that compares models under different scales: the profile likelihood of held-out residuals.
    pub fn criterion(&self, task: Task) -> f64 {
        let (cohorts, held_out) = (&task.design.cohorts, self.posterior.held_out(task.design, &self.calibration));
        let misfit = cohorts.list.iter().map(|cohort| {
            let losses = cohort.rows.clone().map(|row| cohorts.weights[row] * check(held_out[row], task.quantile));
            cohort.residual_df() as f64 * losses.sum::<f64>().max(f64::MIN_POSITIVE).ln()
        });
        -misfit.sum::<f64>() - self.posterior.complexity(task.design, self.calibration.slab)
    }

    /// Grows the model far past what the evidence supports and prunes it back, and returns the best model on the way
    /// if that beats this one.
    ///
    /// Many effects of like size are each other's noise, so that none pays for itself until most are in.
    pub fn forward_backward(&self, task: Task) -> Result<Option<Self>> {
        let size = |state: &Self| state.posterior.model.active.len();
        let stride = |state: &Self| (RESTART_STRIDE * size(state) as f64).ceil() as usize;
        let depth = (task.design.cohorts.residual_df() / 3).min(size(self) + RESTART_DEPTH);
        let mut state = self.clone();
        while size(&state) < depth {
            let steps = stride(&state).max(LOOK_AHEAD).min(depth - size(&state));
            let scores = Scores::new(task, &state.calibration, &state.posterior)?;
            let (path, _) = scores.forward(task, &state.calibration, &[], steps, steps)?;
            if path.is_empty() {
                break;
            }
            state.change(task, &[], &path)?;
            state = state.recalibrated(task)?;
        }
        let (mut best_criterion, mut best_state) = (self.criterion(task), None);
        while size(&state) > size(self) {
            let criterion = state.criterion(task);
            if criterion > best_criterion {
                (best_criterion, best_state) = (criterion, Some(state.clone()));
            }
            let (model, variances) = (&state.posterior.model, state.posterior.variances());
            let clarity = |slot: usize| model.effects[slot].powi(2) / variances[slot];
            let mut slots: Vec<usize> = model.selectable(task.design).collect();
            slots.sort_by(|&a, &b| clarity(a).total_cmp(&clarity(b)));
            let drops: Vec<usize> = slots.iter().take(stride(&state)).map(|&slot| model.active[slot]).collect();
            state.change(task, &drops, &[])?;
            state = state.recalibrated(task)?;
        }
        Ok(best_state)
    }
}
