//! The rows that inform a fit under detection limits, with the search repeated in each round.

use super::Settings;
use super::candidates::Candidates;
use super::data::Data;
use super::descent::FullModel;
use super::posterior::Task;
use super::results::Coefficients;
use super::search::State;
use crate::error::Result;
use crate::loss::check;
use crate::numeric::limits::MOST_ROUNDS;
use crate::runtime::Monitor;

/// The rows to fit and their responses.
#[derive(Clone)]
pub struct Informative {
    pub rows: Vec<usize>,
    pub response: Vec<f64>,
}

impl Informative {
    /// Those of the round after which the loss rises. None if no response is censored, or if the quantile lies beyond
    /// a limit in every row.
    pub fn find(data: Data, quantile: f64, settings: Settings, monitor: &Monitor) -> Result<Option<Self>> {
        let (limits, weight) = (data.limits, |row: usize| data.weights.map_or(1.0, |weights| weights[row]));
        let uncensored = data.rows.iter().filter(|&&row| limits.contain(data.response[row])).count();
        if uncensored == 0 || uncensored == data.rows.len() {
            return Ok(None);
        }
        let approach = limits.approach(data.rows.iter().map(|&row| (data.response[row], weight(row))), quantile);
        let mut current = Self { rows: data.rows.to_vec(), response: data.response.to_vec() };
        let (mut least_loss, mut first_size, mut best) = (f64::INFINITY, 0, None);
        for round in 0..approach.len() + MOST_ROUNDS {
            let design = &Candidates::new(current.of(data), settings.select_specific, monitor)?;
            let task = Task { design, quantile: approach.get(round).copied().unwrap_or(quantile), monitor };
            let state = State::empty(task)?.stepwise(task)?.state;
            let model = FullModel::from_sparse(task, &state.posterior.model).placed(task, &state.calibration, 0.0);
            let fitted = Coefficients::new(task, &model)?.fitted(data, monitor)?;
            let mut rows: Vec<usize> = data.rows.iter().copied().filter(|&row| limits.contain(fitted[row])).collect();
            if round >= approach.len() {
                let loss = |&row: &usize| weight(row) * check(data.response[row] - limits.clip(fitted[row]), quantile);
                let (loss, size) = (data.rows.iter().map(loss).sum::<f64>(), state.posterior.model.active.len());
                // The first round has the rows of another level, of which some lie beyond a limit and flatten the
                // slopes. It stands only if the second has too few rows left to show its effects.
                if loss >= least_loss && (round > approach.len() + 1 || size < first_size || rows.is_empty()) {
                    break;
                }
                first_size = if round == approach.len() { size } else { first_size };
                (least_loss, best) = (loss, Some(current.clone()).filter(|_| !rows.is_empty()));
            }
            if rows.is_empty() {
                break;
            }
            // A censored response lies somewhere beyond its limit. The check loss does not ask where, but smoothing would
            // count one left at the limit as partly on the other side of the fit. One bandwidth out, it counts about as
            // the true ones would on average.
            let mut response = data.response.to_vec();
            let mut is_absent = vec![true; design.cohorts.list.len()];
            for &row in &rows {
                let depth = state.calibration.loss.bandwidths[design.cohorts.list[data.cohort[row]].rows.start]
                    * design.cohorts.scale;
                response[row] +=
                    depth * (f64::from(response[row] >= limits.upper) - f64::from(response[row] <= limits.lower));
                is_absent[data.cohort[row]] = false;
            }
            // A cohort wholly beyond a limit keeps one row, which holds its intercept in place and has no other say.
            for &row in data.rows {
                if std::mem::take(&mut is_absent[data.cohort[row]]) {
                    response[row] = fitted[row];
                    rows.push(row);
                }
            }
            current = Self { rows, response };
        }
        Ok(best)
    }

    pub fn of<'a>(&'a self, data: Data<'a>) -> Data<'a> {
        Data { rows: &self.rows, response: &self.response, ..data }
    }
}
