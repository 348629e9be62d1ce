//! What is known of every cell, and what each field needs to know of its whole slide.

use std::array::from_fn;
use std::f64::consts::LN_2;
use std::sync::LazyLock;

use faer::Mat;
use rayon::prelude::*;

use super::FieldOfView;
use super::basis::Point;
use super::expression::Expression;
use super::neighbourhood::{isotropic, nearest};
use super::settings::FIRST_RING;
use crate::error::{Result, require};
use crate::numeric::special::ln;
use crate::numeric::standardise::mean_and_squares;
use crate::runtime::Monitor;

#[derive(Clone, Copy, Debug)]
pub struct Cells<'a> {
    /// The `genes` of the network, and then any others that only help to estimate the artefacts.
    pub expression: Expression<'a>,
    pub genes: usize,
    /// For counts, which are analysed as log(1 + count), every gene that was measured.
    pub panel: Option<Expression<'a>>,
    pub positions: &'a [Point],
    /// Each cell's positive total over the whole panel. Counts need it.
    pub totals: Option<&'a [f64]>,
    pub types: Option<&'a [usize]>,
    /// The usable cells of each slide. Those outside the fields count only as neighbours.
    pub slides: &'a [Vec<usize>],
}

impl Cells<'_> {
    pub(super) fn check(&self, views: &[FieldOfView]) -> Result<()> {
        let rows = self.expression.cells;
        let lengths = [self.totals.map(<[_]>::len), self.types.map(<[_]>::len), self.panel.map(|panel| panel.cells)];
        let aligned = self.positions.len() == rows && lengths.iter().flatten().all(|&length| length == rows);
        let inside = views.iter().map(|view| &view.cells).chain(self.slides).flatten().all(|&cell| cell < rows);
        let on_slides = views.iter().all(|view| view.slide < self.slides.len());
        require(aligned && inside && on_slides, "the cells do not match the matrix")?;
        require(self.panel.is_none() || self.totals.is_some(), "counts need each cell's total")?;
        require((2..=self.expression.genes).contains(&self.genes), "a network needs two genes or more")
    }

    pub(super) fn are_counts(&self) -> bool {
        self.panel.is_some()
    }

    pub(super) fn kind(&self, cell: usize) -> usize {
        self.types.map_or(0, |types| types[cell])
    }

    /// What a profile is multiplied by to give the cell's expected values.
    pub(super) fn size(&self, cell: usize) -> f64 {
        self.totals.filter(|_| self.are_counts()).map_or(1.0, |totals| totals[cell])
    }
}

/// log(1 + count), and what the last count added to it.
///
/// For Poisson counts, count · step estimates the slope of the mean log on the log rate, and count · step² the variance.
#[inline]
pub fn log_and_step(count: f64) -> [f64; 2] {
    fn exactly(count: f64) -> [f64; 2] {
        [count.ln_1p(), count.recip().ln_1p()]
    }
    static SMALL: LazyLock<[[f64; 2]; 256]> = LazyLock::new(|| from_fn(|count| exactly(count as f64)));
    SMALL.get(count as usize).copied().unwrap_or_else(|| exactly(count))
}

/// The mean of log(1 + count) for a Poisson count with this mean, to within 2%.
///
/// It is mean·log 2 for a rare gene, and log(mean) + 1/(2·mean) for an abundant one.
#[inline(always)]
pub fn mean_log(mean: f64) -> f64 {
    0.5 * ln(1.0 + mean * (1.0 + mean + (2.0 * LN_2 - 1.0) / (1.0 + 1.4 * mean)))
}

/// The measure of a cell's depth that is regressed out.
#[derive(Clone, Copy, Debug)]
pub struct Depth {
    /// The total, in which each gene of the panel counts as log(1 + count), so that none can dominate it.
    pub value: f64,
    /// Its slope on the log of the true depth; infinite for a total that does not hold the genes.
    pub slope: f64,
}

