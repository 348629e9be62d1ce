//! The Python module `hetreg._core`: convert arrays, release the GIL, map errors.
//!
//! A function is named `method_verb`. It takes its data, then its settings as one object read by attribute, and last a
//! [`run::Run`]. It returns a struct that derives `IntoPyObject`, which `_core.pyi` declares as a `TypedDict`.

mod arrays;
mod checks;
mod finemap;
mod formats;
mod genetics;
mod matrix;
mod multisource;
mod network;
mod polygenic;
mod quantile;
mod run;
mod scan;
mod scores;
mod subgroups;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    checks::register(module)?;
    matrix::register(module)?;
    formats::register(module)?;
    genetics::register(module)?;
    polygenic::register(module)?;
    scan::register(module)?;
    finemap::register(module)?;
    scores::register(module)?;
    quantile::register(module)?;
    multisource::register(module)?;
    network::register(module)?;
    subgroups::register(module)
}
