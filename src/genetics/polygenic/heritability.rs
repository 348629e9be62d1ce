//! Restricted maximum likelihood by stochastic Lanczos quadrature, after Border and Becker, "Stochastic Lanczos
//! estimation of genomic variance components for linear mixed-effects models". One run serves every heritability.

use faer::MatRef;
use serde::{Deserialize, Serialize};

use super::Kinship;
use crate::error::Result;
use crate::genetics::settings::{EVIDENT_DEVIANCE, HERITABILITY_TOLERANCE, MOST_HERITABILITY, PROBES};
use crate::matrix::Precision;
use crate::numeric::krylov::{Lanczos, Quadrature};

/// The share of a trait's variance, after the covariates, that follows the kinship.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Heritability {
    pub estimate: f64,
    pub std_error: f64,
    /// Twice the log likelihood ratio against none.
    pub deviance: f64,
}

impl Heritability {
    pub fn is_evident(&self) -> bool {
        self.deviance > EVIDENT_DEVIANCE
    }
}

/// The traits must be free of the covariates, and not zero.
pub fn heritabilities(kinship: &Kinship, traits: MatRef<f64>) -> Result<Vec<Heritability>> {
    /// The probes leave room for these in a register, and are the same for any number of them.
    const MOST_TRAITS: usize = 2;
    const MOST_ROUNDS: usize = 40;
    /// Products are rounded to about this, so a smaller entry of a recurrence is no more than their error.
    const NEGLIGIBLE: f64 = 0.02;
    let mut probes = kinship.probes(kinship.affordable(PROBES) - 2 * MOST_TRAITS);
    kinship.covariates.remove_from(probes.as_mut());
    let (mut lanczos, mut found) = (Lanczos::new(faer::concat![[traits, probes]]), Vec::<Heritability>::new());
    kinship.monitor.begin("Estimating the heritability", 0);
    for round in 0..MOST_ROUNDS {
        for _ in 0..2 {
            lanczos.step(NEGLIGIBLE, |block| {
                kinship.times(block, |k| (None, if k < traits.ncols() { Precision::Half } else { Precision::Byte }))
            })?;
        }
        let quadratures = lanczos.quadratures()?;
        let (own, probes) = quadratures.split_at(traits.ncols());
        let spectrum = Quadrature(
            probes
                .iter()
                .flat_map(|probe| &probe.0)
                .map(|&(node, weight)| (node, weight / probes.len() as f64))
                .collect(),
        );
        let last = std::mem::replace(
            &mut found,
            own.iter().map(|own| maximise(own, &spectrum, probes.len(), kinship)).collect(),
        );
        // An estimate can rest on a bound while the quadrature is still far out, so the likelihood must settle too.
        let settled = |(last, now): (&Heritability, &Heritability)| {
            (last.estimate - now.estimate).abs() < HERITABILITY_TOLERANCE
                && (last.deviance - now.deviance).abs() < 0.1 + 1e-3 * now.deviance
        };
        if round > 1 && last.iter().zip(&found).all(settled) {
            break;
        }
    }
    Ok(found)
}

fn maximise(own: &Quadrature, spectrum: &Quadrature, probes: usize, kinship: &Kinship) -> Heritability {
    let centre = spectrum.mean(|node| node);
    let variance = spectrum.mean(|node| (node - centre).powi(2)).max(1e-12);
    let deviance = |share: f64| {
        let eigenvalue = |node: f64| share * node + 1.0 - share;
        // The mean eigenvalue is known to be one, which takes most of the probes' error out of the determinant.
        let adjustment = |node: f64| 1.0 - (centre - 1.0) * (node - centre) / variance;
        let log_determinant = spectrum.mean(|node| eigenvalue(node).ln() * adjustment(node));
        kinship.dimension() * (own.mean(|node| eigenvalue(node).recip()).ln() + log_determinant)
    };
    let (mut best, mut step) = (0.5 * MOST_HERITABILITY, MOST_HERITABILITY / 12.0);
    for _ in 0..5 {
        let grid = (-6..=6).map(|k| (best + f64::from(k) * step).clamp(0.0, MOST_HERITABILITY));
        let tried = grid.map(|share| (deviance(share), share));
        (best, step) = (tried.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(best, |least| least.1), step / 6.0);
    }
    // The expected information, with the scale profiled out.
    let slope = |node: f64| (node - 1.0) / (best * node + 1.0 - best);
    let information =
        0.5 * kinship.dimension() * (spectrum.mean(|node| slope(node).powi(2)) - spectrum.mean(slope).powi(2));
    Heritability {
        estimate: best,
        std_error: ((1.0 + 1.0 / probes as f64) / information).sqrt().min(1.0),
        deviance: deviance(0.0) - deviance(best),
    }
}
