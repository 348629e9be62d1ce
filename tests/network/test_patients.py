"""Several slides, and comparisons with them as replicates."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats

import hetreg as hr
from benches.network_pairs import pairs_in, patients, planted_counts
from tests.network.helpers import field_of, fit

GROUPS = {f"P{number}": "case" if number < 5 else "control" for number in range(10)}


def of_slides(slides, **options):
    return fit(slides, **{"fov": None} | options)


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    slopes = rng.normal(0.3, 0.12, (10, 8))
    slopes[:5, 0] += 0.7
    slides = patients(rng, slopes, 800)
    return slides, of_slides(slides, region=GROUPS)


def correlations(slides, pair):
    return np.array([np.corrcoef(slide[pair].to_numpy().T)[0, 1] for slide in slides])


def test_slides_are_the_replicates_of_welchs_test(trial):
    slides, model = trial
    table = model.differences("case", "control")
    assert set(table["replicates"]) == {"slides"}
    assert pairs_in(table.filter(pl.col("q_value") <= 0.05)) == {frozenset(("g0", "g1"))}
    for row in table.filter(pl.col("partial_correlation") > 0.15).rows(named=True):
        by_slide = correlations(slides.values(), [row["gene_a"], row["gene_b"]])
        welch = stats.ttest_ind(by_slide[:5], by_slide[5:], equal_var=False)
        assert (row["lower"], row["upper"]) == pytest.approx(tuple(welch.confidence_interval()), abs=0.02)
    assert "1 pair differs between case and control, with slides as replicates." in model.describe()


def test_deeper_counts_are_no_difference_and_do_not_hide_one():
    def differences(depth, pairs):
        designs = [{"depth": depth, "pairs": pairs}] * 5 + [{"depth": 150, "pairs": 8}] * 5
        slides = (planted_counts(seed, cells=900, strength=0.5, **design)[0] for seed, design in enumerate(designs))
        return of_slides(dict(zip(GROUPS, slides, strict=True)), region=GROUPS, values="counts").differences()

    table = differences(400, 10)
    assert (table["difference"] > 0.05).sum() >= 10
    assert pairs_in(table.filter(pl.col("q_value") <= 0.05)) == {
        frozenset(("g180", "g181")),
        frozenset(("g182", "g183")),
    }
    assert ((table["p_value"] < 0.05) == (table["lower"] * table["upper"] > 0)).all()


def test_a_modules_equal_pairs_get_equal_estimates_and_do_not_differ():
    study = hr.simulate.patient_study(seed=3)
    model = hr.SpatialNetwork(cell_type="cell_type", region=study.groups, genes=study.genes, total="total")
    module = model.fit(study.slides).pairs(genes=["g4", "g5", "g6"])
    assert np.ptp(module["partial_correlation"].to_numpy()) < 0.08
    differing = model.differences().filter(pl.col("q_value") <= 0.05)
    assert pairs_in(differing) == pairs_in(study.pairs.filter(linked="in cases"))
    assert pairs_in(model.pairs().filter(pl.col("variation_q_value") <= 0.05)) == {frozenset(("g11", "g12"))}
    assert [panel.get_title() for panel in model.plot("edge").axes[4:6]] == ["P05: case", "P06: control"]


def test_tables_name_the_slide(trial, tmp_path):
    slides, model = trial
    assert model.row_table()["slide"].to_list() == np.repeat(list(slides), 800).tolist()
    assert set(model.edges()["slide"]) == set(model.fields()["slide"]) == set(slides)
    by_slide = model.pairs_by_slide().filter(gene_a="g0", gene_b="g1")
    assert dict(by_slide["slide", "region"].rows()) == GROUPS
    np.testing.assert_allclose(by_slide["partial_correlation"], correlations(slides.values(), ["g0", "g1"]), atol=0.02)
    model.save(tmp_path / "model")
    assert hr.load(tmp_path / "model").differences().equals(model.differences())
    stacked = pl.concat(slide.with_columns(patient=pl.lit(name)) for name, slide in slides.items())
    regions = pl.DataFrame({"patient": list(GROUPS), "group": list(GROUPS.values())})
    assert of_slides(stacked, slide="patient", region=regions).pairs().equals(model.pairs())


def test_regions_within_patients_are_paired():
    rng = np.random.default_rng(1)
    own = rng.normal(0.2, 0.4, (6, 3))
    inside, outside = patients(rng, own + np.array([0.25, 0, 0]), 1000), patients(rng, own, 1000)
    slides = [
        pl.concat([a.with_columns(part=pl.lit("tumour")), b.with_columns(pl.col("x") + 1, part=pl.lit("stroma"))])
        for a, b in zip(inside.values(), outside.values(), strict=True)
    ]
    first = of_slides(slides, region="part").differences("tumour").row(0, named=True)
    paired = stats.ttest_rel(*(correlations(side.values(), ["g0", "g1"]) for side in (inside, outside)))
    assert (first["gene_a"], first["replicates"]) == ("g0", "paired slides")
    assert (first["lower"], first["upper"]) == pytest.approx(tuple(paired.confidence_interval()), abs=0.02)
    assert first["q_value"] < 0.05


def test_on_one_slide_fields_are_the_replicates():
    slopes = np.full((8, 3), 0.3)
    slopes[:4, 0] = -0.3
    fields = enumerate(patients(np.random.default_rng(0), slopes).values())
    table = pl.concat(field.with_columns(pl.col("x") + fov, fov=fov) for fov, field in fields)
    model = fit(table, region={fov: "ab"[fov // 4] for fov in range(8)})
    differences = model.differences()
    assert set(differences["replicates"]) == {"fields"}
    assert pairs_in(differences.filter(pl.col("q_value") <= 0.05)) == {frozenset(("g0", "g1"))}
    assert [model.pairs(region=name, genes=["g0", "g1"])["partial_correlation"][0] > 0 for name in "ab"] == [
        False,
        True,
    ]
    lone = fit(table.filter(pl.col("fov").is_in([0, 7])), region="fov")
    assert lone.differences()["q_value"].count() == 0
    assert "cannot be tested with one field on each side" in lone.describe()


def test_a_pair_of_opposite_signs_differs_though_neither_side_comes_near_a_call():
    table = field_of(np.random.default_rng(0).normal(size=(48_000, 24))).with_columns(side=pl.col("x") > 0.5)
    # Each side's correlation is made exactly 3.3 standard errors, of opposite signs.
    slope = (2 * pl.col("side").cast(int) - 1) * 3.3 / 24_000**0.5 - pl.corr("g0", "g1").over("side")
    model = fit(table.with_columns(pl.col("g1") + slope * pl.col("g0")), fov=None, region="side")
    assert all(model.pairs(region=side, genes=["g0", "g1"])["q_value"][0] > 0.1 for side in model.regions_)
    assert pairs_in(model.differences().filter(pl.col("q_value") <= 0.05)) == {frozenset(("g0", "g1"))}


@pytest.mark.parametrize("region", [None, "slide"])
def test_a_patient_without_pairs_borrows_no_edges(region):
    slides = patients(np.random.default_rng(0), np.repeat([[0.15]] * 4 + [[0.0]], 8, axis=1), 2400)
    edges = dict(of_slides(slides, region=region).fields().group_by("slide").agg(pl.sum("edges")).rows())
    assert edges["P4"] <= 1 < 25 < edges["P0"]


def test_slides_keep_the_genes_that_they_share(trial):
    def slide(table, genes, name):
        return hr.Slide(table["x", "y"], genes, sparse.csr_array(table[genes].to_numpy()), name=name)

    first, second = list(trial[0].values())[:2]
    model = of_slides([slide(first, ["g0", "g1", "g2"], "left"), slide(second, ["g3", "g1", "g0"], "right")])
    assert (model.genes_, model.fields()["slide"].to_list()) == (["g0", "g1"], ["left", "right"])
    assert "Dropped 2 genes that some slides lack: 'g2', 'g3'" in model.describe()
    assert model.pairs().equals(of_slides([first["x", "y", "g0", "g1"], second["x", "y", "g0", "g1"]]).pairs())
    for slides, message in ([], "empty"), ([first, second.drop("x")], "the slide 'slide 2': there is no column 'x'"):
        with pytest.raises(hr.InputError, match=message):
            of_slides(slides)
