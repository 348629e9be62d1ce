//! The fusion objective with fused subjects merged.
//!
//! Clusters further apart than aλ₂ do not pull on each other, and nearer ones are merged. What remains is coordinate
//! descent on RSS/2 + Σₖ nₖ Σⱼ p(|αₖⱼ|; λ₁), which needs no pairs.

use std::sync::OnceLock;

use faer::Mat;

use super::fusion::{Levels, Partition, Solution};
use super::sample::Sample;
use crate::error::Result;
use crate::numeric::gram::weighted_products;
use crate::numeric::linalg::{Cholesky, column_mut};
use crate::numeric::simd::{axpy, dot, sum_over, vectorized};
use crate::runtime::Monitor;

const MOST_SWEEPS: usize = 3000;
/// Descent stops when no update moves the fitted values by this share of λ₁, in root mean square.
const TOLERANCE: f64 = 1e-6;

/// The rows of one starting cluster.
pub struct Members {
    /// Each row's weight in least squares.
    pub weights: Vec<f64>,
    /// The expected number of rows.
    pub size: f64,
    /// The noise variance according to the start.
    pub variance: f64,
}

impl Members {
    pub fn of(partition: &Partition, variance: f64) -> Vec<Self> {
        let weights = |k: usize| partition.labels.iter().map(|&label| f64::from(label == k)).collect();
        let own = |(k, size): (usize, usize)| Self { weights: weights(k), size: size as f64, variance };
        partition.sizes().into_iter().enumerate().map(own).collect()
    }

    fn products_with(&self, sample: &Sample, values: &[f64]) -> Vec<f64> {
        let weighted: Vec<f64> = values.iter().zip(&self.weights).map(|(value, weight)| value * weight).collect();
        (0..sample.width()).map(|j| dot(sample.column(j), &weighted)).collect()
    }
}

/// What descent needs of one starting cluster.
struct Block<'a> {
    members: &'a Members,
    squares: Vec<f64>,
    /// Each column's inner products with all columns, computed when it first has a coefficient.
    products: Vec<OnceLock<Vec<f64>>>,
}

/// A cluster during descent.
struct Cluster<'a> {
    blocks: Vec<&'a Block<'a>>,
    size: f64,
    squares: Vec<f64>,
    /// Each column's inner product with the members' residuals.
    gradient: Vec<f64>,
}

impl Cluster<'_> {
    fn follow(&mut self, sample: &Sample, j: usize, step: f64) {
        for block in &self.blocks {
            // Computed outside the cell's lock, which a worker that runs out of memory would never release.
            let products = block.products[j].get().unwrap_or_else(|| {
                let products = block.members.products_with(sample, sample.column(j));
                block.products[j].get_or_init(|| products)
            });
            axpy(&mut self.gradient, -step, products);
        }
    }
}

/// Solves the objective from one start, for any penalties and response.
pub struct Collapsed<'a> {
    sample: &'a Sample,
    start: &'a Partition,
    blocks: Vec<Block<'a>>,
    rough_factor: Cholesky,
}

