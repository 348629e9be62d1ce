//! Genotypes as a matrix: copies of allele 1, with the variant's mean in place of a missing call.

use faer::Mat;

use super::rounded::Rounded;
use super::{Block, Estimate, Matrix, Moments, Probe, blocks};
use crate::error::Result;
use crate::genotypes::{Dosages, Field, Source, Summary, Sweep};
use crate::numeric::simd::{axpy, dot, vectorized};
use crate::runtime::Monitor;

pub struct Genotypes<'a> {
    pub source: Source<'a>,
    pub summaries: Vec<Summary>,
    moments: Vec<Moments>,
}

impl<'a> Source<'a> {
    /// The genotypes as a matrix, for more than one pass.
    pub fn open(self, monitor: &Monitor) -> Result<Genotypes<'a>> {
        let source = if let Self::Calls(calls) = self { Self::Calls(calls.compacted(monitor)?) } else { self };
        let (summaries, rows) = (source.summaries(monitor)?, source.samples() as f64);
        let moments = summaries.iter().map(|summary| Moments::new(summary.mean, summary.squares / rows)).collect();
        Ok(Genotypes { source, summaries, moments })
    }
}

impl Genotypes<'_> {
    /// In single precision, whose error the Cauchy-Schwarz inequality bounds.
    fn probe_dosages<'b>(&'b self, dosages: &'b Dosages, vector: &[f64]) -> Probe<'b> {
        let norm = dot(vector, vector).sqrt();
        let weights = dosages.by_stored_sample(vector, if norm > 0.0 { norm.recip() } else { 0.0 });
        let rounding = f64::from(f32::EPSILON) * norm * (vector.len() as f64).sqrt();
        Box::new(move |columns, estimates| {
            vectorized(
                #[inline(always)]
                || {
                    for &column in columns {
                        let (mean, inverse_sd) = (self.moments[column].mean, self.moments[column].inverse_sd());
                        let value = dosages.centred_product(column, mean, &weights) * norm * inverse_sd;
                        let error = rounding * (Dosages::ROUNDINGS as f64 + mean * inverse_sd);
                        estimates.push(Estimate { value, error });
                    }
                },
            )
        })
    }

    /// The places in `columns` of the variants with missing calls, and those variants.
    fn with_gaps(&self, columns: &[usize]) -> (Vec<usize>, Vec<usize>) {
        columns.iter().copied().enumerate().filter(|&(_, column)| self.summaries[column].missing > 0).unzip()
    }
}

impl Matrix for Genotypes<'_> {
    fn rows(&self) -> usize {
        self.source.samples()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn imputed(&self) -> u64 {
        self.summaries.iter().map(|summary| u64::from(summary.missing)).sum()
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        for (&column, target) in columns.iter().zip(targets) {
            let moments = self.moments[column];
            self.source.decode(column, moments.mean, moments.inverse_sd(), 0.0, target);
        }
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let calls = match &self.source {
            Source::Calls(calls) => calls,
            Source::Dosages(dosages) => return self.probe_dosages(dosages, vector),
        };
        let rounded = Rounded::new(vector);
        let sweep = Sweep::new(calls, &rounded.values);
        Box::new(move |columns, estimates| {
            vectorized(
                #[inline(always)]
                || {
                    for &column in columns {
                        let (others, missing) = sweep.products(column, self.summaries[column].missing > 0);
                        let moments = self.moments[column];
                        let centred = (2.0 - moments.mean) * (rounded.total - missing) - others;
                        let value = centred * rounded.step * moments.inverse_sd();
                        estimates.push(Estimate { value, error: rounded.error });
                    }
                },
            )
        })
    }

    fn transpose_times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let Source::Calls(calls) = &self.source else {
            return blocks::transpose_times(self, columns, block.vectors, monitor);
        };
        let digits = calls.digits_by_sample(block.vectors, &block.digits());
        let mut products = calls.sum_over_samples(columns, Field::Copies, &digits, monitor)?;
        let (places, gapped) = self.with_gaps(columns);
        let at_gaps = calls.sum_over_samples(&gapped, Field::Missing, &digits, monitor)?;
        let means: Vec<f64> = columns.iter().map(|&column| self.moments[column].mean).collect();
        for (k, total) in digits.totals().into_iter().enumerate() {
            let products = products.col_as_slice_mut(k);
            for ((&place, &column), sum) in places.iter().zip(&gapped).zip(at_gaps.col_as_slice(k)) {
                products[place] += self.moments[column].mean * sum;
            }
            axpy(products, -total, &means);
        }
        Ok(blocks::rescaled(products.as_ref(), columns, &self.moments))
    }

    fn times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let Source::Calls(calls) = &self.source else { return blocks::times(self, columns, block.vectors, monitor) };
        let (digits, width, moments) = (block.digits(), block.vectors.ncols(), |j: usize| self.moments[columns[j]]);
        let slopes = blocks::rescaled(block.vectors, columns, &self.moments);
        let mut sums = calls.sum_over_variants(columns, Field::Copies, slopes.as_ref(), &digits, monitor)?;
        let (places, gapped) = self.with_gaps(columns);
        if !gapped.is_empty() {
            let fills = Mat::from_fn(places.len(), width, |j, k| slopes[(places[j], k)] * moments(places[j]).mean);
            sums += calls.sum_over_variants(&gapped, Field::Missing, fills.as_ref(), &digits, monitor)?;
        }
        // Centring the sums, and not the slopes, takes their rounding into account.
        for k in 0..width {
            let mean = crate::numeric::stats::mean(sums.col_as_slice(k));
            sums.col_as_slice_mut(k).iter_mut().for_each(|sum| *sum -= mean);
        }
        Ok(sums)
    }
}
