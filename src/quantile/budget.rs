//! How the entries that chance is allowed are spread over the columns.

use super::pivotal::NullScores;
use super::settings::{MOST_PRIOR_CHANCE, PRIOR_BUDGET};
use super::standardised::Standardised;
use crate::error::Result;

pub struct Budget {
    /// The level of most columns, and the chance that one of them enters without an effect.
    pub alpha: f64,
    pub chance: f64,
    /// A prior's columns, ascending, with their level as a share of `alpha`; and their chance.
    pub lowered: Vec<(usize, f64)>,
    lowered_chance: f64,
}

impl Budget {
    pub fn even(data: &Standardised, alpha: f64, entries: f64) -> Self {
        Self { alpha, chance: entries / data.penalised() as f64, lowered: Vec::new(), lowered_chance: 0.0 }
    }

    /// `entries` shared between the `listed` columns and the rest. None if the list is too long to gain by its part.
    pub fn shared(data: &Standardised, listed: &[usize], all: &NullScores, entries: f64) -> Result<Option<Self>> {
        let (size, candidates) = (listed.len() as f64, data.penalised() as f64);
        let lowered_chance = (PRIOR_BUDGET * entries / size).min(MOST_PRIOR_CHANCE);
        let chance = (1.0 - PRIOR_BUDGET) * entries / (candidates - size);
        if lowered_chance <= chance {
            return Ok(None);
        }
        let own = NullScores::simulate(data, all.quantile, lowered_chance * size, listed)?.alpha(lowered_chance * size);
        let alpha = all.alpha(chance * candidates);
        let lowered = listed.iter().map(|&column| (column, own / alpha)).collect();
        Ok((own < alpha).then_some(Self { alpha, chance, lowered, lowered_chance }))
    }

    pub fn chance_of(&self, column: usize) -> f64 {
        let is_lowered = self.lowered.binary_search_by_key(&column, |(column, _)| *column).is_ok();
        if is_lowered { self.lowered_chance } else { self.chance }
    }
}
