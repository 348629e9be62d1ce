//! The rows that inform a fit under detection limits, with the search repeated in each round.

use super::Settings;
use super::candidates::Candidates;
use super::cohorts::Cohort;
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
        let is_seen = seen_cohorts(data, data.rows);
        let seen = data.rows.iter().filter(|&&row| is_seen[data.cohort[row]]);
        let approach = limits.approach(seen.map(|&row| (data.response[row], weight(row))), quantile);
        let mut current = Self { rows: data.rows.to_vec(), response: data.response.to_vec() };
        let (mut least_loss, mut first_size, mut best) = (f64::INFINITY, 0, None);
        for round in 0..approach.len() + MOST_ROUNDS {
            let design = &Candidates::new(current.of(data), settings.select_specific, monitor)?;
            let task = Task { design, quantile: approach.get(round).copied().unwrap_or(quantile), monitor };
            let state = State::empty(task)?.stepwise(task)?.state;
            let model = FullModel::from_sparse(task, &state.posterior.model).placed(task, &state.calibration, 0.0);
            let fitted = Coefficients::new(task, &model)?.fitted(data, monitor)?;
            let mut rows: Vec<usize> = data.rows.iter().copied().filter(|&row| limits.contain(fitted[row])).collect();
            let is_seen = seen_cohorts(data, &rows);
            rows.retain(|&row| is_seen[data.cohort[row]]);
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
            let depth = |cohort: &Cohort| state.calibration.loss.bandwidths[cohort.rows.start] * design.cohorts.scale;
            let side = |row: usize| {
                f64::from(data.response[row] >= limits.upper) - f64::from(data.response[row] <= limits.lower)
            };
            rows.iter().for_each(|&row| response[row] += side(row) * depth(&design.cohorts.list[data.cohort[row]]));
            // Any intercept suits a cohort that it leaves wholly beyond a limit. The cohort keeps the row that is nearest
            // to that limit, which holds the intercept at its bound and has no other say.
            let (mut sides, mut nearest) = (vec![0.0; is_seen.len()], vec![None::<usize>; is_seen.len()]);
            data.rows.iter().for_each(|&row| sides[data.cohort[row]] += side(row));
            for &row in data.rows.iter().filter(|&&row| !is_seen[data.cohort[row]]) {
                let (side, nearest) = (sides[data.cohort[row]], &mut nearest[data.cohort[row]]);
                if nearest.is_none_or(|other| side * fitted[row] < side * fitted[other]) {
                    *nearest = Some(row);
                }
            }
            for row in nearest.into_iter().flatten() {
                let (side, depth) = (sides[data.cohort[row]], depth(&design.cohorts.list[data.cohort[row]]));
                let limit = if side > 0.0 { limits.upper + depth } else { limits.lower - depth };
                response[row] = if side == 0.0 { fitted[row] } else { limit };
                rows.push(row);
            }
            current = Self { rows, response };
        }
        Ok(best)
    }

    pub fn of<'a>(&'a self, data: Data<'a>) -> Data<'a> {
        Data { rows: &self.rows, response: &self.response, ..data }
    }
}

/// Whether each cohort has an uncensored response among some `rows`.
fn seen_cohorts(data: Data, rows: &[usize]) -> Vec<bool> {
    let mut is_seen = vec![false; data.cohort.iter().max().map_or(0, |last| last + 1)];
    rows.iter().for_each(|&row| is_seen[data.cohort[row]] |= data.limits.contain(data.response[row]));
    is_seen
}
