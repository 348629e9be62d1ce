"""What `fit` takes, what it refuses, and what it accounts for."""

from dataclasses import replace

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import hetreg as hr
from benches.network_pairs import pairs_in, planted_counts
from hetreg.io.spatial.slide import Slide
from tests.network.helpers import assert_same_edges, called, field_of, fit

COUNTS = {"cell_type": "cell_type", "values": "counts", "total": "total"}


def slide_of(table, genes):
    return Slide(table.drop(genes), genes, sparse.csr_array(table.select(genes).to_numpy().astype(np.float32)))


def test_frames_of_every_kind_agree(study, model):
    for table in study.table.lazy(), study.table.to_pandas(), study.table.to_dict(as_series=False):
        assert fit(table, region="region").edges().equals(model.edges())


def test_slides_and_anndata_agree_with_a_frame(counts, tmp_path):
    anndata = pytest.importorskip("anndata")
    expected, slide = fit(counts.table, genes=cs.starts_with("g"), **COUNTS), slide_of(counts.table, counts.genes)
    assert_same_edges(fit(slide, **COUNTS), expected)
    for matrix in slide.matrix.tocsc(), slide.matrix.toarray():
        obs = slide.cells.drop("x", "y").to_pandas().rename(index=str)
        data = anndata.AnnData(matrix, obs, obsm={"spatial": slide.cells.select("x", "y").to_numpy()})
        data.var_names = counts.genes
        assert_same_edges(fit(data, **COUNTS), expected)
    data.layers["counts"], data.X = data.X.copy(), np.log1p(data.X)
    data.write_h5ad(tmp_path / "tissue.h5ad")
    assert_same_edges(fit(tmp_path / "tissue.h5ad", layer="counts", **COUNTS), expected)
    with pytest.raises(hr.InputError, match="set layer='counts'"):
        fit(data, **COUNTS)


def test_totals_come_from_the_whole_panel_before_genes_are_chosen(counts):
    rest = np.random.default_rng(0).poisson(counts.table["total"].to_numpy()[:, None] / 2000, (1500, 200))
    names = [*counts.genes, *(f"other{gene}" for gene in range(200))]
    table = counts.table.hstack(pl.DataFrame(rest, names[12:], orient="row")).with_columns(
        total=pl.sum_horizontal(names)
    )
    slide = slide_of(table, names)
    summed = fit(slide, genes=cs.starts_with("g"), **COUNTS | {"total": None})
    assert summed.genes_ == counts.genes
    assert summed.edges().equals(fit(slide, genes=counts.genes, **COUNTS).edges())
    assert not summed.edges().equals(fit(slide, genes=counts.genes, **COUNTS | {"total": "x"}).edges())


def test_a_vendors_small_panel_is_its_own_total():
    slide, truth = planted_counts(0, cells=4000, genes=60, depth=60, pairs=5)
    with pytest.raises(hr.InputError, match="the sum of 60 genes"):
        hr.SpatialNetwork(cell_type=None).fit(slide)
    exported = replace(slide, platform="MERSCOPE")
    for data in exported, [exported]:
        assert pairs_in(hr.SpatialNetwork(cell_type=None).fit(data).pairs()) == truth


def test_row_order_does_not_matter(study, model):
    assert_same_edges(fit(study.table.sample(fraction=1, shuffle=True, seed=0), region="region"), model)


def test_regions_come_by_field_too(study, model):
    table = study.table.select(FOV=pl.col("fov").cast(pl.Int64), pathology="region").unique()
    for region in table, table.to_pandas(), dict(table.rows()):
        assert fit(study.table, region=region).edges().equals(model.edges())
    partly = fit(study.table, region={1: "Tumour", 2: "tumour "})
    assert partly.regions().select("region", "fields").rows() == [("Tumour", 2), ("unassigned", 4)]
    assert "Put 4 fields" in partly.describe()


def test_a_field_of_mixed_regions_takes_the_commonest(study, model):
    mixed = fit(study.table.with_columns(study.table["region"].clone().scatter([0, 1], "stroma")), region="region")
    assert mixed.edges().equals(model.edges())
    assert "1 field ('1') with cells of several regions" in mixed.describe()


def test_tiles_are_of_a_useful_size_and_keep_to_regions(study):
    assert fit(study.table, fov=None).fields()["cells"].to_list() == [600] * 4
    tiled = fit(study.table, fov=None, region="region")
    assert tiled.row_table()["region"].equals(study.table["region"])


def test_slides_may_share_coordinates_and_field_names(study):
    one = study.table.filter(pl.col("fov").is_in(["1", "2"]))
    both = pl.concat([one.with_columns(section=pl.lit(name), x=pl.col("x") + len(name) / 100) for name in ("a", "bb")])
    regions = pl.DataFrame({"section": ["a", "bb"], "fov": [1, 1], "region": ["p", "q"]})
    fields = fit(both, slide="section", region=regions).fields()
    assert fields.select("fov", "region").rows() == [
        ("a/1", "p"),
        ("a/2", "unassigned"),
        ("bb/1", "q"),
        ("bb/2", "unassigned"),
    ]
    with pytest.raises(hr.InputError, match="slide='section'"):
        fit(both, fov=None)
    with pytest.raises(hr.InputError, match=r"1,600 cells lie at only 800 places.*slide="):
        fit(pl.concat([one, one]), fov=None)


