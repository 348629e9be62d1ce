//! Spatially varying gene networks.
