//! Weighted sums over variants, as polygenic scores and projections on components need them.

use faer::{Accum, Mat, MatRef};
use rayon::prelude::*;

use crate::error::{Result, require};
use crate::genotypes::{Field, Source};
use crate::matrix::Precision;
use crate::numeric::linalg::par_multiply;
use crate::runtime::Monitor;

/// The dosages that are decoded at a time: 32 MB of them.
const BATCH_ENTRIES: usize = 1 << 22;

/// For each sample, the sums of `per_copy` over its copies of allele 1, and of `per_gap` over its missing calls.
/// Both have a row for each variant. No sample's sums depend on the other samples.
pub fn variant_sums(
    source: &Source,
    per_copy: MatRef<f64>,
    per_gap: MatRef<f64>,
    monitor: &Monitor,
) -> Result<(Mat<f64>, Mat<f64>)> {
    let (samples, variants) = (source.samples(), source.variants());
    require(per_copy.nrows() == variants && per_gap.nrows() == variants, "give a row of weights for each variant")?;
    if let Source::Calls(calls) = source {
        let all: Vec<_> = (0..variants).collect();
        let sum = |field, weights: MatRef<f64>| {
            calls.sum_over_variants(&all, field, weights, &vec![Precision::Double as usize; weights.ncols()], monitor)
        };
        return Ok((sum(Field::Copies, per_copy)?, sum(Field::Missing, per_gap)?));
    }
    let (mut sums, mut gap_sums) = (Mat::zeros(samples, per_copy.ncols()), Mat::zeros(samples, per_gap.ncols()));
    let batch = (BATCH_ENTRIES / samples).clamp(1, variants.max(1));
    let mut dosages = vec![0.0; batch * samples];
    for first in (0..variants).step_by(batch) {
        let count = batch.min(variants - first);
        let dosages = &mut dosages[..count * samples];
        let decode = |(offset, target): (usize, &mut [f64])| {
            source.decode(first + offset, 0.0, 1.0, 0.0, target);
            source.missing_rows(first + offset)
        };
        let gaps: Vec<_> = dosages.par_chunks_mut(samples).enumerate().map(decode).collect();
        let dosages = MatRef::from_column_major_slice(dosages, samples, count);
        par_multiply(sums.as_mut(), Accum::Add, 1.0, dosages, per_copy.subrows(first, count));
        for k in 0..per_gap.ncols() {
            for (variant, rows) in (first..).zip(&gaps) {
                rows.iter().for_each(|&row| gap_sums[(row, k)] += per_gap[(variant, k)]);
            }
        }
        monitor.check()?;
    }
    Ok((sums, gap_sums))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::genotypes::{Calls, Dosages, encode, round_to_calls};
    use crate::numeric::random::{jitter, scramble};

    #[test]
    fn calls_and_dosages_give_the_same_sums() {
        let copies: Vec<f32> = (0..36 * 70).map(|at| [0.0, 1.0, 2.0, -9.0][scramble(at) as usize % 4]).collect();
        let (mut values, mut codes, monitor) = (vec![0; 36 * 70], vec![0; 9 * 70], Monitor::default());
        assert!(encode(&copies, &mut values) && round_to_calls(&mut values.clone(), &mut codes));
        let calls = Source::Calls(Calls::of_codes(codes.into(), 36, (1..36).collect(), (0..70).collect()).unwrap());
        let dosages = Source::Dosages(Dosages::new(&values, 36, (1..36).collect(), (0..70).collect()).unwrap());
        let weights = Mat::from_fn(70, 5, |j, k| jitter((1000 + 5 * j + k) as u64));
        let (per_copy, per_gap) = weights.split_at_col(2);
        let packed = variant_sums(&calls, per_copy, per_gap, &monitor).unwrap();
        let decoded = variant_sums(&dosages, per_copy, per_gap, &monitor).unwrap();
        assert!(packed.1.norm_max() > 0.1);
        assert!((packed.0 - decoded.0).norm_max() < 1e-12 && (packed.1 - decoded.1).norm_max() < 1e-12);
    }
}
