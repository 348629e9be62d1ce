//! The exact quantile regressions of one column beside some covariates.

use faer::{Accum, Mat};

use super::score::{QuantileSolver, density, slopes_of};
use super::settings::{LEAST_CARRIERS_IN_A_BAND, NEAR_ROWS};
use crate::error::Result;
use crate::loss::kernel_width;
use crate::numeric::gram::weighted_gram;
use crate::numeric::linalg::{Cholesky, column, column_mut, multiply, product};
use crate::numeric::projection::Projection;
use crate::numeric::simd::{axpy, dot};
use crate::numeric::special::normal_pdf_cdf;
use crate::numeric::stats::quantile;
use crate::runtime::Monitor;

pub struct Refit<'a> {
    /// The covariates, and lastly the column.
    design: Projection,
    /// The length of the column beyond the covariates.
    length: f64,
    carriers: f64,
    /// The root of each row's leverage: how far its fitted value may move.
    reach: Vec<f64>,
    solver: &'a QuantileSolver<'a>,
    monitor: &'a Monitor,
}

impl<'a> Refit<'a> {
    /// None if the column follows from the covariates.
    pub fn new(
        mut design: Projection,
        values: &[f64],
        carriers: f64,
        solver: &'a QuantileSolver<'a>,
        monitor: &'a Monitor,
    ) -> Option<Self> {
        if !design.add(values.to_vec()) || values.len() <= design.rank() {
            return None;
        }
        let mut reach = vec![0.0; values.len()];
        for own in design.columns() {
            reach.iter_mut().zip(own).for_each(|(sum, value)| *sum += value * value);
        }
        reach.iter_mut().for_each(|sum| *sum = sum.sqrt());
        Some(Self { length: dot(design.columns().last()?, values), design, carriers, reach, solver, monitor })
    }

    /// The column's slope, and the density for which the usual standard error is Powell's sandwich.
    ///
    /// `response` holds residuals about the quantile without the column, whose [`density`] is `null_density`.
    pub fn slope(&self, response: &[f64], level: f64, null_density: f64) -> Result<(f64, f64)> {
        let (basis, last) = (self.design.basis(), self.design.rank() - 1);
        let quick = self.fit_near_rows(response, level, null_density)?;
        let is_quick = quick.is_some();
        let (effect, residuals) = match quick {
            Some(fit) => fit,
            None => (self.solver)(slopes_of(&self.design), response, None, level)
                .map(|fit| (fit.effects[last - 1], fit.residuals))?,
        };
        let (slope, pooled) = (effect / self.length, || density(&residuals, level, last + 1));
        // Few carriers cannot show a density of their own, and nor can rows that tie.
        if self.carriers * level.min(1.0 - level) < LEAST_CARRIERS_IN_A_BAND || (!is_quick && pooled().is_nan()) {
            return Ok((slope, pooled()));
        }
        let width = kernel_width(&residuals, level);
        let densities: Vec<f64> = residuals.iter().map(|value| normal_pdf_cdf(value / width).0 / width).collect();
        let Ok(curvature) = Cholesky::new(weighted_gram(basis, &densities, self.monitor)?.as_ref()) else {
            return Ok((slope, pooled()));
        };
        let mut direction = Mat::from_fn(last + 1, 1, |j, _| f64::from(j == last));
        curvature.solve(direction.as_mut());
        Ok((slope, direction.norm_l2().recip()))
    }

    /// The last effect and the residuals from few rows, after Portnoy and Koenker, "The Gaussian hare and the
    /// Laplacian tortoise". None where that saves nothing.
    ///
    /// After a Newton step, the rows far above the fit are merged into one, and so are those far below. If none of them
    /// changes sides, the optimum of that small problem is the optimum of all rows.
    fn fit_near_rows(&self, response: &[f64], level: f64, density: f64) -> Result<Option<(f64, Vec<f64>)>> {
        let (basis, rows, width) = (self.design.basis(), response.len(), self.design.rank());
        let mut wanted = NEAR_ROWS * ((rows * width) as f64).sqrt();
        if density.is_nan() || 4.0 * wanted > rows as f64 || response.iter().filter(|&&y| y == 0.0).count() > width {
            return Ok(None);
        }
        let signs: Vec<f64> = response.iter().map(|&y| (level - f64::from(y < 0.0)) / density).collect();
        let (step, mut start) = (product(basis.transpose(), column(&signs)), response.to_vec());
        multiply(column_mut(&mut start), Accum::Add, -1.0, basis, step.as_ref());
        let distances: Vec<f64> = start.iter().zip(&self.reach).map(|(value, reach)| value / reach).collect();
        let mut sizes: Vec<f64> = distances.iter().map(|distance| distance.abs()).collect();
        while 4.0 * wanted <= rows as f64 {
            let edge = quantile(&mut sizes, wanted / rows as f64);
            let near: Vec<usize> = (0..rows).filter(|&i| distances[i].abs() <= edge).collect();
            let mut values: Vec<Vec<f64>> = self
                .design
                .columns()
                .skip(1)
                .chain([&start[..]])
                .map(|own| near.iter().map(|&i| own[i]).collect())
                .collect();
            let mut weights = vec![1.0; near.len()];
            for side in [-1.0, 1.0] {
                let far: Vec<f64> = distances.iter().map(|distance| f64::from(side * distance > edge)).collect();
                let count = dot(&far, &far);
                if count > 0.0 {
                    let all = self.design.columns().skip(1).chain([&start[..]]);
                    values.iter_mut().zip(all).for_each(|(few, all)| few.push(dot(&far, all) / count));
                    weights.push(count);
                }
            }
            let (few, targets) = (Mat::from_fn(weights.len(), width - 1, |i, j| values[j][i]), &values[width - 1]);
            let fit = (self.solver)(few.as_ref(), targets, Some(&weights), level)?;
            let mut residuals = start.clone();
            self.design
                .columns()
                .skip(1)
                .zip(&fit.effects)
                .for_each(|(own, effect)| axpy(&mut residuals, -effect, own));
            let intercept = residuals[near[0]] - fit.residuals[0];
            residuals.iter_mut().for_each(|value| *value -= intercept);
            near.iter().zip(&fit.residuals).for_each(|(&i, &exact)| residuals[i] = exact);
            if distances.iter().zip(&residuals).all(|(before, after)| before.abs() <= edge || before * after > 0.0) {
                return Ok(Some((step[(width - 1, 0)] + fit.effects[width - 2], residuals)));
            }
            wanted *= 3.0;
        }
        Ok(None)
    }
}
