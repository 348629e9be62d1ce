//! The usual steps before and beside a joint fit, on packed genotypes.

mod clump;
mod components;
mod equilibrium;
pub mod polygenic;
pub mod refit;
mod relatedness;
pub mod scan;
pub mod score;
pub mod settings;
mod sums;

pub use clump::{Window, clump};
pub use components::principal_components;
pub use equilibrium::equilibrium_p_values;
pub use relatedness::distant_inflation;
pub use sums::variant_sums;
