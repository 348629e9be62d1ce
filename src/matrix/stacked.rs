//! Matrices side by side, such as genotypes and covariates, with their columns in any order.

use faer::Mat;

use super::{Block, Matrix, Moments, Probe};
use crate::error::{Result, require};
use crate::runtime::Monitor;

pub struct Stacked<'a> {
    parts: Vec<Box<dyn Matrix + 'a>>,
    /// Each column's part, and its number there.
    origins: Vec<(u32, u32)>,
    moments: Vec<Moments>,
}

impl<'a> Stacked<'a> {
    /// `order` gives each column's number among the parts' columns laid end to end. By default that is its own.
    pub fn new(parts: Vec<Box<dyn Matrix + 'a>>, order: Option<&[usize]>) -> Result<Self> {
        let all = parts.iter().zip(0..).flat_map(|(part, at)| (0..part.columns() as u32).map(move |own| (at, own)));
        let mut origins: Vec<(u32, u32)> = all.collect();
        let fits = !parts.is_empty()
            && parts.iter().all(|part| part.rows() == parts[0].rows())
            && order.is_none_or(|order| order.iter().all(|&column| column < origins.len()));
        require(fits, "the parts of the matrix do not fit together")?;
        if let Some(order) = order {
            origins = order.iter().map(|&column| origins[column]).collect();
        }
        let moments = origins.iter().map(|&(part, own)| parts[part as usize].moments()[own as usize]).collect();
        Ok(Self { parts, origins, moments })
    }

    /// Each run of `columns` that lies in one part, as that part's number and its own columns.
    fn runs<'b>(&'b self, columns: &'b [usize]) -> impl Iterator<Item = (usize, Vec<usize>)> + 'b {
        columns.chunk_by(|&a, &b| self.origins[a].0 == self.origins[b].0).map(|run| {
            (self.origins[run[0]].0 as usize, run.iter().map(|&column| self.origins[column].1 as usize).collect())
        })
    }

    /// For each part that has some of `columns`: the part, their places in `columns`, and its own numbers for them.
    fn shares(&self, columns: &[usize]) -> Vec<(&dyn Matrix, Vec<usize>, Vec<usize>)> {
        let mut shares: Vec<_> = self.parts.iter().map(|part| (&**part as &dyn Matrix, vec![], vec![])).collect();
        for (place, &column) in columns.iter().enumerate() {
            let (part, own) = self.origins[column];
            shares[part as usize].1.push(place);
            shares[part as usize].2.push(own as usize);
        }
        shares.retain(|(_, places, _)| !places.is_empty());
        shares
    }
}

impl Matrix for Stacked<'_> {
    fn rows(&self) -> usize {
        self.parts[0].rows()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        let mut done = 0;
        for (part, own) in self.runs(columns) {
            self.parts[part].fill(&own, &mut targets[done..][..own.len()]);
            done += own.len();
        }
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let probes: Vec<_> = self.parts.iter().map(|part| part.probe(vector)).collect();
        Box::new(move |columns, estimates| self.runs(columns).for_each(|(part, own)| probes[part](&own, estimates)))
    }

    fn imputed(&self) -> u64 {
        self.parts.iter().map(|part| part.imputed()).sum()
    }

    fn nonzeros(&self, column: usize) -> Option<(&[i64], &[f64])> {
        let (part, own) = self.origins[column];
        self.parts[part as usize].nonzeros(own as usize)
    }

    fn transpose_times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let mut products = Mat::zeros(columns.len(), block.vectors.ncols());
        for (part, places, own) in self.shares(columns) {
            for (k, own) in part.transpose_times(&own, block, monitor)?.col_iter().enumerate() {
                places.iter().zip(own.iter()).for_each(|(&place, &product)| products[(place, k)] = product);
            }
        }
        Ok(products)
    }

    fn times(&self, columns: &[usize], block: &Block, monitor: &Monitor) -> Result<Mat<f64>> {
        let mut sums = Mat::zeros(self.rows(), block.vectors.ncols());
        for (part, places, own) in self.shares(columns) {
            let effects = Mat::from_fn(places.len(), sums.ncols(), |j, k| block.vectors[(places[j], k)]);
            sums += part.times(&own, &block.with(effects.as_ref()), monitor)?;
        }
        Ok(sums)
    }
}
