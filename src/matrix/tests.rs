//! Every kind of matrix against plain arithmetic on its own columns.

use faer::{Mat, MatRef};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::genotypes::{Calls, Dosages, Source};
use crate::numeric::linalg::product;
use crate::numeric::projection::Projection;
use crate::numeric::random::{jitter, scramble};

fn noise(rows: usize, columns: usize, seed: u64) -> Mat<f64> {
    Mat::from_fn(rows, columns, |i, j| jitter(scramble(seed) ^ (i * columns + j) as u64))
}

fn keeps_the_contract(matrix: &dyn Matrix) {
    let (monitor, rows) = (&Monitor::default(), matrix.rows());
    let columns: Vec<usize> = (0..matrix.columns()).rev().collect();
    let plain = matrix.to_dense(&columns);
    for (values, &column) in plain.col_iter().zip(&columns) {
        let squares = if matrix.moments()[column].sd > 0.0 { rows as f64 } else { 0.0 };
        assert!(values.sum().abs() < 1e-8 && (values.squared_norm_l2() - squares).abs() < 1e-5 * rows as f64);
    }
    let (left, right) = (noise(rows, 5, 1), noise(columns.len(), 5, 2));
    for (precision, error) in [(Precision::Half, 0.05), (Precision::Single, 2e-4), (Precision::Double, 1e-9)] {
        let products = matrix.transpose_times(&columns, &Block::new(left.as_ref(), precision), monitor).unwrap();
        assert!((products - product(plain.transpose(), left.as_ref())).norm_max() < error);
        let sums = matrix.times(&columns, &Block::new(right.as_ref(), precision), monitor).unwrap();
        assert!((sums - product(plain.as_ref(), right.as_ref())).norm_max() < error);
    }
    let vector = left.col_as_slice(0);
    let estimates = matrix.sweep(vector, Some(&columns), monitor, |_, estimate| Some(estimate)).unwrap();
    for (estimate, exact) in estimates.iter().zip(matrix.products(&columns, vector, monitor).unwrap()) {
        assert!((estimate.value - exact).abs() <= estimate.error + 1e-12 && estimate.error < 0.01 * rows as f64);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn products_and_estimates_match_the_columns(rows in 12..600usize, variants in 1..300usize, seed: u64) {
        let monitor = &Monitor::default();
        let codes: Vec<u8> = (0..rows.div_ceil(4) * variants).map(|at| scramble(seed ^ at as u64) as u8).collect();
        let calls = Calls::of_codes(codes.into(), rows, (0..rows).collect(), (0..variants).collect()).unwrap();
        let genotypes = Source::Calls(calls).open(monitor).unwrap();
        let dosage = |at| Some(scramble(seed ^ at as u64) as u16 / 2).filter(|value| value % 9 > 0).unwrap_or(u16::MAX);
        let values: Vec<u16> = (0..3 * rows * 7).map(dosage).collect();
        let dosages = Dosages::new(&values, 3 * rows, (rows..3 * rows).rev().collect(), vec![6, 0, 3]).unwrap();
        keeps_the_contract(&Source::Dosages(dosages).open(monitor).unwrap());
        let cells: Vec<f64> = (0..3 * rows).map(|at| 1e3 * jitter(seed ^ at as u64)).collect();
        let by_row = Dense::new(MatRef::from_row_major_slice(&cells, rows, 3), true, monitor).unwrap();
        let by_column = Dense::new(MatRef::from_column_major_slice(&cells, rows, 3), true, monitor).unwrap();
        let sparse = Sparse::new(rows, &[0, 2, 2, 3], &[1, 5, 0], &[1.0, -3.0, 2.0]).unwrap();
        let parts: Vec<Box<dyn Matrix>> =
            vec![Box::new(by_row), Box::new(genotypes), Box::new(sparse), Box::new(by_column)];
        let order: Vec<usize> = (0..variants + 9).map(|j| (j + 5) % (variants + 9)).collect();
        let whole = Stacked::new(parts, Some(&order)).unwrap();
        keeps_the_contract(&whole);

        let some: Vec<usize> = (0..rows).rev().step_by(2).collect();
        keeps_the_contract(&RowSubset::new(&whole, &some, monitor).unwrap());

        let covariates = Projection::with_intercept((&whole as &dyn Matrix).to_dense(&[0, 1]).as_ref());
        let adjusted = Adjusted::new(&whole, &covariates, monitor).unwrap();
        prop_assert_eq!(adjusted.moments()[1].sd, 0.0);
        keeps_the_contract(&adjusted);
    }
}
