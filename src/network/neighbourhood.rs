//! Mean fields too fine for the trend: patterns that several genes share, predicted from each cell's neighbours.
//!
//! A cell's own values never enter its covariates, so dependence within cells is left as it is.

use faer::{Mat, MatRef};
use rand::RngExt;

use super::basis::{Point, bounds};
use super::settings::{
    FIRST_RING, KRIGING_NOISE, KRIGING_WIDTHS, MOST_GENES_COUNTED, MOST_PATTERNS, NEIGHBOURS, POWER_STEPS,
};
use crate::error::Result;
use crate::numeric::linalg::{Cholesky, column_mut, product, symmetric_eigen};
use crate::numeric::projection::Projection;
use crate::numeric::random::Generator;
use crate::runtime::Monitor;

type Neighbours = [usize; NEIGHBOURS];

/// Adds covariates for the patterns in `residuals`, whose columns have one scale, and returns how many it found.
pub fn add_local_patterns(
    covariates: &mut Projection,
    residuals: MatRef<f64>,
    positions: &[Point],
    mut rng: Generator,
    monitor: &Monitor,
) -> Result<usize> {
    let points = isotropic(positions);
    let neighbours = nearest(&points, monitor)?;
    let (cells, genes) = residuals.shape();
    let mut loadings = Mat::from_fn(genes, MOST_PATTERNS.min(genes), |_, _| rng.random::<f64>() - 0.5);
    for _ in 0..POWER_STEPS {
        monitor.check()?;
        let smoothed = smooth(&product(residuals, loadings.as_ref()), &neighbours);
        loadings = product(residuals.transpose(), smoothed.as_ref()).qr().compute_thin_Q();
    }
    let scores = product(residuals, loadings.as_ref());
    let (covariances, rotation) =
        symmetric_eigen(product(scores.transpose(), smooth(&scores, &neighbours).as_ref()).as_ref())?;
    let scores = product(scores.as_ref(), rotation.as_ref());

    // The edge of the semicircle law: the largest autocorrelation that a mix of unrelated genes reaches.
    let by_chance = (2.0 * (genes.min(MOST_GENES_COUNTED) as f64).sqrt() + 2.0) / ((cells * FIRST_RING) as f64).sqrt();
    let is_real = |&pattern: &usize| covariances[pattern] > by_chance * scores.col(pattern).squared_norm_l2();
    let affordable = (cells - covariates.rank()) / (8 * KRIGING_WIDTHS.len());
    let patterns: Vec<usize> = (0..scores.ncols()).rev().filter(is_real).take(affordable).collect();
    if patterns.is_empty() {
        return Ok(0);
    }
    for width in KRIGING_WIDTHS {
        let weigh =
            |cell: usize| monitor.check().and_then(|()| kriging_weights(&points, cell, &neighbours[cell], width));
        let weights: Vec<[f64; NEIGHBOURS]> = (0..cells).map(weigh).collect::<Result<_>>()?;
        for &pattern in &patterns {
            let score = scores.col_as_slice(pattern);
            let predict = |(near, weights): (&Neighbours, &[f64; NEIGHBOURS])| {
                near.iter().zip(weights).map(|(&other, weight)| weight * score[other]).sum()
            };
            covariates.add(neighbours.iter().zip(&weights).map(predict).collect());
        }
    }
    Ok(patterns.len())
}

/// The points in units of their longer side, which comes first, on a grid that rounding errors cannot reorder.
fn isotropic(positions: &[Point]) -> Vec<Point> {
    const STEPS: f64 = (1 << 20) as f64;
    let (low, high) = bounds(positions.iter().copied());
    let sides = [high[0] - low[0], high[1] - low[1]];
    let order = if sides[0] >= sides[1] { [0, 1] } else { [1, 0] };
    let unit = sides[order[0]].max(f64::MIN_POSITIVE);
    positions.iter().map(|point| order.map(|axis| ((point[axis] - low[axis]) / unit * STEPS).round() / STEPS)).collect()
}

fn squared_distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}

