//! The one question: does a mixture predict the response better than fewer, flexible populations do?

use std::collections::BTreeSet;

use super::mixture::{Component, Context, Mixture};
use super::rescale::{self, Rescaled};
use super::settings::{DECIDED, FINAL, LEAST_MEMBERS};
use super::spline::Input;
use super::{flexible, inputs};
use crate::error::Result;
use crate::numeric::simd::axpy;
use crate::numeric::standardise::standardise;

/// The best mixture with some number of components, and how it did.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct Trial {
    pub components: usize,
    /// See [`Mixture::score`].
    pub score: f64,
    /// Its log likelihood less that of the null model, each less its costs, and the standard error of that.
    pub gain: f64,
    pub gain_error: f64,
    /// The null model is the best that was found with fewer populations: this many, flexible or straight.
    pub null_populations: usize,
    pub null_is_flexible: bool,
    /// Whether every component has members and a mode of its own, and the columns leave open which rows are whose.
    pub distinct: bool,
    /// The columns that all but decide the component, if any do.
    pub decided_by: Vec<usize>,
}

/// What a gain must exceed.
pub fn margin(rows: usize) -> f64 {
    (rows as f64).ln()
}

/// Tests `mixture`. `fewer` has the best mixture of each smaller size, of which the one of size `accepted` stands.
pub fn test(context: Context, mixture: &Mixture, fewer: &[Mixture], accepted: usize) -> Result<Trial> {
    let (sample, margin) = (context.sample, margin(context.sample.rows()));
    let score = mixture.score(sample);
    let straight = fewer.iter().min_by(|a, b| a.score(sample).total_cmp(&b.score(sample))).expect("one regression");
    let mut trial = Trial {
        components: mixture.components.len(),
        score,
        // The score has charged the margin already.
        gain: 0.5 * (straight.score(sample) - score) + margin,
        gain_error: difference(&mixture.log_densities(sample), &straight.log_densities(sample)).1,
        null_populations: straight.components.len(),
        distinct: has_modes(mixture),
        ..Trial::default()
    };
    if trial.gain <= margin || !trial.distinct {
        return Ok(trial);
    }
    let (columns, single) = (inputs::telling(context, mixture, &fewer[0])?, &fewer[0].components[0]);
    let own = Freed::new(context, mixture, &columns)?;
    if is_decided(&own.mixture) {
        return Ok(Trial { distinct: false, decided_by: deciding(context, mixture, &columns, own.followed)?, ..trial });
    }
    let mut inputs = columns.clone();
    // The null model may bend and spread along the trend, and along the very directions in which the components part.
    let trend = |own: &Component| sample.combine(own.terms.iter().copied());
    inputs.extend(Input::new(Vec::new(), trend(single)));
    for pair in mixture.components.windows(2) {
        let mut gap = trend(&pair[0]);
        axpy(&mut gap, -1.0, &trend(&pair[1]));
        inputs.extend(Input::new(Vec::new(), gap));
    }
    let (inliers, fits) = (own.mixture.inliers(), [&fewer[0], mixture]);
    let rescaled = rescale::towards_normal(sample, &inliers);
    // Whatever scale or curve the null model takes is open to the mixture too. Otherwise one that all subgroups share
    // would count against there being any.
    let mut scales = Vec::new();
    if let Some(Rescaled { sample, log_slopes }) = &rescaled {
        let (context, mut restated) = (Context { sample, ..context }, own.clone());
        axpy(&mut restated.log_densities, -1.0, log_slopes);
        restated.cost -= rescale::COST;
        scales.push((context, Vec::from_iter([restated].into_iter().chain(refitted(context, fits, &columns)?))));
    }
    scales.push((context, vec![own]));
    for size in BTreeSet::from([accepted, fewer.len()]) {
        let start = Freed::new(context, &fewer[size - 1], &columns)?;
        // Each further subgroup must earn the margin.
        let credit = start.cost - margin * (fewer.len() - size) as f64;
        for (context, mixtures) in &scales {
            let null = flexible::fit(*context, &start.mixture, &inliers, &inputs)?;
            let bent = null.bend.as_ref().map(|bend| bent(*context, fits, bend, &columns)).transpose()?.flatten();
            let gains = mixtures.iter().chain(&bent).map(|own| {
                let (raw, error) = difference(&own.log_densities, &null.log_densities);
                (raw - own.cost + credit + null.cost, error)
            });
            let (gain, gain_error) = gains.max_by(|a, b| a.0.total_cmp(&b.0)).expect("the mixture on trial");
            if gain < trial.gain {
                trial = Trial { gain, gain_error, null_populations: size, null_is_flexible: true, ..trial };
            }
            if trial.gain <= margin {
                return Ok(trial);
            }
        }
    }
    Ok(trial)
}

/// A mixture whose shares are as flexible as the null model's mean.
#[derive(Clone)]
struct Freed {
    mixture: Mixture,
    log_densities: Vec<f64>,
    /// The log likelihood that it is charged.
    cost: f64,
    /// The columns that its shares follow.
    followed: Vec<usize>,
}

impl Freed {
    fn new(context: Context, straight: &Mixture, columns: &[Input]) -> Result<Self> {
        let (mixture, cost, followed) = straight.with_free_shares(context, columns)?;
        let (log_densities, cost) = (mixture.log_densities(context.sample), cost + parameter_cost(context, straight));
        Ok(Self { mixture, log_densities, cost, followed })
    }
}

/// The mixture refitted around the null model's curve, and charged for it.
fn bent(context: Context, fits: [&Mixture; 2], bend: &(Vec<f64>, f64), columns: &[Input]) -> Result<Option<Freed>> {
    let mut sample = context.sample.clone();
    axpy(&mut sample.response, -1.0, &bend.0);
    let freed = refitted(Context { sample: &sample, ..context }, fits, columns)?;
    Ok(freed.map(|freed| Freed { cost: freed.cost + bend.1, ..freed }))
}

