"""Saving and loading."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import hetreg as hr

FROZEN = Path(__file__).parent / "frozen"


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


@pytest.mark.parametrize("route", ["file", "pickle"])
def test_a_model_comes_back_whole(analysis, tmp_path, route):
    model = analysis.model
    model.save(tmp_path / "model")
    loaded = hr.load(tmp_path / "model") if route == "file" else pickle.loads(pickle.dumps(model))
    assert loaded.describe() == model.describe()
    assert loaded.settings_ == model.settings_
    for name, table in loaded.tables().items():
        assert_frame_equal(table, model.tables()[name])
    if model.kind != "network":
        np.testing.assert_array_equal(loaded.predict(analysis.table), model.predict(analysis.table))
    assert analysis.fit(**loaded.get_params()).describe() == model.describe()


def test_per_row_results_stay_out_of_the_file(regression, tmp_path):
    regression.fit(pl.concat([regression.table] * 3)[:449]).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert all(name == "model.json" or name.endswith(".npy") for name in archive.namelist())
        assert max(np.load(archive.open(name)).size for name in archive.namelist()[1:]) < 449
        assert len(archive.read("model.json")) < 449 * 12
    if regression.model.kind != "quantile":
        with pytest.raises(hr.InputError, match="per-row result"):
            hr.load(tmp_path / "model").row_table()


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*.hetreg")), ids=lambda path: path.stem)
def test_frozen_files_still_open(path, tmp_path):
    """These files stand for users' saved models. Never regenerate them: add a migration instead."""
    model, expected = hr.load(path), json.loads(path.with_suffix(".json").read_text())
    table = model.edges() if model.kind == "network" else model.coefficients()
    assert_frame_equal(
        table.select(list(expected["table"])).head(8), pl.DataFrame(expected["table"]), check_dtypes=False
    )
    if "rows" in expected:
        np.testing.assert_allclose(model.predict(expected["rows"]), expected["predictions"], rtol=1e-12)
    model.report(tmp_path / "report.html")


def test_there_is_a_frozen_file_of_each_kind():
    assert {hr.load(path).kind for path in FROZEN.glob("*.hetreg")} == {
        "quantile",
        "multisource",
        "subgroups",
        "network",
    }


def test_files_that_cannot_be_loaded_say_why(quantile, tmp_path):
    quantile.model.save(good := tmp_path / "good")
    (tmp_path / "cut").write_bytes(good.read_bytes()[:-40])
    (tmp_path / "pickled").write_bytes(pickle.dumps(quantile.model))
    np.save(objects := io.BytesIO(), np.array([print], object))
    for path, message in (
        (tmp_path / "absent", "no such model file"),
        (tmp_path / "cut", "damaged"),
        (rewritten(good, tmp_path / "header", lambda _, data: data.replace(b"'shape': (", b"'shape':((")), "damaged"),
        (tmp_path / "pickled", "not a hetreg model"),
        (
            rewritten(good, tmp_path / "newer", lambda _, data: data.replace(b'"version": 2', b'"version": 3')),
            "upgrade hetreg",
        ),
        (
            rewritten(good, tmp_path / "code", lambda name, data: data if "json" in name else objects.getvalue()),
            "allow_pickle",
        ),
        (
            rewritten(good, tmp_path / "bomb", lambda name, data: data + b" " * 2**28 if "json" in name else data),
            "oversized",
        ),
    ):
        with pytest.raises(hr.InputError, match=message):
            hr.load(path)


@settings(max_examples=120)
@given(st.data())
def test_damage_is_refused_or_harmless(regression, tmp_path, data):
    regression.model.save(tmp_path / "model")
    content = bytearray((tmp_path / "model").read_bytes())
    content[data.draw(st.integers(0, 2**30)) * 7919 % len(content)] ^= data.draw(st.integers(1, 255))
    (tmp_path / "damaged").write_bytes(content)
    try:
        loaded = hr.load(tmp_path / "damaged")
    except hr.InputError:
        return
    np.testing.assert_array_equal(loaded.predict(regression.table), regression.model.predict(regression.table))
