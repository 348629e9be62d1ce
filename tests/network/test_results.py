"""Tables, graphs, plots, reports and model files."""

import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest

import hetreg as hr
from hetreg.report.style import png
from hetreg.simulate.network import tissue_study
from tests.network.helpers import fit


def test_pairs_count_fields(model):
    edges = model.edges().filter(region="margin")
    counted = Counter(edges.select("gene_a", "gene_b").rows())
    pairs = model.pairs(region="Margin")
    assert {(a, b): 2 * share for a, b, share in pairs.select("gene_a", "gene_b", "share").rows()} == counted
    assert pairs["fields"].is_sorted(descending=True)
    assert model.pairs(fov=3).height == model.edges().filter(fov="3").height
    with pytest.raises(hr.InputError, match="choose from 'tumour', 'margin', 'stroma'"):
        model.pairs(region="liver")


def test_connectivity_and_hubs_count_edges(model):
    ends = Counter(
        (region, gene) for region, *pair in model.edges().select("region", "gene_a", "gene_b").rows() for gene in pair
    )
    table = model.connectivity()
    assert table.height == 3 * 12
    assert all(
        degree == ends[region, gene] / 2 for region, gene, degree in table.select("region", "gene", "degree").rows()
    )
    best = table.group_by("region", maintain_order=True).agg(pl.max("degree"))
    assert model.hubs(1).select("region", "degree").equals(best)
    assert model.regions()["edges"].sum() == model.fields()["edges"].sum() == model.edges().height


def test_differences_compare_shares_of_fields(model, study):
    counted = Counter(model.edges().select("region", "gene_a", "gene_b").rows())
    table = model.differences("tumour", "stroma")
    for a, b, difference in table.select("gene_a", "gene_b", "difference").rows():
        assert difference == (counted["tumour", a, b] - counted["stroma", a, b]) / 2
    assert table["difference"].abs().is_sorted(descending=True)
    for region, a, b, share in model.differences().select("region", "gene_a", "gene_b", "share_other").rows():
        assert share == sum(counted[other, a, b] for other in model.regions_ if other != region) / 4
    with pytest.raises(hr.InputError, match="two regions"):
        fit(study.table).differences()


def test_the_edge_field_matches_the_edges_table(model, study):
    a, b = model.pairs().select("gene_a", "gene_b").row(0)
    field = model.edge_field(b, a)
    assert field.select("fov", "region", "x", "y").equals(study.table.select("fov", "region", "x", "y"))
    edges = model.edges().filter(gene_a=a, gene_b=b)
    for fov, _, _, _, _, *summary in edges.rows():
        values = field.filter(fov=fov)["partial_correlation"]
        assert [values.mean(), values.min(), values.max()] == pytest.approx(summary, abs=1e-5)
    assert not field.join(edges, on="fov", how="anti")["partial_correlation"].to_numpy().any()
    assert model.row_table()[f"{a}~{b}"].equals(field["partial_correlation"])


def test_graphml_holds_the_networkx_graph(model, tmp_path):
    networkx = pytest.importorskip("networkx")
    graph = model.to_networkx(region="stroma")
    assert (list(graph), graph.number_of_edges()) == (model.genes_, model.pairs(region="stroma").height)
    model.write_graphml(tmp_path / "stroma.graphml", region="stroma")
    assert networkx.read_graphml(tmp_path / "stroma.graphml").adj == graph.adj


def test_a_saved_model_keeps_all_but_the_cells(study, tmp_path):
    model = fit(study.table, genes=pl.selectors.starts_with("g"), region=study.table.select("fov", "region").unique())
    model.save(tmp_path / "model.hetreg")
    loaded = hr.load(tmp_path / "model.hetreg")
    assert loaded.describe() == model.describe()
    assert all(table.equals(model.tables()[name]) for name, table in loaded.tables().items())
    assert loaded.plot_kinds() == ["network", "connectivity", "fields"]
    loaded.report(tmp_path / "report.html")
    with pytest.raises(hr.InputError, match="per-row result"):
        loaded.edge_field("g0", "g1")
    assert loaded.fit(study.table).edges().equals(model.edges())
    code = "import sys, hetreg; hetreg.load(sys.argv[1]); assert not {'polars', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.hetreg"], check=True)


def test_a_model_file_whose_parts_disagree_is_damaged(model, tmp_path):
    broken = pickle.loads(pickle.dumps(model))
    broken._result.genes.pop()
    broken.save(tmp_path / "model.hetreg")
    with pytest.raises(hr.InputError, match="damaged"):
        hr.load(tmp_path / "model.hetreg")


def test_cloning_and_pickling(model):
    sklearn = pytest.importorskip("sklearn.base")
    assert sklearn.clone(model).get_params() == model.get_params()
    assert pickle.loads(pickle.dumps(model)).edges().equals(model.edges())
    with pytest.raises(hr.InputError, match="not fitted"):
        sklearn.clone(model).edges()


def test_names_stay_text(study, model, tmp_path):
    odd = dict(zip(study.genes, ["<script>", r"$\x$", "=1+1", "^g.*$", "*", "a&b", "_c", "14-3-3"], strict=False))
    table = study.table.rename(odd).with_columns(pl.col("region") + r" $\y$<b>")
    named = fit(table, region="region")
    assert named.edges()["probability"].equals(model.edges()["probability"])
    named.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert page.count("<img") == 4
    assert fit(table, genes=["^g.*$", "*"]).genes_ == ["^g.*$", "*"]


def test_the_edge_plot_paints_the_pair_that_is_asked_for(model):
    figure = model.plot("edge", genes=("g3", "g7"))
    assert figure.get_suptitle() == "g3 – g7"
    assert len(figure.axes[0].collections[0].get_offsets()) == 2400
    assert [panel.get_title().split(":")[0] for panel in model.plot(regions=["stroma"]).axes] == ["stroma"]


def test_a_tissue_without_edges_still_reports(tmp_path):
    model = fit(tissue_study(genes=3, cells=60, grid=(2, 1), degree=0).table, region="region")
    assert model.finding().startswith("No pair of genes is linked among 3 genes in 2 fields")
    assert [name for name, table in model.tables().items() if table.height] == ["fields", "regions", "connectivity"]
    model.report(tmp_path / "report.html")


def test_each_slide_gets_a_panel(study):
    model = fit(study.table, slide="region")
    for kind in "edge", "fields":
        figure = model.plot(kind)
        assert [panel.get_title() for panel in figure.axes[:3]] == ["margin", "stroma", "tumour"]
        assert np.frombuffer(png(figure), np.uint8).size > 5000
