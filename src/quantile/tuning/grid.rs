//! The search of a grid of alpha and ξ.

use super::{Fit, Trial, Tuner, best};
use crate::error::Result;
use crate::quantile::prior::fused;
use crate::quantile::reweighting::Fitter;
use crate::quantile::settings::{CLEAR_RISE, GRID_RATIO, LEAST_GROWTH, MOST_GRID_STEPS, PATIENCE};
use crate::quantile::solver::Solver;

impl Tuner<'_> {
    /// Walks down the grid for each ξ, for as long as it pays, and refits all rows at the best setting.
    ///
    /// `judge(ξ)` gives a function from alpha to the criterion and the model's size.
    pub(super) fn search<Judge: FnMut(f64) -> Result<(f64, f64)>>(
        &self,
        pseudo_response: &[f64],
        largest_size: f64,
        judge: impl Fn(f64) -> Judge,
    ) -> Result<Fit> {
        let emptying = Solver::new(self.data, self.target.clone()).emptying_alpha()?;
        // With ties that level depends on the rows' order, so the grid is laid through the pivotal one, which does not.
        let steps_above = (emptying / self.pivotal).log(GRID_RATIO).floor();
        let first = if steps_above.is_finite() { self.pivotal * GRID_RATIO.powf(steps_above) } else { emptying };
        let grid = || (0..MOST_GRID_STEPS).map(move |step| first * GRID_RATIO.powi(step as i32));
        let mut all_trials: Vec<Trial> = Vec::new();
        for &prior_weight in self.prior_weights {
            let (mut judge, mut trials) = (judge(prior_weight), Vec::new());
            for alpha in grid() {
                let (criterion, size) = judge(alpha)?;
                self.data.monitor.step()?;
                if size > largest_size && !trials.is_empty() {
                    break;
                }
                trials.push(Trial { alpha, prior_weight, criterion, size });
                if self.is_past_the_best(&trials[best(&trials)..]) {
                    break;
                }
            }
            all_trials.append(&mut trials);
            // Once two weights in a row have gained nothing, trusting the prior yet more will not.
            let leader = all_trials[best(&all_trials)].prior_weight;
            if self.prior_weights.iter().filter(|&&weight| leader < weight && weight <= prior_weight).count() >= 2 {
                break;
            }
        }
        let trials = all_trials;
        let chosen = trials[best(&trials)];
        let mut fitter =
            Fitter::new(self.data, self.shape, fused(&self.target, pseudo_response, chosen.prior_weight)).exact(false);
        let levels = grid().take_while(|&alpha| alpha > chosen.alpha);
        let path = levels.map(|alpha| Ok(self.data.in_user_units(&fitter.fit(alpha, &[])?)));
        let mut path = path.collect::<Result<Vec<_>>>()?;
        fitter.fit(chosen.alpha, &[])?;
        let coefficients = self.data.in_user_units(&fitter.exact(true).fit(chosen.alpha, &[])?);
        path.push(coefficients.clone());
        Ok(Fit {
            prior_p_value: None,
            prior_alpha: None,
            coefficients,
            chosen,
            trials,
            path,
            null_entries: self.null_entries,
            shift: 0.0,
        })
    }

    /// `trials` run from the best so far to the last.
    fn is_past_the_best(&self, trials: &[Trial]) -> bool {
        let [best, .., last] = trials else { return false };
        let stalled = trials[1..].iter().filter(|trial| trial.alpha <= 1.01 * self.pivotal).count();
        if last.criterion - best.criterion > CLEAR_RISE {
            return stalled >= PATIENCE / 2;
        }
        // Columns that share a factor enter long after the first of them, and until then a flat loss says nothing.
        let left = self.data.usable as f64 - best.size;
        let has_grown = last.size - best.size >= LEAST_GROWTH.min(0.25 * left);
        // A fit that is still empty this far down lies on ties.
        stalled >= PATIENCE && (has_grown || last.size == 0.0)
    }
}
