//! Tests of one variant at a time, for the mean and for quantiles.
//!
//! A [`NullModel`] is fitted once, and then tests any block of variants on any machine: `outcomes` are the vectors
//! that one chromosome is tested against, `sums` their products with a variant, and `statistics` what follows.

mod null;
mod outcomes;
mod refit;
mod statistics;
mod sums;

pub use null::{Background, NullModel, Trait};
use rayon::prelude::*;
pub use statistics::{Test, Tests};

use self::outcomes::Outcomes;
use self::statistics::Variant;
use self::sums::Products;
use super::score::QuantileSolver;
use crate::error::{Result, require};
use crate::matrix::{Genotypes, Matrix};
use crate::runtime::Monitor;

/// Which tests to make of a block of variants.
pub struct Request<'a> {
    /// The group of the background that the variants lie on, if any.
    pub group: Option<usize>,
    pub traits: &'a [usize],
    /// For one trait: each variant's exact variance ratio, or NaN to take the typical one. Empty if none is known.
    pub ratios: &'a [f64],
    /// The variants whose quantiles are fitted exactly. Empty if there are none.
    pub refitted: &'a [bool],
}

/// For each requested trait, the tests of each variant.
pub fn scan(
    null: &NullModel,
    genotypes: &Genotypes,
    request: &Request,
    solver: &QuantileSolver,
    monitor: &Monitor,
) -> Result<Vec<Vec<Tests>>> {
    let count = genotypes.columns();
    let fits = genotypes.rows() == null.covariates.basis().nrows()
        && request.traits.iter().all(|&number| number < null.traits.len())
        && [request.ratios.len(), request.refitted.len()].iter().all(|&length| length == 0 || length == count);
    require(fits, "the variants do not fit the null model")?;
    let outcomes = |&number: &usize| Outcomes::new(&null.traits[number], &null.covariates, request.group);
    let outcomes: Vec<Outcomes> = request.traits.par_iter().map(outcomes).collect();
    let products = Products::new(genotypes, &null.covariates, &outcomes, monitor)?;
    let test = |number: usize| {
        monitor.check()?;
        let (variant, sums) = (Variant::new(genotypes, number), products.sums(number));
        let ratio = request.ratios.get(number).copied().filter(|ratio| ratio.is_finite());
        let test = |(outcomes, sums): (&Outcomes, _)| {
            let refit = || refit::slopes(&variant, outcomes, &null.covariates, solver, monitor);
            let slopes = request.refitted.get(number).is_some_and(|&wanted| wanted).then(refit).transpose()?;
            Ok(Tests::new(&variant, outcomes, &sums, ratio, slopes.as_deref()))
        };
        outcomes.iter().zip(sums.by_trait(&outcomes)).map(test).collect::<Result<Vec<Tests>>>()
    };
    let mut by_trait: Vec<Vec<Tests>> = outcomes.iter().map(|_| Vec::with_capacity(count)).collect();
    for tests in (0..count).into_par_iter().map(test).collect::<Result<Vec<_>>>()? {
        by_trait.iter_mut().zip(tests).for_each(|(all, tests)| all.push(tests));
    }
    Ok(by_trait)
}
