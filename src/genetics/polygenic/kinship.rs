//! The relationship matrix of a background panel, which is applied to vectors and never formed.

use std::sync::OnceLock;

use faer::{Mat, MatRef};

use super::leading::Leading;
use crate::error::{Result, require};
use crate::genetics::settings::{SAMPLING_WORK, VARIANCE_TOLERANCE};
use crate::matrix::{Adjusted, Block, Matrix, Precision};
use crate::numeric::krylov::conjugate_gradients;
use crate::numeric::linalg::column;
use crate::numeric::projection::Projection;
use crate::numeric::random::scramble;
use crate::runtime::Monitor;

/// K = Σ weight · z·zᵀ over the standardised columns z, with the covariates regressed out and a mean eigenvalue of one.
pub struct Kinship<'a> {
    pub covariates: &'a Projection,
    pub monitor: &'a Monitor,
    pub(super) matrix: Adjusted<'a>,
    /// The columns that vary beyond the covariates.
    pub(super) columns: Vec<usize>,
    pub(super) weights: Vec<f64>,
    /// The chromosome, or set of small ones, that each of `columns` lies on.
    pub(super) groups: Vec<usize>,
    /// Each group's share of the trace.
    shares: Vec<f64>,
    /// Whether each group is ever left out.
    pub(super) tested: &'a [bool],
    /// A number for each row that does not depend on the rows' order.
    keys: &'a [usize],
    leading: OnceLock<Leading>,
}

/// A solve with the covariance V = h·K + (1 − h)·I, with one group or none left out of K.
#[derive(Clone, Copy)]
pub struct System {
    pub heritability: f64,
    pub left_out: Option<usize>,
    /// The longest residual that is allowed.
    pub tolerance: f64,
}

impl<'a> Kinship<'a> {
    pub fn new(
        given: &'a dyn Matrix,
        groups: &[usize],
        tested: &'a [bool],
        keys: &'a [usize],
        covariates: &'a Projection,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let fits = groups.len() == given.columns()
            && keys.len() == given.rows()
            && groups.iter().all(|&group| group < tested.len());
        require(fits && covariates.basis().nrows() == given.rows(), "the background does not fit the samples")?;
        let matrix = Adjusted::new(given, covariates, monitor)?;
        let columns: Vec<usize> = (0..given.columns()).filter(|&column| matrix.moments()[column].sd > 0.0).collect();
        require(!columns.is_empty(), "no column varies beyond the covariates, so there is no polygenic term")?;
        let left = |&column: &usize| (matrix.moments()[column].sd / given.moments()[column].sd).powi(2);
        let (total, rows) = (columns.iter().map(left).sum::<f64>(), given.rows() as f64);
        let mut shares = vec![0.0; tested.len()];
        columns.iter().for_each(|column| shares[groups[*column]] += left(column) / total);
        let scale = (rows - covariates.rank() as f64) / (rows * total);
        let weights = columns.iter().map(|column| left(column) * scale).collect();
        let groups = columns.iter().map(|&column| groups[column]).collect();
        Ok(Self {
            covariates,
            monitor,
            matrix,
            columns,
            weights,
            groups,
            shares,
            tested,
            keys,
            leading: OnceLock::new(),
        })
    }

    pub fn rows(&self) -> usize {
        self.keys.len()
    }

    /// The dimension of the space that the covariates leave.
    pub fn dimension(&self) -> f64 {
        (self.rows() - self.covariates.rank()) as f64
    }

    /// How many vectors a randomised estimate may use, between `fewest` and `most`. Eight cost as much as one.
    pub fn affordable(&self, (fewest, most): (usize, usize)) -> usize {
        ((SAMPLING_WORK / (self.rows() * self.columns.len()) as f64) as usize).next_multiple_of(8).clamp(fewest, most)
    }

    /// Random signs.
    pub(super) fn probes(&self, count: usize) -> Mat<f64> {
        let sign =
            |i: usize, k: usize| if scramble(scramble(self.keys[i] as u64) ^ k as u64) & 1 == 0 { 1.0 } else { -1.0 };
        Mat::from_fn(self.rows(), count, sign)
    }

