//! The fields' edges, with as much variation in their strength as the data support.

use rayon::prelude::*;

use super::conditioning::Conditioned;
use super::prevalence::Posterior;
use super::{Track, total, variation};
use crate::error::Result;
use crate::network::basis::Terms;
use crate::network::products::log_q_values;
use crate::numeric::special::sigmoid;
use crate::runtime::Monitor;

#[derive(Clone, Debug)]
pub struct Edge {
    pub field: usize,
    pub candidate: usize,
    pub probability: f64,
    /// The mean, least and greatest partial correlation over the field's cells.
    pub summary: [f64; 3],
    /// If the strength varies in the field: the weights of the basis functions, whose sum is centred on the mean.
    pub shape: Option<Box<Terms>>,
}

/// The edges by field and falling probability, and each candidate's level in each field.
pub(super) fn call(
    fields: &[Conditioned],
    tracks: &[Track],
    posteriors: &[Vec<Posterior>],
    varies: &[bool],
    slides: &[Vec<usize>],
    fdr: f64,
    monitor: &Monitor,
) -> Result<(Vec<Edge>, Vec<Vec<f32>>)> {
    let everywhere: Vec<usize> = (0..fields.len()).collect();
    let of_track = |((track, posteriors), &varies): ((&Track, &Vec<Posterior>), &bool)| {
        let probabilities: Vec<f64> = posteriors.iter().map(|field| field.probability.into()).collect();
        // The mean must be clear of zero at the rate of one pair in all the candidates, or a few edges made it.
        let is_flat = !varies && total(&track.fields, &everywhere).log_p() < (fdr / tracks.len() as f64).ln();
        let strengths = if is_flat {
            variation::flat_strengths(&track.fields, slides)
        } else {
            variation::shrunken_strengths(&track.fields, &probabilities)
        };
        let level = |(strength, probability): (&f64, f64)| (strength * if is_flat { 1.0 } else { probability }) as f32;
        let levels: Vec<f32> = strengths.iter().zip(probabilities).map(level).collect();
        (strengths, levels)
    };
    let (strengths, mut levels): (Vec<_>, Vec<_>) = tracks.par_iter().zip(posteriors).zip(varies).map(of_track).unzip();

    let mut edges = Vec::new();
    for (probability, candidate, field) in likeliest(tracks, posteriors, fdr) {
        let strength = strengths[candidate][field];
        levels[candidate][field] = strength as f32;
        edges.push(Edge { field, candidate, probability, summary: [strength; 3], shape: None });
    }
    edges.sort_by_key(|edge| edge.field);

    let varying: Vec<&mut Edge> = edges.iter_mut().filter(|edge| varies[edge.candidate]).collect();
    let log_p = |edge: &&mut Edge| tracks[edge.candidate].fields[edge.field].shape.p_value().ln() as f32;
    let log_q = log_q_values(&varying.par_iter().map(log_p).collect::<Vec<_>>(), varying.len());
    varying.into_par_iter().zip(log_q).filter(|(_, log_q)| *log_q <= fdr.ln() as f32).try_for_each(|(edge, _)| {
        let (shape, [below, above]) = fields[edge.field].graph.shape(tracks[edge.candidate].genes);
        edge.summary = [0.0, below, above].map(|offset| (edge.summary[0] + offset).clamp(-1.0, 1.0));
        edge.shape = Some(Box::new(shape));
        monitor.check()
    })?;
    Ok((edges, levels))
}

/// The Bayesian FDR rule: the most edges whose mean chance of being false is at most `fdr`.
///
/// Each must be more likely than not, and join genes that vary in its field.
fn likeliest(tracks: &[Track], posteriors: &[Vec<Posterior>], fdr: f64) -> Vec<(f64, usize, usize)> {
    let mut likely = Vec::new();
    for (candidate, (track, posteriors)) in tracks.iter().zip(posteriors).enumerate() {
        let fields = posteriors.iter().map(|field| field.log_odds).zip(&track.fields).enumerate();
        let kept = fields.filter(|(_, (log_odds, field))| *log_odds > 0.0 && field.products.weight > 0.0);
        likely.extend(kept.map(|(field, (log_odds, _))| (sigmoid(log_odds.into()), candidate, field)));
    }
    likely.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut expected_false = 0.0;
    let is_within_rate = |(earlier, edge): &(usize, (f64, usize, usize))| {
        expected_false += 1.0 - edge.0;
        expected_false <= fdr * (earlier + 1) as f64
    };
    likely.into_iter().enumerate().take_while(is_within_rate).map(|(_, edge)| edge).collect()
}
