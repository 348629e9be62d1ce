//! Taking the other genes out of each gene, so that the pairs that are left are direct.
//!
//! A gene's regressors are chosen once, from the whole tissue. Their coefficients are fitted in each cell type
//! (`type_slopes`) and each field, since a chain that holds in only some would otherwise link its ends.

use faer::Mat;
use rayon::prelude::*;

use crate::error::Result;
use crate::network::artefacts::counting_noise;
use crate::network::basis::Terms;
use crate::network::field::Field;
use crate::network::graph::Graph;
use crate::network::kernels::{Aligned, add_scaled, inner_product, lower_products};
use crate::network::products::Products;
use crate::network::selection::{all_pairs, pair_index};
use crate::network::settings::{COLLINEARITY_RIDGE, MOST_NOISE_SHARE, MOST_REGRESSORS, TISSUE_WEIGHT};
use crate::numeric::linalg::{Cholesky, column_mut};
use crate::numeric::simd::axpy;
use crate::runtime::Monitor;

/// Genes and their coefficients, in slide units.
type Coefficients = Vec<(usize, f32)>;

/// One gene's regression in the pooled tissue.
pub struct TissueRegression {
    pub coefficients: Coefficients,
    /// For each of those, what each cell type adds to it. Empty if there is one type.
    pub by_type: Vec<Vec<f32>>,
    /// Of what it leaves, the variance due to counting over the rest.
    pub noise_odds: f64,
    /// The share of the gene's whole variance that is not due to counting.
    pub reliability: f64,
}

/// Forward selection for every gene, on the pooled products less their artefacts.
pub fn select(fields: &[Field], products: &[Products], monitor: &Monitor) -> Result<Vec<TissueRegression>> {
    let (genes, cells) = (fields[0].genes, fields.iter().map(|field| field.degrees_of_freedom).sum::<f64>());
    let (mut squares, mut noise) = (vec![0.0; genes], vec![0.0; genes]);
    for field in fields {
        for (gene, counted) in counting_noise(field).enumerate() {
            squares[gene] +=
                (1.0 + COLLINEARITY_RIDGE) * field.degrees_of_freedom * f64::from(field.scales[gene]).powi(2);
            noise[gene] += counted;
        }
    }
    let covariances = |a: usize| -> Vec<f64> {
        (0..genes).map(|b| if a == b { squares[a] } else { products[pair_index(genes, a, b)].excess() }).collect()
    };
    // The risk inflation criterion: chance takes less than one gene past it.
    let (threshold, most) = (2.0 * (genes as f64).ln(), MOST_REGRESSORS.min(cells as usize / 10));
    let regress = |a: usize| {
        monitor.check()?;
        let (mut cross, mut left) = (covariances(a), squares.clone());
        let (mut chosen, mut factor): (Vec<usize>, Vec<Vec<f64>>) = (Vec::new(), Vec::new());
        while chosen.len() < most {
            let score = |b: usize| {
                let variance = products[pair_index(genes, a, b)].null_variance();
                cross[b].powi(2) / (variance * left[a] / squares[a] * left[b] / squares[b])
            };
            // The artefacts are estimates, so the corrected matrix need not be positive definite.
            let eligible = |&b: &usize| b != a && !chosen.contains(&b) && cross[b].powi(2) < left[a] * left[b];
            let best = (0..genes).filter(eligible).map(|b| (score(b), b)).max_by(|x, y| x.0.total_cmp(&y.0));
            let Some((_, next)) = best.filter(|best| best.0 > threshold) else { break };
            let mut column = covariances(next);
            factor.iter().for_each(|earlier| axpy(&mut column, -earlier[next], earlier));
            let pivot = left[next].sqrt();
            column.iter_mut().for_each(|value| *value /= pivot);
            axpy(&mut cross, -column[a], &column);
            left.iter_mut().zip(&column).for_each(|(left, value)| *left -= value * value);
            chosen.push(next);
            factor.push(column);
        }
        let mut slopes = vec![0.0; chosen.len()];
        for (step, column) in factor.iter().enumerate().rev() {
            let later: f64 = (step + 1..chosen.len()).map(|later| column[chosen[later]] * slopes[later]).sum();
            slopes[step] = (column[a] - later) / column[chosen[step]];
        }
        let share = (noise[a] / left[a].max(f64::MIN_POSITIVE)).min(MOST_NOISE_SHARE);
        let coefficients = chosen.into_iter().zip(slopes).map(|(gene, slope)| (gene, slope as f32)).collect();
        let reliability = if squares[a] > noise[a] { 1.0 - noise[a] / squares[a] } else { 0.0 };
        Ok(TissueRegression { coefficients, by_type: Vec::new(), noise_odds: share / (1.0 - share), reliability })
    };
    (0..genes).into_par_iter().map(regress).collect()
}

