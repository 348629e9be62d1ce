//! How much each field has of the tissue's spillover. Dense tumour has more than stroma, and slides differ in segmentation.
//!
//! Each section gets a scale from the pairs that show spillover best, and each field its own about that of its section.

use std::collections::BTreeMap;

use faer::Mat;
use rayon::prelude::*;

use super::amounts::robust_weight;
use super::factors::Factors;
use super::field::Field;
use super::products::{Products, add_field};
use super::settings::{ARTEFACT_ERROR, ROBUST_STEPS, SPILLOVER_PAIRS, SPILLOVER_SCALE_SDS};
use crate::error::Result;
use crate::runtime::Monitor;

/// One pair in one field.
struct Witness {
    /// What it would have at the tissue's rate.
    expected: f64,
    /// Its sum of products less the other artefacts.
    observed: f64,
    variance: f64,
}

/// Sets each field's `spillover_scale`. Their mean stays one, since the whole tissue tells true pairs from spillover best.
pub fn scale_fields(fields: &mut [Field], factors: &Factors, profiles: &[Mat<f64>], monitor: &Monitor) -> Result<()> {
    let of_field = |field: &Field| monitor.check().map(|()| witnesses(field, factors, profiles));
    let witnesses: Vec<Vec<Witness>> = fields.par_iter().map(of_field).collect::<Result<_>>()?;
    let mut sections: BTreeMap<[usize; 2], Vec<usize>> = BTreeMap::new();
    for (number, field) in fields.iter().enumerate() {
        sections.entry([field.slide, field.region]).or_default().push(number);
    }
    let mut scales = vec![1.0; fields.len()];
    for members in sections.values() {
        let section = fit(members.iter().flat_map(|&field| &witnesses[field]), 1.0, SPILLOVER_SCALE_SDS[0]);
        members.iter().for_each(|&field| scales[field] = fit(witnesses[field].iter(), section, SPILLOVER_SCALE_SDS[1]));
    }
    let sizes: Vec<f64> = witnesses.iter().map(|pairs| pairs.iter().map(|pair| pair.expected.abs()).sum()).collect();
    let mean = sizes.iter().zip(&scales).map(|(size, scale)| size * scale).sum::<f64>() / sizes.iter().sum::<f64>();
    if mean > 0.0 {
        fields.iter_mut().zip(scales).for_each(|(field, scale)| field.spillover_scale = scale / mean);
    }
    Ok(())
}

fn witnesses(field: &Field, factors: &Factors, profiles: &[Mat<f64>]) -> Vec<Witness> {
    let loadings = factors.loadings(field, profiles);
    let [spillover, others] =
        [true, false].map(|side| factors.artefacts(&loadings, |term| term.donor.is_some() == side));
    let mut products = vec![Products::default(); spillover.len()];
    add_field(field, &field.in_slide_units(), &mut products);
    let witness = |((sums, expected), others): ((&Products, f32), f32)| Witness {
        expected: expected.into(),
        observed: f64::from(sums.cross - others),
        variance: sums.sampling_variance(),
    };
    let mut all: Vec<Witness> = products.iter().zip(spillover).zip(others).map(witness).collect();
    all.retain(|pair| pair.variance > 0.0);
    if all.len() > SPILLOVER_PAIRS {
        let information = |pair: &Witness| pair.expected * pair.expected / pair.variance;
        all.select_nth_unstable_by(SPILLOVER_PAIRS, |a, b| information(b).total_cmp(&information(a)));
        all.truncate(SPILLOVER_PAIRS);
    }
    all.shrink_to_fit();
    all
}

/// The robust slope of the observed on the expected, under a normal prior.
fn fit<'a>(pairs: impl Iterator<Item = &'a Witness> + Clone, mean: f64, sd: f64) -> f64 {
    let mut scale = mean;
    for step in 0..ROBUST_STEPS {
        let (mut sum, mut information) = (mean / (sd * sd), 1.0 / (sd * sd));
        for pair in pairs.clone() {
            let error = ARTEFACT_ERROR * scale.max(1.0) * pair.expected;
            let weight = robust_weight(step, pair.observed - scale * pair.expected, pair.variance + error * error);
            sum += weight * pair.expected * pair.observed;
            information += weight * pair.expected * pair.expected;
        }
        scale = (sum / information).max(0.0);
    }
    scale
}
