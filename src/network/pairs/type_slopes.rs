//! How each gene's coefficients differ between cell types. Under one slope, a chain in one type would link its ends.

use faer::{Accum, Mat};
use rayon::prelude::*;

use super::conditioning::TissueRegression;
use crate::error::Result;
use crate::network::field::Field;
use crate::network::kernels::add_scaled;
use crate::network::settings::{COLLINEARITY_RIDGE, TISSUE_WEIGHT};
use crate::numeric::linalg::{Cholesky, column_mut, multiply};
use crate::runtime::Monitor;

/// Gives each regression its `by_type`, from all fields together.
pub fn fit(fields: &[Field], regressions: &mut [TissueRegression], monitor: &Monitor) -> Result<()> {
    let types = fields.iter().flat_map(|field| &field.classes).map(|class| class.kind + 1).max().unwrap_or(1);
    if types == 1 {
        return Ok(());
    }
    let of_type = |kind: usize| {
        let gram = gram(fields, kind, monitor)?;
        let slopes: Vec<_> = regressions.iter().enumerate().map(|(gene, own)| deviations(&gram, gene, own)).collect();
        Ok((slopes, (0..gram.nrows()).map(|gene| f64::from(gram[(gene, gene)])).collect()))
    };
    let fitted: Vec<(Vec<Vec<f64>>, Vec<f64>)> = (0..types).into_par_iter().map(of_type).collect::<Result<_>>()?;
    // The mean is left to the fields, which take the artefacts out of it.
    for (gene, regression) in regressions.iter_mut().enumerate() {
        let of_term = |(term, &(source, _)): (usize, &(usize, f32))| -> Vec<f32> {
            let weight = fitted.iter().map(|(_, squares)| squares[source]).sum::<f64>().max(f64::MIN_POSITIVE);
            let mean =
                fitted.iter().map(|(slopes, squares)| squares[source] * slopes[gene][term]).sum::<f64>() / weight;
            fitted.iter().map(|(slopes, _)| (slopes[gene][term] - mean) as f32).collect()
        };
        regression.by_type = regression.coefficients.iter().enumerate().map(of_term).collect();
    }
    Ok(())
}

/// The genes' sums of products in the cells of one type, in slide units.
fn gram(fields: &[Field], kind: usize, monitor: &Monitor) -> Result<Mat<f32>> {
    let mut sums = Mat::<f32>::zeros(fields[0].genes, fields[0].genes);
    for field in fields {
        monitor.check()?;
        if let Some(class) = field.classes.iter().find(|class| class.kind == kind) {
            let value = |cell: usize, gene: usize| field.scales[gene] * field.gene(gene)[class.cells.start + cell];
            let values = Mat::from_fn(class.cells.len(), field.genes, value);
            multiply(sums.as_mut(), Accum::Add, 1.0, values.transpose(), values.as_ref());
        }
    }
    Ok(sums)
}

/// A type's coefficients less the tissue's, towards which they are drawn.
fn deviations(gram: &Mat<f32>, gene: usize, regression: &TissueRegression) -> Vec<f64> {
    let terms = &regression.coefficients;
    let entry = |j: usize, k: usize| {
        let sum = f64::from(gram[(terms[j].0, terms[k].0)]);
        if j == k { (1.0 + COLLINEARITY_RIDGE) * sum + TISSUE_WEIGHT } else { sum }
    };
    let right = |&(source, _): &(usize, f32)| {
        let fitted: f32 = terms.iter().map(|&(other, slope)| slope * gram[(source, other)]).sum();
        f64::from(gram[(source, gene)] - fitted)
    };
    let mut slopes: Vec<f64> = terms.iter().map(right).collect();
    if !terms.is_empty()
        && let Ok(factor) = Cholesky::new(Mat::from_fn(terms.len(), terms.len(), entry).as_ref())
    {
        factor.solve(column_mut(&mut slopes));
        return slopes;
    }
    vec![0.0; terms.len()]
}

impl TissueRegression {
    /// Adds `sign` times the types' own effects of the `wanted` regressors to a field's `values`, in slide units.
    pub fn add_type_effects(&self, field: &Field, wanted: impl Fn(usize) -> bool, sign: f32, values: &mut [f32]) {
        for (&(source, _), slopes) in self.coefficients.iter().zip(&self.by_type) {
            for class in field.classes.iter().filter(|_| wanted(source)) {
                let slope = sign * slopes[class.kind] * field.scales[source];
                add_scaled(&mut values[class.cells.clone()], slope, &field.gene(source)[class.cells.clone()]);
            }
        }
    }
}
