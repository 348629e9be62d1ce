//! When equal responses are many enough to matter to a quantile.

use super::special::normal_quantile;

/// Fewer equal responses are chance in a small table.
const LEAST_TIES: usize = 5;

/// The responses that lie on a fit and equal another that does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ties {
    /// Of all rows; zero if they are too few to matter.
    pub share: f64,
    /// In the user's units, if they all have one value.
    pub value: Option<f64>,
}

/// Ties matter once they outnumber the rows by which chance moves a quantile, which is two standard errors.
pub fn many(rows: usize, quantile: f64) -> usize {
    ((2.0 * (rows as f64 * quantile * (1.0 - quantile)).sqrt()) as usize).max(LEAST_TIES)
}

/// The levels between which chance leaves a fitted quantile 19 times in 20, for rows of this mean `leverage`. Among
/// ties, a fit at either may lie a whole step away.
pub fn chance_levels(quantile: f64, leverage: f64) -> [f64; 2] {
    let shift = normal_quantile(0.975) * (quantile * (1.0 - quantile) * leverage).sqrt();
    [quantile - shift.min(0.5 * quantile), quantile + shift.min(0.5 * (1.0 - quantile))]
}

/// Whether many of some `values`, out of so many `rows`, are one and the same.
pub fn are_heaped(mut values: Vec<f64>, rows: usize, quantile: f64) -> bool {
    let many = many(rows, quantile);
    values.sort_unstable_by(f64::total_cmp);
    values.windows(many + 1).any(|run| run[0] == run[many])
}

impl Ties {
    /// Among the `values` that lie on a fit to so many `rows`.
    pub fn among(mut values: Vec<f64>, rows: usize, quantile: f64) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let runs = Vec::from_iter(values.chunk_by(|a, b| a == b).filter(|run| run.len() > 1));
        let count: usize = runs.iter().map(|run| run.len()).sum();
        if count <= many(rows, quantile) {
            return Self::default();
        }
        Self { share: count as f64 / rows as f64, value: (runs.len() == 1).then(|| runs[0][0]) }
    }
}
