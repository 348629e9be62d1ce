//! The functions of position in which an edge's strength is expanded, and their prior variances.

use faer::Mat;

use super::settings::{FIRST_MEAN_SQUARE, KERNEL_A, KERNEL_B, LEAST_STRENGTH, VARIANCE_BY_DEGREE};
use crate::numeric::stats::median;

pub type Point = [f64; 2];
/// One number for each basis function.
pub type Terms = [f64; TERMS];

/// The number of products of total degree three at most, L.
pub const TERMS: usize = 10;
const DEGREE: usize = 3;
pub const DEGREE_OF_TERM: [usize; TERMS] = [0, 1, 1, 2, 2, 2, 3, 3, 3, 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// Legendre polynomials, with a variance learned for each degree.
    Legendre,
    /// The leading eigenfunctions of the paper's kernel, with one learned variance.
    Hermite,
}

impl Basis {
    /// P(s): a row for each cell of one field. Its entries have a mean square of about one.
    pub fn evaluate(self, positions: &[Point]) -> Mat<f64> {
        let square = unit_square(positions);
        let axes = match self {
            Self::Legendre => Axes::legendre(&square, DEGREE),
            Self::Hermite => Axes::hermite(&square),
        };
        let columns: Vec<Vec<f64>> = (0..=DEGREE).flat_map(|degree| axes.products(degree)).collect();
        let values = Mat::from_fn(positions.len(), TERMS, |cell, term| columns[term][cell]);
        match self {
            Self::Legendre => values,
            Self::Hermite => ((positions.len() * TERMS) as f64).sqrt() / values.norm_l2() * values,
        }
    }

    /// Terms of one group share a variance.
    fn group(self, term: usize) -> usize {
        if self == Self::Legendre { DEGREE_OF_TERM[term] } else { 0 }
    }
}

/// The corners of the points' bounding box.
pub fn bounds(points: impl Iterator<Item = Point>) -> (Point, Point) {
    points.fold(([f64::INFINITY; 2], [f64::NEG_INFINITY; 2]), |(low, high), [x, y]| {
        ([low[0].min(x), low[1].min(y)], [high[0].max(x), high[1].max(y)])
    })
}

/// The points with each axis stretched to [−1, 1].
pub fn unit_square(points: &[Point]) -> Vec<Point> {
    let (low, high) = bounds(points.iter().copied());
    let scaled = |point: &Point, axis: usize| match high[axis] - low[axis] {
        0.0 => 0.0,
        width => 2.0 * ((point[axis] - low[axis]) / width) - 1.0,
    };
    points.iter().map(|point| [scaled(point, 0), scaled(point, 1)]).collect()
}

/// One-dimensional functions of each degree, at the cells' x and at their y.
pub struct Axes([Mat<f64>; 2]);

impl Axes {
    /// A family with f₀ = `first(x)` and fₘ = `next(m, x, fₘ₋₁, fₘ₋₂)`.
    fn from_recurrence(
        points: &[Point],
        degree: usize,
        first: impl Fn(f64) -> f64,
        next: impl Fn(f64, f64, f64, f64) -> f64,
    ) -> Self {
        Self([0, 1].map(|axis| {
            let mut table = Mat::zeros(points.len(), degree + 1);
            for m in 0..=degree {
                for (cell, point) in points.iter().enumerate() {
                    let back = |steps: usize| m.checked_sub(steps).map_or(0.0, |earlier| table[(cell, earlier)]);
                    let x = point[axis];
                    table[(cell, m)] = if m == 0 { first(x) } else { next(m as f64, x, back(1), back(2)) };
                }
            }
            table
        }))
    }

    /// Legendre polynomials, orthonormal on [−1, 1].
    pub fn legendre(points: &[Point], degree: usize) -> Self {
        let link = |m: f64| m / (4.0 * m * m - 1.0).abs().sqrt();
        Self::from_recurrence(
            points,
            degree,
            |_| 1.0,
            |m, x, last, before| (x * last - link(m - 1.0) * before) / link(m),
        )
    }

