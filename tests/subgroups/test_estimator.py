import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

import hetreg as hr
from benches.subgroups_measures import fit
from hetreg.report.style import png
from hetreg.simulate.subgroups import subgroup_study

STUDY = subgroup_study(300, shares=(0.2, 0.3, 0.35, 0.15), seed=1)


@pytest.fixture(scope="module")
def model():
    return fit(STUDY)


def test_labels_go_by_group_and_then_size(model):
    assert model.groups_ == ["A", "A", "B", "B"]
    np.testing.assert_allclose(model.coef_[:, 3:], STUDY.sparse_effects[[1, 0, 2, 3]], atol=0.3)
    table = model.subgroups()
    assert table["size"].to_list() == np.bincount(model.labels_).tolist()
    np.testing.assert_allclose(table["share"], [0.6, 0.4, 0.7, 0.3], atol=0.06)
    np.testing.assert_allclose(table["noise"], 0.5, atol=0.1)


def test_coefficients_list_every_term_of_every_subgroup(model):
    table = model.coefficients()
    assert table.columns == ["group", "subgroup", "term", "estimate", "std_error", "lower", "upper"]
    assert table.height == 4 * 16
    assert table.filter(term="z1")["estimate"].to_list() == model.coef_[:, 4].tolist()
    assert table.filter(term="(intercept)")["estimate"].to_list() == model.intercept_.tolist()
    assert model.selected_[:4] == ["z0", "z1", "z2", "z3"]


@pytest.mark.parametrize("noise", ["normal", "t3"])
def test_membership_is_bayes_rule_and_prediction_its_prior_mean(noise):
    model, new = fit(subgroup_study(600, noise=noise)), subgroup_study(50, seed=9).table
    table = model.subgroups()
    fitted = new.drop("group", "y").to_numpy() @ model.coef_.T + model.intercept_
    shares = table["share"].to_numpy() * (new["group"].to_numpy()[:, None] == model.groups_)
    errors = stats.norm() if noise == "normal" else stats.t(3)
    scales, centres = table["noise"].to_numpy(), fitted - table["offset"].to_numpy()
    joint = shares * errors.pdf((new["y"].to_numpy()[:, None] - centres) / scales) / scales
    np.testing.assert_allclose(model.membership(new, "y"), joint / joint.sum(axis=1, keepdims=True), atol=1e-12)
    np.testing.assert_allclose(model.membership(new), shares)
    np.testing.assert_allclose(model.predict(new), (shares * fitted).sum(axis=1))
    np.testing.assert_allclose(new.select(model.expr())["prediction"], model.predict(new))
    first = new.row(0, named=True)
    np.testing.assert_allclose(model.membership(first, first["y"]), model.membership(new, "y")[:1])


@pytest.mark.parametrize("noise", ["normal", "t3"])
def test_membership_of_the_fitted_rows_agrees_with_their_labels_and_probabilities(noise):
    study = subgroup_study(600, noise=noise)
    model = fit(study)
    probabilities = model.membership(study.table, "y")
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.labels_)
    np.testing.assert_allclose(model.row_table()["probability"], probabilities.max(axis=1))


def test_score_is_r_squared(model):
    from sklearn.metrics import r2_score

    assert model.score(STUDY.table, "y") == pytest.approx(r2_score(STUDY.table["y"], model.predict(STUDY.table)))


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_results_follow_a_change_of_units(model, unit):
    table = STUDY.table.with_columns((pl.col("y") + 7) * unit, (pl.col("z0", "x1") - 3) / unit)
    rescaled = hr.SubgroupRegressor(group="group", rough=STUDY.rough).fit(table, "y")
    np.testing.assert_array_equal(rescaled.labels_, model.labels_)
    np.testing.assert_array_equal(rescaled.coef_ != 0, model.coef_ != 0)
    np.testing.assert_allclose(rescaled.predict(table) / unit - 7, model.predict(STUDY.table), atol=1e-6)


def test_threads_and_containers_do_not_matter(model):
    for n_jobs in (1, 5):
        np.testing.assert_array_equal(fit(STUDY, n_jobs=n_jobs).coef_, model.coef_)
    features = STUDY.table.drop("y").with_columns(pl.col("group") == "B").cast(pl.Float64)
    for X in (features.to_numpy(order="c"), features.to_pandas(), features.lazy()):
        group = 15 if isinstance(X, np.ndarray) else "group"
        other = hr.SubgroupRegressor(group=group, rough=[0, 1, 2]).fit(X, STUDY.table["y"])
        np.testing.assert_array_equal(other.coef_, model.coef_)
        np.testing.assert_array_equal(other.membership(X, STUDY.table["y"]).argmax(axis=1), model.labels_)


@pytest.mark.parametrize(
    "option",
    [
        {"penalty": "scad"},
        {"criterion": "paper"},
        {"start": "paper"},
        {"n_subgroups": 1},
        {"prior": ["z0", "z1", "z2", "z3"]},
    ],
    ids=str,
)
def test_each_option_changes_the_fit(option):
    study = subgroup_study(seed=0)
    assert not np.array_equal(fit(study, **option).coef_, fit(study).coef_)


