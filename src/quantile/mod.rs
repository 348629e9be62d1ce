//! Penalised quantile regression with prior knowledge, after "Identifying Genetic Variants for Obesity
//! Incorporating Prior Insights: Quantile Regression with Insight Fusion for Ultra-high Dimensional Data".
//!
//! From the top down: [`fit`] tunes, `reweighting` turns SCAD and MCP into a few weighted lassos, `working_set`
//! cuts each to a `subproblem` of few columns, and `simplex` or `descent` solves that.

mod descent;
mod inference;
mod pivotal;
mod prior;
mod reweighting;
mod simplex;
mod study;
mod subproblem;
mod tuning;
mod working_set;

pub use inference::rank_scores;
pub use prior::Prior;
pub use reweighting::path;
pub use study::{Algorithm, Coefficients, Data, Study};
pub use tuning::{Fit, Level, Settings, Trial, fit};

#[cfg(test)]
mod tests;
