//! Tied responses, spread over the intervals that they stand for, so that a heap earns no density.
//!
//! A row's place in its heap is drawn from one regression of the normal scores, as in a Gaussian copula. Rounding,
//! scores, counts and detection limits then leave one population looking like one.

use std::ops::Range;

use rand::RngExt;

use super::mixture::{Context, Effort, Mixture};
use super::noise::Tails;
use super::sample::Sample;
use super::settings::TIE_ROUNDS;
use crate::error::Result;
use crate::numeric::random::Generator;
use crate::numeric::special::{normal_pdf_cdf, normal_quantile};

/// Smaller steps in a response of unit spread are the rounding error of equal values.
pub const ROUNDING: f64 = 1e-9;

/// The responses in ascending order.
struct Sorted(Vec<f64>);

impl Sorted {
    /// Values that differ by rounding error, also by way of others, become equal.
    fn new(mut values: Vec<f64>) -> Self {
        values.chunk_by_mut(|a, b| b - a <= ROUNDING).for_each(|heap| heap.fill(heap[0]));
        Self(values)
    }

    /// The normal score of the point with this many rows below it.
    fn score(&self, below: f64) -> f64 {
        normal_quantile(below / self.0.len() as f64)
    }

    fn heap_at(&self, rank: usize) -> Range<usize> {
        let value = self.0[rank];
        self.0.partition_point(|&other| other < value)..self.0.partition_point(|&other| other <= value)
    }

    /// A heap's typical normal score, and its value.
    fn centre(&self, heap: Range<usize>) -> (f64, f64) {
        let [low, high] = [heap.start, heap.end].map(|below| self.score(below as f64));
        let middle = if (low + high).is_finite() {
            0.5 * (low + high)
        } else {
            self.score(0.5 * (heap.start + heap.end) as f64)
        };
        (middle, if heap.len() > 1 { self.place(&heap) } else { self.0[heap.start] })
    }

    /// The value at which a heap is taken to stand.
    ///
    /// What was written for "beyond the limit", be it zero, half the limit or the limit, says nothing. So a heap at an
    /// end of the range stands no further from the next value than that does from the one after.
    fn place(&self, heap: &Range<usize>) -> f64 {
        let (values, last) = (&self.0, self.0.len() - 1);
        let (next, after) = match (heap.start, heap.end) {
            (0, end) if end <= last => (end, Some(self.heap_at(end).end).filter(|&after| after <= last)),
            (start @ 1.., end) if end > last => (start - 1, self.heap_at(start - 1).start.checked_sub(1)),
            (start, _) => return values[start],
        };
        let step = after.map_or(f64::INFINITY, |after| (values[after] - values[next]).abs());
        values[heap.start].clamp(values[next] - step, values[next] + step)
    }

    /// The offset and slope that turn a heap's normal scores into responses.
    fn line(&self, heap: &Range<usize>) -> (f64, f64) {
        let (values, last, near) = (&self.0, self.0.len() - 1, self.0.len().isqrt());
        let edge = |below: usize| {
            let next = values[if heap.start == 0 { below } else { below - 1 }];
            (self.score(below as f64), 0.5 * (self.place(heap) + next))
        };
        let at = |rank: usize| self.centre(self.heap_at(rank.min(last)));
        let (through, from, to) = match (heap.start, heap.end) {
            // At an end of the range it is a limit, and the scale of the nearest √m rows goes on beyond it.
            (0, end) => (edge(end), edge(end), at(end + near)),
            (start, end) if end > last => (edge(start), edge(start), at((start - 1).saturating_sub(near))),
            // Elsewhere its scale is that of as many rows again on either side, so a spike reaches past its neighbours.
            (start, end) => (at(start), at(start.saturating_sub(heap.len())), at(end - 1 + heap.len())),
        };
        let slope = (to.1 - from.1) / (to.0 - from.0);
        (through.1 - slope * through.0, slope)
    }
}

/// The sample with its ties spread by stochastic EM, or `None` if it has none.
pub fn spread(context: Context, generator: &mut Generator) -> Result<Option<Sample>> {
    let mut response = context.sample.response.clone();
    let mut order: Vec<usize> = (0..response.len()).collect();
    order.sort_by(|&a, &b| response[a].total_cmp(&response[b]));
    let sorted = Sorted::new(order.iter().map(|&row| response[row]).collect());
    let ranks =
        sorted.0.chunk_by(|a, b| a == b).scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end));
    let (heaps, mut scores) = (ranks.collect::<Vec<_>>(), vec![0.0; order.len()]);
    if heaps.len() == 1 || heaps.len() == order.len() {
        return Ok(None);
    }
    for heap in &heaps {
        order[heap.clone()].iter().for_each(|&row| scores[row] = sorted.score(0.5 * (heap.start + heap.end) as f64));
    }
    let (mut sample, tied) = (context.sample.clone(), || heaps.iter().filter(|heap| heap.len() > 1));
    sample.set_response(scores.clone());
    let mut single = Mixture::empty(&sample, Tails::Normal);
    for _ in 0..TIE_ROUNDS {
        single = single.refined(Context { sample: &sample, ..context }, Effort { iterations: 1, tolerance: 0.0 })?;
        let (residuals, scale) = (&single.components[0].residuals, single.components[0].variance.sqrt());
        for heap in tied() {
            let bounds = [heap.start, heap.end].map(|below| sorted.score(below as f64));
            for &row in &order[heap.clone()] {
                let mean = scores[row] - residuals[row];
                let [low, high] = bounds.map(|bound| (bound - mean) / scale);
                scores[row] =
                    (mean + scale * truncated_normal(low, high, generator.random())).clamp(bounds[0], bounds[1]);
            }
        }
        sample.set_response(scores.clone());
    }
    for heap in tied() {
        let (offset, slope) = sorted.line(heap);
        // A blur as wide as the heap hides the seams between heaps. A limit's width is the step to the next value.
        let [low, high] = [heap.start, heap.end].map(|below| offset + slope * sorted.score(below as f64));
        let value = sorted.place(heap);
        let width = 2.0 * (high - value).min(value - low);
        for &row in &order[heap.clone()] {
            response[row] = offset + slope * scores[row] + width * (generator.random::<f64>() - 0.5);
        }
    }
    sample.set_response(response);
    Ok(Some(sample))
}

/// The quantile `share` of a standard normal between two bounds.
fn truncated_normal(low: f64, high: f64, share: f64) -> f64 {
    if low > 0.0 {
        return -truncated_normal(-high, -low, 1.0 - share);
    }
    // Further out the distribution function underflows.
    let [low, high] = [low, high].map(|bound| normal_pdf_cdf(bound.clamp(-37.0, 37.0)).1);
    normal_quantile((low + share * (high - low)).min(1.0 - f64::EPSILON))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heap_reaches_past_rare_neighbours_and_a_limit_continues_the_scale() {
        let sorted = Sorted(vec![0.0, 1.0, 4.0, 5.0, 5.0, 6.0, 9.0]);
        let (offset, slope) = sorted.line(&(3..5));
        let [low, high] = [3.0, 5.0].map(|below| offset + slope * sorted.score(below));
        assert!(low < 4.5 && high > 6.0 && (low + high - 10.0).abs() < 1e-9);
        let censored = (0..1000).map(|i| (2.0 + 3.0 * normal_quantile((f64::from(i) + 0.5) / 1000.0)).max(2.0));
        let (offset, slope) = Sorted(censored.collect()).line(&(0..500));
        assert!((offset - 2.0).abs() < 0.01 && (slope - 3.0).abs() < 0.1);
    }
}
