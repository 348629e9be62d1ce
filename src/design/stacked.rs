//! Two designs side by side, such as genotypes and covariates.

use super::{Design, Moments, Probe};

pub struct Stacked<Left, Right> {
    left: Left,
    right: Right,
    moments: Vec<Moments>,
}

impl<Left: Design, Right: Design> Stacked<Left, Right> {
    pub fn new(left: Left, right: Right) -> Self {
        assert_eq!(left.rows(), right.rows());
        Self { moments: [left.moments(), right.moments()].concat(), left, right }
    }
}

impl<Left: Design, Right: Design> Design for Stacked<Left, Right> {
    fn rows(&self) -> usize {
        self.left.rows()
    }

    fn moments(&self) -> &[Moments] {
        &self.moments
    }

    fn fill(&self, columns: &[usize], targets: &mut [&mut [f64]]) {
        for (&column, target) in columns.iter().zip(targets.chunks_mut(1)) {
            match column.checked_sub(self.left.columns()) {
                None => self.left.fill(&[column], target),
                Some(column) => self.right.fill(&[column], target),
            }
        }
    }

    fn probe<'a>(&'a self, vector: &'a [f64]) -> Probe<'a> {
        let (left, right, split) = (self.left.probe(vector), self.right.probe(vector), self.left.columns());
        Box::new(move |columns, estimates| {
            for run in columns.chunk_by(|a, b| (*a < split) == (*b < split)) {
                match run[0] < split {
                    true => left(run, estimates),
                    false => right(&run.iter().map(|column| column - split).collect::<Vec<_>>(), estimates),
                }
            }
        })
    }
}
