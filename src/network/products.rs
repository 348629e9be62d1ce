//! Sums of two genes' products, which add up over fields, and the test that they are more than their artefact.

use std::f64::consts::FRAC_1_SQRT_2;
use std::ops::AddAssign;

use faer::Mat;
use rayon::prelude::*;

use super::field::Field;
use super::kernels::lower_products;
use super::selection::pair_index;
use super::settings::{ARTEFACT_ERROR, SHORTFALL_ERROR};
use crate::error::Result;
use crate::numeric::special::erfcx;

#[derive(Clone, Copy, Debug, Default)]
pub struct Products {
    /// Σ ab
    pub cross: f32,
    /// What independent genes would have of it.
    pub artefact: f32,
    /// √(Σa²·Σb²) of each field. So the pooled estimate is the mean of the fields' correlations with these weights.
    pub weight: f32,
    /// The variance of `cross` from Σ a²b².
    pub observed: f32,
    /// Its variance and third cumulant if the genes were independent within each class.
    pub predicted: f32,
    pub third: f32,
}

impl AddAssign for Products {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.cross += other.cross;
        self.artefact += other.artefact;
        self.weight += other.weight;
        self.observed += other.observed;
        self.predicted += other.predicted;
        self.third += other.third;
    }
}

impl Products {
    pub fn excess(&self) -> f64 {
        f64::from(self.cross) - f64::from(self.artefact)
    }

    pub fn sampling_variance(&self) -> f64 {
        self.observed.max(self.predicted).into()
    }

    /// An artefact that is weaker than its pattern says must not pass for a pair of the opposite sign.
    pub fn artefact_variance(&self) -> f64 {
        let error = if self.excess() * f64::from(self.artefact) < 0.0 { SHORTFALL_ERROR } else { ARTEFACT_ERROR };
        (error * f64::from(self.artefact)).powi(2)
    }

    pub fn variance(&self) -> f64 {
        self.sampling_variance() + self.artefact_variance()
    }

    /// The correlation beyond the artefact; NaN if one of the genes never varies.
    pub fn estimate(&self) -> f64 {
        if self.weight > 0.0 { (self.excess() / f64::from(self.weight)).clamp(-1.0, 1.0) } else { f64::NAN }
    }

    /// A correlation r varies less than a covariance does, by (1 − r²)² to 1 + r².
    pub fn standard_error(&self) -> f64 {
        let squared = self.estimate().powi(2);
        let sampling = self.sampling_variance() * (1.0 - squared).powi(2) / (1.0 + squared);
        (sampling + self.artefact_variance()).sqrt() / f64::from(self.weight)
    }

    /// The variance under which the excess has the normal score that its quasi-likelihood ratio gives it.
    ///
    /// The products of rare genes are skewed: each cell in which they meet raises the observed variance with the sum.
    /// So the variance is taken to run linearly from its value without the excess to the observed one.
    pub fn null_variance(&self) -> f64 {
        let jump = f64::from(self.third) / f64::from(self.predicted).max(f64::MIN_POSITIVE);
        let without = (f64::from(self.observed) - jump * self.excess()).max(self.predicted.into());
        let null = (without + self.artefact_variance()).max(f64::MIN_POSITIVE);
        let growth = self.variance() / null - 1.0;
        if growth > 1e-4 { null * growth * growth / (2.0 * ((1.0 + growth) * growth.ln_1p() - growth)) } else { null }
    }

    /// The log of the two-sided p-value.
    pub fn log_p(&self) -> f64 {
        if self.weight > 0.0 { log_normal_tails(self.excess() / self.null_variance().sqrt()) } else { 0.0 }
    }
}

/// log P(|Z| > |z|)
pub fn log_normal_tails(z: f64) -> f64 {
    let z = z.abs().min(1e6);
    (erfcx(z * FRAC_1_SQRT_2).ln() - 0.5 * z * z).min(0.0)
}

