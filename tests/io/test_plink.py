"""PLINK filesets, and joining tables to them."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from bed_reader import open_bed, to_bed
from hypothesis import given, settings
from hypothesis import strategies as st

import hetreg as hr
from hetreg import _core
from hetreg.io.genotypes.samples import read_sample_ids, read_sample_table

COUNTS = np.array([[0, 1, 2], [1, np.nan, 2], [2, 0, 1], [0, 0, np.nan], [1, 2, 0]])
IDS = ["007", "7", "1e5", "b", "NA"]


@pytest.fixture
def prefix(tmp_path):
    """Written by bed-reader, so the tests do not rest on our own writer."""
    properties = {"iid": IDS, "fid": IDS, "sid": ["rs1", "rs2", "rs3"], "chromosome": ["1", "scaffold_9", "38"]}
    to_bed(tmp_path / "a.b.bed", COUNTS, properties=properties | {"bp_position": [30, 20, 10]})
    return tmp_path / "a.b"


@pytest.mark.parametrize("ending", ["", ".bed", ".fam"])
def test_genotypes_ids_and_chromosomes_are_read_as_written(prefix, ending):
    panel = hr.read_plink(f"{prefix}{ending}")
    np.testing.assert_array_equal(panel.to_numpy(), COUNTS)
    np.testing.assert_array_equal(panel[[4, 1]].keep_variants(["rs2", "rs3"]).to_numpy(), COUNTS[[4, 1], 1:])
    assert panel.samples["IID"].to_list() == IDS
    assert panel.variants["chromosome"].to_list() == ["1", "scaffold_9", "38"]


def test_our_writer_is_read_by_bed_reader(genome, panel):
    np.testing.assert_array_equal(open_bed(f"{genome.prefix}.bed").read(), panel.to_numpy())


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace("\t", "   ").replace("\n", " \r\n\r\n  ").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("rs1", '"rs1"').replace("007", '"007"').replace("30", "3e+01").encode(),
    ],
)
def test_fam_and_bim_may_be_saved_in_other_ways(prefix, resave):
    clean = hr.read_plink(prefix)
    for path in (Path(f"{prefix}.fam"), Path(f"{prefix}.bim")):
        path.write_bytes(resave(path.read_text()))
    assert hr.read_plink(prefix).samples.equals(clean.samples)
    assert hr.read_plink(prefix).variants.equals(clean.variants)


def test_repeated_and_missing_ids_get_names_of_their_own(prefix):
    Path(f"{prefix}.bim").write_text("1 rs1 0 5 A G\n1 . 0 6 A C\n1 rs1 0 5 A T\n")
    panel = hr.read_plink(prefix)
    assert panel.variants["name"].to_list() == ["rs1", "1:6:A:C", "rs1#2"]
    model = hr.QuantileRegressor(penalty="none").fit(panel, [1, 5, 2, 8, 3])
    np.testing.assert_allclose(model.predict(panel.at_variants(np.array([2, 1, 0]))), model.predict(panel))


def test_one_file_for_each_chromosome_is_one_panel(panel, tmp_path):
    ids = panel.samples["IID"].to_list()
    for name in panel.variants["chromosome"].unique():
        part = panel.keep_variants(pl.col("chromosome") == name)
        hr.simulate.write_plink(tmp_path / f"chr{name}", part.to_numpy(), part.variants, ids)
    joined = hr.read_plink(tmp_path / "chr*").join(panel.samples, covariates=panel.covariates)
    np.testing.assert_array_equal(*(hr.QuantileRegressor().fit(X, "hdl").coef_ for X in (joined, panel)))
    hr.simulate.write_plink(tmp_path / "chr11", part.to_numpy(), part.variants, ids[::-1])
    with pytest.raises(hr.InputError, match="same samples in one order"):
        hr.read_plink(tmp_path / "chr*")


@pytest.mark.parametrize(
    ("ending", "damage", "message"),
    [
        (".bed", lambda data: data[:-1], "should be 9 bytes.* but is 8"),
        (".bed", lambda data: data + b"\0", "should be 9 bytes.* but is 10"),
        (".bed", lambda data: b"", r"header should be the bytes \[6c, 1b, 01\] but is \[\]"),
        (".bed", lambda data: b"\x6c\x1b\x00" + data[3:], "sample-major"),
        (".bim", lambda data: data + b"1\trs4\n", "row 4 has 2 fields"),
        (".bim", lambda data: data.replace(b"20", b"far"), "row 2: the position 'far'"),
        (".fam", lambda data: b"\n", "is empty"),
    ],
)
def test_damage_is_named(prefix, ending, damage, message):
    path = Path(f"{prefix}{ending}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hr.InputError, match=message):
        hr.read_plink(prefix)


@settings(max_examples=150)
@given(st.sampled_from([".bed", ".bim", ".fam"]), st.integers(0, 90), st.integers(0, 3), st.binary(max_size=3))
def test_any_bytes_give_a_fit_or_a_message(prefix, ending, start, removed, inserted):
    copy = prefix.with_name("copy")
    for each in (".bed", ".bim", ".fam"):
        shutil.copy(f"{prefix}{each}", f"{copy}{each}")
    data = Path(f"{copy}{ending}").read_bytes()
    start %= len(data)
    Path(f"{copy}{ending}").write_bytes(data[:start] + inserted + data[start + removed :])
    try:
        panel = hr.read_plink(copy)
    except hr.InputError as error:
        assert "copy" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(hr.QuantileRegressor(alpha=0.01).fit(panel, np.arange(5.0)).predict(panel)).all()


def test_tables_join_by_id_and_count_the_unmatched(prefix):
    table = pl.DataFrame({"mouse": ["b", "stranger", "7", " 007"], "y": [4.0, 0.0, 2.0, 1.0]})
    panel = hr.read_plink(prefix).join(table, on="mouse")
    assert panel.samples["IID", "y"].rows() == [("007", 1.0), ("7", 2.0), ("b", 4.0)]
    np.testing.assert_array_equal(panel.to_numpy(), COUNTS[[0, 1, 3]])
    assert panel.notes == (
        "Dropped 2 genotyped samples without a row in the table.",
        "Dropped 1 table row without genotypes.",
    )


@pytest.mark.parametrize(
    ("ids", "message"),
    [(["b", "b"], "'b' is repeated in the table"), (["x", "y"], "no id in 'IID'"), ([7, 8], "repeated in the .fam")],
)
def test_ids_that_do_not_pick_one_sample_are_refused(prefix, ids, message):
    with pytest.raises(hr.InputError, match=message):
        hr.read_plink(prefix).join({"IID": ids, "y": [1, 2]})


def test_families_tell_repeated_ids_apart(prefix):
    Path(f"{prefix}.fam").write_text("".join(f"f{n // 2} {n % 2} 0 0 1 -9\n" for n in range(5)))
    panel = hr.read_plink(prefix).join({"FID": ["f1", "f0"], "IID": [1, 1], "y": [3, 1]})
    np.testing.assert_array_equal(panel.to_numpy(), COUNTS[[1, 3]])
    assert panel.samples["y"].to_list() == [1, 3]


def test_minus_nine_is_missing_in_plink_files_only(prefix):
    panel, values = hr.read_plink(prefix), [1.0, -9.0, 3.0, 4.0, 2.0]
    model = hr.QuantileRegressor().fit(panel.join({"IID": IDS, "y": values}), "y")
    assert model.account_.rows_used == 4
    assert "Took -9 for missing" in model.describe()
    assert hr.QuantileRegressor().fit(panel.join({"id": IDS, "y": values}, on="id"), "y").account_.rows_used == 5
    with pytest.raises(hr.InputError, match="real values near it"):
        hr.QuantileRegressor().fit(panel.join({"IID": IDS, "y": [-8.5, *values[1:]]}), "y")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("#FID\tIID\ty\nb\tb\t2\n007\t007\t1\n", "y"),
        ("fid iid y\n- - kg\nb b 2\n007 007 1\n", "y"),
        ("b b 2\n007 007 1\n", "PHENO1"),
        ("b 2\n007 1\n", "PHENO1"),
        ("stranger 9.5\nb 2\n007 1\n", "PHENO1"),
        ("b 5.5 2\n007 6.5 1\n", "PHENO2"),
        ("#IID SID y\nb 1 2\n007 1 1\n", "y"),
    ],
)
def test_phenotype_files_in_plinks_forms(prefix, tmp_path, text, name):
    (tmp_path / "pheno").write_text(text)
    panel = hr.read_plink(prefix)
    assert panel.join(read_sample_table(tmp_path / "pheno", panel, "PHENO")).samples[name].to_list() == [1, 2]


def test_a_fault_in_a_phenotype_file_is_named_by_its_header(prefix, tmp_path):
    (tmp_path / "pheno").write_text("IID\tage\tweight\nb\t3\t1,234\n007\t4\t2,345\n")
    with pytest.raises(hr.InputError, match="'weight'"):
        read_sample_table(tmp_path / "pheno", hr.read_plink(prefix), "PHENO")


def test_a_stray_cell_is_named_by_its_sample(prefix):
    panel = hr.read_plink(prefix).join({"IID": IDS[::-1], "y": ["1", "dead", "3", "4", "5"]})
    with pytest.raises(hr.InputError, match="sample 'b', column 'y': 'dead' is not a number"):
        hr.QuantileRegressor().fit(panel, "y")


@pytest.mark.parametrize(
    "text",
    [
        "## by me, with IID\n#FID IID SID\nb b 1\n# c c\n007 007 1 moved",
        "b b note\n\n007 007\n",
        "b # ok\n007 007\n",
        "b\n007\n",
        "b b\n007 007\n",
        "#IID\nb\n007",
        'IID;FID\n"b";"b"\n"007";"007"\n',
    ],
)
def test_lists_of_samples_to_keep(prefix, tmp_path, text):
    (tmp_path / "keep").write_text(text)
    assert hr.read_plink(prefix).keep_samples(read_sample_ids(tmp_path / "keep")).samples["IID"].to_list() == [
        "007",
        "b",
    ]


def test_people_of_other_families_are_not_joined(prefix):
    Path(f"{prefix}.fam").write_text("".join(f"f{n // 2} {n % 2} 0 0 1 -9\n" for n in range(5)))
    family = hr.read_plink(prefix)[pl.col("FID") == "f0"]
    with pytest.raises(hr.InputError, match="FID and IID"):
        family.join({"FID": ["f1", "f2"], "IID": ["0", "1"], "y": [1, 2]})
    assert len(family.join({"FID": [0, 0], "IID": ["0", "1"], "y": [1, 2]})) == 2


def test_case_control_codes_are_not_taken_for_a_quantity(prefix):
    with pytest.raises(hr.InputError, match="missing, control and case"):
        hr.scan(hr.read_plink(prefix).join({"IID": IDS, "y": [0, 1, 2, 1, 2]}), "y")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda panel: panel.join("pheno.tsv"), "read_table"),
        (lambda panel: panel[:, :2], "keep_variants"),
        (lambda panel: panel.keep_variants(pl.col("chromosome") == 1), r"chromosome \(String\)"),
        (lambda panel: hr.scan(panel.samples, "PHENO"), "read_plink"),
        (lambda panel: hr.fit_many(hr.QuantileRegressor(), panel, panel.samples["IID", "PHENO"]), "the ids 'IID'"),
    ],
)
def test_misuse_of_a_panel_is_named(prefix, misuse, message):
    with pytest.raises(hr.InputError, match=message):
        misuse(hr.read_plink(prefix))


def test_a_fam_has_sex_in_letters_more_traits_and_parents(prefix, command):
    rows = ["0 0 M 1.5 na 4", "0 0 f NONE 2.5 -9", "007 7 2 3.5 1 6", "0 0 1 2 8 dead", "0 0 0 7 3 5"]
    Path(f"{prefix}.fam").write_text("".join(f"f {name} {row}\n" for name, row in zip(IDS, rows, strict=True)))
    panel = hr.read_plink(prefix)
    assert panel.samples["SEX"].to_list() == ["male", "female", "female", "male", None]
    assert panel.samples["PHENO"].to_list() == [1.5, None, 3.5, 2, 7]
    assert panel.samples["PHENO2"].to_list() == [None, 2.5, 1, 8, 3]
    words = ["scan", "--bfile", prefix, "--no-figures", "--force", "--out", "run"]
    assert "also has 'PHENO2', 'PHENO3'" in (printed := command(*words))
    assert "a parent for 1 sample" in printed
    assert "5e-8 for PHENO2." in command(*words, "--pheno-name", "PHENO2")
    assert "sample 'b', column 'PHENO3': 'dead'" in command(*words, "--pheno-name", "PHENO3", fails=True)


def test_a_covariate_file_has_sid_none_and_codes_as_spelled(genome, panel, command):
    site = pl.Series(np.resize(["250.1", "250.10", "3"], len(panel)))
    table = panel.samples.select("IID", SID=pl.int_range(pl.len()) % 2, site=site, batch=pl.lit("a"))
    table.with_columns(table["batch"].scatter([0, 1, 2, 3, 4], ["NONE", "na", "b", "b", "b"])).write_csv("covar.csv")
    given = ["--bfile", genome.prefix, "--covar", "covar.csv"]
    fit = ["quantile", *given, "--pheno", genome.phenotypes, "--pheno-name", "hdl", "--categorical", "site"]
    assert "Covariates: 'site', 'batch'." in command(*fit, "--missing", "drop", "--no-figures", "--out", "run")
    model = hr.load("run/model.hetreg")
    assert model.account_.rows_used == len(panel) - 2
    table.write_csv("covar.csv")
    command("predict", "run/model.hetreg", *given, "--out", "scores.csv")
    np.testing.assert_allclose(pl.read_csv("scores.csv")["prediction"], model.predict(panel.join(table)))
    assert sum(term.startswith("site") for term in model.terms_) == 2


@pytest.mark.parametrize("change", ["replace", "shorten", "remove", "same time"])
def test_a_bed_that_changed_since_it_was_opened_is_refused(prefix, change):
    panel, bed = pickle.loads(pickle.dumps(hr.read_plink(prefix))), Path(f"{prefix}.bed")
    content, status = bed.read_bytes(), bed.stat()
    bed.unlink()
    if change != "remove":
        bed.write_bytes(content[:-1] if change == "shorten" else content[:3] + content[:2:-1])
    if change == "same time":
        os.utime(bed, ns=(status.st_atime_ns, status.st_mtime_ns))
    for use in (hr.Genotypes.to_numpy, hr.variant_statistics, lambda X: hr.QuantileRegressor().fit(X, np.arange(5))):
        with pytest.raises(hr.InputError, match=r"a\.b\.bed has been .* since it was opened"):
            use(panel)


def test_a_bed_that_changes_while_the_core_reads_it_is_refused(prefix, monkeypatch):
    panel, bed, read = hr.read_plink(prefix), Path(f"{prefix}.bed"), _core.genotype_dosages
    monkeypatch.setattr(_core, "genotype_dosages", lambda *given: (read(*given), bed.write_bytes(b"new"))[0])
    with pytest.raises(hr.InputError, match="since it was opened"):
        panel.to_numpy()