@pytest.mark.parametrize("start", ["mixture", "paper"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_number_of_subgroups_is_per_rough_group(count, start):
    assert fit(STUDY, n_subgroups=count, start=start).groups_ == ["A"] * count + ["B"] * count


def test_dropped_rows_keep_their_place():
    row = pl.int_range(pl.len())
    table = STUDY.table.with_columns(y=pl.when(row != 3).then("y"), z0=pl.when(row != 5).then("z0"))
    model = hr.SubgroupRegressor(group="group", rough=STUDY.rough, missing="drop").fit(table, "y")
    assert np.flatnonzero(model.labels_ < 0).tolist() == [3, 5]
    assert set(model.row_table().row(5)) == {None}
    assert "Used 298 of 300 rows." in model.describe()


def test_priors_come_as_names_numbers_counts_or_files(tmp_path):
    study = subgroup_study(seed=0)
    expected = fit(study, prior=["z0", "z1", "z2"])
    counts = {"z0": 7000, "Z1": 400, "z2": 300, "z7": 20, "z8": 1, "z9": 0, "EGFR": 9000}
    pl.DataFrame({"gene": list(counts), "count": list(counts.values())}).write_csv(tmp_path / "counts.csv")
    from_file = hr.read_prior(tmp_path / "counts.csv", min_count=100)
    for options in ({"prior": [3, 4, 5]}, {"prior": counts, "min_count": 100}, {"prior": counts}, {"prior": from_file}):
        model = fit(study, **options)
        np.testing.assert_array_equal(model.coef_, expected.coef_)
        assert model.settings_["prior"] == ["z0", "z1", "z2"]
    assert fit(study, prior=counts, min_count=1000).settings_["prior"] == ["z0"]
    assert "match no column: 'EGFR'" in fit(study, prior=counts).describe()


def test_the_data_give_a_right_prior_more_weight_than_a_wrong_one():
    def weight(prior):
        return np.mean([[*fit(subgroup_study(seed=seed), prior=prior).prior_weight_.values()] for seed in range(15)])

    assert weight(["z0", "z1", "z2", "z3"]) > weight(["z8", "z9", "z10", "z11"]) + 0.1


def test_a_saved_model_keeps_all_but_its_rows(model, tmp_path):
    model.save(tmp_path / "model.hetreg")
    loaded = hr.load(tmp_path / "model.hetreg")
    assert loaded.describe() == model.describe()
    assert all(loaded.tables()[name].equals(table) for name, table in model.tables().items())
    np.testing.assert_array_equal(loaded.membership(STUDY.table, "y"), model.membership(STUDY.table, "y"))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, model.labels_)
    assert loaded.plot_kinds() == ["coefficients", "criterion"]
    loaded.report(tmp_path / "report.html")
    with pytest.raises(hr.InputError, match="per-row result"):
        _ = loaded.labels_
    row = STUDY.table.row(0, named=True)
    code = (
        f"import sys, hetreg; model = hetreg.load(sys.argv[1]); model.predict({row}); model.membership({row}, 1.0);"
        "assert not {'polars', 'scipy', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.hetreg"], check=True)


def test_a_second_fit_forgets_the_first():
    model = fit(STUDY)
    model.membership(STUDY.table)
    table = STUDY.table.select("group", "y", "z0", "x0")
    model.set_params(rough=["x0"]).fit(table, "y")
    np.testing.assert_array_equal(model.membership(table, "y").argmax(axis=1), model.labels_)


def test_stability_tells_clear_subgroups_from_forced_ones():
    model = hr.SubgroupRegressor(group="group", rough=STUDY.rough)
    clear = hr.stability(model, STUDY.table, "y", subsamples=8)
    assert clear["n_subgroups"].to_list() == [4] * 8
    assert clear["rand_index"].mean() > 0.95
    plain = subgroup_study(300, strengths=[1.0]).table
    assert hr.stability(model.set_params(n_subgroups=2), plain, "y", subsamples=8)["rand_index"].mean() < 0.92
    few = STUDY.table.filter(group="A").head(50)
    left_out = hr.stability(model.set_params(n_subgroups="auto"), few, "y", leave_one_out=True)
    assert left_out["rows"].to_list() == [49] * 50


def test_the_finding_names_only_effects_that_differ():
    rng = np.random.default_rng(0)
    X, side = rng.normal(size=(400, 3)), rng.choice([-2, 2], 400)
    shared = X[:, 0] + 0.5 * rng.normal(size=400)
    assert "depends on 'x1'. " in hr.SubgroupRegressor().fit(X, shared + side * X[:, 1]).finding()
    assert "mainly in the level of 'y'" in hr.SubgroupRegressor().fit(X, shared + side).finding()


def test_plots_show_the_fit(model):
    heat_map, fits, criterion = map(model.plot, ["coefficients", "fits", "criterion"])
    shown = [label.get_text() for label in heat_map.axes[0].get_yticklabels()]
    assert sorted(shown[:4]) == ["z0", "z1", "z2", "z3"]
    assert shown[-3:] == [f"{name} (rough)" for name in STUDY.rough]
    assert sum(len(points.get_offsets()) for panel in fits.axes for points in panel.collections) == 300
    gains = model.criteria().filter(group="A").drop_nulls("gain").select("components", "gain")
    np.testing.assert_allclose(criterion.axes[0].collections[-1].get_offsets(), gains)


def test_names_stay_text(tmp_path):
    names = {"z0": "<script>x</script>", "z1": r"$\bad{$", "z2": "^z.*$", "y": r"$\y$", "group": "*"}
    table = STUDY.table.with_columns(pl.col("group").replace({"A": r"$\a$"})).rename(names)
    model = hr.SubgroupRegressor(group="*", rough=STUDY.rough).fit(table, r"$\y$")
    model.report(tmp_path / "report.html")
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert "^z.*$" in model.selected_


def test_many_groups_are_summarised():
    table = subgroup_study(1600).table.with_columns(pl.format("{}{}", "group", pl.int_range(pl.len()) % 9))
    model = hr.SubgroupRegressor(group="group", rough=STUDY.rough).fit(table, "y")
    assert "of the 18 rough groups split" in model.finding()
    assert all(png(model.plot(kind)) for kind in model.plot_kinds())