/// The logs of Benjamini and Hochberg's q-values, among `tests` of which those not given have p = 1.
pub fn log_q_values(log_p: &[f32], tests: usize) -> Vec<f32> {
    let mut ranked: Vec<(f32, usize)> = log_p.iter().copied().zip(0..).collect();
    ranked.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut log_q, mut least) = (vec![0.0; log_p.len()], 0.0f32);
    for (rank, &(log_p, test)) in ranked.iter().enumerate().rev() {
        least = least.min(log_p + (tests as f32 / (rank + 1) as f32).ln());
        log_q[test] = least;
    }
    log_q
}

/// Adds the products of all pairs of a field's `values`, in slide units, to `sums`.
pub fn add_field(field: &Field, values: &[f32], sums: &mut [Products]) {
    let (genes, stride) = (field.genes, field.stride);
    let cross = lower_products(values, values, stride);
    let (mut squares, roots): (_, Vec<f32>) =
        (values.to_vec(), field.leverage_factors.iter().map(|x| x.sqrt()).collect());
    for column in squares.chunks_exact_mut(stride) {
        column.iter_mut().zip(&roots).for_each(|(value, root)| *value = value.powi(2) * root);
    }
    let observed = lower_products(&squares, &squares, stride);
    let [predicted, third] = field.class_moments(values).map(|moments: Mat<f32>| {
        let scaled = |gene| moments.col_as_slice(gene).iter().zip(&field.class_degrees_of_freedom);
        let flat: Vec<f32> = (0..genes).flat_map(scaled).map(|(sum, cells)| sum / cells.sqrt()).collect();
        lower_products(&flat, &flat, field.classes.len())
    });
    let norms: Vec<f32> = (0..genes).map(|gene| cross[(gene, gene)].sqrt()).collect();
    for a in 0..genes - 1 {
        let [cross, observed, predicted, third] =
            [&cross, &observed, &predicted, &third].map(|all| all.col_as_slice(a));
        for (b, pair) in (a + 1..genes).zip(pair_index(genes, a, a + 1)..) {
            let factor = field.autocorrelation_factor(a, b);
            sums[pair] += Products {
                cross: cross[b],
                artefact: field.artefacts.get(pair).copied().unwrap_or_default(),
                weight: norms[a] * norms[b],
                observed: factor * observed[b],
                predicted: factor * predicted[b],
                third: factor * third[b],
            };
        }
    }
}

/// The `length` sums to which every item adds. Items are shared out by the sums' size, never by the threads.
pub fn pooled<I: Send, T: Copy + Default + AddAssign + Send>(
    items: &mut [I],
    length: usize,
    add: impl Fn(&mut I, &mut [T]) -> Result<()> + Sync,
) -> Result<Vec<T>> {
    const MOST_SHARES: usize = 16;
    const MOST_BYTES: usize = 1 << 27;
    let shares = (MOST_BYTES / (length * size_of::<T>()).max(1)).clamp(1, MOST_SHARES);
    let of_share = |share: &mut [I]| {
        let mut sums = vec![T::default(); length];
        share.iter_mut().try_for_each(|item| add(item, &mut sums)).map(|()| sums)
    };
    let size = items.len().div_ceil(shares).max(1);
    let mut parts: Vec<Vec<T>> = items.par_chunks_mut(size).map(of_share).collect::<Result<_>>()?;
    let mut total = parts.pop().unwrap_or_else(|| vec![T::default(); length]);
    for part in parts {
        total.iter_mut().zip(part).for_each(|(total, sum)| *total += sum);
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meetings_of_rare_genes_score_as_poisson_counts_do() {
        let sums = Products { cross: 20.0, artefact: 0.0, weight: 1e3, observed: 30.0, predicted: 10.0, third: 10.0 };
        let deviance = 2.0 * (30.0 * 3f64.ln() - 20.0);
        assert!((sums.excess().powi(2) / sums.null_variance() - deviance).abs() < 1e-6);
    }

    #[test]
    fn q_values_step_up() {
        let log_q = log_q_values(&[0.04f32, 0.01, 0.03, 0.5].map(f32::ln), 5);
        for (ours, expected) in log_q.iter().zip([0.2 / 3.0, 0.05, 0.2 / 3.0, 0.625]) {
            assert!((ours.exp() - expected).abs() < 1e-6);
        }
    }
}
