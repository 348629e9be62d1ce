"""The fit against known truths and a plain reference."""

import numpy as np
import polars as pl
import pytest

from benches import network_tables as designs
from hetreg.simulate.network import tissue_study
from tests.network.helpers import assert_same_edges, called, field_of, fit
from tests.reference.network import fit_field


def mean_accuracy(studies, **options):
    scores = [study.accuracy(designs.fit(study, **options).edges()) for study in studies]
    return pl.DataFrame(scores).mean().row(0, named=True)


def test_the_simulation_has_the_partial_correlations_that_it_states():
    study = tissue_study(genes=8, cells=20_000, grid=(1, 1), degree=3, varying=False)
    precision = np.linalg.inv(np.cov(study.table.select(study.genes).to_numpy().T))
    stated = np.eye(8)
    for a, b, strength in study.edges.select("gene_a", "gene_b", "partial_correlation").rows():
        stated[int(a[1:]), int(b[1:])] = stated[int(b[1:]), int(a[1:])] = -strength
    assert study.edges.height > 5
    np.testing.assert_allclose(precision, stated, atol=0.04)


def test_the_active_set_agrees_with_full_sweeps_in_numpy():
    study = tissue_study(genes=8, cells=1500, grid=(1, 1), degree=2.5, seed=4)
    model = fit(study.table)
    assert model.fields().select("trend_degree", "local_patterns").row(0) == (0, 0)
    values, places = (study.table.select(columns).to_numpy() for columns in (study.genes, ["x", "y"]))
    inclusion, partial_correlation = fit_field(values, places, density=0.3)
    pairs = np.argwhere(np.triu(inclusion > 0.5))
    assert len(pairs) > 5
    assert called(model) == {("1", frozenset((f"g{a}", f"g{b}"))) for a, b in pairs}
    assert (model.edges()["least_partial_correlation"] < model.edges()["greatest_partial_correlation"]).sum() >= 3
    for a, b in pairs:
        ours = model.edge_field(f"g{a}", f"g{b}")["partial_correlation"].to_numpy()
        # A shape is drawn only if it is significant. Its level is the pair's test's, which is not shrunk.
        theirs = partial_correlation[a, b] if np.ptp(ours) else partial_correlation[a, b].mean()
        assert np.sqrt(np.mean((ours - theirs) ** 2)) < 0.015
        assert (ours - theirs).std() < 0.01
        assert np.ptp(ours) or partial_correlation[a, b].std() < 0.07


@pytest.mark.parametrize("basis", ["legendre", "hermite"])
def test_edges_are_found_at_the_requested_rate(basis):
    scores = mean_accuracy([tissue_study(seed=seed) for seed in range(2)], basis=basis)
    assert scores["mcc"] > 0.86
    assert scores["fdr"] < 0.05


def test_the_rate_holds_in_small_fields():
    assert mean_accuracy([tissue_study(cells=100, rho=0.3, seed=seed) for seed in range(8)])["fdr"] < 0.05


def test_borrowing_helps_small_fields_that_are_alike():
    studies = [tissue_study(cells=150, rho=0.9, seed=seed) for seed in range(3)]
    together, alone = mean_accuracy(studies), mean_accuracy(studies, borrow=False)
    assert together["mcc"] > alone["mcc"] + 0.1
    assert together["fdr"] < 0.05


def test_the_true_regions_help_more_than_wrong_ones():
    study = tissue_study(cells=120, rho=1.0)
    scattered = {fov: fov % 3 for fov in range(1, 25)}
    true, wrong = (study.accuracy(fit(study.table, genes=study.genes, region=r).edges()) for r in ("region", scattered))
    assert true["mcc"] > wrong["mcc"] + 0.03


def test_a_large_field_overrules_the_others():
    rng, parts = np.random.default_rng(0), []
    for fov in range(12):
        values = rng.normal(size=(2000, 6))
        values[:, 1] += 0.5 * values[:, 0] * (fov != 5)
        parts.append(field_of(values, fov).with_columns(pl.col("x") + fov, fov=fov))
    assert called(fit(pl.concat(parts))) == {(str(fov), frozenset(("g0", "g1"))) for fov in range(12) if fov != 5}


def test_an_edge_that_changes_sign_is_found_and_painted():
    table = field_of(np.random.default_rng(0).normal(size=(3000, 4)))
    slope = (table["x"] - 0.5).to_numpy()
    model = fit(table.with_columns(g1=pl.col("g1") * np.sqrt(1 - slope**2) + pl.col("g0") * slope))
    (edge,) = model.edges().rows(named=True)
    assert abs(edge["partial_correlation"]) < 0.05
    assert edge["least_partial_correlation"] < -0.4 < 0.4 < edge["greatest_partial_correlation"]
    assert abs(model.edge_field("g1", "g0")["partial_correlation"].to_numpy() - slope).mean() < 0.04


