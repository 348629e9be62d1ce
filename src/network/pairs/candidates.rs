//! The pairs that may be called, measured cell by cell in one field.

use std::array::from_fn;

use faer::{Mat, MatRef};

use super::conditioning::Conditioned;
use super::variation::Quadratic;
use crate::error::Result;
use crate::network::artefacts::{Loadings, slopes};
use crate::network::basis::{DEGREE_OF_TERM, TERMS};
use crate::network::field::{Field, padded};
use crate::network::kernels::{Aligned, Regressors, class_sums, inner_product};
use crate::network::products::Products;
use crate::network::selection::pair_index;
use crate::network::settings::VARIANCE_BY_DEGREE;
use crate::numeric::projection::Projection;
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// One pair in one field.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measurement {
    pub products: Products,
    /// The variance of the excess about its correlation times its weight.
    pub scatter: f32,
    /// For counts, what the excess is proportional to if the genes' rates have one covariance everywhere.
    pub exposure: f32,
    /// The part of the artefact that is due to `chains`.
    pub leak: f32,
    /// How much larger the sum of products is in the field's own regressions, in which all types have one slope.
    pub due_to_types: f32,
    /// The test that the strength is the same all over the field.
    pub shape: Quadratic,
}

/// Measures the `pairs`, and adds each one's products to `by_type`, which has a row of all the types for each pair.
pub fn measure(
    conditioned: &Conditioned,
    loadings: &Loadings,
    pairs: &[[usize; 2]],
    by_type: &mut [Products],
    monitor: &Monitor,
) -> Result<Vec<Measurement>> {
    let field = &conditioned.graph.field;
    let (stride, types, residuals) = (field.stride, by_type.len() / pairs.len().max(1), conditioned.residuals());
    let ([_, cubes], slopes, shapes) = (field.class_moments(&residuals), slopes(field), Shapes::new(field));
    let (artefacts, type_effects) = (ClassArtefacts::new(field, loadings), conditioned.type_effects());
    let [mut first, mut second] = [(); 2].map(|()| Aligned::zeros(stride));
    let mut sums = vec![[0.0; 4]; field.classes.len()];
    let of_pair = |(number, &[a, b]): (usize, &[usize; 2])| {
        monitor.check()?;
        if field.scales[a] == 0.0 || field.scales[b] == 0.0 {
            return Ok(Measurement::default());
        }
        first.copy_from_slice(&residuals[a * stride..][..stride]);
        second.copy_from_slice(&residuals[b * stride..][..stride]);
        let (forward, backward) =
            (conditioned.restore_shape(a, b, &mut first), conditioned.restore_shape(b, a, &mut second));
        let due_to_types = type_effects.as_ref().map_or(0.0, |effects| {
            let left = conditioned.with_one_slope([a, b], &first, effects);
            let right = conditioned.with_one_slope([b, a], &second, effects);
            inner_product(&left, &right) - inner_product(&first, &second)
        });
        // Solving the two regressions together leaves each gene less a combination of the other genes alone.
        let inverse = 1.0 / (1.0 - forward * backward).abs().max(1e-4);
        vectorized(
            #[inline(always)]
            || {
                for (x, y) in first.iter_mut().zip(second.iter_mut()) {
                    (*x, *y) = (inverse * (*x + forward * *y), inverse * (*y + backward * *x));
                }
            },
        );
        class_sums(&first, &second, &field.leverage_factors, &field.classes, &mut sums);
        let factor = field.autocorrelation_factor(a, b);
        let (mut products, mut squares, mut exposure) = (Products::default(), [0.0; 2], 0.0);
        for (class, &[cross, observed, left, right]) in sums.iter().enumerate() {
            let cells = field.class_degrees_of_freedom[class];
            let part = Products {
                cross,
                artefact: artefacts.of(class, a, b),
                weight: (left * right).sqrt(),
                observed: factor * observed,
                predicted: factor * left * right / cells,
                third: factor * cubes[(class, a)] * cubes[(class, b)] / cells,
            };
            by_type[number * types + field.classes[class].kind] += part;
            products += part;
            squares = [squares[0] + left, squares[1] + right];
            exposure += cells * slopes[(class, a)] * slopes[(class, b)];
        }
        products.weight = (squares[0] * squares[1]).sqrt();
        let own = backward * conditioned.own_artefacts[a] + forward * conditioned.own_artefacts[b];
        let shared = (1.0 + forward * backward) * field.artefacts[pair_index(field.genes, a, b)];
        products.artefact = inverse * inverse * (shared + own);

        // Each cell's influence on the correlation, about its class's mean.
        let [left, right] = squares.map(|sum| 0.5 * products.cross / sum.max(f32::MIN_POSITIVE));
        vectorized(
            #[inline(always)]
            || first.iter_mut().zip(second.iter()).for_each(|(x, y)| *x = *x * y - left * *x * *x - right * y * y),
        );
        let mut between_classes = 0.0;
        for (class, sums) in field.classes.iter().zip(&sums) {
            let mean = (sums[0] - left * sums[2] - right * sums[3]) / class.cells.len() as f32;
            first[class.cells.clone()].iter_mut().for_each(|influence| *influence -= mean);
            between_classes += class.cells.len() as f32 * mean * mean;
        }
        let (scatter, shape) = shapes.test(&first, factor.into());
        Ok(Measurement {
            products,
            scatter: scatter as f32 + between_classes,
            exposure,
            leak: 0.0,
            due_to_types,
            shape,
        })
    };
    pairs.iter().enumerate().map(of_pair).collect()
}

