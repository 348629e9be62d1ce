//! Mean fields too fine for the trend: patterns that several genes share, predicted from each cell's neighbours.
//!
//! A cell's own values never enter its covariates, so dependence within cells is left as it is.

use std::array::from_fn;

use faer::{Mat, MatMut, MatRef};
use rand::RngExt;

use super::basis::{Point, bounds};
use super::kernels::inner_product;
use super::settings::{
    DONORS, FIRST_RING, KRIGING_NOISE, KRIGING_WIDTHS, LEAST_DISTANCE_VARIANCE, MOST_GENES_COUNTED, MOST_PATTERNS,
    MOST_SHARED_BORDERS, NEIGHBOURS, POWER_STEPS,
};
use crate::error::Result;
use crate::numeric::linalg::{product, symmetric_eigen};
use crate::numeric::projection::Projection;
use crate::numeric::random::Generator;
use crate::numeric::simd::{axpy, dot, vectorized};
use crate::numeric::special::exp;
use crate::numeric::stats::median;
use crate::runtime::Monitor;

const LANES: usize = 16;

type Neighbours = [usize; NEIGHBOURS];

/// How much a gene's residuals resemble themselves in neighbouring cells.
pub struct Autocorrelation {
    /// In the first and second ring. They are scaled so that two genes' products have, on average, the product of
    /// theirs. Genes whose patches share their borders have more. Negative values count as zero.
    pub rings: [f32; 2],
    /// In the first ring, beyond that of noise, whose residuals the covariates leave negatively correlated.
    pub patchiness: f32,
}

/// A field's cells, and the nearest others of each.
pub struct Neighbourhood {
    points: Vec<Point>,
    neighbours: Vec<Neighbours>,
}

impl Neighbourhood {
    pub fn new(positions: &[Point], monitor: &Monitor) -> Result<Self> {
        let points = isotropic(positions);
        Ok(Self { neighbours: nearest(&points, monitor)?, points })
    }

    /// Adds covariates for the patterns in `residuals`, whose columns have one scale.
    ///
    /// Returns a column for each: the genes' loadings on the part of it that the covariates cannot predict.
    pub fn add_patterns(
        &self,
        covariates: &mut Projection,
        residuals: MatRef<f64>,
        mut rng: Generator,
        monitor: &Monitor,
    ) -> Result<Mat<f64>> {
        let (Self { points, neighbours }, closeness) = (self, self.closeness());
        let (cells, genes) = residuals.shape();
        let mut loadings = Mat::from_fn(genes, MOST_PATTERNS.min(genes), |_, _| rng.random::<f64>() - 0.5);
        for _ in 0..POWER_STEPS {
            monitor.check()?;
            let smoothed = smooth(&product(residuals, loadings.as_ref()), neighbours, &closeness);
            loadings = product(residuals.transpose(), smoothed.as_ref()).qr().compute_thin_Q();
        }
        let scores = product(residuals, loadings.as_ref());
        let (covariances, rotation) =
            symmetric_eigen(product(scores.transpose(), smooth(&scores, neighbours, &closeness).as_ref()).as_ref())?;
        let scores = product(scores.as_ref(), rotation.as_ref());

        // The edge of the semicircle law: the largest autocorrelation that a mix of unrelated genes reaches.
        let noise = closeness.iter().flatten().map(|weight| weight * weight).sum::<f64>().sqrt() / cells as f64;
        let by_chance = (2.0 * (genes.min(MOST_GENES_COUNTED) as f64).sqrt() + 2.0) * noise;
        let is_real = |&pattern: &usize| covariances[pattern] > by_chance * scores.col(pattern).squared_norm_l2();
        let affordable = (cells - covariates.rank()) / (8 * KRIGING_WIDTHS.len());
        let patterns: Vec<usize> = (0..scores.ncols()).rev().filter(is_real).take(affordable).collect();
        if patterns.is_empty() {
            return Ok(Mat::zeros(genes, 0));
        }
        for width in KRIGING_WIDTHS {
            let weigh = |cell: usize| monitor.check().map(|()| kriging_weights(points, cell, &neighbours[cell], width));
            let weights: Vec<[f64; NEIGHBOURS]> = (0..cells).map(weigh).collect::<Result<_>>()?;
            for &pattern in &patterns {
                let score = scores.col_as_slice(pattern);
                let predict = |(near, weights): (&Neighbours, &[f64; NEIGHBOURS])| {
                    near.iter().zip(weights).map(|(&other, weight)| weight * score[other]).sum()
                };
                covariates.add(neighbours.iter().zip(&weights).map(predict).collect());
            }
        }
        let mut predictions = Mat::zeros(cells, patterns.len());
        for (column, &pattern) in patterns.iter().enumerate() {
            let score = scores.col_as_slice(pattern);
            let (missed, predicted) = (covariates.residuals(score), predictions.col_as_slice_mut(column));
            predicted.copy_from_slice(score);
            axpy(predicted, -1.0, &missed);
            let explained = dot(predicted, predicted).max(f64::MIN_POSITIVE);
            let smooth = dot(&missed, &missed) / (cells - covariates.rank()) as f64 - self.nugget(score);
            let scale = smooth.max(0.0).sqrt() / explained;
            predicted.iter_mut().for_each(|value| *value *= scale);
        }
        Ok(product(residuals.transpose(), predictions.as_ref()))
    }

