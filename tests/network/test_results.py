"""Tables, graphs, plots, reports and model files."""

import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import anndata
import networkx
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import hetreg as hr
from hetreg.report.style import png
from hetreg.simulate.network import tissue_study
from tests.network.helpers import fit


def test_pairs_count_fields(model):
    edges = model.edges().filter(region="margin")
    counted = Counter(edges.select("gene_a", "gene_b").rows())
    pairs = model.pairs(region="Margin")
    assert all(counted[a, b] == 2 * share for a, b, share in pairs.select("gene_a", "gene_b", "share").rows())
    assert pairs["fields"].sum() > edges.height / 2
    assert pairs["q_value"].is_sorted()
    assert pairs["p_value"].min() > 0
    assert model.pairs(fov=3).height == model.edges().filter(fov="3").height
    with pytest.raises(hr.InputError, match="choose from 'margin', 'stroma', 'tumour'"):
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


def test_differences_compare_estimates_and_give_shares_of_fields(model, study):
    counted = Counter(model.edges().select("region", "gene_a", "gene_b").rows())
    table = model.differences("tumour", "stroma")
    for a, b, difference in table.select("gene_a", "gene_b", "difference").rows():
        ours, theirs = (
            model.pairs(region=name, genes=[a, b])["partial_correlation"][0] for name in ("tumour", "stroma")
        )
        assert difference == pytest.approx(ours - theirs, abs=1e-6)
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
    assert abs(field.join(edges, on="fov", how="anti")["partial_correlation"].to_numpy()).max(initial=0) < 0.05
    assert model.row_table()[f"{a}~{b}"].equals(field["partial_correlation"])


def test_graphml_holds_the_networkx_graph(model, tmp_path):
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
    assert loaded.plot_kinds() == ["network", "differences", "connectivity", "fields"]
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
    assert page.count("<img") == len(named.plot_kinds()) == 6
    assert fit(table, genes=["^g.*$", "*"]).genes_ == ["^g.*$", "*"]


def test_the_edge_plot_paints_the_pair_that_is_asked_for(model):
    figure = model.plot("edge", genes=("g3", "g7"))
    assert figure.get_suptitle() == "g3 – g7"
    assert len(figure.axes[0].collections[0].get_offsets()) == 2400
    assert [panel.get_title().split(":")[0] for panel in model.plot(regions=["stroma"]).axes] == ["stroma"]


def test_a_tissue_without_edges_still_reports(tmp_path):
    model = fit(tissue_study(genes=3, cells=60, grid=(2, 1), degree=0).table, region="region", fdr=0.001)
    assert model.finding().startswith("No pair of genes is linked among 3 genes in 2 fields")
    assert [name for name, table in model.tables().items() if table.height] == ["fields", "regions", "connectivity"]
    model.report(tmp_path / "report.html")


def test_each_slide_gets_a_panel(study):
    model = fit(study.table, slide="region")
    for kind in "edge", "fields":
        figure = model.plot(kind)
        assert [panel.get_title() for panel in figure.axes[:3]] == ["margin", "stroma", "tumour"]
        assert np.frombuffer(png(figure), np.uint8).size > 5000


def test_every_region_shows_all_its_pairs_among_the_genes_drawn(model):
    for panel, region in zip(model.plot("network", pairs=2).axes, model.regions_, strict=True):
        genes = {text.get_text() for text in panel.texts} & set(model.genes_)
        among = [pair for pair in model.pairs(region=region)["gene_a", "gene_b"].rows() if set(pair) <= genes]
        assert len(panel.collections[0].get_segments()) == len(among)


def test_plots_take_genes_and_axes_and_keep_their_text_in_a_pdf(model, tmp_path):
    figure = Figure()
    for kind, panel in zip(
        ["network", "differences", "edge", "connectivity", "fields"], figure.subplots(5), strict=True
    ):
        assert model.plot(kind, ax=panel) is figure
        assert panel.has_data()
    with pytest.raises(hr.InputError, match="has 2 panels"):
        model.plot(regions=["tumour", "stroma"], ax=panel)
    chosen = model.plot(genes=["g1", "g4", "g5"])
    assert {text.get_text() for text in chosen.axes[0].texts} & set(model.genes_) == {"g1", "g4", "g5"}
    for drawn in chosen, figure:
        drawn.savefig(tmp_path / "network.pdf")
        assert b"/FontFile2" in (content := (tmp_path / "network.pdf").read_bytes())
        assert b"/Type3" not in content


def test_regions_whose_tiles_interlock_get_a_panel_each(study):
    ring = (
        pl.when((pl.col("x") - 1.5) ** 2 + (pl.col("y") - 1) ** 2 < 0.6).then(pl.lit("core")).otherwise(pl.lit("rim"))
    )
    figure = fit(study.table.with_columns(region=ring), fov=None, region="region").plot("fields")
    assert [panel.get_title() for panel in figure.axes[:2]] == ["core", "rim"]


def test_annotations_follow_the_cells_ids_and_survive_a_file(study, tmp_path):
    obs = study.table.drop(study.genes).to_pandas().rename(index="cell {}".format)
    data = anndata.AnnData(study.table.select(study.genes).to_numpy(), obs, var={"var_names": study.genes})
    model = fit(data[100:], region="region")
    shuffled = data[::-1, ::-1].copy()
    model.annotate(shuffled)
    shuffled.write_h5ad(tmp_path / "annotated.h5ad")
    back = anndata.read_h5ad(tmp_path / "annotated.h5ad")[::-1, ::-1]
    scores = model.module_scores()
    assert scores["cell_id"].to_list() == model.edge_field("g0", "g1")["cell_id"].to_list() == list(obs.index[100:])
    np.testing.assert_array_equal(back.obs["hetreg_module_1"], [np.nan] * 100 + scores["module_1"].to_list())
    assert back.var["hetreg_module"].dropna().astype(int).to_dict() == dict(model.modules()["gene", "module"].rows())
    matrix = back.varp["hetreg_partial_correlation"].toarray()
    assert np.count_nonzero(matrix) == 2 * len(back.uns["hetreg"]["pairs"]) == 2 * model.pairs().height
    for a, b, strength in model.pairs()["gene_a", "gene_b", "partial_correlation"].rows():
        assert matrix[int(a[1:]), int(b[1:])] == matrix[int(b[1:]), int(a[1:])] == strength
    with pytest.raises(hr.InputError, match="no id in 'cell_id' of the fit"):
        model.annotate(data[:100].copy())


def test_a_file_of_version_1_gives_the_pairs_of_its_edges():
    model = hr.load(Path(__file__).parents[1] / "product/frozen/network-1.hetreg")
    counted = Counter(model.edges()["gene_a", "gene_b"].rows())
    assert {(a, b): count for a, b, count in model.pairs()["gene_a", "gene_b", "fields"].rows()} == counted
    table = model.tables()["differences"]
    assert table["difference"].equals(table["share"] - table["share_other"])
    assert model.plot_kinds() == ["network", "connectivity", "fields"]
    with pytest.raises(hr.InputError, match="format version 1"):
        model.pairs(genes=["g0", "g1"])