    /// The kernel's eigenfunctions, each times the root of its eigenvalue (Mehler's formula).
    fn hermite(points: &[Point]) -> Self {
        let c = (KERNEL_A * KERNEL_A + 2.0 * KERNEL_A * KERNEL_B).sqrt();
        let decay = KERNEL_B / (KERNEL_A + KERNEL_B + c);
        let next = |m: f64, x: f64, last: f64, before: f64| {
            (4.0 * c * decay / m).sqrt() * x * last - decay * ((m - 1.0) / m).sqrt() * before
        };
        Self::from_recurrence(points, DEGREE, |x| (-c * x * x).exp(), next)
    }

    /// The products whose degrees add up to `degree`.
    pub fn products(&self, degree: usize) -> impl Iterator<Item = Vec<f64>> {
        let [x, y] = &self.0;
        (0..=degree)
            .map(move |m| x.col_as_slice(m).iter().zip(y.col_as_slice(degree - m)).map(|(x, y)| x * y).collect())
    }
}

/// The prior variance of each term of an edge's strength, D.
#[derive(Clone, Debug)]
pub struct SlabVariances {
    basis: Basis,
    pub of_term: Terms,
    least_total: f64,
}

impl SlabVariances {
    /// The starting values, for fields with these degrees of freedom.
    pub fn new(basis: Basis, degrees_of_freedom: impl Iterator<Item = f64>) -> Self {
        let least_total = (4.0 / median(&mut degrees_of_freedom.collect::<Vec<_>>())).max(LEAST_STRENGTH.powi(2));
        let of_term = match basis {
            Basis::Legendre => DEGREE_OF_TERM
                .map(|degree| 0.8 * FIRST_MEAN_SQUARE * VARIANCE_BY_DEGREE.powi(degree as i32) / (degree + 1) as f64),
            Basis::Hermite => [FIRST_MEAN_SQUARE / TERMS as f64; TERMS],
        };
        Self { basis, of_term, least_total }
    }

    /// The empirical Bayes update, from each link's inclusion probability and its strength's second moments.
    pub fn learn(&mut self, links: impl Iterator<Item = (f64, Terms)>) {
        const LEAST_VARIANCE: f64 = 1e-6;
        // The present values count as one edge, which keeps them when there are no others.
        let (mut weight, mut sums) = (1.0, self.of_term);
        for (inclusion, moments) in links {
            weight += inclusion;
            sums.iter_mut().zip(moments).for_each(|(sum, moment)| *sum += inclusion * moment);
        }
        let lift = (self.least_total * weight / sums.iter().sum::<f64>()).max(1.0);
        for term in 0..TERMS {
            let alike = || (0..TERMS).filter(|&other| self.basis.group(other) == self.basis.group(term));
            let mean = alike().map(|other| sums[other]).sum::<f64>() / alike().count() as f64;
            self.of_term[term] = (lift * mean / weight).max(LEAST_VARIANCE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legendre_products_are_orthonormal() {
        let grid: Vec<Point> = (0..90_000).map(|cell| [f64::from(cell % 300), f64::from(cell / 300)]).collect();
        let values = Basis::Legendre.evaluate(&grid);
        let gram = values.transpose() * &values / 90_000.0;
        assert!((gram - Mat::<f64>::identity(TERMS, TERMS)).norm_max() < 0.03);
    }

    #[test]
    fn hermite_functions_add_up_to_the_kernel() {
        let points = [[0.0, 0.0], [0.7, 0.0], [-0.4, 0.0]];
        let Axes([x, _]) = Axes::hermite(&points);
        let kernel = &x * x.transpose();
        let exact = |s: f64, t: f64| (-KERNEL_A * (s * s + t * t) - KERNEL_B * (s - t).powi(2)).exp();
        assert!((kernel[(1, 2)] / kernel[(0, 0)] - exact(0.7, -0.4)).abs() < 0.02);
    }
}
