//! The traits' models without any tested variant.

use faer::{Mat, MatRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::genetics::polygenic::{Heritability, Kinship, Polygenic, Winsorised};
use crate::genetics::score::{QuantileSolver, exceedances, nonlinear_inflations, slopes_of};
use crate::loss::QuantileFit;
use crate::numeric::projection::Projection;
use crate::numeric::simd::dot;

/// The kinship that a mixed model would use.
#[derive(Clone, Copy)]
pub struct Background<'a> {
    pub kinship: &'a Kinship<'a>,
    /// Whether to use it even for a trait that shows no sign of it.
    pub forced: bool,
}

impl Background<'_> {
    /// A trait's heritability, and its model if it needs one. The `spread` of a trait matters to its quantiles.
    pub fn fit(&self, response: &Winsorised, spread: bool) -> Result<(Heritability, Option<Polygenic>)> {
        let distances = self.kinship.covariates.residuals(&Vec::from_iter(response.core.iter().map(|x| x.abs())));
        let has_spread = spread && dot(&distances, &distances) > 1e-12 * dot(&response.core, &response.core);
        let value = |i: usize, k: usize| if k == 0 { response.core[i] } else { distances[i] };
        let traits = Mat::from_fn(distances.len(), 1 + usize::from(has_spread), value);
        let found = crate::genetics::polygenic::heritabilities(self.kinship, traits.as_ref())?;
        let is_needed = self.forced || found.iter().any(Heritability::is_evident);
        Ok((found[0], is_needed.then(|| Polygenic::new(self.kinship, response, found[0].estimate)).transpose()?))
    }
}

/// Traits that share their samples and covariates.
#[derive(Deserialize, Serialize)]
pub struct NullModel {
    pub covariates: Projection,
    pub traits: Vec<Trait>,
}

#[derive(Deserialize, Serialize)]
pub struct Trait {
    /// None without a background.
    pub heritability: Option<Heritability>,
    pub polygenic: Option<Polygenic>,
    /// The least squares residuals.
    pub(super) residuals: Vec<f64>,
    /// Their products with the polygenic model's P, by its slots.
    pub(super) solved: Vec<Vec<f64>>,
    pub(super) quantiles: Vec<Quantile>,
}

/// A quantile of the trait, or of what the whole background leaves unpredicted of it, fitted on the covariates.
#[derive(Deserialize, Serialize)]
pub(super) struct Quantile {
    pub level: f64,
    pub residuals: Vec<f64>,
    /// The regression rank scores, from zero to one.
    pub scores: Vec<f64>,
    pub has_ties: bool,
    pub inflation: f64,
}

impl NullModel {
    pub fn traits(
        covariates: &Projection,
        responses: MatRef<f64>,
        levels: &[f64],
        background: Option<Background>,
        solver: &QuantileSolver,
    ) -> Result<Vec<Trait>> {
        let rows = covariates.basis().nrows();
        require(
            responses.nrows() == rows && rows > covariates.rank() + 1,
            "a scan needs more samples than covariates",
        )?;
        let fit = |response: faer::ColRef<f64>| {
            Trait::new(&Vec::from_iter(response.iter().copied()), levels, covariates, background, solver)
        };
        responses.col_iter().map(fit).collect()
    }
}

impl Trait {
    fn new(
        response: &[f64],
        levels: &[f64],
        covariates: &Projection,
        background: Option<Background>,
        solver: &QuantileSolver,
    ) -> Result<Self> {
        let centre = crate::numeric::stats::mean(response);
        let centred: Vec<f64> = response.iter().map(|value| value - centre).collect();
        let residuals = covariates.residuals(&centred);
        let varies = dot(&residuals, &residuals) > 1e-20 * dot(&centred, &centred);
        require(varies, "the trait follows exactly from the covariates, so there is nothing to test")?;
        let fit_quantiles = |values: &[f64]| -> Result<Vec<Quantile>> {
            let fit = |&level: &f64| {
                Ok(Quantile::new(level, solver(slopes_of(covariates), values, None, level)?, covariates))
            };
            levels.par_iter().map(fit).collect()
        };
        let mut fitted =
            Self { heritability: None, polygenic: None, residuals, solved: Vec::new(), quantiles: Vec::new() };
        if let Some(background) = background {
            let winsorised = Winsorised::new(response, covariates);
            let (heritability, polygenic) = background.fit(&winsorised, !levels.is_empty())?;
            fitted.heritability = Some(heritability);
            if let Some(polygenic) = polygenic {
                let (core, whole) = polygenic.residuals(None);
                fitted.solved = polygenic.solve_whole(background.kinship, &winsorised)?;
                fitted.quantiles = fit_quantiles(&whole)?;
                let scores: Vec<_> =
                    fitted.quantiles.iter().map(|fit| exceedances(&fit.residuals, fit.level)).collect();
                let inflations = nonlinear_inflations(background.kinship, &scores, &core)?;
                fitted.quantiles.iter_mut().zip(inflations).for_each(|(fit, inflation)| fit.inflation = inflation);
                return Ok(Self { polygenic: Some(polygenic), ..fitted });
            }
        }
        Ok(Self { quantiles: fit_quantiles(response)?, ..fitted })
    }
}

impl Quantile {
    fn new(level: f64, QuantileFit { residuals, mut rank_scores, .. }: QuantileFit, covariates: &Projection) -> Self {
        let tied: Vec<usize> = (0..residuals.len()).filter(|&row| residuals[row] == 0.0).collect();
        let has_ties = tied.len() > covariates.rank();
        if has_ties {
            // Any of the tied rows could lie above or below the fit. Spreading their scores evenly, while keeping them
            // orthogonal to the covariates, frees the test from the order of the rows.
            let mut among_tied = Projection::none(tied.len());
            among_tied
                .extend(Mat::from_fn(tied.len(), covariates.rank(), |i, j| covariates.basis()[(tied[i], j)]).as_ref());
            let uneven = among_tied.residuals(&Vec::from_iter(tied.iter().map(|&row| rank_scores[row])));
            tied.iter().zip(uneven).for_each(|(&row, uneven)| rank_scores[row] -= uneven);
        }
        let scores = rank_scores.iter().map(|score| score + 1.0 - level).collect();
        Self { level, residuals, scores, has_ties, inflation: 1.0 }
    }
}
