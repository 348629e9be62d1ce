//! Sparse regression for heterogeneous biomedical data: the numerical core of the `hetreg` Python package.
//!
//! Long computations take a [`runtime::Monitor`], run on the caller's rayon pool, and split their work in a way
//! that does not depend on the pool's size, so every thread count gives the same answer.

#![deny(unsafe_code)]

pub mod error;
pub mod genotypes;
pub mod loss;
pub mod matrix;
pub mod numeric;
pub mod penalty;
pub mod runtime;

pub mod finemap;
pub mod genetics;
pub mod multisource;
pub mod network;
pub mod quantile;
pub mod subgroups;

#[cfg(feature = "python")]
mod bindings;