/// The second of `fits` refitted to another response, if it is still distinct and better than the first there.
fn refitted(context: Context, fits: [&Mixture; 2], columns: &[Input]) -> Result<Option<Freed>> {
    let [single, mixture] = fits.map(|fit| fit.clone().refined(context, FINAL));
    let (single, mixture) = (single?, mixture?);
    if mixture.score(context.sample) >= single.score(context.sample) || !has_modes(&mixture) {
        return Ok(None);
    }
    let freed = Freed::new(context, &mixture, columns)?;
    Ok((!is_decided(&freed.mixture)).then_some(freed))
}

/// Akaike's cost with the correction for small samples in each component, and the cost of choosing the columns.
fn parameter_cost(context: Context, mixture: &Mixture) -> f64 {
    let Context { sample, costs, .. } = context;
    let (rows, count) = (sample.rows() as f64, mixture.components.len());
    let variances = if mixture.separate_variances { count } else { 1 };
    let shared = mixture.groups() * sample.rough + variances + (count - 1) * (1 + mixture.gate_columns().count());
    let corrected = |own: &Component| {
        let parameters = (own.terms.len() - sample.rough) as f64 + shared as f64 * own.share;
        parameters * own.share * rows / (own.share * rows - parameters - 1.0).max(1.0)
    };
    let columns: BTreeSet<_> =
        mixture.components.iter().flat_map(|own| own.slopes(sample)).map(|term| term.0).collect();
    // A slope's cost in the score is log m for its value, and the rest for its column.
    let choices = columns.into_iter().map(|j| (costs[j] - rows.ln()).max(0.0)).sum::<f64>()
        + mixture.gate_columns().count() as f64 * (sample.width() as f64).ln();
    mixture.components.iter().map(corrected).sum::<f64>() + choices
}

/// Whether each component has members, and every two have a valley between them in some rows.
///
/// Two that have none are themselves one flexible population.
fn has_modes(mixture: &Mixture) -> bool {
    const POINTS: usize = 32;
    let has_valley = |[a, b]: [&Component; 2], row: usize| {
        let gap = a.residuals[row] - b.residuals[row];
        let part = |own: &Component, distance: f64| {
            let deviance = mixture.tails.deviance(distance * distance / own.variance);
            own.share / own.variance.sqrt() * (-0.5 * deviance).exp()
        };
        let step = gap / POINTS as f64;
        let density = |point: usize| part(a, point as f64 * step) + part(b, (POINTS - point) as f64 * step);
        let densities: [f64; POINTS + 1] = std::array::from_fn(density);
        densities.windows(2).skip_while(|pair| pair[1] >= pair[0]).any(|pair| pair[1] > pair[0])
    };
    let (components, rows) = (&mixture.components, mixture.components[0].residuals.len());
    let mut pairs = components.iter().enumerate().flat_map(|(k, a)| components[..k].iter().map(move |b| [a, b]));
    mixture.is_populated(LEAST_MEMBERS)
        && pairs.all(|pair| (0..rows).filter(|&row| has_valley(pair, row)).nth(LEAST_MEMBERS - 1).is_some())
}

/// The sum of the rows' differences, and its standard error, as in Vuong's test.
fn difference(own: &[f64], other: &[f64]) -> (f64, f64) {
    let mut differences: Vec<f64> = own.iter().zip(other).map(|(own, other)| own - other).collect();
    let (moments, rows) = (standardise(&mut differences), own.len() as f64);
    (rows * moments.mean, rows.sqrt() * moments.sd)
}

/// Of the columns that the shares have `followed`, those without which the component is no longer decided.
fn deciding(context: Context, mixture: &Mixture, columns: &[Input], followed: Vec<usize>) -> Result<Vec<usize>> {
    let mut blind = mixture.clone();
    blind.components.iter_mut().for_each(|own| own.gate.clear());
    let decides = |inputs: &[Input]| blind.with_free_shares(context, inputs).map(|freed| is_decided(&freed.0));
    let mut needed: Vec<Input> =
        columns.iter().filter(|input| input.columns.iter().all(|j| followed.contains(j))).cloned().collect();
    if needed.is_empty() || !decides(&needed)? {
        return Ok(followed);
    }
    for at in (0..needed.len()).rev() {
        let input = needed.remove(at);
        if needed.is_empty() || !decides(&needed)? {
            needed.insert(at, input);
        }
    }
    Ok(Vec::from_iter(BTreeSet::from_iter(needed.into_iter().flat_map(|input| input.columns))))
}

/// Whether the shares alone, without the response, all but tell some components' members from all the others'.
fn is_decided(mixture: &Mixture) -> bool {
    let is_open = |a: &Component, b: &Component| {
        // A row counts as far as its label is certain.
        let errors = |guess: &dyn Fn(usize) -> f64| -> f64 {
            let leads = a.posterior.iter().zip(&b.posterior).map(|(a, b)| a - b).enumerate();
            leads.filter(|&(row, lead)| guess(row) * lead <= 0.0).map(|(_, lead)| lead.abs()).sum()
        };
        errors(&|row| a.share_of(row) - b.share_of(row)) >= DECIDED * errors(&|_| 1.0).min(errors(&|_| -1.0))
    };
    let (mut linked, mut apart) = (vec![&mixture.components[0]], Vec::from_iter(&mixture.components[1..]));
    while let Some(own) = linked.pop() {
        linked.extend(apart.extract_if(.., |other| is_open(own, other)));
    }
    !apart.is_empty()
}
