//! The solver from Rust alone. The Python tests compare it with independent solvers.

use faer::Mat;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::loss::check;
use crate::matrix::Dense;
use crate::numeric::random::jitter;
use crate::penalty::Penalty;
use crate::runtime::Monitor;

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(0), ..Default::default() })]
    #[test]
    fn no_nearby_point_beats_the_solution(
        rows in 3..40usize, columns in 1..30usize, quantile in 0.05..0.95f64, alpha in 0.001..0.2f64, seed in 0..1u64 << 40,
    ) {
        let draw = |key: usize| (2.0 * jitter(seed + key as u64)).round();
        let matrix = Mat::from_fn(rows, columns, |i, j| draw(i * columns + j));
        let response: Vec<f64> = (0..rows).map(|i| matrix[(i, 0)] + draw(5000 + i)).collect();
        let monitor = Monitor::default();
        let input = Input {
            matrix: &Dense::new(matrix.as_ref(), seed % 2 == 0, &monitor).unwrap(),
            response: &response,
            weights: None,
            penalty_factors: &vec![1.0; columns],
            standardize: false,
            preferred: &[],
        };
        let data = Standardised::new(&input, Algorithm::Exact, &monitor).unwrap();
        let fit = path(&data, quantile, Penalty::Lasso, &[alpha], false).unwrap().remove(0);
        let mut best = vec![0.0; columns];
        fit.columns.iter().zip(&fit.effects).for_each(|(&column, &effect)| best[column] = effect);
        let objective = |intercept: f64, effects: &[f64]| {
            let residual = |i: usize| response[i] - intercept - (0..columns).map(|j| matrix[(i, j)] * effects[j]).sum::<f64>();
            (0..rows).map(|i| check(residual(i), quantile)).sum::<f64>() / rows as f64
                + alpha * effects.iter().map(|effect| effect.abs()).sum::<f64>()
        };
        prop_assert!(fit.gap < 1e-9);
        for trial in 0..50 {
            let moved: Vec<f64> = (0..columns).map(|j| best[j] + 1e-3 * draw(9000 + 50 * j + trial).trunc()).collect();
            prop_assert!(objective(fit.intercept + 1e-3 * draw(8000 + trial), &moved) >= objective(fit.intercept, &best) - 1e-10);
        }
    }
}
