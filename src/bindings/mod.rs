//! The Python module `hetreg._core`: convert arrays, release the GIL, map errors.

mod checks;
mod design;
mod genetics;
mod multisource;
mod network;
mod quantile;
mod run;
mod subgroups;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    checks::register(module)?;
    genetics::register(module)?;
    quantile::register(module)?;
    multisource::register(module)?;
    network::register(module)?;
    subgroups::register(module)
}
