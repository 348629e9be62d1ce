//! One gene's spike-and-slab regression on its likely neighbours, by mean-field variational Bayes.

use std::array::from_fn;

use faer::Mat;

use super::basis::{SlabVariances, TERMS, Terms};
use super::field::Field;
use super::kernels::inner_product;
use super::settings::{LEAST_CHECKED, NOISE_PRIOR, WEAK_SHARE};
use crate::error::Result;
use crate::numeric::linalg::symmetric_eigen;
use crate::numeric::special::{ln, sigmoid};

fn inner(a: &Terms, b: &Terms) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The coordinates in which one gene's regressors are orthogonal and their prior is standard normal.
///
/// D^½·H_jᵀH_j·D^½ = Q·diag(e)·Qᵀ and T = D^½·Q. Every regression that uses the gene shares them.
#[derive(Clone, Debug)]
pub struct Spectrum {
    /// e
    pub eigenvalues: Terms,
    /// T, by rows.
    pub rotation: [Terms; TERMS],
}

impl Spectrum {
    pub fn new(gram: [Terms; TERMS], variances: &SlabVariances) -> Result<Self> {
        let roots = variances.of_term.map(f64::sqrt);
        let (values, vectors) =
            symmetric_eigen(Mat::from_fn(TERMS, TERMS, |a, b| roots[a] * gram[a][b] * roots[b]).as_ref())?;
        Ok(Self {
            eigenvalues: from_fn(|l| values[l].max(0.0)),
            rotation: from_fn(|a| from_fn(|l| roots[a] * vectors[(a, l)])),
        })
    }
}

/// The posterior of a strength if its edge is present, in the coordinates of a [`Spectrum`].
struct Slab {
    /// Tᵀ·Hᵀ·(the residual without this edge)
    projection: Terms,
    /// μ
    mean: Terms,
    /// s
    variance: Terms,
}

impl Slab {
    /// Σ log s, the price of the edge's parameters.
    fn log_determinant(&self) -> f64 {
        self.variance.iter().product::<f64>().ln()
    }

    /// Σ μ²/s, the χ² that the edge explains.
    fn explained(&self) -> f64 {
        self.mean.iter().zip(&self.variance).map(|(mean, variance)| mean * mean / variance).sum()
    }

    fn log_bayes_factor(&self, inflation: f64) -> f64 {
        0.5 * (self.log_determinant() + self.explained() / inflation)
    }

    fn strength(&self, spectrum: &Spectrum) -> Terms {
        from_fn(|term| inner(&spectrum.rotation[term], &self.mean))
    }

    fn second_moments(&self, spectrum: &Spectrum) -> Terms {
        spectrum.rotation.map(|row| inner(&row, &self.mean).powi(2) + inner(&row.map(|t| t * t), &self.variance))
    }

    /// The log of the share of its Bayes factor that an edge keeps: less than all if it is far weaker than most.
    ///
    /// A normal slab is densest at zero, so in a large field it would credit flukes as the tiny edges that it expects.
    fn log_weakness_discount(&self, spectrum: &Spectrum) -> f64 {
        let typical: f64 = spectrum.rotation.iter().map(|row| inner(row, row)).sum();
        (self.second_moments(spectrum).iter().sum::<f64>() / (WEAK_SHARE * typical)).min(1.0).ln()
    }

    /// What the uncertainty of this edge adds to the expected residual sum of squares.
    fn excess_squares(&self, spectrum: &Spectrum, inclusion: f64) -> f64 {
        let variance = from_fn(|l| self.variance[l] + (1.0 - inclusion) * self.mean[l].powi(2));
        inclusion * inner(&spectrum.eigenvalues, &variance)
    }
}

/// A gene that a regression sweeps.
#[derive(Clone, Debug)]
pub struct Link {
    pub source: usize,
    /// c
    pub prior_log_odds: f64,
    /// κ
    inflation: f64,
    /// a
    pub inclusion: f64,
    /// The mean of the basis coefficients if the edge is present, T·μ.
    pub strength: Terms,
    /// Their second moments.
    pub second_moments: Terms,
}

impl Link {
    pub fn new(source: usize, prior_log_odds: f64) -> Self {
        let zeros = [0.0; TERMS];
        Self { source, prior_log_odds, inflation: 1.0, inclusion: 0.0, strength: zeros, second_moments: zeros }
    }

    /// θ
    pub fn coefficients(&self) -> Terms {
        self.strength.map(|strength| self.inclusion * strength)
    }
}

/// What every regression of a field reads.
#[derive(Clone, Copy)]
pub struct Regressions<'a> {
    pub field: &'a Field,
    pub spectra: &'a [Spectrum],
}

