//! Properties of the whole algorithm.

use faer::Mat;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::regression::{Link, Node, Regressions, Spectrum};
use super::selection::logit;
use super::settings::NOISE_PRIOR;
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

fn continuous<'a>(values: &'a Mat<f64>, positions: &'a [Point], slides: &'a [Vec<usize>]) -> Cells<'a> {
    let expression = Expression::new(Storage::Dense(values.as_ref()), values.nrows(), GENES).unwrap();
    Cells { expression, genes: GENES, panel: None, positions, totals: None, types: None, slides }
}

#[test]
fn the_elbo_never_falls() {
    let (values, positions, views) = chain();
    for basis in [Basis::Legendre, Basis::Hermite] {
        let (slides, monitor) = ([views[0].cells.clone()], Monitor::default());
        let cells = continuous(&values, &positions, &slides);
        let around = Surroundings::new(&cells, &monitor).unwrap();
        let mut field = Field::prepare(&cells, &around, &views[0], basis, generator(0, 0), &monitor).unwrap().unwrap();
        (field.scales, field.artefacts) = (vec![1.0; GENES], vec![0.0; GENES * GENES]);
        let variances = SlabVariances::new(basis, [field.degrees_of_freedom].into_iter());
        let spectra: Vec<_> = (0..GENES).map(|gene| Spectrum::new(field.gram(gene), &variances).unwrap()).collect();
        let (regressions, prior) = (Regressions { field: &field, spectra: &spectra }, 0.3);
        let mut gained = 0.0;
        for gene in 0..GENES {
            let mut node = Node::new(gene);
            node.links =
                (0..GENES).filter(|&other| other != gene).map(|other| Link::new(other, logit(prior))).collect();
            let mut residual = field.gene(gene).to_vec();
            let sweep = |_| {
                let precision = node.precision;
                node.sweep(regressions, &mut residual, false);
                let entropy = |ours: f64, theirs: f64| ours * (ours.max(1e-300) / theirs).ln();
                let divergence = |link: &Link| {
                    let moments = link.second_moments.iter().zip(variances.of_term).map(|(moment, d)| moment / d - 1.0);
                    let volumes = spectra[link.source].eigenvalues.map(|eigenvalue| (precision * eigenvalue).ln_1p());
                    0.5 * link.inclusion * moments.chain(volumes).sum::<f64>()
                        + entropy(link.inclusion, prior)
                        + entropy(1.0 - link.inclusion, 1.0 - prior)
                };
                let divergence: f64 = node.links.iter().map(divergence).sum();
                // With q(ω) at its optimum, the likelihood and ω's prior add up to shape · log(mean) and a constant.
                (field.degrees_of_freedom / 2.0 + NOISE_PRIOR) * node.precision.ln() - divergence
            };
            let trace: Vec<f64> = (0..15).map(sweep).collect();
            assert!(trace.windows(2).all(|pair| pair[1] > pair[0] - 1e-4), "{trace:?}");
            gained += trace[14] - trace[0];
        }
        assert!(gained > 0.1);
    }
}
