"""X and Y in the scan, against PLINK 2."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hetreg as hr


def write(prefix, chromosomes, known):
    rng = np.random.default_rng(0)
    sex, counts = rng.integers(1, 3, 200), rng.binomial(2, 0.4, (200, 4))
    counts[sex == 1, 0], counts[:, 2] = 2 * rng.binomial(1, 0.4, (sex == 1).sum()), 2 * rng.binomial(1, 0.4, 200)
    variants = pl.DataFrame(
        {"chromosome": chromosomes, "id": list("abcd"), "position": 1, "allele1": "A", "allele2": "G"}
    )
    hr.simulate.write_plink(prefix, counts, variants, [f"s{n}" for n in range(200)])
    rows = zip(np.where(np.arange(200) < known, sex, 0), sex + rng.standard_normal(200), strict=True)
    Path(f"{prefix}.fam").write_text("".join(f"s{n} s{n} 0 0 {code} {y}\n" for n, (code, y) in enumerate(rows)))
    return hr.read_plink(prefix)


@pytest.mark.parametrize(("chromosomes", "known"), [("X 1 Y XY", 200), ("23 1 24 25", 170), ("chrX 1 2 XY", 0)])
def test_the_scan_treats_x_and_y_as_plink_does(tmp_path, plink2, chromosomes, known):
    ours = hr.scan(write(tmp_path / "g", chromosomes.split(), known), "PHENO").table
    theirs = plink2("PHENO1.glm.linear", "--bfile", "g", "--glm", "allow-no-covars", "hide-covar")
    assert ours["n"].to_list() == theirs["OBS_CT"].to_list()
    np.testing.assert_allclose(ours["p_mean"], theirs["P"], rtol=1e-4)


def test_sex_is_not_added_twice_and_reaches_the_quantile_tests(tmp_path):
    panel = write(tmp_path / "g", ["X", "1", "Y", "2"], 200)
    plain, adjusted = (
        hr.scan(X, "PHENO", 0.3).table.select("p_mean", "p_q0.3").to_numpy()
        for X in (panel, panel.adjusting_for("SEX"))
    )
    np.testing.assert_allclose(plain[[0, 2]], adjusted[[0, 2]])
    assert not np.isclose(plain[1], adjusted[1]).any()