impl Regressions<'_> {
    fn slab(self, target: usize, link: &Link, residual: &[f32], precision: f64) -> Slab {
        let mut products = self.field.regressors(link.source).project(residual);
        let artefact = self.field.artefact(target, link.source);
        products.iter_mut().zip(self.field.basis_means).for_each(|(product, mean)| *product -= artefact * mean);
        if link.inclusion > 0.0 {
            let (gram, coefficients) = (self.field.gram(link.source), link.coefficients());
            products.iter_mut().zip(&gram).for_each(|(product, row)| *product += inner(row, &coefficients));
        }
        let Spectrum { eigenvalues, rotation } = &self.spectra[link.source];
        let projection: Terms = from_fn(|l| rotation.iter().zip(products).map(|(row, product)| row[l] * product).sum());
        let variance = eigenvalues.map(|eigenvalue| 1.0 / (1.0 + precision * eigenvalue));
        Slab { projection, mean: from_fn(|l| precision * variance[l] * projection[l]), variance }
    }

    /// κ along the edge's fitted strength.
    fn inflation(self, target: usize, link: &Link, slab: &Slab, residual: &[f32]) -> f64 {
        if slab.log_bayes_factor(1.0) < LEAST_CHECKED {
            return 1.0;
        }
        let strength = if link.inclusion > 0.0 { link.strength } else { slab.strength(&self.spectra[link.source]) };
        let overlap = self.field.regressors(link.source).overlap(&strength, residual, link.inclusion);
        self.field.inflation([target, link.source], &overlap)
    }
}

/// The regression of one gene.
#[derive(Clone, Debug)]
pub struct Node {
    pub gene: usize,
    pub links: Vec<Link>,
    /// The mean of the noise precision, ω.
    pub precision: f64,
}

impl Node {
    pub fn new(gene: usize) -> Self {
        Self { gene, links: Vec::new(), precision: 1.0 }
    }

    pub fn link(&self, source: usize) -> Option<&Link> {
        self.links.iter().find(|link| link.source == source)
    }

    pub fn write_residual(&self, field: &Field, residual: &mut [f32]) {
        residual.copy_from_slice(field.gene(self.gene));
        for link in self.links.iter().filter(|link| link.inclusion > 0.0) {
            field.regressors(link.source).subtract(&link.coefficients(), residual);
        }
    }

    /// Updates each link in turn and then the noise, keeping `residual` current.
    ///
    /// Unless it is told to `reweigh` the links' κ, and while those are one, this never lowers the ELBO.
    pub fn sweep(&mut self, regressions: Regressions, residual: &mut [f32], reweigh: bool) {
        let mut excess_squares = 0.0;
        for link in &mut self.links {
            let (spectrum, slab) =
                (&regressions.spectra[link.source], regressions.slab(self.gene, link, residual, self.precision));
            if reweigh {
                link.inflation = regressions.inflation(self.gene, link, &slab, residual);
            }
            let before = link.coefficients();
            link.inclusion = sigmoid(slab.log_bayes_factor(link.inflation) + link.prior_log_odds);
            link.strength = slab.strength(spectrum);
            link.second_moments = slab.second_moments(spectrum);
            let after = link.coefficients();
            regressions.field.regressors(link.source).subtract(&from_fn(|term| after[term] - before[term]), residual);
            excess_squares += slab.excess_squares(spectrum, link.inclusion);
        }
        let expected = f64::from(inner_product(residual, residual)) + excess_squares;
        self.precision = (regressions.field.degrees_of_freedom / 2.0 + NOISE_PRIOR) / (expected / 2.0 + NOISE_PRIOR);
    }

    /// The log Bayes factor of `source`, linked or not, and its strength if it is an edge.
    ///
    /// The noise is integrated out, so that an edge does not vouch for itself through the precision it has raised.
    pub fn weigh(&self, regressions: Regressions, source: usize, residual: &[f32]) -> (f64, Terms) {
        let unlinked = Link::new(source, 0.0);
        let (link, spectrum) = (self.link(source).unwrap_or(&unlinked), &regressions.spectra[source]);
        let slab = regressions.slab(self.gene, link, residual, self.precision);
        let fitted = slab.mean.map(|mean| link.inclusion * mean);
        let removed = 2.0 * inner(&fitted, &slab.projection)
            - inner(&spectrum.eigenvalues, &fitted.map(|value| value * value))
            - slab.excess_squares(spectrum, link.inclusion);
        let without_edge = regressions.field.degrees_of_freedom + self.precision * removed.max(0.0);
        let share = slab.explained() / (without_edge * regressions.inflation(self.gene, link, &slab, residual));
        let evidence = integrated_log_bayes_factor(slab.log_determinant(), share, regressions.field.degrees_of_freedom);
        (evidence + slab.log_weakness_discount(spectrum), slab.strength(spectrum))
    }
}

/// The log Bayes factor of an edge that explains `share` of the residual sum of squares.
#[inline(always)]
pub fn integrated_log_bayes_factor(log_determinant: f64, share: f64, degrees_of_freedom: f64) -> f64 {
    const LEAST_LEFT: f64 = 1e-6;
    0.5 * (log_determinant - degrees_of_freedom * ln((1.0 - share).max(LEAST_LEFT)))
}
