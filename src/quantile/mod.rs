//! Penalised quantile regression with prior knowledge, after "Identifying Genetic Variants for Obesity
//! Incorporating Prior Insights: Quantile Regression with Insight Fusion for Ultra-high Dimensional Input".
//!
//! From the top down: `tuning` chooses alpha, `reweighting` turns SCAD and MCP into a few weighted lassos, and
//! `solver` solves each.

mod budget;
mod enrichment;
mod inference;
mod path;
mod pilot;
mod pivotal;
mod prior;
mod reweighting;
mod settings;
mod solver;
mod standardised;
mod tuning;

pub use inference::unpenalised;
pub use path::path;
pub use prior::Prior;
pub use solver::Algorithm;
pub use standardised::{Coefficients, Input, Standardised};
pub use tuning::{Fit, Options, Rule, Trial, fit};

#[cfg(test)]
mod tests;
