"""Inputs, errors, invariances, saving and figures."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV, KFold

import hetreg
from hetreg import InputError, MultiSourceQuantileRegressor
from hetreg.report.style import png
from hetreg.simulate.multisource import cohort_study
from hetreg.simulate.quantile import write_plink


@pytest.mark.parametrize("options", [{}, {"method": "cavi"}, {"select": "both"}])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_results_follow_a_change_of_units(fit, study, options, unit):
    table = study.table.with_columns(y=(pl.col("y") + 50) * unit, x1=pl.col("x1") * 1e-6 + 1e-3, z0=pl.col("z0") * 1e7)
    before, after = fit(study, quantile=0.3, **options), fit(study, table, 0.3, **options)
    factor = unit * pl.col("term").replace_strict({"x1": 1e6, "z0": 1e-7}, default=1.0)
    rescaled = after.coefficients().with_columns(pl.col("estimate", "lower", "upper") / factor)
    assert_frame_equal(rescaled, before.coefficients(), abs_tol=1e-5)
    np.testing.assert_allclose(after.predict(table) / unit - 50, before.predict(study.table), atol=1e-5)
    for perturb in ("case", "prior", "source"):
        np.testing.assert_allclose(*(m.influence(perturb)["bayes_factor"] for m in (before, after)), atol=1e-4)


def test_the_order_of_rows_and_columns_is_free(fit, study, model):
    table = study.table.sample(fraction=1, shuffle=True, seed=1)[:, ::-1]
    assert_frame_equal(fit(study, table).coefficients(), model.coefficients(), check_row_order=False, abs_tol=1e-5)


@pytest.mark.parametrize("method", ["search", "cavi"])
def test_any_thread_count_gives_the_same_answer(fit, method):
    study = cohort_study(features=1500, effects=np.r_[2, -1, np.full(300, 0.06)])
    one, three = (fit(study, quantile=[0.3, 0.5], method=method, n_jobs=threads) for threads in (1, 3))
    for name, table in one.tables().items():
        assert table.equals(three.tables()[name])


def test_every_kind_of_table_gives_the_same_fit(study, model):
    X, y = study.table.drop("y"), study.table["y"].to_numpy()
    array = X.with_columns(pl.col("source").rank("dense")).to_numpy()
    strided = np.repeat(array, 2, axis=1)[:, ::2]
    strided.flags.writeable = False
    for table in (X.lazy(), X.to_pandas(), array, strided, array.astype(np.float32)):
        roles = {"source": 42, "specific": [40, 41]} if isinstance(table, np.ndarray) else model.get_params()
        other = MultiSourceQuantileRegressor(**roles).fit(table, y)
        np.testing.assert_allclose(other.predict(table), model.predict(X), atol=1e-4)


def test_sparse_matrices_and_genotypes_give_the_fit_of_their_numbers(tmp_path):
    rng = np.random.default_rng(0)
    calls, site, age = rng.binomial(2, 0.2, (300, 30)).astype(float), np.arange(300) % 3, rng.normal(size=300)
    y, array = calls[:, 4] + site * age + rng.normal(size=300), np.column_stack([calls, age, site])
    expected = MultiSourceQuantileRegressor(source=31, specific=[30]).fit(array, y)
    assert expected.selected_ == ["x4"]
    ids, places = [f"s{row}" for row in range(300)], pl.DataFrame({"position": range(1, 31)})
    alleles = {"chromosome": 1, "id": pl.format("rs{}", "position"), "allele1": pl.lit("A"), "allele2": pl.lit("C")}
    write_plink(tmp_path / "panel", calls, places.with_columns(**alleles), ids)
    panel = hetreg.read_plink(tmp_path / "panel").join({"IID": ids, "age": age, "site": site}, covariates=["age"])
    for X, roles in ((sparse.csr_array(array), (31, 30)), (panel, ("site", "age"))):
        model = MultiSourceQuantileRegressor(source=roles[0], specific=[roles[1]]).fit(X, y)
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
        np.testing.assert_allclose(model.predict(X), expected.predict(array), atol=1e-6)


def test_one_frame_for_each_cohort_with_different_panels(fit, study):
    cohorts = {name: part.drop("source") for (name,), part in study.table.group_by("source", maintain_order=True)}
    cohorts["cohort1"] = cohorts["cohort1"].drop("x20")[:, ::-1]
    cohorts["cohort2"] = cohorts["cohort2"].with_columns(x4=None, extra=1.0)
    model = fit(study, cohorts)
    expected = fit(study, study.table.drop("x4", "x20")).coefficients()
    assert_frame_equal(model.coefficients(), expected, check_row_order=False, abs_tol=1e-5)
    assert "3 columns that some cohorts lack" in model.describe()
    kept = fit(study, cohorts, missing="impute").coefficients().filter(term="x4")
    assert kept["estimate"].item() == pytest.approx(1, abs=0.2)
    with pytest.raises(InputError, match="cohort 'cohort3': there is no column 'z1'"):
        fit(study, cohorts | {"cohort3": cohorts["cohort3"].drop("z1")})


def test_cohorts_keep_their_declared_baseline(study):
    def cohort(rows, levels):
        return study.table[rows].select("y", dose=pl.Series(np.resize(levels, 100), dtype=pl.Enum(levels)))

    cohorts = {"a": cohort(slice(100), ["none", "low"]), "b": cohort(slice(100, 200), ["none", "low", "high"])}
    model = MultiSourceQuantileRegressor(source="site", specific="dose").fit(cohorts, "y")
    assert model.specific_terms_ == ["dose=low", "dose=high"]


def test_a_dict_of_cohorts_works_wherever_a_table_does(model, study):
    cohorts = {name: part.drop("source") for (name,), part in study.table.group_by("source", maintain_order=True)}
    np.testing.assert_array_equal(model.predict(cohorts), model.predict(study.table))
    assert model.score(cohorts, "y") == model.score(study.table, "y")
    assert model.can_predict({"cohort1": cohorts["cohort1"][:1], "new": cohorts["cohort2"][:1]}).tolist() == [1, 0]
    for resample in (hetreg.cross_validate, partial(hetreg.stability, subsamples=3)):
        assert resample(model, cohorts, "y").equals(resample(model, study.table, "y"))
    assert hetreg.fit_many(model, cohorts, ["y"])["y"].coefficients().equals(model.coefficients())


def test_several_quantiles_equal_separate_fits(fit, study):
    levels = [0.8, 0.2]
    model = fit(study, quantile=levels)
    for index, level in enumerate(levels):
        single = fit(study, quantile=level)
        assert model.selected_[index] == single.selected_
        np.testing.assert_array_equal(model.specific_coef_[index], single.specific_coef_)
        assert model.coefficients().filter(quantile=level).drop("quantile").equals(single.coefficients())
        assert model.row_table()[f"score_q{level}"].equals(single.influence()["score"])
    upper, lower = model.predict(study.table.with_columns(pl.col("x0", "z0") * 1000)).T
    assert (lower <= upper).all()


def test_shared_limits_the_candidates_and_the_rest_may_hold_anything(fit, study):
    table = study.table.with_columns(patient=pl.format("P{}", pl.row_index()), x9=None)
    model = fit(study, table, shared=["x0", "x1", "x30"])
    assert model.selected_[:2] == ["x0", "x1"]
    assert model.coefficients().height == 3 + 5 * 2
    assert "38 columns neither shared nor specific" in model.describe()


def test_columns_that_cannot_have_an_effect_are_accounted_for(fit, study):
    sex = (
        pl.when(pl.col("source") == "cohort2")
        .then(pl.lit("f"))
        .otherwise(pl.when(pl.col("x30") > 0).then(pl.lit("f")).otherwise(pl.lit("m")))
    )
    table = study.table.with_columns(sex=sex, x20=0.1, x21=pl.col("source").rank("dense") / 3, x22=2 * pl.col("z0"))
    model = fit(study, table.with_columns(y=pl.col("y") + 2 * (pl.col("sex") == "m")), specific=["z0", "z1", "sex"])
    effects = model.coefficients().filter(term="sex=m")
    assert effects["selected"].to_list() == [True, False, True, True, True]
    np.testing.assert_allclose(effects["estimate"], [2, np.nan, 2, 2, 2], atol=0.6)
    assert model.selected_ == study.signals
    assert "without an estimate: 'x20', 'x21', 'x22'" in model.describe()
    assert model.coefficients().filter(term="x21").row(0)[2:7] == (None, None, None, None, False)
    assert "'sex=m in cohort2'" in model.describe()


def test_effects_that_one_source_cannot_separate_have_no_estimate(fit, study):
    table = study.table.with_columns(z1=pl.when(pl.col("source") == "cohort1").then("z0").otherwise("z1"))
    assert fit(study, table).coefficients().filter(term="z1")["estimate"].is_null().to_list() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "sorce"}, "did you mean 'source'"),
        ({"source": None}, "source must be"),
        ({"specific": ["z9"]}, "specific: there is no column 'z9'"),
        ({"shared": ["x0", "nope"]}, "shared: there is no column 'nope'"),
        ({"specific": ["source"]}, "is the source"),
        ({"specific": 1.5}, "specific must list"),
        ({"unpenalized": ["z0"]}, "both unpenalized and specific"),
        ({"unseen_source": "mean"}, "unseen_source must be one of"),
        ({"method": "cavi", "cluster": np.arange(500) // 2}, "no clusters or weights"),
        ({"select": "all"}, "select must be one of"),
        ({"method": "mcmc"}, "method must be one of"),
        ({"quantile": 1}, "between 0 and 1"),
        ({"hyperparameters": {"scale_rate": 1}}, "apply to method='cavi'"),
        ({"method": "cavi", "hyperparameters": {"tau": 1}}, "spike_variance"),
        ({"method": "cavi", "hyperparameters": {"scale_rate": -1}}, "positive number"),
        ({"method": "cavi", "hyperparameters": {"spike_variance": 1}}, "give both"),
        ({"method": "cavi", "hyperparameters": {"spike_variance": 2, "slab_variance": 1}}, "less than"),
    ],
)
def test_bad_options_are_named(fit, study, options, message):
    with pytest.raises(InputError, match=message):
        fit(study, **options)


def test_specific_columns_that_cannot_all_be_kept_are_refused(fit, study):
    with pytest.raises(InputError, match="'z0', 'z1' are collinear"):
        fit(study, study.table.with_columns(z1=1 - pl.col("z0")))
    with pytest.raises(InputError, match="select='both'"):
        fit(cohort_study(rows=20, features=5, specific=30))


def test_fits_past_the_limits_are_refused(fit, study, monkeypatch):
    monkeypatch.setattr("hetreg.models.multisource.options.LARGEST_COVARIANCE", 30)
    with pytest.raises(InputError, match="side 40"):
        fit(study, method="cavi")
    monkeypatch.setattr("hetreg._util.memory.memory_limit", lambda: 1e8)
    with pytest.raises(InputError, match="this fit needs about"):
        fit(study, quantile=np.linspace(0.1, 0.9, 2000))


def test_an_unseen_source_is_an_error(model, study):
    with pytest.raises(InputError, match=r"'cohort9'.*has not seen.*'cohort1'"):
        model.predict(study.table.with_columns(source=pl.lit("cohort9")))


@pytest.mark.parametrize("options", [{}, {"quantile": [0.3, 0.7], "method": "cavi", "select": "both"}])
def test_a_saved_model_keeps_all_but_its_rows(fit, study, options, tmp_path):
    table = study.table.with_columns(twin="x0")
    model = fit(study, table, **options)
    model.save(tmp_path / "model.hetreg")
    loaded = hetreg.load(tmp_path / "model.hetreg")
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    assert all(table.equals(model.tables()[name]) for name, table in loaded.tables().items())
    assert (loaded.describe(), loaded.selected_) == (model.describe(), model.selected_)
    with pytest.raises(InputError, match="per-row"):
        loaded.influence()
    assert loaded.plot_kinds() == [kind for kind in model.plot_kinds() if kind != "influence"]
    loaded.report(tmp_path / "report.html")
    assert pickle.loads(pickle.dumps(model)).influence().equals(model.influence())


def test_scoring_imports_numpy_alone(model, study, tmp_path):
    model.save(tmp_path / "model.hetreg")
    row = study.table[model.required_columns_].row(0, named=True)
    code = f"import sys, hetreg; print(hetreg.load(sys.argv[1]).predict({row})[0], 'polars' in sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "model.hetreg"], capture_output=True, text=True, check=True
    ).stdout
    assert float(printed.split()[0]) == pytest.approx(model.predict(study.table)[0])
    assert printed.split()[1] == "False"


def test_grid_search_prefers_the_true_structure(study):
    model = MultiSourceQuantileRegressor(source="source")
    search = GridSearchCV(model, {"specific": [[], study.specific]}, cv=KFold(3, shuffle=True, random_state=0))
    assert search.fit(study.table.drop("y"), study.table["y"]).best_params_ == {"specific": study.specific}


def test_names_stay_text_in_plots_and_the_report(study, tmp_path):
    names = {"x0": "<script>", "x1": r"$\bad$", "x2": "^a$", "z0": "*", "y": "_$y^$", "source": "quantile"}
    table = study.table.with_columns(pl.col("source").replace("cohort1", r"$\b$<i>")).rename(names)
    model = MultiSourceQuantileRegressor(source="quantile", specific=["*"], method="cavi").fit(table, "_$y^$")
    assert model.selected_[:3] == ["<script>", r"$\bad$", "^a$"]
    assert model.plot_kinds() == ["effects", "forest", "sources", "influence", "elbo"]
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<i>" not in page


def test_plots_show_the_tables_numbers(model, study):
    sds = study.table.select((pl.col(study.signals) - pl.col(study.signals).mean().over("source")).std(0)).row(0)
    effects = model.plot("effects").axes[0]
    drawn = dict(
        zip(
            (label.get_text() for label in effects.get_yticklabels()),
            sorted(effects.collections[1].get_offsets().tolist(), key=lambda dot: dot[1]),
            strict=True,
        )
    )
    assert [drawn[name][0] for name in model.selected_] == pytest.approx(model.coef_[:5] * sds)
    for panel in model.plot("forest").axes:
        term = panel.get_title().split()[0]
        own = model.by_source().filter(term=term)["estimate"] * sds[study.signals.index(term)]
        assert list(panel.lines[1].get_xdata()) == pytest.approx(own.to_list())
    cells = [float(text.get_text()) for text in model.plot("sources").axes[0].texts]
    np.testing.assert_allclose(cells, model.specific_coef_.T.ravel(), rtol=0.05)
    ringed = model.plot("influence").axes[0].lines[-2].get_xdata()
    assert sorted(ringed - 1) == model.influence()["flagged"].arg_true().to_list()


@pytest.mark.parametrize(
    "options", [{"shared": []}, {"select": "both", "specific": ["z0", "x9"], "quantile": [0.4, 0.6]}]
)
def test_plots_of_empty_results(fit, options):
    study = cohort_study(sources=30, rows=12, features=10, specific=1, specific_signals=0, effects=[0])
    model = fit(study, **options)
    assert "none has a clear effect" in model.finding()
    assert all(png(model.plot(kind)).startswith(b"\x89PNG") for kind in model.plot_kinds()[:2])
