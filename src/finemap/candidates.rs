//! The candidate columns, and each one's evidence against a vector of scores.

use std::collections::HashMap;

use faer::MatRef;

use super::settings::EXACT_COLUMNS;
use crate::error::Result;
use crate::genetics::polygenic::{Kinship, Polygenic};
use crate::genetics::score::Score;
use crate::genetics::settings::VARIANCE_TOLERANCE;
use crate::matrix::{Block, Matrix, Precision};
use crate::numeric::linalg::column;
use crate::numeric::projection::Projection;
use crate::numeric::saddlepoint::{Atoms, Histogram, ScoreSum};
use crate::numeric::simd::{axpy, dot};
use crate::runtime::Monitor;

pub struct Candidates<'a> {
    pub given: &'a dyn Matrix,
    /// The same with the covariates regressed out.
    pub adjusted: &'a dyn Matrix,
    pub covariates: &'a Projection,
    pub clusters: Option<&'a [usize]>,
    pub polygenic: Option<(&'a Kinship<'a>, &'a Polygenic)>,
    pub monitor: &'a Monitor,
    /// The distribution of each column that has needed it.
    pub shapes: HashMap<usize, Atoms>,
    /// For some columns: the exact variance ratio, and what the polygenic model leaves unpredicted of the column.
    pub exact: HashMap<usize, (f64, Vec<f64>)>,
}

impl Candidates<'_> {
    /// Each column's correlation with `values`, times their root sum of squares.
    pub fn products(&self, columns: &[usize], values: &[f64]) -> Result<Vec<f64>> {
        let products =
            self.adjusted.transpose_times(columns, &Block::new(column(values), Precision::Single), self.monitor)?;
        let scale = (values.len() as f64).sqrt().recip();
        Ok(products.col_as_slice(0).iter().map(|product| product * scale).collect())
    }

    /// The z-scores that independent, normal scores would give.
    pub fn plain_z(&self, columns: &[usize], score: &Score) -> Result<Vec<f64>> {
        let scale = if score.variance > 1e-12 { score.variance.sqrt().recip() } else { 0.0 };
        Ok(self.products(columns, &score.residuals)?.into_iter().map(|product| product * scale).collect())
    }

    /// `plain` z-scores, corrected for the shapes of the column and the scores, for relatives and for clusters.
    ///
    /// A column without an exact variance ratio takes that of `lead`, to which it is linked, or else the typical one.
    pub fn corrected_z(
        &mut self,
        columns: &[usize],
        plain: &[f64],
        scores: (&Score, &Atoms),
        lead: Option<usize>,
    ) -> Result<Vec<f64>> {
        let is_new = |&(column, z): &(&usize, &f64)| ScoreSum::is_far(*z) && !self.shapes.contains_key(column);
        let new: Vec<usize> = columns.iter().zip(plain).filter(is_new).map(|(&column, _)| column).collect();
        let shapes = self.given.summarise(&new, self.monitor, |values| Histogram::of(values).atoms())?;
        self.shapes.extend(new.into_iter().zip(shapes));
        let (score, atoms) = scores;
        let corrected = |((&column, &z), clustered): ((&usize, &f64), f64)| {
            let root =
                self.shapes.get(&column).map_or(z, |column| ScoreSum { column, scores: atoms }.likelihood_root(z));
            root / score.variance_factor(self.ratio(column, lead)).max(clustered).sqrt()
        };
        Ok(columns.iter().zip(plain).zip(self.design_effects(columns, score)?).map(corrected).collect())
    }

    /// The cluster-robust variance of each column's product over that for independent rows; zero without clusters.
    pub fn design_effects(&self, columns: &[usize], score: &Score) -> Result<Vec<f64>> {
        let Some(clusters) = self.clusters else { return Ok(vec![0.0; columns.len()]) };
        let count = clusters.iter().max().map_or(0, |last| last + 1);
        self.adjusted.summarise(columns, self.monitor, |values| {
            let mut sums = vec![0.0; count];
            clusters
                .iter()
                .zip(values)
                .zip(&score.residuals)
                .for_each(|((&cluster, x), score)| sums[cluster] += x * score);
            dot(&sums, &sums) / (values.len() as f64 * score.variance)
        })
    }

    pub fn ratio(&self, column: usize, lead: Option<usize>) -> f64 {
        let known = self.exact.get(&column).or_else(|| self.exact.get(&lead?));
        self.polygenic.map_or(1.0, |(_, model)| known.map_or(model.ratio, |(ratio, _)| *ratio))
    }

    /// Solves the polygenic model, without `group`, for as many of the first of `ranked` as can be afforded.
    pub fn make_exact(&mut self, ranked: &[usize], group: Option<usize>) -> Result<()> {
        let Some((kinship, model)) = self.polygenic else { return Ok(()) };
        let wanted = ranked.iter().take(kinship.affordable(EXACT_COLUMNS));
        let new: Vec<usize> = wanted.copied().filter(|column| !self.exact.contains_key(column)).collect();
        let values = self.adjusted.to_dense(&new);
        let solved = model.solve(kinship, values.clone(), &vec![group; new.len()], VARIANCE_TOLERANCE)?;
        for (k, &column) in new.iter().enumerate() {
            let (values, solved) = (values.col_as_slice(k), solved.col_as_slice(k));
            self.exact.insert(column, (model.ratio_of(values, solved), model.unpredicted(solved)));
        }
        Ok(())
    }

    /// How the residuals move with a unit of effect that is spread over some columns by `weights`.
    pub fn direction(&self, columns: &[usize], weights: &[f64]) -> Result<Vec<f64>> {
        if self.polygenic.is_none() {
            let weights = Block::exact(MatRef::from_column_major_slice(weights, weights.len(), 1));
            return Ok(self.adjusted.times(columns, &weights, self.monitor)?.col_as_slice(0).to_vec());
        }
        let mut sum = vec![0.0; self.given.rows()];
        for (column, &weight) in columns.iter().zip(weights) {
            if let Some((_, unpredicted)) = self.exact.get(column) {
                axpy(&mut sum, weight, unpredicted);
            }
        }
        Ok(self.covariates.residuals(&sum))
    }
}