def test_unusable_cells_are_counted_and_keep_their_rows(counts):
    table = counts.table.with_columns(
        counts.table["total"].clone().scatter([0, 1], 0),
        counts.table["x"].clone().scatter(2, None),
        counts.table["cell_type"].clone().scatter(3, "NA").scatter(4, counts.table["cell_type"][4].upper()),
        counts.table["fov"].clone().scatter(range(1490, 1500), "tiny"),
        counts.table["g0"].clone().scatter(2, None),
        g11=0,
    ).with_columns(pl.when(fov="tiny").then(pl.col("y") + 2).otherwise("y"))
    model = fit(table, genes=counts.genes, **COUNTS)
    for line in (
        "Used 1,486 of 1,500 rows.",
        "2 rows with a total count of zero",
        "1 row without a value of 'x'",
        "1 row without a value of 'cell_type'",
        "folded 'TYPE",
        "10 rows in 1 field with under 50 cells: 'tiny'",
        "1 gene constant in every field, so without edges there: 'g11'",
        "1 column not used: 'region'",
    ):
        assert line in model.describe()
    assert model.fields().filter(fov="tiny").select("analysed", "edges").row(0) == (False, None)
    missing = model.edge_field("g1", "g2")["partial_correlation"].is_null().arg_true().to_list()
    assert missing == [0, 1, 2, 3, *range(1490, 1500)]


def test_a_gene_constant_in_one_field_borrows_no_edges_there():
    rng, parts = np.random.default_rng(0), []
    for fov in range(6):
        values = rng.normal(size=(300, 1)) + rng.normal(size=(300, 2))
        parts.append(field_of(values * [1, fov != 0], fov).with_columns(pl.col("x") + fov, fov=fov))
    model = fit(pl.concat(parts))
    assert model.fields()["edges"].to_list() == [0, 1, 1, 1, 1, 1]
    assert "constant in some fields" in model.describe()


def test_more_genes_than_cells():
    values = np.random.default_rng(0).normal(size=(80, 400))
    values[:, 1] += 3 * values[:, 0]
    assert called(fit(field_of(values))) == {("1", frozenset(("g0", "g1")))}


def test_ids_and_labels_are_not_taken_for_genes(study):
    model = fit(study.table.with_row_index("cell_id").with_columns(pl.col("fov").cast(pl.Int64)), fov=None)
    assert model.genes_ == study.genes
    assert "3 columns not used: 'cell_id', 'fov', 'region'" in model.describe()


def spoil(name, row, value):
    return lambda table: table.with_columns(table[name].cast(type(value)).clone().scatter(row, value))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"genes": None}, "must name its genes"),
        (None, {"total": None}, "12 genes.*total="),
        (None, {"genes": ["g0", "G1"]}, "did you mean 'g1'"),
        (None, {"genes": ["g0", "g0", "g1"]}, "'g0' is named twice"),
        (None, {"genes": ["g0", "x"]}, "'x' is named twice, or also describes"),
        (None, {"genes": "g0"}, "two genes or more"),
        (None, {"genes": cs.by_name("absent")}, "genes: .*absent"),
        (None, {"cell_type": "celltype"}, "did you mean 'cell_type'"),
        (None, {"cell_type": "x"}, "1,500 different values"),
        (None, {"cell_type": np.zeros(1500)}, "column's name or None"),
        (None, {"coords": "xy"}, "two columns"),
        (None, {"fdr": 5}, "between 0 and 1"),
        (None, {"borrow": "no"}, "True or False"),
        (None, {"basis": "fourier"}, "'legendre', 'hermite'"),
        (None, {"fov": "x"}, "the largest has 1;"),
        (None, {"region": {9: "a"}}, "regions are for '9'"),
        (None, {"region": {1: "a"}, "fov": None}, "fov="),
        (None, {"region": pl.DataFrame({"fov": [1, 1], "region": ["a", "b"]})}, "two regions"),
        (spoil("g3", 7, 0.5), {}, r"1 value of 'g3' is .* not counts, first in row 8.*values='continuous'"),
        (spoil("g3", 7, -1), {}, "negative"),
        (spoil("g3", 7, float("nan")), {}, "'g3' is missing or infinite, first in row 8"),
        (spoil("g3", 7, "high"), {}, "'g3', row 8: 'high'"),
        (spoil("g3", 7, "high"), {"genes": None, "values": "continuous"}, "'g3', row 8: 'high'"),
        (spoil("y", 7, float("inf")), {}, "'y' is infinite .* row 8"),
        (spoil("total", 7, -3), {}, "negative in row 8"),
        (lambda table: table.with_columns(pl.col("x") % 1), {}, "overlap.*coords=.*slide="),
        (lambda table: table.with_columns(pl.col("x") % 1), {"fov": None}, "different 'fov' overlap"),
        (lambda table: table.head(2), {}, "needs 50 cells or more. Used 2 of 2"),
        (lambda table: table.head(0), {}, "needs 50 cells"),
        (
            lambda table: table.head(60).with_columns(cell_type=pl.int_range(60) % 40),
            {"recheck_types": False},
            "cell types",
        ),
        (lambda table: table.to_numpy(), {}, "not a ndarray"),
    ],
)
def test_bad_input_is_refused_by_its_cause(counts, change, options, message):
    with pytest.raises(hr.InputError, match=message):
        fit(change(counts.table) if change else counts.table, **COUNTS | {"genes": counts.genes} | options)


