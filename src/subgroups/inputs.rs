//! What the splines are given: the few columns and categories, out of all, that may explain a mixture away.

use std::collections::HashMap;

use faer::Mat;
use rayon::prelude::*;

use super::mixture::{Context, Mixture};
use super::sample::{Sample, leading};
use super::settings::{FOLDS, LEAST_MEMBERS, SCREENED_COLUMNS, SPLINE_COLUMNS};
use super::spline::Input;
use crate::error::Result;
use crate::numeric::gram::weighted_products;
use crate::numeric::held_out::folds;
use crate::numeric::simd::{dot, vectorized};
use crate::numeric::standardise::standardise;

/// Those that best predict the components of `mixture`, and the residuals of one regression and their size.
pub fn telling(context: Context, mixture: &Mixture, single: &Mixture) -> Result<Vec<Input>> {
    let (sample, fit) = (context.sample, &single.components[0]);
    let bounded: Vec<f64> = fit.residuals.iter().map(|residual| (residual / fit.variance.sqrt()).tanh()).collect();
    let mut targets = vec![bounded.iter().map(|residual| residual.abs()).collect(), bounded];
    targets.extend(mixture.components[1..].iter().map(|own| own.posterior.clone()));
    targets.iter_mut().for_each(|target| _ = standardise(target));

    let (evidence, mut in_use) = (evidence(context, &targets)?, vec![false; sample.width()]);
    let terms = mixture.components.iter().chain([fit]).flat_map(|own| own.terms.iter().chain(&own.gate));
    terms.for_each(|term| in_use[term.0] = true);
    let best = |used: bool| {
        leading(sample.features().filter(|&j| in_use[j] == used).map(|j| (j, evidence[j])), SPLINE_COLUMNS)
    };
    let columns: Vec<usize> = [true, false].into_iter().flat_map(best).collect();
    let categories = categories(sample);
    let by_level = targets.iter().filter_map(|target| by_level(sample, &categories, &columns, target));
    // The mixture has paid for picking the columns in use.
    let rivals = |j: usize| if in_use[j] { 1 } else { sample.width() / SPLINE_COLUMNS };
    let input = |&j: &usize| Some(Input::new(vec![j], sample.column(j).into())?.best_of(rivals(j)));
    Ok(columns.iter().filter_map(input).chain(by_level).collect())
}

/// The best prediction of `target` by each level's own mean, or its own slope of one of `columns`, if any earns its cost.
fn by_level(sample: &Sample, categories: &[Category], columns: &[usize], target: &[f64]) -> Option<Input> {
    let best_with = |&j: &usize| {
        let fits = categories.iter().map(|category| (category.gain(target, sample.column(j)), category, j));
        fits.filter(|fit| fit.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0))
    };
    let candidates = [columns, &[sample.rough]].concat();
    let (_, category, j) = candidates.par_iter().filter_map(best_with).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let columns = category.columns.iter().copied().chain((j != sample.rough).then_some(j));
    Some(Input::new(columns.collect(), category.held_out_fit(target, sample.column(j)))?.best_of(categories.len()))
}

/// For each column, the largest correlation of a target with it, its square, or its product with another.
fn evidence(context: Context, targets: &[Vec<f64>]) -> Result<Vec<f64>> {
    let sample = context.sample;
    let (mut evidence, ones) = (vec![0.0_f64; sample.width()], vec![1.0; sample.rows()]);
    let squared = |j: usize| Vec::from_iter(sample.column(j).iter().map(|z| z * z));
    // Without their own spread the products of rare indicators and of long-tailed columns would crowd out the rest.
    let relative = |product: f64, squares: f64| product * product / squares.max(sample.rows() as f64);
    for j in sample.features() {
        let square = squared(j);
        for values in [sample.column(j), &square] {
            let largest = targets.iter().map(|target| dot(target, values).abs()).fold(0.0, f64::max);
            evidence[j] = evidence[j].max(relative(largest, dot(values, values)));
        }
    }
    let mut paired = leading(sample.features().map(|j| (j, evidence[j])), SCREENED_COLUMNS);
    if paired.len() < sample.features().count() {
        // Two columns that decide the component together need show nothing alone.
        for posterior in &targets[2..] {
            paired.extend(pairs_by_sign(context, posterior)?);
        }
    }
    let (squares, mut spreads) =
        (Vec::from_iter(paired.iter().map(|&j| squared(j))), Mat::zeros(paired.len(), paired.len()));
    weighted_products(&Vec::from_iter(squares.iter().map(Vec::as_slice)), &ones, |a, b, sum| spreads[(a, b)] = sum);
    for target in targets {
        weighted_products(&sample.columns(paired.iter().copied()), target, |a, b, product| {
            let own = relative(product, spreads[(a, b)]);
            [paired[a], paired[b]].into_iter().for_each(|j| evidence[j] = evidence[j].max(own));
        });
    }
    Ok(evidence)
}

