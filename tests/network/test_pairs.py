"""The tissue-wide test of each pair, against known truths."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from scipy.spatial import KDTree

import hetreg as hr
from benches.network_pairs import pairs_in, planted_counts
from tests.network.helpers import field_of, fit

FIRST = frozenset(("g0", "g1"))


def fit_counts(slide, **options):
    return hr.SpatialNetwork(cell_type="cell_type", **options).fit(slide)


def tiled(values, **options):
    return fit(field_of(values), fov=None, **options)


@pytest.fixture(scope="module")
def spilled():
    slide, truth = planted_counts(0, cells=4000, types=4, spillover=0.2, pairs=10)
    return slide, truth, fit_counts(slide)


def test_estimates_are_the_partial_correlations_and_their_intervals_cover():
    rng = np.random.default_rng(0)
    precision = np.eye(30) - 0.35 * (np.eye(30, k=1) + np.eye(30, k=-1))
    values = rng.multivariate_normal(np.zeros(30), np.linalg.inv(precision), 4000)
    model = tiled(values)
    table = model.pairs(genes=model.genes_)
    a, b = (table[end].str.slice(1).cast(int).to_numpy() for end in ("gene_a", "gene_b"))
    sample = np.linalg.inv(np.cov(values.T))
    plain = -sample[a, b] / np.sqrt(sample[a, a] * sample[b, b])
    assert table.height == 435
    np.testing.assert_allclose(table["partial_correlation"][:29], plain[:29], atol=0.015)
    assert 0.92 < ((table["lower"] < -precision[a, b]) & (table["upper"] > -precision[a, b])).mean() < 0.98
    assert 0.025 < (table["p_value"][29:] < 0.05).mean() < 0.075
    np.testing.assert_allclose(
        table["q_value"], stats.false_discovery_control(table["p_value"]), rtol=1e-3, atol=1e-200
    )
    assert model.pairs().equals(table.filter(pl.col("q_value") <= 0.05))
    assert set(b[:29] - a[:29]) == {1}
    assert model.pairs().height <= 32


def test_a_pair_too_weak_for_any_field_is_found_and_drawn_flat():
    values = np.random.default_rng(0).normal(size=(16_000, 10))
    values[:, 1] += 0.05 * values[:, 0]
    model = tiled(values)
    assert pairs_in(model.pairs()) == {FIRST}
    assert tiled(values, borrow=False).edges().height < model.edges().height
    (pair,) = model.pairs().rows(named=True)
    assert pair["variation_q_value"] > 0.05
    assert model.edge_field("g0", "g1")["partial_correlation"].unique().to_list() == [
        pytest.approx(pair["partial_correlation"])
    ]


@pytest.mark.parametrize("strength", [lambda x: 0.6 * (x > 0.5), lambda x: 1.5 * (x - 0.5)], ids=["half", "reversing"])
def test_a_chain_that_varies_in_space_is_mapped_and_its_ends_are_not_linked(strength):
    rng = np.random.default_rng(0)
    table = field_of(rng.normal(size=(8000, 6)))
    slope = strength(table["x"].to_numpy())
    table = table.with_columns((pl.col(end) * np.sqrt(1 - slope**2) + pl.col("g1") * slope) for end in ("g0", "g2"))
    model = fit(table, fov=None)
    assert pairs_in(model.pairs()) == {FIRST, frozenset(("g1", "g2"))}
    assert model.pairs()["variation_q_value"].max() < 1e-6
    assert np.corrcoef(model.edge_field("g0", "g1")["partial_correlation"], slope)[0, 1] > 0.95


@pytest.mark.parametrize("are_apart", [False, True])
def test_a_chain_within_one_cell_type_does_not_link_its_ends(are_apart):
    rng = np.random.default_rng(0)
    table = field_of(rng.normal(size=(9000, 8)))
    is_t = (np.sin(8 * table["x"].to_numpy()) > 0.5) if are_apart else rng.random(9000) < 1 / 3
    slope = 0.6 * is_t
    table = table.with_columns((pl.col(end) * np.sqrt(1 - slope**2) + pl.col("g1") * slope) for end in ("g0", "g2"))
    model = fit(table.with_columns(kind=np.where(is_t, "T", "B")), fov=None, cell_type="kind")
    assert abs(model.pairs(genes=["g0", "g2"])["partial_correlation"][0]) < 0.03
    assert pairs_in(model.pairs()) == {FIRST, frozenset(("g1", "g2"))}
    assert set(model.pairs()["carried_by"]) == {"T"}


def test_counting_noise_in_a_chains_middle_does_not_link_its_ends():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(12_000, 6))
    logs[:, [0, 2]] = 0.8 * logs[:, [0, 2]] + 0.6 * logs[:, [1]]
    table = field_of(rng.poisson(2 * np.exp(0.6 * logs)), total=5000)
    plain = np.linalg.inv(np.cov(np.log1p(table["g0", "g1", "g2"].to_numpy().T)))
    assert -plain[0, 2] / plain[0, 0] > 0.06
    model = fit(table, fov=None, values="counts", total="total", genes=pl.selectors.starts_with("g"))
    assert pairs_in(model.pairs()) == {FIRST, frozenset(("g1", "g2"))}
    assert frozenset(("g0", "g2")) not in pairs_in(model.edges())
    assert model.pairs()["fields"].sum() >= 0.95 * model.edges().height


@pytest.mark.parametrize("design", [{"dominant": 0.35}, {"patches": 0.5}], ids=str)
def test_depth_and_patches_make_no_pairs(design):
    slide, truth = planted_counts(1, cells=4000, pairs=10, **design)
    called = pairs_in(fit_counts(slide).pairs())
    assert len(called & truth) >= 9
    assert len(called - truth) <= 2


def test_p_values_hold_for_the_most_patchy_genes():
    p_values = []
    for seed in range(4):
        slide = planted_counts(seed, pairs=0, patches=1.0)[0]
        abundant = [slide.genes[gene] for gene in np.argsort(slide.matrix.sum(axis=0))[-70:]]
        p_values.extend(fit_counts(slide).pairs(genes=abundant)["p_value"])
    assert 0.005 < np.mean(np.less(p_values, 0.01)) < 0.013


def test_spillover_makes_neither_pairs_nor_edges(spilled):
    slide, truth, model = spilled
    logs = np.log1p(slide.matrix[:, :2].toarray())[slide.cells["cell_type"] != 0]
    assert np.corrcoef(logs.T)[0, 1] > 0.2
    assert len(pairs_in(model.pairs()) & truth) >= 9
    assert len(pairs_in(model.pairs()) - truth) <= 2
    assert len(pairs_in(model.edges()) - truth) <= 2


def test_slides_may_differ_in_spillover():
    shares = {"dense": 0.25, "sparse": 0.03}
    slides = {name: planted_counts(0, cells=4000, types=4, spillover=share, pairs=10) for name, share in shares.items()}
    model, truth = fit_counts({name: each[0] for name, each in slides.items()}, region="slide"), slides["dense"][1]
    for name in shares:
        called = pairs_in(model.pairs(region=name))
        assert len(called & truth) >= 9
        assert len(called - truth) <= 2
    assert len(pairs_in(model.edges()) - truth) <= 4


def test_a_background_that_varies_by_cell_makes_no_pairs():
    slide, truth = planted_counts(2, cells=8000, types=4, pairs=10)
    rng = np.random.default_rng(0)
    counts = slide.matrix.toarray() + rng.poisson(rng.gamma(2, 0.1, (8000, 1)), slide.matrix.shape)
    called = pairs_in(fit_counts(replace(slide, matrix=sparse.csr_array(counts))).pairs())
    assert len(called & truth) >= 9
    assert len(called - truth) <= 2


def test_large_cells_may_spill_more_than_small_ones():
    rng = np.random.default_rng(0)
    places, kinds = rng.random((10_000, 2)), rng.integers(4, size=10_000)
    profiles = rng.lognormal(0, 0.7, 200) * np.where(np.arange(200) // 15 == np.arange(4)[:, None], 15, 1)
    rates = 0.3 * np.array([4, 1, 0.5, 0.5])[kinds, None] * rng.lognormal(0, 0.5, (10_000, 1)) * profiles[kinds]
    donors = KDTree(places).query(places, 4)[1][range(10_000), rng.integers(1, 4, 10_000)]
    counts = rng.poisson(rates + rng.uniform(0, 0.2, (10_000, 1)) * rates[donors])
    cells = pl.DataFrame(places, ["x", "y"]).with_columns(cell_type=kinds)
    slide = hr.Slide(cells, [f"g{gene}" for gene in range(200)], sparse.csr_array(counts))
    assert fit_counts(slide).pairs().height <= 3


@pytest.mark.parametrize("share", [0.4, 1.0])
def test_one_type_alone_may_spill_heavily(share):
    rng = np.random.default_rng(0)
    places, kinds = rng.random((10_000, 2)), rng.integers(4, size=10_000)
    profiles = rng.lognormal(0, 1, 200) * np.where(rng.random((4, 200)) < 0.08, 15, 1)
    profiles /= profiles.sum(axis=1, keepdims=True)
    donors = kinds[KDTree(places).query(places, 4)[1][range(10_000), rng.integers(1, 4, 10_000)]]
    rates = profiles[kinds] + (donors == 0)[:, None] * rng.uniform(0, share, (10_000, 1)) * profiles[0]
    a, b = np.argsort(profiles[0] / profiles[1:].max(axis=0) + profiles[0])[-2:]
    rates[:, [a, b]] *= np.where(kinds[:, None] == 0, rng.gamma(3, 1 / 3, (10_000, 1)), 1)
    counts = rng.poisson(rng.lognormal(np.log(200), 0.5, (10_000, 1)) * rates)
    cells = pl.DataFrame(places, ["x", "y"]).with_columns(cell_type=kinds)
    slide = hr.Slide(cells, [f"g{gene}" for gene in range(200)], sparse.csr_array(counts))
    called, markers = pairs_in(fit_counts(slide).pairs()), frozenset((f"g{a}", f"g{b}"))
    assert len(called - {markers}) <= 1
    # The heavier spillover gives the two markers more than their own link does, except within their type.
    assert markers in (called if share < 1 else pairs_in(fit_counts(slide, within=0).pairs()))


@pytest.fixture(scope="module")
def dominated():
    """A noisy gene has a third of the counts."""
    slide, truth = planted_counts(0, cells=6000, pairs=10, dominant=1 / 3)
    counts = slide.matrix.toarray().astype(float)
    counts[:, 0] = np.rint(counts[:, 0] * np.random.default_rng(0).gamma(2, 0.5, 6000))
    return slide, counts, truth


def fit_table(slide, matrix, first, totals, **options):
    """Of the genes from the `first` on."""
    table = pl.DataFrame(matrix[:, first:], slide.genes[first:], orient="row").hstack(slide.cells)
    return fit_counts(table.with_columns(total=totals), genes=slide.genes[first:], total="total", **options)


@pytest.mark.parametrize("first", [140, 188])
def test_a_total_that_a_gene_outside_the_table_dominates_makes_no_pairs(dominated, first):
    slide, counts, truth = dominated
    called = pairs_in(fit_table(slide, counts, first, counts.sum(axis=1)).pairs())
    assert called >= {pair for pair in truth if pair <= set(slide.genes[first:])}
    assert len(called - truth) <= 2


def test_a_table_of_one_programme_is_not_taken_for_a_wrong_total():
    slide, truth = planted_counts(0, cells=6000, pairs=0, modules=1)
    counts = slide.matrix.toarray()
    assert len(pairs_in(fit_table(slide, counts, 192, counts.sum(axis=1)).pairs())) >= 0.8 * len(truth)


def test_a_modules_pairs_do_not_explain_each_other_away():
    rng = np.random.default_rng(0)
    rates = np.array([3, 3, *[0.4] * 6]) * rng.gamma(2, 0.5, (30_000, 1)) * rng.gamma(8, 1 / 8, (30_000, 8))
    table = field_of(rng.poisson(rates), total=5000)
    model = fit(table, fov=None, values="counts", total="total", genes=pl.selectors.starts_with("g"))
    assert FIRST in pairs_in(model.pairs().head(1))
    assert model.pairs().height >= 20


def test_a_strong_chain_is_no_module():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(12_000, 6))
    logs[:, [0, 2]] = 0.44 * logs[:, [0, 2]] + 0.9 * logs[:, [1]]
    table = field_of(rng.poisson(np.array([4, 2, 4, 2, 2, 2]) * np.exp(0.6 * logs)), total=5000)
    model = fit(table, fov=None, values="counts", total="total", genes=pl.selectors.starts_with("g"))
    assert pairs_in(model.pairs()) == {FIRST, frozenset(("g1", "g2"))}


def test_q_values_are_weighted_by_the_variance_beyond_counting():
    rng = np.random.default_rng(0)
    rates = np.where(np.arange(60) < 6, rng.gamma(1, 2, (3000, 60)), 2.0)
    rates[:, :2] *= rng.gamma(3, 1 / 3, (3000, 1))
    model = fit(field_of(rng.poisson(rates), total=5000), values="counts", total="total", genes=pl.col("^g.*$"))
    table = model.pairs(genes=model.genes_)
    gains = stats.false_discovery_control(table["p_value"]) / table["q_value"].to_numpy()
    assert pairs_in(table.head(1)) == {FIRST}
    assert gains[0] > 10
    assert gains.min() > 0.499


NORMALISATIONS = {
    "to 10,000": lambda counts: np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True)).astype(np.float32),
    "to three decimals": lambda counts: np.log2(1 + 100 * counts / counts.sum(axis=1, keepdims=True)).round(3),
    "by volume": lambda counts: counts / np.random.default_rng(0).lognormal(5, 0.5, (len(counts), 1)),
}


@pytest.mark.parametrize("name", NORMALISATIONS)
def test_normalised_counts_give_what_the_counts_give(dominated, name):
    slide, counts = replace(dominated[0], cells=dominated[0].cells.head(1500)), dominated[1][:1500]
    expected = fit_counts(replace(slide, matrix=sparse.csr_array(counts))).pairs()
    model = fit_counts(replace(slide, matrix=sparse.csr_array(NORMALISATIONS[name](counts))), values="continuous")
    assert "the counts themselves were analysed" in model.describe()
    assert pairs_in(model.pairs()) == pairs_in(expected) != set()
    np.testing.assert_allclose(model.pairs()["partial_correlation"], expected["partial_correlation"], atol=1e-4)


def test_a_few_normalised_genes_need_their_total(dominated):
    slide, counts, _ = dominated
    logs, totals = NORMALISATIONS["to 10,000"](counts), counts.sum(axis=1)
    expected = fit_table(slide, counts, 196, totals).pairs()
    assert fit_table(slide, logs, 196, totals, values="continuous").pairs().equals(expected)
    with pytest.raises(hr.InputError, match=r"these 30 genes have many zeros.*total="):
        tiled(logs[:, :30])


@pytest.mark.parametrize("change", [lambda logs: logs.round(1), stats.zscore], ids=["rounded", "standardised"])
def test_a_normalisation_that_cannot_be_undone_makes_no_pairs(dominated, change):
    slide, counts, truth = dominated
    values = change(NORMALISATIONS["to 10,000"](counts))
    model = fit_counts(replace(slide, matrix=sparse.csr_array(values)), values="continuous")
    assert "number of detected genes served as its depth" in model.describe()
    assert len(pairs_in(model.pairs()) & truth) >= 8
    assert len(pairs_in(model.pairs()) - truth) <= 2


def test_a_pair_is_drawn_though_none_is_called():
    model = tiled(np.random.default_rng(0).normal(size=(300, 3)))
    assert "edge" not in model.plot_kinds()
    assert model.plot("edge", genes=("g0", "g1")).get_suptitle() == "g0 – g1"


def test_a_few_chosen_markers_are_corrected_from_the_whole_panel(spilled):
    slide, markers = spilled[0], ["g0", "g1", "g2"]
    assert fit_counts(slide, genes=markers).pairs().is_empty()
    alone = (
        pl.DataFrame(slide.matrix[:, :3].toarray(), markers)
        .hstack(slide.cells)
        .with_columns(total=slide.matrix.sum(axis=1))
    )
    assert "Too few genes mark the types" in fit_counts(alone, genes=markers, total="total").describe()


def test_the_cell_type_that_carries_a_pair_is_named_and_can_be_fitted_alone():
    rng = np.random.default_rng(0)
    kinds, values = rng.choice(["B", "T", "tumour"], 3000), rng.normal(size=(3000, 8))
    values[:, 1] = np.where(kinds == "T", 0.6 * values[:, 0] + 0.8 * values[:, 1], values[:, 1])
    table, options = field_of(values, kind=kinds), {"fov": None, "cell_type": "kind"}
    model = fit(table, **options)
    assert model.pairs().select("gene_a", "gene_b", "carried_by").row(0) == ("g0", "g1", "T")
    by_type = model.pairs_by_cell_type().filter(gene_a="g0", gene_b="g1")
    assert by_type["cells"].to_list() == np.unique(kinds, return_counts=True)[1].tolist()
    np.testing.assert_allclose(by_type["partial_correlation"], [0, 0.6, 0], atol=0.08)
    within = fit(table, within="t", **options)
    assert within.pairs()["partial_correlation"][0] == pytest.approx(0.6, abs=0.05)
    assert within.row_table()["fov"].is_not_null().to_list() == (kinds == "T").tolist()
    assert FIRST not in pairs_in(fit(table, within="B", **options).pairs())
    with pytest.raises(hr.InputError, match="no cell type 'NK'; choose from 'B', 'T', 'tumour'"):
        fit(table, within="NK", **options)


def test_modules_are_the_genes_that_share_a_factor_and_scores_follow_it():
    rng = np.random.default_rng(0)
    factors, values = rng.normal(size=(2, 2000, 1)), rng.normal(size=(2000, 14))
    values[:, :5] += factors[0]
    values[:, 5:9] += factors[1]
    model = tiled(values)
    groups = model.modules().group_by("module", maintain_order=True).agg("gene")["gene"]
    assert list(map(sorted, groups)) == [model.genes_[:5], model.genes_[5:9]]
    assert model.modules(resolution=20).is_empty()
    np.testing.assert_allclose(model.module_scores()["module_2"], stats.zscore(values[:, 5:9]).mean(axis=1), atol=1e-9)
    assert len(model.plot("modules").axes) == 3