def test_a_sparse_matrix_of_fractions_is_refused_by_gene_and_row(counts):
    with pytest.raises(hr.InputError, match=r"'g3' is .* not counts, first in row 8"):
        fit(slide_of(spoil("g3", 7, 0.5)(counts.table), counts.genes), **COUNTS)


def empty_slide(cells, genes, per_field):
    frame = pl.select(x=pl.int_range(cells), y=pl.int_range(cells) % 7, fov=pl.int_range(cells) // per_field)
    return Slide(frame, [f"g{gene}" for gene in range(genes)], sparse.csr_array((cells, genes)))


def test_jobs_past_the_limits_are_refused(monkeypatch):
    with pytest.raises(hr.InputError, match="5,001 genes and the limit is 5,000"):
        fit(empty_slide(100, 5001, 100))
    with pytest.raises(hr.InputError, match="4,001 fields of view and the limit is 4,000"):
        fit(empty_slide(4001, 2, 1))
    monkeypatch.setattr("hetreg._util.memory.memory_limit", lambda: 4e9)
    with pytest.raises(hr.InputError, match=r"5,000 genes in 100 fields needs about .* GB .*fewer genes"):
        fit(empty_slide(10_000, 5000, 100))


GENES = {
    "normal": lambda rng, cells: rng.normal(size=cells),
    "constant": lambda rng, cells: np.full(cells, 0.1),
    "tied": lambda rng, cells: rng.normal(size=cells) * (rng.random(cells) < 0.2),
    "one cell": lambda rng, cells: np.eye(1, cells)[0],
    "copy": lambda rng, cells: np.sin(np.arange(cells) ** 2),
    "cauchy": lambda rng, cells: rng.standard_cauchy(cells) ** 3,
    "ramp": lambda rng, cells: np.arange(cells, dtype=float),
}


@given(
    kinds=st.lists(st.sampled_from(list(GENES)), min_size=2, max_size=7),
    cells=st.sampled_from([2, 50, 61, 230]),
    scale=st.sampled_from([1e-300, 1e-8, 1.0, 1e8, 1e80]),
    places=st.sampled_from(["spread", "line", "point", "outlier"]),
    types=st.sampled_from([1, 2, 20]),
    fields=st.integers(1, 3),
    are_counts=st.booleans(),
    basis=st.sampled_from(["legendre", "hermite"]),
)
def test_degenerate_tissues_give_sound_results_or_a_reason(
    kinds, cells, scale, places, types, fields, are_counts, basis
):
    rng, rows = np.random.default_rng(cells), cells * fields
    values = scale * np.column_stack([GENES[kind](rng, rows) for kind in kinds])
    fov, (x, y) = np.arange(rows) // cells, rng.random((2, rows))
    x, y = {"spread": (x, y), "line": (np.arange(rows), 0 * y), "point": (0 * x, 0 * y), "outlier": (x, y**-9)}[places]
    columns = {"fov": fov, "kind": rng.integers(types, size=rows), "total": rng.choice([1, 1e9], rows)}
    table = field_of(np.rint(abs(values)) if are_counts else values).with_columns(x=x + 2 * fov, y=y, **columns)
    options = {"values": "counts", "total": "total"} if are_counts else {}
    try:
        model = fit(table, cell_type="kind", genes=cs.starts_with("g"), basis=basis, **options)
    except hr.InputError as error:
        refusal = str(error)
    else:
        numbers = model.edges().select(cs.float()).to_numpy()
        assert (abs(numbers) <= 1).all()
        tested = model.pairs(genes=model.genes_).select(cs.float()).fill_null(0.5).to_numpy()
        assert (abs(tested) <= 1).all()
        assert "nan" not in model.describe()
        assert not any(series.is_nan().any() for series in model.row_table().select(cs.float()))
        assert not {kinds[int(gene[1:])] for _, pair in called(model) for gene in pair} & {"constant", "one cell"}
        return
    assert any(reason in refusal for reason in ("needs 50 cells", "cell types", "many zeros"))
