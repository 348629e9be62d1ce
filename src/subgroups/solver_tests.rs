//! Both solvers against each other, and ADMM against the paper's iteration with every matrix written out.

use faer::Mat;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::admm::Admm;
use super::collapsed::{Collapsed, Members};
use super::fusion::{Levels, Partition, distance};
use super::sample::Sample;
use crate::numeric::linalg::{Cholesky, column_mut};
use crate::numeric::random::generator;
use crate::penalty::Penalty;
use crate::runtime::Monitor;

/// Two rough columns and two clusters, with a start near the truth.
fn two_clusters(seed: u64, rows: usize, sparse: usize) -> (Sample, Partition) {
    let mut generator = generator(seed, 0);
    let mut normal = || generator.sample::<f64, _>(StandardNormal);
    let values: Vec<f64> = (0..rows * (3 + sparse)).map(|at| if at / rows == 2 { 1.0 } else { normal() }).collect();
    let mut coefficients = vec![vec![1.0, -1.0, 0.3, 0.8, 0.7], vec![1.0, -1.0, 0.0, 3.0, -1.5]];
    let labels: Vec<usize> = (0..rows).map(|i| 2 * i / rows).collect();
    let trend = |i: usize| (0..5).map(|j| values[j * rows + i] * coefficients[labels[i]][j]).sum::<f64>();
    let response = (0..rows).map(|i| trend(i) + 0.4 * normal()).collect();
    for own in &mut coefficients {
        own[2..].iter_mut().for_each(|value| *value += 0.1 * normal());
        own.resize(3 + sparse, 0.0);
    }
    (Sample::new(values, response, 2), Partition { labels, coefficients })
}

/// The minimiser of (x − size)²/2 + penalty(x), in the textbook's three pieces.
fn shrunk(size: f64, level: f64, penalty: Penalty) -> f64 {
    match penalty {
        _ if size > penalty.reach() * level => size,
        Penalty::Mcp => (size - level).max(0.0) / (1.0 - 1.0 / 3.0),
        _ if size > 2.0 * level => (size - 3.7 * level / 2.7) / (1.0 - 1.0 / 2.7),
        _ => (size - level).max(0.0),
    }
}

/// ξ, then γ column by column.
fn dense_admm(sample: &Sample, start: &Partition, levels: Levels, iterations: usize) -> Vec<f64> {
    let (rows, own) = (sample.rows(), sample.width() - 2);
    let slot = |i: usize, j: usize| if j < 2 { j } else { 2 + (j - 2) * rows + i };
    let pairs: Vec<_> = (0..rows).flat_map(|a| (a + 1..rows).map(move |b| (a, b))).collect();
    let (mut system, mut products) = (Mat::zeros(2 + own * rows, 2 + own * rows), vec![0.0; 2 + own * rows]);
    let mut sparse = products.clone();
    for (i, j) in (0..rows).flat_map(|i| (0..2 + own).map(move |j| (i, j))) {
        (0..2 + own).for_each(|l| system[(slot(i, j), slot(i, l))] += sample.column(j)[i] * sample.column(l)[i]);
        products[slot(i, j)] += sample.column(j)[i] * sample.response[i];
        if j >= 2 {
            system[(slot(i, j), slot(i, j))] += rows as f64 + 1.0;
            (0..rows).for_each(|other| system[(slot(i, j), slot(other, j))] -= 1.0);
            sparse[slot(i, j)] = start.coefficients[start.labels[i]][j];
        }
    }
    let factor = Cholesky::new(system.as_ref()).unwrap();
    let difference = |of: &[f64], (a, b)| (2..2 + own).map(|j| of[slot(a, j)] - of[slot(b, j)]).collect::<Vec<_>>();
    let mut fused: Vec<_> = pairs.iter().map(|&pair| difference(&sparse, pair)).collect();
    let (mut duals, mut pair_duals) = (vec![0.0; sparse.len()], vec![vec![0.0; own]; pairs.len()]);
    let mut solution = Vec::new();
    for _ in 0..iterations {
        solution = (0..sparse.len()).map(|at| products[at] + sparse[at] - duals[at]).collect();
        for ((&(a, b), fused), duals) in pairs.iter().zip(&fused).zip(&pair_duals) {
            for j in 0..own {
                solution[slot(a, j + 2)] += fused[j] - duals[j];
                solution[slot(b, j + 2)] -= fused[j] - duals[j];
            }
        }
        factor.solve(column_mut(&mut solution));
        for at in 2..sparse.len() {
            let (shifted, level) = (solution[at] + duals[at], if at < 2 + rows { 0.0 } else { levels.sparsity });
            sparse[at] = shrunk(shifted.abs(), level, levels.penalty).copysign(shifted);
            duals[at] = shifted - sparse[at];
        }
        for ((&pair, fused), duals) in pairs.iter().zip(&mut fused).zip(&mut pair_duals) {
            let shifted: Vec<f64> = difference(&solution, pair).iter().zip(&*duals).map(|(d, u)| d + u).collect();
            let size = distance(&shifted, &vec![0.0; own]);
            *fused =
                shifted.iter().map(|s| s * shrunk(size, levels.fusion, levels.penalty) / size.max(1e-300)).collect();
            *duals = shifted.iter().zip(&*fused).map(|(s, f)| s - f).collect();
        }
    }
    solution
}