    /// Weights that fall with distance, since the finest patterns cancel even over one ring. Their mean sum is one.
    fn closeness(&self) -> Vec<[f64; FIRST_RING]> {
        let distance =
            |cell: usize, rank: usize| squared_distance(self.points[cell], self.points[self.neighbours[cell][rank]]);
        let cells = || 0..self.points.len();
        let reach =
            median(&mut cells().map(|cell| distance(cell, DONORS - 1)).collect::<Vec<_>>()).max(f64::MIN_POSITIVE);
        let mut weights: Vec<[f64; FIRST_RING]> =
            cells().map(|cell| from_fn(|rank| (-distance(cell, rank) / reach).exp())).collect();
        let mean = weights.iter().flatten().sum::<f64>() / weights.len() as f64;
        weights.iter_mut().flatten().for_each(|weight| *weight /= mean);
        weights
    }

    /// The variance that is each cell's own: the variogram of the closest pairs, followed back to no distance.
    ///
    /// Two standard errors are added, which are large where cells keep their distance.
    fn nugget(&self, values: &[f64]) -> f64 {
        let pairs =
            self.neighbours.iter().enumerate().flat_map(|(a, near)| near[..DONORS].iter().map(move |&b| (a, b)));
        let entry = |(a, b): (usize, usize)| {
            [squared_distance(self.points[a], self.points[b]), 0.5 * (values[a] - values[b]).powi(2)]
        };
        let variogram: Vec<[f64; 2]> = pairs.map(entry).collect();
        let typical = median(&mut variogram.iter().map(|entry| entry[0]).collect::<Vec<_>>()).max(f64::MIN_POSITIVE);
        let mut sums = [0.0; 5];
        for [distance, semivariance] in variogram {
            // A semivariance scatters in proportion to its mean, which grows with the distance.
            let (x, weight) = (distance / typical, (1.0 + distance / typical).powi(-2));
            axpy(&mut sums, weight, &[1.0, x, x * x, semivariance, x * semivariance]);
        }
        let [_, x, xx, y, xy] = sums.map(|sum| sum / sums[0]);
        let variance = (xx - x * x).max(LEAST_DISTANCE_VARIANCE);
        // Each semivariance has twice its squared mean for a variance, and most pairs were counted from both ends.
        let error = y * (4.0 * (1.0 + x * x / variance) / (DONORS * values.len()) as f64).sqrt();
        y - x * (xy - x * y).max(0.0) / variance + 2.0 * error
    }

    /// The correlation in the first ring that the residuals of white noise have.
    fn autocorrelation_of_noise(&self, covariates: &Projection) -> f32 {
        let by_cell = covariates.basis().transpose().to_owned();
        let with_ring = |(cell, near): (usize, &Neighbours)| -> f64 {
            near[..FIRST_RING].iter().map(|&other| dot(by_cell.col_as_slice(cell), by_cell.col_as_slice(other))).sum()
        };
        let sum: f64 = self.neighbours.iter().enumerate().map(with_ring).sum();
        (-sum / (FIRST_RING * (self.points.len() - covariates.rank())) as f64) as f32
    }

    /// Over the cells and their neighbours in one ring: each gene's sum of products, and the sum of two different genes'.
    fn ring_products(&self, by_cell: &[f32], width: usize, ring: usize) -> (Vec<f32>, f32) {
        let (mut sums, mut squares, mut all) = (vec![[0.0f32; LANES]; width / LANES], [0.0f32; LANES], 0.0f64);
        vectorized(
            #[inline(always)]
            || {
                for (cell, near) in self.neighbours.iter().enumerate() {
                    let own = by_cell[cell * width..][..width].as_chunks::<LANES>().0;
                    for &other in &near[ring * FIRST_RING..][..FIRST_RING] {
                        let theirs = by_cell[other * width..][..width].as_chunks::<LANES>().0;
                        let (mut lanes, mut squared) = ([0.0f32; LANES], squares);
                        for (sums, (&own, &theirs)) in sums.iter_mut().zip(own.iter().zip(theirs)) {
                            let mut sum = *sums;
                            for lane in 0..LANES {
                                let product = own[lane] * theirs[lane];
                                sum[lane] += product;
                                lanes[lane] += product;
                                squared[lane] += product * product;
                            }
                            *sums = sum;
                        }
                        squares = squared;
                        all += f64::from(lanes.iter().sum::<f32>().powi(2));
                    }
                }
            },
        );
        (sums.into_flattened(), all as f32 - squares.iter().sum::<f32>())
    }

