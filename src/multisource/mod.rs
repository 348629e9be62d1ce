//! Bayesian quantile regression across cohorts.