pub struct Surroundings {
    pub depths: Option<Vec<Depth>>,
    /// The types of each cell's nearest neighbours, nearest first. With one type there are none.
    pub neighbour_types: Option<Vec<[u32; FIRST_RING]>>,
    /// For each slide, genes by types: the mean value for a cell of size one.
    pub profiles: Vec<Mat<f64>>,
    /// For each slide, the mean size of each type's cells.
    pub sizes: Vec<Vec<f64>>,
}

impl Surroundings {
    pub fn new(cells: &Cells, monitor: &Monitor) -> Result<Self> {
        let types = cells.slides.iter().flatten().map(|&cell| cells.kind(cell) + 1).max().unwrap_or(1);
        let depths = cells.totals.map(|totals| depths(cells, totals));
        let (profiles, sizes) = cells.slides.par_iter().map(|members| profiles(cells, members, types)).unzip();
        if types == 1 {
            return Ok(Self { depths, neighbour_types: None, profiles, sizes });
        }
        let of_slide = |members: &Vec<usize>| {
            nearest(&isotropic(&members.iter().map(|&cell| cells.positions[cell]).collect::<Vec<_>>()), monitor)
        };
        let near: Vec<_> = cells.slides.par_iter().map(of_slide).collect::<Result<_>>()?;
        let mut neighbour_types = vec![[0; FIRST_RING]; cells.positions.len()];
        for (members, near) in cells.slides.iter().zip(near) {
            for (&cell, near) in members.iter().zip(near) {
                neighbour_types[cell] = from_fn(|rank| cells.kind(members[near[rank]]) as u32);
            }
        }
        Ok(Self { depths, neighbour_types: Some(neighbour_types), profiles, sizes })
    }
}

fn depths(cells: &Cells, totals: &[f64]) -> Vec<Depth> {
    let as_given = || totals.iter().map(|&value| Depth { value, slope: f64::INFINITY }).collect();
    let Some(panel) = cells.panel else { return as_given() };
    let of_cell = |(cell, &total): (usize, &f64)| {
        let (mut rest, mut value, mut slope) = (total, 0.0, 0.0);
        panel.for_each_nonzero(cell, |_, count| {
            let [log, step] = log_and_step(count);
            (rest, value, slope) = (rest - count, value + log, slope + count * step);
        });
        (rest, Depth { value: value + rest.max(0.0), slope: slope + rest.max(0.0) })
    };
    let (rests, depths): (Vec<f64>, _) = totals.par_iter().enumerate().map(of_cell).unzip();
    // Taking the genes out of a total that holds them leaves it positive, and less variable.
    let [rests, totals] =
        [&rests, totals].map(|all| cells.slides.iter().flatten().map(|&cell| all[cell]).collect::<Vec<_>>());
    let is_positive = 2 * rests.iter().filter(|&&rest| rest >= 0.0).count() > rests.len();
    if is_positive && mean_and_squares(&rests).1 <= mean_and_squares(&totals).1 { depths } else { as_given() }
}

fn profiles(cells: &Cells, members: &[usize], types: usize) -> (Mat<f64>, Vec<f64>) {
    let (mut sums, mut sizes) = (Mat::<f64>::zeros(cells.expression.genes, types), vec![[f64::MIN_POSITIVE; 2]; types]);
    for &cell in members {
        let (profile, [size, count]) = (sums.col_as_slice_mut(cells.kind(cell)), &mut sizes[cells.kind(cell)]);
        cells.expression.for_each_nonzero(cell, |gene, value| profile[gene] += value);
        (*size, *count) = (*size + cells.size(cell), *count + 1.0);
    }
    let profiles = Mat::from_fn(sums.nrows(), types, |gene, kind| sums[(gene, kind)] / sizes[kind][0]);
    (profiles, sizes.iter().map(|[size, count]| size / count).collect())
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Discrete, Poisson};

    use super::*;

    #[test]
    fn the_mean_log_is_that_of_poisson_counts() {
        for mean in [0.001, 0.1, 0.5, 1.0, 2.0, 5.0, 30.0] {
            let counts = Poisson::new(mean).unwrap();
            let exact: f64 = (0..200).map(|count| counts.pmf(count) * (count as f64).ln_1p()).sum();
            assert!((mean_log(mean) / exact - 1.0).abs() < 0.02);
        }
    }
}