/// A field in which every gene is regressed on its neighbours in the tissue and its links in the field.
pub struct Conditioned<'a> {
    pub graph: Graph,
    tissue: &'a [TissueRegression],
    /// For each gene's likely links, the share of its shape that the cell types do not account for.
    shape_shares: Vec<Vec<f64>>,
    coefficients: Vec<Coefficients>,
    /// What the artefacts add to each residual's sum of squares.
    pub own_artefacts: Vec<f32>,
}

impl<'a> Conditioned<'a> {
    /// Fits the regressions, and replaces the field's artefacts by those of their residuals.
    pub fn new(mut graph: Graph, tissue: &'a [TissueRegression], monitor: &Monitor) -> Result<Self> {
        let field = &graph.field;
        let (genes, stride, values) = (field.genes, field.stride, field.in_slide_units());
        let mut artefacts = Mat::zeros(genes, genes);
        for ([a, b], &artefact) in all_pairs(genes).zip(&field.artefacts) {
            (artefacts[(a, b)], artefacts[(b, a)]) = (artefact, artefact);
        }
        let gram = lower_products(&values, &values, stride) - &artefacts;
        let column = |gene: usize| &values[gene * stride..][..stride];
        let regress = |a: usize| {
            monitor.check()?;
            let mut terms = tissue[a].coefficients.clone();
            let mut response = column(a).to_vec();
            let mut shares: Vec<f64> = Vec::new();
            tissue[a].add_type_effects(field, |_| true, -1.0, &mut response);
            for link in graph.likely_links(a) {
                let mut shape = vec![0.0; stride];
                add_shape(field, a, link.source, &link.coefficients(), 1.0, &mut shape);
                let left = inner_product(&response, &shape) / inner_product(&shape, &shape).max(f32::MIN_POSITIVE);
                let share = if tissue[a].by_type.is_empty() { 1.0 } else { left.clamp(0.0, 1.0) };
                add_scaled(&mut response, -share, &shape);
                shares.push(share.into());
                if terms.iter().all(|term| term.0 != link.source) {
                    terms.push((link.source, 0.0));
                }
            }
            terms.retain(|term| field.scales[a] > 0.0 && field.scales[term.0] > 0.0);
            let entry = |j: usize, k: usize| {
                let sum = f64::from(gram[(terms[j].0.max(terms[k].0), terms[j].0.min(terms[k].0))]);
                if j == k { (1.0 + COLLINEARITY_RIDGE) * sum + TISSUE_WEIGHT } else { sum }
            };
            let right = |&(gene, prior): &(usize, f32)| {
                f64::from(inner_product(&response, column(gene)) - artefacts[(gene, a)])
                    + TISSUE_WEIGHT * f64::from(prior)
            };
            let mut slopes: Vec<f64> = terms.iter().map(right).collect();
            // Where the artefacts leave the matrix indefinite, the tissue's coefficients stand.
            if !terms.is_empty()
                && let Ok(factor) = Cholesky::new(Mat::from_fn(terms.len(), terms.len(), entry).as_ref())
            {
                factor.solve(column_mut(&mut slopes));
                terms.iter_mut().zip(slopes).for_each(|(term, slope)| term.1 = slope as f32);
            }
            Ok((terms, shares))
        };
        let (coefficients, shape_shares): (Vec<Coefficients>, Vec<Vec<f64>>) =
            (0..genes).into_par_iter().map(regress).collect::<Result<_>>()?;
        let of_residuals = |matrix: &Mat<f32>| {
            let mut result = matrix.clone();
            for (a, terms) in coefficients.iter().enumerate() {
                terms
                    .iter()
                    .for_each(|&(b, slope)| add_scaled(result.col_as_slice_mut(a), -slope, matrix.col_as_slice(b)));
            }
            result
        };
        let artefacts = of_residuals(&of_residuals(&artefacts).transpose().to_owned());
        graph.field.artefacts.iter_mut().zip(all_pairs(genes)).for_each(|(sum, [a, b])| *sum = artefacts[(b, a)]);
        Ok(Self {
            graph,
            tissue,
            shape_shares,
            coefficients,
            own_artefacts: (0..genes).map(|gene| artefacts[(gene, gene)]).collect(),
        })
    }

