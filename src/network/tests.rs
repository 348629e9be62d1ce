//! Properties of the whole algorithm.

use faer::Mat;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::regression::{Design, Link, NOISE_PRIOR, Node, Spectrum};
use super::selection::logit;
use super::*;

const GENES: usize = 12;
const CELLS: usize = 200;

/// Three fields in a row, in which each even gene follows the one before it, more strongly towards the top.
fn chain() -> (Mat<f64>, Vec<Point>, Vec<FieldOfView>) {
    let mut rng = generator(1, 0);
    let positions: Vec<Point> =
        (0..3 * CELLS).map(|cell| [(cell / CELLS) as f64 + rng.random::<f64>(), rng.random()]).collect();
    let mut values = Mat::from_fn(3 * CELLS, GENES, |_, _| rng.sample::<f64, _>(StandardNormal));
    for gene in (1..GENES).filter(|gene| gene % 4 != 0) {
        for (cell, position) in positions.iter().enumerate() {
            values[(cell, gene)] += (0.1 + 0.5 * position[1]) * values[(cell, gene - 1)];
        }
    }
    let view =
        |field: usize| FieldOfView { cells: (field * CELLS..(field + 1) * CELLS).collect(), slide: 0, region: 0 };
    (values, positions, (0..3).map(view).collect())
}

fn continuous<'a>(values: &'a Mat<f64>, positions: &'a [Point]) -> Cells<'a> {
    let expression = Expression::new(Storage::Dense(values.as_ref()), values.nrows(), GENES).unwrap();
    Cells { expression, are_counts: false, positions, depths: None, types: None }
}

#[test]
fn the_elbo_never_falls() {
    let (values, positions, views) = chain();
    for basis in [Basis::Legendre, Basis::Hermite] {
        let cells = continuous(&values, &positions);
        let field =
            Field::prepare(&cells, &views[0].cells, basis, generator(0, 0), &Monitor::default()).unwrap().unwrap();
        let variances = SlabVariances::new(basis, [field.freedom].into_iter());
        let spectra: Vec<_> = (0..GENES).map(|gene| Spectrum::new(field.gram(gene), &variances).unwrap()).collect();
        let (design, prior) = (Design { field: &field, spectra: &spectra }, 0.3);
        let mut gained = 0.0;
        for gene in 0..GENES {
            let mut node = Node::new(gene);
            node.links =
                (0..GENES).filter(|&other| other != gene).map(|other| Link::new(other, logit(prior))).collect();
            let mut residual = field.gene(gene).to_vec();
            let sweep = |_| {
                let mut divergence = 0.0;
                node.sweep(design, &mut residual, false, |link, slab| {
                    let terms =
                        slab.mean.iter().zip(slab.variance).map(|(mean, s)| 0.5 * (s + mean * mean - 1.0 - s.ln()));
                    let entropy = |ours: f64, theirs: f64| ours * (ours.max(1e-300) / theirs).ln();
                    divergence += link.inclusion * terms.sum::<f64>();
                    divergence += entropy(link.inclusion, prior) + entropy(1.0 - link.inclusion, 1.0 - prior);
                });
                // With q(ω) at its optimum, the likelihood and ω's prior add up to shape · log(mean) and a constant.
                (field.freedom / 2.0 + NOISE_PRIOR) * node.precision.ln() - divergence
            };
            let trace: Vec<f64> = (0..15).map(sweep).collect();
            assert!(trace.windows(2).all(|pair| pair[1] > pair[0] - 1e-4), "{trace:?}");
            gained += trace[14] - trace[0];
        }
        assert!(gained > 0.1);
    }
}

#[test]
fn the_active_set_agrees_with_full_sweeps() {
    let (values, positions, views) = chain();
    let settings = Settings { basis: Basis::Legendre, borrow: true, fdr: 0.05, seed: 0 };
    let edges = |least_active| {
        let network = fit_above(least_active, &continuous(&values, &positions), &views, settings, &Monitor::default());
        let mut edges = network.unwrap().edges;
        edges.sort_by_key(|(field, edge)| (*field, edge.genes));
        edges
    };
    let (active, full) = (edges(regression::LEAST_ACTIVE), edges(0.0));
    assert!(active.len() >= 24 && active.len() == full.len());
    for ((field, edge), (full_field, full_edge)) in active.iter().zip(&full) {
        assert_eq!((field, edge.genes), (full_field, full_edge.genes));
        assert!((edge.probability - full_edge.probability).abs() < 0.02);
        assert!((edge.summary[0] - full_edge.summary[0]).abs() < 0.005);
    }
}
