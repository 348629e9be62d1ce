//! Least squares by the sweep operator, which adds or drops one variable in quadratic time.

use crate::numeric::gram::weighted_products;
use crate::numeric::simd::vectorized;

/// A variable with less than this share of its sum of squares left is collinear with those in the model.
const LEAST_PIVOT: f64 = 1e-11;
/// A residual sum of squares below this share of the response's is rounding error.
const LEAST_RESIDUAL: f64 = 1e-14;
/// Rows are padded to whole vectors of this many numbers.
const LANES: usize = 8;

/// The cross products of some variables and a response, which comes last.
#[derive(Debug, Default)]
pub struct Sweep {
    matrix: Vec<f64>,
    stride: usize,
    squares: Vec<f64>,
    included: Vec<bool>,
    pivot_row: Vec<f64>,
}

impl Sweep {
    /// Empties the system and makes room for this many variables.
    pub fn reset(&mut self, variables: usize) {
        self.stride = (variables + 1).next_multiple_of(LANES);
        self.matrix.clear();
        self.matrix.resize((variables + 1) * self.stride, 0.0);
        self.squares.clear();
        self.squares.resize(variables + 1, 0.0);
        self.included.clear();
        self.included.resize(variables, false);
    }

    /// Adds weighted rows. `columns[a]` belongs to the variable `slots[a]`.
    pub fn add_rows(&mut self, columns: &[&[f64]], slots: &[usize], weights: &[f64]) {
        weighted_products(columns, weights, |a, b, product| {
            self.matrix[slots[a] * self.stride + slots[b]] += product;
            if a == b {
                self.squares[slots[a]] += product;
            } else {
                self.matrix[slots[b] * self.stride + slots[a]] += product;
            }
        });
    }

    #[inline]
    fn at(&self, a: usize, b: usize) -> f64 {
        self.matrix[a * self.stride + b]
    }

    #[inline]
    pub fn includes(&self, variable: usize) -> bool {
        self.included[variable]
    }

    #[inline]
    fn can_toggle(&self, variable: usize) -> bool {
        self.included[variable] || self.at(variable, variable) > LEAST_PIVOT * self.squares[variable] + 1e-200
    }

    pub fn coefficient(&self, variable: usize) -> f64 {
        if self.included[variable] { self.at(self.included.len(), variable) } else { 0.0 }
    }

    pub fn residual_squares(&self) -> f64 {
        self.at(self.included.len(), self.included.len()).max(self.least_squares())
    }

    /// The residual sum of squares of an exact fit.
    pub fn least_squares(&self) -> f64 {
        LEAST_RESIDUAL * self.squares[self.included.len()]
    }

    /// How the residual sum of squares would change if `variable` entered or left.
    #[inline]
    pub fn change(&self, variable: usize) -> f64 {
        let product = self.at(self.included.len(), variable);
        if self.can_toggle(variable) { -product * product / self.at(variable, variable) } else { 0.0 }
    }

    /// Adds `variable` to the model, unless it is collinear with it, or drops it.
    pub fn toggle(&mut self, variable: usize) {
        if !self.can_toggle(variable) {
            return;
        }
        let inverse = self.at(variable, variable).recip();
        let signed = if self.included[variable] { -inverse } else { inverse };
        self.included[variable] ^= true;
        let Self { matrix, stride, pivot_row, .. } = self;
        pivot_row.clear();
        pivot_row.extend_from_slice(&matrix[variable * *stride..][..*stride]);
        vectorized(
            #[inline(always)]
            || {
                for (row, &product) in matrix.chunks_exact_mut(*stride).zip(&*pivot_row) {
                    if product != 0.0 {
                        let factor = product * inverse;
                        for (lanes, pivots) in row.as_chunks_mut::<LANES>().0.iter_mut().zip(pivot_row.as_chunks().0) {
                            let (values, pivots): ([f64; LANES], [f64; LANES]) = (*lanes, *pivots);
                            *lanes = std::array::from_fn(|lane| values[lane] - factor * pivots[lane]);
                        }
                        row[variable] = product * signed;
                    }
                }
                let row = &mut matrix[variable * *stride..][..*stride];
                row.iter_mut().zip(&*pivot_row).for_each(|(value, product)| *value = product * signed);
                row[variable] = -inverse;
            },
        );
    }

    /// Starts afresh with one variable for each of `columns`, none of them in the model.
    pub fn load(&mut self, columns: &[&[f64]], response: &[f64], weights: &[f64]) {
        self.reset(columns.len());
        self.add_rows(&[columns, &[response]].concat(), &Vec::from_iter(0..=columns.len()), weights);
    }

    /// The weighted least-squares coefficients of `response` on `columns`; zero for a collinear column.
    pub fn regress(&mut self, columns: &[&[f64]], response: &[f64], weights: &[f64]) -> Vec<f64> {
        self.load(columns, response, weights);
        (0..columns.len()).for_each(|variable| self.toggle(variable));
        (0..columns.len()).map(|variable| self.coefficient(variable)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovers_a_line_skips_a_copy_and_predicts_the_cost_of_dropping() {
        let (ones, x) = ([1.0; 5], [0.0, 1.0, 2.0, 4.0, 8.0]);
        let y = x.map(|x| 3.0 - 2.0 * x);
        let mut sweep = Sweep::default();
        let fit = sweep.regress(&[&ones, &x, &x], &y, &ones);
        assert!((fit[0] - 3.0).abs() < 1e-12 && (fit[1] + 2.0).abs() < 1e-12 && fit[2] == 0.0);
        assert!((sweep.change(1) - 160.0).abs() < 1e-9);
        sweep.toggle(1);
        assert!((sweep.residual_squares() - 160.0).abs() < 1e-9 && (sweep.coefficient(0) + 3.0).abs() < 1e-12);
    }
}
