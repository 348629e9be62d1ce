//! The usual steps before and beside a joint fit, on packed genotypes.

mod clump;
mod components;
mod equilibrium;
mod scan;

pub use clump::{Window, clump};
pub use components::principal_components;
pub use equilibrium::equilibrium_p_values;
pub use scan::{Association, scan};
