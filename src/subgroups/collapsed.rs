//! The fusion objective with fused subjects merged.
//!
//! Clusters further apart than aλ₂ do not pull on each other, and nearer ones are merged. What remains is coordinate
//! descent on RSS/2 + Σₖ nₖ Σⱼ p(|αₖⱼ|; λ₁), which needs no pairs.

use std::ops::Range;
use std::sync::OnceLock;

use faer::Mat;

use super::fusion::{Levels, Partition, Solution};
use super::sample::Sample;
use crate::error::Result;
use crate::numeric::linalg::{Cholesky, column_mut};
use crate::numeric::simd::{axpy, dot};
use crate::runtime::Monitor;

const MOST_SWEEPS: usize = 3000;
/// Descent stops when no update moves the fitted values by this share of λ₁, in root mean square.
const TOLERANCE: f64 = 1e-6;

/// The rows of one starting cluster.
struct Block {
    rows: Range<usize>,
    squares: Vec<f64>,
    /// Each column's inner products with all columns, computed when its coefficient first moves.
    products: Vec<OnceLock<Vec<f64>>>,
}

impl Block {
    fn products_with(&self, sample: &Sample, values: &[f64]) -> Vec<f64> {
        let rows = || self.rows.clone();
        (0..sample.width()).map(|j| dot(&sample.column(j)[rows()], &values[rows()])).collect()
    }
}

/// A cluster during descent.
struct Cluster<'a> {
    blocks: Vec<&'a Block>,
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
                let products = block.products_with(sample, sample.column(j));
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
    blocks: Vec<Block>,
    rough_factor: Cholesky,
}

impl<'a> Collapsed<'a> {
    /// The rows must be sorted by their starting cluster.
    pub fn new(sample: &'a Sample, start: &'a Partition) -> Result<Self> {
        assert!(start.labels.is_sorted());
        let block = |k: usize| {
            let rows = start.labels.partition_point(|&l| l < k)..start.labels.partition_point(|&l| l <= k);
            let squares = (0..sample.width()).map(|j| &sample.column(j)[rows.clone()]).map(|z| dot(z, z)).collect();
            Block { rows, squares, products: vec![OnceLock::new(); sample.width()] }
        };
        // The ridge only damps the steps, for a column that is constant here; it does not move the solution.
        let ridge = 1e-10 * sample.rows() as f64;
        let product = |a, b| dot(sample.column(a), sample.column(b)) + if a == b { ridge } else { 0.0 };
        let rough_factor = Cholesky::new(Mat::from_fn(sample.rough, sample.rough, product).as_ref())?;
        Ok(Self { sample, start, blocks: (0..start.coefficients.len()).map(block).collect(), rough_factor })
    }

    pub fn solve(&self, response: &[f64], levels: Levels, monitor: &Monitor) -> Result<Solution> {
        let mut partition = self.start.clone();
        let mut converged = None;
        loop {
            match (partition.closest_pair(), converged) {
                (Some((a, b, distance)), _) if distance < levels.penalty.reach() * levels.fusion => {
                    merge(&mut partition, a, b);
                    converged = None;
                }
                (_, None) => converged = Some(self.descend(&mut partition, response, levels, monitor)?),
                (_, Some(converged)) => return Ok(Solution { partition, converged }),
            }
        }
    }

    fn clusters(&self, partition: &Partition, response: &[f64]) -> Vec<Cluster<'_>> {
        let (residuals, zeros) = (partition.residuals(self.sample, response), vec![0.0; self.sample.width()]);
        let empty = |_| Cluster { blocks: Vec::new(), size: 0.0, squares: zeros.clone(), gradient: zeros.clone() };
        let mut clusters: Vec<_> = partition.coefficients.iter().map(empty).collect();
        for block in &self.blocks {
            let cluster = &mut clusters[partition.labels[block.rows.start]];
            cluster.blocks.push(block);
            cluster.size += block.rows.len() as f64;
            axpy(&mut cluster.squares, 1.0, &block.squares);
            axpy(&mut cluster.gradient, 1.0, &block.products_with(self.sample, &residuals));
        }
        clusters
    }

    /// Coordinate descent with the clusters fixed. Returns whether it converged.
    fn descend(&self, partition: &mut Partition, response: &[f64], levels: Levels, monitor: &Monitor) -> Result<bool> {
        let sample = self.sample;
        let mut clusters = self.clusters(partition, response);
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

/// Moves cluster `b` into the earlier cluster `a`, at their weighted mean.
fn merge(partition: &mut Partition, a: usize, b: usize) {
    let sizes = partition.sizes();
    let share = sizes[b] as f64 / (sizes[a] + sizes[b]) as f64;
    let absorbed = partition.coefficients.remove(b);
    partition.coefficients[a].iter_mut().zip(absorbed).for_each(|(kept, other)| *kept += share * (other - *kept));
    partition
        .labels
        .iter_mut()
        .for_each(|label| *label = if *label == b { a } else { *label - usize::from(*label > b) });
}