/// The field's basis functions made orthogonal, the constant first, each scaled by its degree's prior deviation.
struct Shapes {
    functions: Aligned,
    /// Their squares times the leverage factors.
    squares: Aligned,
    ones: Vec<f32>,
}

impl Shapes {
    fn new(field: &Field) -> Self {
        let given = Mat::from_fn(field.cells, TERMS - 1, |cell, term| f64::from(field.basis()[(cell, term + 1)]));
        let projection = Projection::with_intercept(given.as_ref());
        let basis = projection.basis();
        let scales = DEGREE_OF_TERM.map(|degree| (field.cells as f64 * VARIANCE_BY_DEGREE.powi(degree as i32)).sqrt());
        let value = |cell, term| if term < basis.ncols() { scales[term] * basis[(cell, term)] } else { 0.0 };
        let square = |cell: usize, term| value(cell, term).powi(2) * f64::from(field.leverage_factors[cell]);
        Self {
            functions: padded(Mat::from_fn(field.cells, TERMS, value).as_ref(), field.stride),
            squares: padded(Mat::from_fn(field.cells, TERMS, square).as_ref(), field.stride),
            ones: vec![1.0; field.stride],
        }
    }

    /// The variance of the influences' sum, and the test that they do not depend on position.
    fn test(&self, influences: &[f32], inflation: f64) -> (f64, Quadratic) {
        let scores = Regressors { gene: influences, basis: &self.functions }.project(&self.ones);
        let variances = Regressors { gene: influences, basis: &self.squares }.project(influences);
        (inflation * variances[0], Quadratic::of((1..TERMS).map(|term| (scores[term], inflation * variances[term]))))
    }
}

/// The loadings with a column for each gene, in which each class's terms stand together.
struct ClassArtefacts {
    sides: [Mat<f32>; 2],
    starts: Vec<usize>,
}

impl ClassArtefacts {
    fn new(field: &Field, loadings: &Loadings) -> Self {
        let terms = &loadings.terms;
        let start = |class| terms.partition_point(|term| term.class.is_some_and(|own| own < class));
        let by_gene = |flat: &[f32]| MatRef::from_row_major_slice(flat, terms.len(), field.genes).to_owned();
        Self {
            sides: [by_gene(&loadings.left), by_gene(&loadings.right)],
            starts: (0..=field.classes.len()).map(start).collect(),
        }
    }

    fn of(&self, class: usize, a: usize, b: usize) -> f32 {
        let terms = self.starts[class]..self.starts[class + 1];
        let [[left_a, left_b], [right_a, right_b]] =
            from_fn(|side| [a, b].map(|gene| &self.sides[side].col_as_slice(gene)[terms.clone()]));
        0.5 * (inner_product(left_a, right_b) + inner_product(left_b, right_a))
    }
}