impl<'a> Collapsed<'a> {
    pub fn new(sample: &'a Sample, start: &'a Partition, members: &'a [Members]) -> Result<Self> {
        let block = |members: &'a Members| {
            let squares = |column: &[f64]| {
                let weights = &members.weights[..column.len()];
                vectorized(
                    #[inline(always)]
                    || sum_over(column.len(), |i| weights[i] * column[i] * column[i]),
                )
            };
            let squares = (0..sample.width()).map(|j| squares(sample.column(j))).collect();
            Block { members, squares, products: vec![OnceLock::new(); sample.width()] }
        };
        let mut rough = Mat::zeros(sample.rough, sample.rough);
        for own in members {
            weighted_products(&sample.columns(0..sample.rough), &own.weights, |a, b, sum| rough[(a, b)] += sum);
        }
        // The ridge only damps the steps, for a column that is constant here; it does not move the solution.
        (0..sample.rough).for_each(|j| rough[(j, j)] += 1e-10 * (sample.rows() as f64 + rough[(j, j)]));
        Ok(Self {
            sample,
            start,
            blocks: members.iter().map(block).collect(),
            rough_factor: Cholesky::new(rough.as_ref())?,
        })
    }

    /// XᵀWy for each starting cluster and its response.
    pub fn targets(&self, responses: &[Vec<f64>]) -> Vec<Vec<f64>> {
        self.blocks.iter().zip(responses).map(|(block, own)| block.members.products_with(self.sample, own)).collect()
    }

    pub fn solve(&self, targets: &[Vec<f64>], levels: Levels, monitor: &Monitor) -> Result<Solution> {
        // The labels are those of the starting clusters, until the end.
        let mut partition = Partition { labels: (0..self.blocks.len()).collect(), ..self.start.clone() };
        let mut converged = None;
        loop {
            match (partition.closest_pair(), converged) {
                (Some((a, b, distance)), _) if distance < levels.penalty.reach() * levels.fusion => {
                    self.merge(&mut partition, a, b);
                    converged = None;
                }
                (_, None) => converged = Some(self.descend(&mut partition, targets, levels, monitor)?),
                (_, Some(converged)) => {
                    partition.labels = self.start.labels.iter().map(|&block| partition.labels[block]).collect();
                    return Ok(Solution { partition, converged });
                }
            }
        }
    }

    /// Moves cluster `b` into the earlier cluster `a`, at their weighted mean.
    fn merge(&self, partition: &mut Partition, a: usize, b: usize) {
        let blocks = || self.blocks.iter().zip(&partition.labels);
        let [kept, absorbed] =
            [a, b].map(|k| blocks().filter(|own| *own.1 == k).map(|own| own.0.members.size).sum::<f64>());
        let (share, others) = (absorbed / (kept + absorbed), partition.coefficients.remove(b));
        partition.coefficients[a].iter_mut().zip(others).for_each(|(own, other)| *own += share * (other - *own));
        partition.labels.iter_mut().for_each(|k| *k = if *k == b { a } else { *k - usize::from(*k > b) });
    }

    fn clusters(&self, partition: &Partition, targets: &[Vec<f64>]) -> Vec<Cluster<'_>> {
        let zeros = vec![0.0; self.sample.width()];
        let empty = |_| Cluster { blocks: Vec::new(), size: 0.0, squares: zeros.clone(), gradient: zeros.clone() };
        let mut clusters: Vec<_> = partition.coefficients.iter().map(empty).collect();
        for ((block, target), &label) in self.blocks.iter().zip(targets).zip(&partition.labels) {
            let cluster = &mut clusters[label];
            cluster.blocks.push(block);
            cluster.size += block.members.size;
            axpy(&mut cluster.squares, 1.0, &block.squares);
            axpy(&mut cluster.gradient, 1.0, target);
        }
        for (cluster, coefficients) in clusters.iter_mut().zip(&partition.coefficients) {
            let terms = coefficients.iter().enumerate().filter(|term| *term.1 != 0.0);
            terms.for_each(|(j, &coefficient)| cluster.follow(self.sample, j, coefficient));
        }
        clusters
    }

    /// Coordinate descent with the clusters fixed. Returns whether it converged.
    fn descend(
        &self,
        partition: &mut Partition,
        targets: &[Vec<f64>],
        levels: Levels,
        monitor: &Monitor,
    ) -> Result<bool> {
        let sample = self.sample;
        let mut clusters = self.clusters(partition, targets);
        let mut all_columns = false;
        for _ in 0..MOST_SWEEPS {
            let mut largest = self.update_rough(&mut clusters, &mut partition.coefficients);
            for (cluster, coefficients) in clusters.iter_mut().zip(&mut partition.coefficients) {
                for (j, coefficient) in coefficients.iter_mut().enumerate().skip(sample.rough) {
                    if *coefficient == 0.0 && !all_columns {
                        continue;
                    }
                    let curvature = cluster.squares[j] / cluster.size;
                    let updated = if curvature > 1e-200 {
                        let target = *coefficient + cluster.gradient[j] / cluster.squares[j];
                        levels.penalty.threshold(target, levels.sparsity_of(j, sample), curvature)
                    } else {
                        0.0
                    };
                    if updated != *coefficient {
                        monitor.check()?;
                        cluster.follow(sample, j, updated - *coefficient);
                        largest = largest.max((updated - *coefficient).abs() * curvature.sqrt());
                    }
                    *coefficient = updated + 0.0; // never −0
                }
            }
            let settled = largest <= TOLERANCE * levels.sparsity;
            if settled && all_columns {
                return Ok(true);
            }
            all_columns = settled;
        }
        Ok(false)
    }

    /// Solves for the rough coefficients as a block, and returns how far the fitted values moved.
    fn update_rough(&self, clusters: &mut [Cluster], coefficients: &mut [Vec<f64>]) -> f64 {
        let gradient: Vec<f64> = (0..self.sample.rough).map(|j| clusters.iter().map(|c| c.gradient[j]).sum()).collect();
        let mut steps = gradient.clone();
        self.rough_factor.solve(column_mut(&mut steps));
        for (cluster, coefficients) in clusters.iter_mut().zip(coefficients) {
            for (j, &step) in steps.iter().enumerate() {
                cluster.follow(self.sample, j, step);
                coefficients[j] += step;
            }
        }
        (dot(&gradient, &steps).abs() / self.sample.rows() as f64).sqrt()
    }
}