/// Each point's nearest others, nearest first. Points are cut into strips, and sorted along each.
fn nearest(points: &[Point], monitor: &Monitor) -> Result<Vec<Neighbours>> {
    let mut sorted: Vec<(Point, usize)> = points.iter().copied().zip(0..).collect();
    sorted.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    let strip_size = 2 * points.len().isqrt();
    let spans: Vec<(f64, f64)> =
        sorted.chunks(strip_size).map(|strip| (strip[0].0[0], strip[strip.len() - 1].0[0])).collect();
    sorted.chunks_mut(strip_size).for_each(|strip| strip.sort_by(|a, b| a.0[1].total_cmp(&b.0[1])));
    let strips: Vec<_> = sorted.chunks(strip_size).collect();

    let mut neighbours = vec![[0; NEIGHBOURS]; points.len()];
    for (place, &(point, cell)) in sorted.iter().enumerate() {
        monitor.check()?;
        let mut best = [(f64::INFINITY, cell); NEIGHBOURS];
        let mut search = |strip: usize| {
            let gap = (spans[strip].0 - point[0]).max(point[0] - spans[strip].1).max(0.0).powi(2);
            if gap >= best[NEIGHBOURS - 1].0 {
                return false;
            }
            let mut offer = |&(other_point, other): &(Point, usize)| {
                let distance = squared_distance(point, other_point);
                if other != cell && distance < best[NEIGHBOURS - 1].0 {
                    let mut slot = NEIGHBOURS - 1;
                    while slot > 0 && best[slot - 1].0 > distance {
                        best[slot] = best[slot - 1];
                        slot -= 1;
                    }
                    best[slot] = (distance, other);
                }
                gap + (other_point[1] - point[1]).powi(2) < best[NEIGHBOURS - 1].0
            };
            let (below, above) = strips[strip].split_at(strips[strip].partition_point(|other| other.0[1] < point[1]));
            let (mut below, mut above) = (below.iter().rev(), above.iter());
            while below.next().is_some_and(&mut offer) | above.next().is_some_and(&mut offer) {}
            true
        };
        let home = place / strip_size;
        (home..strips.len()).all(&mut search);
        (0..home).rev().all(&mut search);
        neighbours[cell] = best.map(|(_, other)| other);
    }
    Ok(neighbours)
}

/// The closest neighbours' mean of each column, made a symmetric operator.
fn smooth(columns: &Mat<f64>, neighbours: &[Neighbours]) -> Mat<f64> {
    type Row = [f64; MOST_PATTERNS];
    let (cells, count) = columns.shape();
    let row = |cell| std::array::from_fn(|column| if column < count { columns[(cell, column)] } else { 0.0 });
    let (rows, mut sums): (Vec<Row>, Vec<Row>) = ((0..cells).map(row).collect(), vec![[0.0; MOST_PATTERNS]; cells]);
    let add = |sum: &mut Row, row: &Row| sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    for (cell, near) in neighbours.iter().enumerate() {
        for &other in &near[..FIRST_RING] {
            add(&mut sums[cell], &rows[other]);
            add(&mut sums[other], &rows[cell]);
        }
    }
    Mat::from_fn(cells, count, |cell, column| sums[cell][column] / (2 * FIRST_RING) as f64)
}

/// The weights that best predict a Gaussian process at `cell` from noisy values at its neighbours.
fn kriging_weights(points: &[Point], cell: usize, near: &Neighbours, width: f64) -> Result<[f64; NEIGHBOURS]> {
    let reach = squared_distance(points[cell], points[near[NEIGHBOURS - 1]]).max(f64::MIN_POSITIVE);
    let kernel = |a: usize, b: usize| (-0.5 * squared_distance(points[a], points[b]) / (reach * width * width)).exp();
    let lower = |a: usize, b: usize| if a > b { kernel(near[a], near[b]) } else { 1.0 + KRIGING_NOISE };
    let mut weights = near.map(|other| kernel(cell, other));
    Cholesky::new(Mat::from_fn(NEIGHBOURS, NEIGHBOURS, lower).as_ref())?.solve(column_mut(&mut weights));
    Ok(weights)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::random::generator;

    #[test]
    fn the_strips_find_the_nearest_points() {
        let mut rng = generator(0, 0);
        let points: Vec<Point> = (0..400).map(|_| [rng.random::<f64>().powi(3), rng.random::<f64>()]).collect();
        for (cell, near) in nearest(&points, &Monitor::default()).unwrap().iter().enumerate() {
            let distance = |other: &usize| squared_distance(points[cell], points[*other]);
            let mut all: Vec<usize> = (0..points.len()).collect();
            all.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
            assert_eq!(near[..], all[1..=NEIGHBOURS]);
        }
    }
}