/// Of all pairs of columns, the few whose signs agree most unequally at the two ends of `target`.
///
/// A bit for each of 128 rows at either end makes a pair cost four instructions, and shows any strong interaction.
fn pairs_by_sign(context: Context, target: &[f64]) -> Result<Vec<usize>> {
    let (sample, count) = (context.sample, (target.len() / 2).min(u128::BITS as usize));
    let ends = [1.0, -1.0].map(|side| leading(target.iter().map(|value| side * value).enumerate(), count));
    let pack = |j: usize, rows: &[usize]| {
        rows.iter().fold(0, |bits, &row| bits << 1 | u128::from(sample.column(j)[row] > 0.0))
    };
    let columns: Vec<usize> = sample.features().collect();
    let signs: Vec<[u128; 2]> = columns.par_iter().map(|&j| [pack(j, &ends[0]), pack(j, &ends[1])]).collect();
    let best_partner = |a: usize| {
        context.monitor.check()?;
        let [upper, lower] = signs[a];
        Ok(vectorized(
            #[inline(always)]
            || {
                let mut best = (0, a);
                for (b, other) in signs[..a].iter().enumerate() {
                    let contrast = (upper ^ other[0]).count_ones().abs_diff((lower ^ other[1]).count_ones());
                    if contrast > best.0 {
                        best = (contrast, b);
                    }
                }
                best
            },
        ))
    };
    let partners = (0..signs.len()).into_par_iter().map(best_partner).collect::<Result<Vec<_>>>()?;
    let best = leading(partners.iter().map(|found| f64::from(found.0)).enumerate(), SPLINE_COLUMNS);
    Ok(best.into_iter().flat_map(|a| [columns[a], columns[partners[a].1]]).collect())
}

/// Levels that may each have too few rows to earn a term, and yet together decide the component.
struct Category {
    columns: Vec<usize>,
    /// Each row's level, and how many there are.
    codes: Vec<u16>,
    levels: usize,
}

/// Each column of few distinct values, and each run of indicators that exclude each other, as a text column's do.
fn categories(sample: &Sample) -> Vec<Category> {
    let mut found: Vec<Category> = Vec::new();
    let mut is_run = false;
    for j in sample.features() {
        let column = sample.column(j);
        let Some(mut next) = Category::of(j, column) else {
            is_run = false;
            continue;
        };
        let is_indicator = next.levels <= 2;
        if is_indicator {
            next.codes = column.iter().map(|&value| u16::from(value > 0.0)).collect();
        }
        match found.last_mut().filter(|run| is_run && is_indicator && run.excludes(&next)) {
            Some(run) => run.absorb(&next),
            None => found.push(Category { levels: next.levels.max(2), ..next }),
        }
        is_run = is_indicator;
    }
    // A spline fits the three levels of a genotype as it is.
    found.retain(|category| category.levels > 3);
    found
}

impl Category {
    /// `None` unless a level has half of [`LEAST_MEMBERS`] rows on average.
    fn of(position: usize, column: &[f64]) -> Option<Self> {
        let (most, mut levels) = ((2 * column.len() / LEAST_MEMBERS).min(u16::MAX.into()), HashMap::new());
        let code = |value: &f64| {
            let next = levels.len();
            (next <= most).then(|| *levels.entry(value.to_bits()).or_insert(next as u16))
        };
        let codes = column.iter().map(code).collect::<Option<_>>()?;
        Some(Self { columns: vec![position], codes, levels: levels.len() })
    }

    fn excludes(&self, indicator: &Self) -> bool {
        self.levels < u16::MAX.into() && self.codes.iter().zip(&indicator.codes).all(|(&a, &b)| a == 0 || b == 0)
    }

    fn absorb(&mut self, indicator: &Self) {
        self.codes.iter_mut().zip(&indicator.codes).for_each(|(code, &flag)| *code += flag * self.levels as u16);
        self.columns.extend(&indicator.columns);
        self.levels += 1;
    }

    /// Each level's inner products of `column` with `target` and with itself, over the rows that are `kept`.
    fn totals(&self, target: &[f64], column: &[f64], kept: impl Fn(usize) -> bool) -> Vec<(f64, f64)> {
        // One row's worth of shrinkage.
        let mut totals = vec![(0.0, 1.0); self.levels];
        for row in (0..target.len()).filter(|&row| kept(row)) {
            let total = &mut totals[usize::from(self.codes[row])];
            *total = (total.0 + column[row] * target[row], total.1 + column[row] * column[row]);
        }
        totals
    }

    /// What the levels' own slopes explain of a standardised target beyond a common one, less Akaike's cost.
    fn gain(&self, target: &[f64], column: &[f64]) -> f64 {
        let totals = self.totals(target, column, |_| true);
        let common = totals.iter().fold((0.0, 0.0), |all, own| (all.0 + own.0, all.1 + own.1));
        let explained = |(product, squares): (f64, f64)| product * product / squares - 2.0 * f64::from(squares > 1.0);
        totals.into_iter().map(explained).sum::<f64>() - explained(common)
    }

    /// Each row's fit by its level's slope in the other folds, so that no row predicts itself and levels need no cost.
    fn held_out_fit(&self, target: &[f64], column: &[f64]) -> Vec<f64> {
        let folds = folds(target.len(), FOLDS, 0);
        let others: Vec<_> = (0..FOLDS).map(|fold| self.totals(target, column, |row| folds[row] != fold)).collect();
        let totals = folds.iter().zip(&self.codes).map(|(&fold, &code)| others[fold][usize::from(code)]);
        totals.zip(column).map(|((product, squares), value)| value * product / squares).collect()
    }
}
