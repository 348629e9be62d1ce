//! Penalised quantile regression with prior knowledge, after "Identifying Genetic Variants for Obesity
//! Incorporating Prior Insights: Quantile Regression with Insight Fusion for Ultra-high Dimensional Input".
//!
//! From the top down: `analysis` sees to clusters, limits and errors, `tuning` chooses alpha, `reweighting` turns SCAD
//! and MCP into a few weighted lassos, and `solver` solves each.

mod analysis;
mod budget;
mod censoring;
mod clusters;
mod enrichment;
mod errors;
mod inference;
mod path;
mod pilot;
mod pivotal;
mod prior;
mod reweighting;
mod settings;
mod shares;
mod solver;
mod standardised;
mod ties;
mod tuning;

pub use analysis::{Analysis, analyse};
pub use errors::is_enough;
pub use inference::unpenalised;
pub use path::path;
pub use prior::Prior;
pub use solver::Algorithm;
pub use standardised::{Coefficients, Input, Standardised};
pub use tuning::{Fit, Options, Rule, Trial, fit};

#[cfg(test)]
mod tests;
