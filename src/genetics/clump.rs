//! Clumping: of each set of linked columns, keep the most significant.

use crate::error::{Result, require};
use crate::matrix::Matrix;
use crate::runtime::Monitor;

/// Where the columns lie. Only those on one chromosome and within `reach` of each other can be clumped.
pub struct Window<'a> {
    pub chromosomes: &'a [i64],
    /// Zero stands for an unknown position, which is within reach of its whole chromosome.
    pub positions: &'a [i64],
    pub reach: u64,
}

/// For each of `ranked`, most significant first, the place in that list of the column that stands for it.
pub fn clump(matrix: &dyn Matrix, ranked: &[usize], window: &Window, r2: f64, monitor: &Monitor) -> Result<Vec<usize>> {
    let Window { chromosomes, positions, reach } = *window;
    let fits = chromosomes.len() == ranked.len() && positions.len() == ranked.len();
    require(
        fits && ranked.iter().all(|&column| column < matrix.columns()),
        "the columns to clump do not fit the data",
    )?;
    let mut by_place: Vec<usize> = (0..ranked.len()).collect();
    by_place.sort_by_key(|&k| (chromosomes[k], positions[k]));
    let between = |chromosome: i64, low: i64, high: i64| {
        let start = by_place.partition_point(|&k| (chromosomes[k], positions[k]) < (chromosome, low));
        &by_place[start..start.max(by_place.partition_point(|&k| (chromosomes[k], positions[k]) <= (chromosome, high)))]
    };
    let mut leads = vec![usize::MAX; ranked.len()];
    monitor.begin("Clumping", ranked.len());
    for lead in 0..ranked.len() {
        monitor.step()?;
        if leads[lead] != usize::MAX {
            continue;
        }
        leads[lead] = lead;
        let (chromosome, position) = (chromosomes[lead], positions[lead]);
        let reach = if position == 0 { u64::MAX } else { reach };
        let placed = between(
            chromosome,
            position.saturating_sub_unsigned(reach).max(1),
            position.saturating_add_unsigned(reach),
        );
        let near: Vec<usize> =
            between(chromosome, 0, 0).iter().chain(placed).copied().filter(|&k| leads[k] == usize::MAX).collect();
        let columns: Vec<usize> = near.iter().map(|&k| ranked[k]).collect();
        let products = matrix.products(&columns, &matrix.gather(&[ranked[lead]])[0], monitor)?;
        let linked = near.iter().zip(products).filter(|(_, product)| (product / matrix.rows() as f64).powi(2) >= r2);
        linked.for_each(|(&k, _)| leads[k] = lead);
    }
    Ok(leads)
}