    /// Of each padded column of residuals.
    pub fn autocorrelations(&self, columns: &[f32], stride: usize, covariates: &Projection) -> Vec<Autocorrelation> {
        let (genes, pairs) = (columns.len() / stride, (self.points.len() * FIRST_RING) as f32);
        let width = genes.next_multiple_of(LANES);
        let mut by_cell = vec![0.0; width * stride];
        MatMut::from_column_major_slice_mut(&mut by_cell, width, stride)
            .subrows_mut(0, genes)
            .copy_from(MatRef::from_row_major_slice(columns, genes, stride));
        let own_squares = |gene: &[f32]| FIRST_RING as f32 * inner_product(gene, gene);
        let squares: Vec<f32> = columns.chunks_exact(stride).map(own_squares).collect();
        let rings = [0, 1].map(|ring| {
            let (sums, observed) = self.ring_products(&by_cell, width, ring);
            let expected = sums.iter().sum::<f32>().powi(2) - sums.iter().map(|sum| sum * sum).sum::<f32>();
            let ratio = observed * pairs / expected.max(f32::MIN_POSITIVE);
            let scale = ratio.clamp(1.0, MOST_SHARED_BORDERS).sqrt();
            (scale, sums)
        });
        let of_noise = self.autocorrelation_of_noise(covariates);
        let of_gene = |gene: usize| Autocorrelation {
            rings: rings.each_ref().map(|(scale, sums)| (scale * sums[gene] / squares[gene]).max(0.0)),
            patchiness: if squares[gene] > 0.0 { rings[0].1[gene] / squares[gene] - of_noise } else { 0.0 },
        };
        (0..genes).map(of_gene).collect()
    }
}

/// The points in units of their longer side, which comes first, on a grid that rounding errors cannot reorder.
pub fn isotropic(positions: &[Point]) -> Vec<Point> {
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
pub fn nearest(points: &[Point], monitor: &Monitor) -> Result<Vec<Neighbours>> {
    let mut sorted: Vec<(Point, usize)> = points.iter().copied().zip(0..).collect();
    sorted.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    let strip_size = 2 * points.len().isqrt().max(1);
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

/// The weighted sum of each column over the first ring, made a symmetric operator.
fn smooth(columns: &Mat<f64>, neighbours: &[Neighbours], weights: &[[f64; FIRST_RING]]) -> Mat<f64> {
    type Row = [f64; MOST_PATTERNS];
    let (cells, count) = columns.shape();
    let row = |cell| from_fn(|column| if column < count { columns[(cell, column)] } else { 0.0 });
    let (rows, mut sums): (Vec<Row>, Vec<Row>) = ((0..cells).map(row).collect(), vec![[0.0; MOST_PATTERNS]; cells]);
    vectorized(
        #[inline(always)]
        || {
            for (cell, (near, weights)) in neighbours.iter().zip(weights).enumerate() {
                for (&other, &weight) in near.iter().zip(weights) {
                    for (to, from) in [(cell, other), (other, cell)] {
                        // Copies, which the compiler knows not to overlap.
                        let (mut sum, row) = (sums[to], rows[from]);
                        for column in 0..MOST_PATTERNS {
                            sum[column] += weight * row[column];
                        }
                        sums[to] = sum;
                    }
                }
            }
        },
    );
    Mat::from_fn(cells, count, |cell, column| 0.5 * sums[cell][column])
}

/// The weights that best predict a Gaussian process at `cell` from noisy values at its neighbours.
fn kriging_weights(points: &[Point], cell: usize, near: &Neighbours, width: f64) -> [f64; NEIGHBOURS] {
    let reach = squared_distance(points[cell], points[near[NEIGHBOURS - 1]]).max(f64::MIN_POSITIVE);
    let kernel = |a: usize, b: usize| exp(-0.5 * squared_distance(points[a], points[b]) / (reach * width * width));
    // Elimination on the stack: a library call for each cell would cost several times as much.
    let mut rows: [[f64; NEIGHBOURS]; NEIGHBOURS] =
        from_fn(|a| from_fn(|b| if a < b { kernel(near[a], near[b]) } else { 1.0 + KRIGING_NOISE }));
    let mut weights = near.map(|other| kernel(cell, other));
    for pivot in 0..NEIGHBOURS {
        let (above, weight) = (rows[pivot], weights[pivot]);
        for row in pivot + 1..NEIGHBOURS {
            let factor = above[row] / above[pivot];
            rows[row].iter_mut().zip(above).for_each(|(entry, above)| *entry -= factor * above);
            weights[row] -= factor * weight;
        }
    }
    for row in (0..NEIGHBOURS).rev() {
        let later: f64 = (row + 1..NEIGHBOURS).map(|column| rows[row][column] * weights[column]).sum();
        weights[row] = (weights[row] - later) / rows[row][row];
    }
    weights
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
