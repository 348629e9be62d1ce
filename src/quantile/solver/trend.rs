//! A start for the descent on the line through its last two fits, without which rough fits would lag behind a path.

use std::collections::HashMap;

use super::subproblem::Subproblem;

#[derive(Clone, Default)]
pub struct Trend {
    /// The levels of the fit before the last, and of the last.
    levels: [f64; 2],
    /// Of the fit before the last.
    coefficients: HashMap<usize, f64>,
}

impl Trend {
    /// Notes the last fit, which `problem` holds, and moves it on towards `level`.
    pub fn extend(&mut self, problem: &mut Subproblem, level: f64) {
        let [before, last] = self.levels;
        let coefficients = problem.columns.iter().map(|column| (column.index, column.coefficient)).collect();
        let earlier = std::mem::replace(self, Self { levels: [last, level], coefficients });
        if !(level < last && last < before) {
            return;
        }
        let reach = ((last - level) / (before - last)).min(1.0);
        for column in &mut problem.columns {
            let step = column.coefficient - earlier.coefficients.get(&column.index).unwrap_or(&0.0);
            let next = column.coefficient + reach * step;
            column.coefficient = if next * column.coefficient > 0.0 { next } else { 0.0 };
        }
    }
}