#[test]
fn admm_steps_match_a_dense_solve_on_any_number_of_threads() {
    for penalty in [Penalty::Mcp, Penalty::Scad] {
        for (rows, fusion) in [(7, 0.5), (45, 0.02), (70, 1.5), (70, 0.3), (300, 0.4)] {
            let (sample, start) = two_clusters(rows as u64, rows, 2);
            let levels = Levels { penalty, sparsity: 0.25, fusion, exempt: &[] };
            let [one, three] = [1, 3].map(|threads| {
                rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
                    let mut admm = Admm::new(&sample, &start, &sample.response, levels).unwrap();
                    (0..12).for_each(|_| _ = admm.step());
                    [admm.rough, admm.coefficients].concat()
                })
            });
            assert_eq!(one, three);
            assert!(rows > 100 || distance(&one, &dense_admm(&sample, &start, levels, 12)) < 1e-8);
        }
    }
}

#[test]
fn both_solvers_converge_to_one_solution_and_fuse_a_cluster_that_was_cut_in_two() {
    for (seed, penalty) in [(0, Penalty::Mcp), (1, Penalty::Mcp), (2, Penalty::Scad), (3, Penalty::Scad)] {
        let (sample, truth) = two_clusters(seed, 48, 4);
        let mut start = truth.clone();
        if seed % 2 == 1 {
            start.labels[12..].iter_mut().for_each(|label| *label += 1);
            start.coefficients.insert(0, truth.coefficients[0].clone());
            start.coefficients[0][3] += 0.2;
        }
        let (levels, monitor) = (Levels { penalty, sparsity: 0.2, fusion: 0.5, exempt: &[] }, &Monitor::default());
        let members = Members::of(&start, 1.0);
        let solver = Collapsed::new(&sample, &start, &members).unwrap();
        let collapsed =
            solver.solve(&solver.targets(&vec![sample.response.clone(); members.len()]), levels, monitor).unwrap();
        let admm = Admm::new(&sample, &start, &sample.response, levels).unwrap().solve(monitor).unwrap();
        assert!(collapsed.converged && admm.converged);
        assert_eq!([&collapsed.partition.labels, &admm.partition.labels], [&truth.labels; 2]);
        let [ours, theirs] = [collapsed, admm].map(|solution| solution.partition.coefficients.concat());
        assert!(ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 2e-3 && (*a == 0.0) == (*b == 0.0)));
        assert!(distance(&ours, &truth.coefficients.concat()) > 0.05);
    }
}
