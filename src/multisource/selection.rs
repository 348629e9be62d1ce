//! From the data to the selected model and its refit: all that a held-out fold must repeat.

use super::correction;
use super::descent::FullModel;
use super::newton::Model;
use super::posterior::Task;
use super::ridge::Ridge;
use super::search::{Found, State};
use super::settings::{CLEAR_GAIN, CROWD_EVIDENCE};
use crate::error::Result;

pub struct Selection {
    /// Where the search ended.
    pub found: Found,
    /// The same without the effects that only ties produced.
    pub state: State,
    /// Its refit, at this multiple of the base bandwidth.
    pub model: Model,
    pub bandwidth: f64,
    /// The fit under the ridge, if the data call for one, and the ridge's effective number of parameters.
    pub ridge: Option<(FullModel, f64)>,
    pub had_signal_left: bool,
}

impl Selection {
    /// Only if `thorough` does it look for signal that the search left: a ridge, or a crowd of effects.
    pub fn new(task: Task, thorough: bool) -> Result<Self> {
        let mut found = State::empty(task)?.stepwise(task)?;
        let mut ridge = if thorough { Ridge::choose(task, &found)? } else { None };
        let had_signal_left = ridge.is_some();
        if ridge.as_ref().is_some_and(|ridge| ridge.evidence > CROWD_EVIDENCE)
            && let Some(deep) = found.state.forward_backward(task)?
            && let other = deep.stepwise(task)?
            && other.state.criterion(task) > found.state.criterion(task) + CLEAR_GAIN
        {
            (ridge, found) = (Ridge::choose(task, &other)?, other);
        }
        let (mut model, mut bandwidth) = correction::refit(task, &found.state)?;
        let (tied, mut state) = (correction::was_narrowed(bandwidth), found.state.clone());
        if tied
            && let artefacts = correction::artefacts(task, &mut found, &model)
            && !artefacts.is_empty()
        {
            state = state.settled_on(task, state.posterior.model.without(&artefacts))?;
            (model, bandwidth) = correction::refit(task, &state)?;
        }
        // The ridge rests on the smoothed loss, so it is no better than that.
        let ridge = ridge
            .filter(|_| !tied)
            .map(|ridge| ridge.fit(task, &found).map(|fit| (fit, ridge.parameters)))
            .transpose()?;
        Ok(Self { found, state, model, bandwidth, ridge, had_signal_left })
    }
}