    /// Σ variance(j, k) · z·zᵀ times each vector k, and the effects of the columns j that make it up.
    pub(super) fn through_columns(
        &self,
        block: &Block,
        variance: impl Fn(usize, usize) -> f64,
    ) -> Result<(Mat<f64>, Mat<f64>)> {
        let mut effects = self.matrix.transpose_times(&self.columns, block, self.monitor)?;
        for k in 0..effects.ncols() {
            effects.col_as_slice_mut(k).iter_mut().enumerate().for_each(|(j, effect)| *effect *= variance(j, k));
        }
        Ok((self.matrix.times(&self.columns, &block.with(effects.as_ref()), self.monitor)?, effects))
    }

    /// K times each vector. `how` gives, for its number, the precision and a group to leave out; the rest are scaled up.
    pub fn times(&self, vectors: MatRef<f64>, how: impl Fn(usize) -> (Option<usize>, Precision)) -> Result<Mat<f64>> {
        let (groups, precisions): (Vec<_>, Vec<_>) = (0..vectors.ncols()).map(how).unzip();
        // The only group cannot be left out; it is asked for when a background lies on one untested chromosome.
        let kept =
            |group: Option<usize>| Some((group?, 1.0 - self.shares.get(group?)?)).filter(|(_, kept)| *kept > 1e-9);
        let scales: Vec<_> = groups.into_iter().map(|group| kept(group).unwrap_or((usize::MAX, 1.0))).collect();
        let variance =
            |j: usize, k: usize| if self.groups[j] == scales[k].0 { 0.0 } else { self.weights[j] / scales[k].1 };
        Ok(self.through_columns(&Block { vectors, precisions }, variance)?.0)
    }

    /// For each tested group, K·vector less the same with that group left out. Other groups get zeros.
    pub(super) fn differences(&self, vector: &[f64]) -> Result<Mat<f64>> {
        let loadings =
            self.matrix.transpose_times(&self.columns, &Block::new(column(vector), Precision::Single), self.monitor)?;
        let effects = Mat::from_fn(self.columns.len(), self.tested.len(), |j, group| {
            let lost = if self.groups[j] == group { 1.0 } else { 1.0 - (1.0 - self.shares[group]).recip() };
            if self.tested[group] { lost * self.weights[j] * loadings[(j, 0)] } else { 0.0 }
        });
        self.matrix.times(&self.columns, &Block::new(effects.as_ref(), Precision::Half), self.monitor)
    }

    pub(super) fn leading(&self) -> Result<&Leading> {
        if let Some(leading) = self.leading.get() {
            return Ok(leading);
        }
        let leading = Leading::new(self)?;
        Ok(self.leading.get_or_init(|| leading))
    }

    /// P·target for each target, where P is the inverse of its covariance on the space that the covariates leave.
    pub fn solve(&self, mut targets: Mat<f64>, systems: &[System]) -> Result<Mat<f64>> {
        self.covariates.remove_from(targets.as_mut());
        let (leading, tolerances) = (self.leading()?, Vec::from_iter(systems.iter().map(|system| system.tolerance)));
        let is_rough = |k: usize| tolerances[k] >= 0.5 * VARIANCE_TOLERANCE * targets.col(k).norm_l2();
        let precisions: Vec<_> =
            (0..systems.len()).map(|k| if is_rough(k) { Precision::Byte } else { Precision::Half }).collect();
        let covariance = |open: &[usize], block: MatRef<f64>| {
            self.monitor.step()?;
            let mut images = self.times(block, |slot| (systems[open[slot]].left_out, precisions[open[slot]]))?;
            for (slot, &k) in open.iter().enumerate() {
                let (image, share) = (images.col_mut(slot), systems[k].heritability);
                faer::zip!(image, block.col(slot))
                    .for_each(|faer::unzip!(image, own)| *image = share * *image + (1.0 - share) * own);
            }
            Ok(images)
        };
        let precondition = |open: &[usize], block| leading.precondition(block, |slot| systems[open[slot]].heritability);
        conjugate_gradients(targets.as_ref(), &tolerances, covariance, precondition)
    }
}