    /// The genes' residuals, one after another, in slide units.
    pub fn residuals(&self) -> Aligned {
        let field = &self.graph.field;
        let mut residuals = field.in_slide_units();
        for (a, residual) in residuals.chunks_exact_mut(field.stride).enumerate() {
            if field.scales[a] == 0.0 {
                continue;
            }
            self.tissue[a].add_type_effects(field, |_| true, -1.0, residual);
            for (link, share) in self.graph.likely_links(a).zip(&self.shape_shares[a]) {
                add_shape(field, a, link.source, &link.coefficients(), -share, residual);
            }
            for &(b, slope) in &self.coefficients[a] {
                add_scaled(residual, -slope * field.scales[b], field.gene(b));
            }
        }
        residuals
    }

    /// What the cell types' own slopes took out of each gene; `None` if there is one type.
    pub fn type_effects(&self) -> Option<Aligned> {
        let field = &self.graph.field;
        self.tissue.iter().any(|regression| !regression.by_type.is_empty()).then(|| {
            let mut effects = Aligned::zeros(field.values.len());
            for (regression, effect) in self.tissue.iter().zip(effects.chunks_exact_mut(field.stride)) {
                regression.add_type_effects(field, |_| true, 1.0, effect);
            }
            effects
        })
    }

    /// The `residual` of `target` as it would be if the types shared their slopes on all genes but `source`.
    pub fn with_one_slope(&self, [target, source]: [usize; 2], residual: &[f32], effects: &[f32]) -> Vec<f32> {
        let (field, mut values) = (&self.graph.field, residual.to_vec());
        add_scaled(&mut values, 1.0, &effects[target * field.stride..][..field.stride]);
        self.tissue[target].add_type_effects(field, |gene| gene == source, -1.0, &mut values);
        values
    }

    /// Gives the residual of `target` back what varied in the effect of `source`, and returns the mean coefficient.
    pub fn restore_shape(&self, target: usize, source: usize, residual: &mut [f32]) -> f32 {
        self.tissue[target].add_type_effects(&self.graph.field, |gene| gene == source, 1.0, residual);
        let mut links = self.graph.likely_links(target).zip(&self.shape_shares[target]);
        if let Some((link, &share)) = links.find(|(link, _)| link.source == source) {
            add_shape(&self.graph.field, target, source, &link.coefficients(), share, residual);
        }
        self.coefficients[target].iter().find(|term| term.0 == source).map_or(0.0, |term| term.1)
    }
}

/// Adds a `multiple` of the effect of a link, less that of its mean strength, to the target's `values` in slide units.
fn add_shape(field: &Field, target: usize, source: usize, coefficients: &Terms, multiple: f64, values: &mut [f32]) {
    let negated = coefficients.map(|term| -multiple * f64::from(field.scales[target]) * term);
    field.regressors(source).subtract(&negated, values);
    let mean: f64 = negated.iter().zip(field.basis_means).map(|(term, mean)| term * mean).sum();
    add_scaled(values, mean as f32, field.gene(source));
}