@pytest.mark.parametrize("cells", [50, 100, 1000])
def test_noise_has_no_edges(cells):
    studies = [tissue_study(cells=cells, degree=0, grid=(3, 2), seed=seed) for seed in range(4)]
    assert sum(fit(study.table).edges().height for study in studies) <= 1


def test_heavy_tails_keep_the_rate():
    scores = mean_accuracy([designs.heavy_tails(0)])
    assert scores["fdr"] < 0.05
    assert scores["recall"] > 0.2


@pytest.mark.parametrize(("wavelength", "mcc"), [(1 / 3, 0.8), (1 / 6, 0.75), (1 / 8, 0.6)])
def test_a_fine_mean_field_keeps_the_rate(wavelength, mcc):
    scores = mean_accuracy([designs.mean_field(0, wavelength, cells=500)])
    assert scores["fdr"] < 0.06
    assert scores["mcc"] > mcc


def test_a_gradient_in_two_genes_of_many_is_no_edge():
    table = field_of(np.random.default_rng(0).normal(size=(1500, 150)))
    gradient = 0.9 * (5 * pl.col("x")).sin()
    assert fit(table.with_columns(pl.col("g0", "g1") + gradient)).edges().is_empty()


def test_wrong_labels_are_rechecked():
    study = designs.wrong_labels(0, "continuous")
    rechecked, as_labelled = mean_accuracy([study]), mean_accuracy([study], recheck_types=False)
    assert rechecked["fdr"] < 0.05
    assert rechecked["mcc"] > as_labelled["mcc"] + 0.08


def test_wrong_labels_of_counts_are_put_right_and_counted():
    counts = tissue_study(grid=(3, 1), cell_types=3, values="counts", seed=2)
    labels = counts.table["cell_type"]
    table = counts.table.with_columns(cell_type=labels.clone().scatter(range(0, 1500, 10), "type 1"))
    model = fit(table, cell_type="cell_type", genes=counts.genes, values="counts", total="total")
    assert (model.row_table()["adjusted_as"] != labels).sum() < 0.4 * (table["cell_type"] != labels).sum()
    assert "as the type that their expression fits" in model.describe()


def test_independent_sparse_counts_have_no_edges_once_types_are_known():
    rng = np.random.default_rng(0)
    types, depths = rng.choice(6, 1200, p=[0.5, 0.2, 0.15, 0.09, 0.05, 0.01]), rng.lognormal(0, 0.7, 1200)
    rates = rng.lognormal(-2.5, 1.2, 220) * np.where(rng.random((6, 220)) < 0.1, 20, 1)
    table = field_of(rng.poisson(depths[:, None] * rates[types]), kind=types)
    options = {"values": "counts", "genes": pl.selectors.starts_with("g")}
    assert fit(table, cell_type="kind", **options).edges().height <= 1
    assert fit(table, **options).edges().height > 20


def test_counts_reveal_their_network(counts):
    scores = mean_accuracy([counts])
    assert scores["recall"] > 0.3
    assert scores["fdr"] < 0.07


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (0.18, -1e4)])
@pytest.mark.parametrize("fov", ["fov", None])
def test_coordinate_units_do_not_matter(study, fov, scale, shift):
    moved = study.table.with_columns(pl.col("x", "y") * scale + shift)
    assert_same_edges(fit(moved, fov=fov), fit(study.table, fov=fov))


def test_gene_units_do_not_matter(study, model):
    rescaled = study.table.with_columns(pl.col("g0", "g1") * 1e-8, pl.col("g2", "g3") * 1e90, pl.col("g4") + 1e6)
    assert_same_edges(fit(rescaled, region="region"), model)


def test_threads_do_not_matter(counts):
    options = {"cell_type": "cell_type", "genes": counts.genes, "values": "counts", "total": "total"}
    assert fit(counts.table, n_jobs=1, **options).edges().equals(fit(counts.table, n_jobs=3, **options).edges())


def test_options_change_the_result(study, model):
    assert called(fit(study.table, region="region", fdr=0.001)) < called(model)
    for options in {"basis": "hermite"}, {"borrow": False}:
        assert not fit(study.table, region="region", **options).edges().equals(model.edges())
    assert (1 - model.edges()["probability"]).mean() <= 0.05
    assert model.edges()["probability"].min() > 0.5
