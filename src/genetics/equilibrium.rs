//! The exact test of Hardy-Weinberg equilibrium (Wigginton, Cutler and Abecasis, "A note on exact tests of
//! Hardy-Weinberg equilibrium").

use rayon::prelude::*;

use crate::error::Result;
use crate::genotypes::Summary;
use crate::runtime::Monitor;

pub fn equilibrium_p_values(summaries: &[Summary], monitor: &Monitor) -> Result<Vec<f64>> {
    summaries.par_iter().map(|summary| monitor.check().map(|()| p_value(summary.copies))).collect()
}

/// The probability, given the alleles, of a number of heterozygotes no likelier than the one observed.
fn p_value(copies: [u32; 3]) -> f64 {
    let [none, observed, two] = copies.map(f64::from);
    let (samples, rare) = (none + observed + two, observed + 2.0 * none.min(two));
    if rare == 0.0 {
        return 1.0;
    }
    let common = 2.0 * samples - rare;
    // The ratio of the probabilities of `mixed + 2` and `mixed` heterozygotes.
    let rise = |mixed: f64| (rare - mixed) * (common - mixed) / ((mixed + 2.0) * (mixed + 1.0));
    // Probabilities are relative to the observed one's; each walk ends where its terms stop counting.
    let (mut tail, mut total) = (1.0, 1.0);
    for step in [2.0, -2.0] {
        let (mut mixed, mut chance) = (observed, 1.0);
        while (0.0..=rare).contains(&(mixed + step)) && chance > 1e-17 {
            chance *= if step > 0.0 { rise(mixed) } else { 1.0 / rise(mixed - 2.0) };
            mixed += step;
            total += chance;
            tail += if chance <= 1.0 + 1e-9 { chance } else { 0.0 };
            if total > 1e300 {
                return 0.0;
            }
        }
    }
    (tail / total).min(1.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_homozygotes_are_one_arrangement_in_three() {
        assert!((super::p_value([1, 0, 1]) - 1.0 / 3.0).abs() < 1e-15);
        assert_eq!(super::p_value([0, 2, 0]), 1.0);
    }
}
