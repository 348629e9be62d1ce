"""PGEN, BGEN, VCF and BCF files, against PLINK 2 and against values that are written out by hand."""

import gc
import gzip
import logging
import pickle
import shutil
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

import bgen
import distributed
import numpy as np
import polars as pl
import pytest

import hetreg as hr
from hetreg.data import storage
from hetreg.data.inputs import prepare
from hetreg.io.genotypes import idle, pgen

NAN = np.nan
FILES = ["d.pgen", "d.bgen", "zstd.bgen", "d.vcf", "d.vcf.gz", "gzip.vcf.gz", "d.bcf"]


def plink(folder, words):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    subprocess.run(["plink2", *words.split(), "--threads", "1"], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same dosages in each format, on three chromosomes, with a trait that snp7 causes."""
    folder = tmp_path_factory.mktemp("formats")
    plink(folder, "--dummy 203 600 0.02 acgt dosage-freq=0.4 --seed 1 --out d")
    pvar = pl.read_csv(folder / "d.pvar", separator="\t")
    pvar.with_columns((1 + pl.col("POS") // 200).alias("#CHROM"), POS=1000 * pl.col("POS") + 1).write_csv(
        folder / "d.pvar", separator="\t"
    )
    for export in ("bgen-1.2 ref-first", "vcf vcf-dosage=DS", "vcf bgz vcf-dosage=DS", "bcf vcf-dosage=DS", "Av"):
        plink(folder, f"--pfile d --export {export} --out d")
    plink(folder, "--pfile d --export bgen-1.3 ref-first bits=15 --out zstd")
    (folder / "gzip.vcf.gz").write_bytes(gzip.compress((folder / "d.vcf").read_bytes(), 1))
    y = np.nan_to_num(truth(folder)[:, 7], nan=1) + np.random.default_rng(0).normal(size=203) / 3
    pl.DataFrame({"IID": [f"per{i}" for i in range(203)], "y": y}).write_csv(folder / "y.tsv", separator="\t")
    return folder


def truth(folder):
    """PLINK's own table counts REF."""
    table = pl.read_csv(folder / "d.traw", separator="\t", null_values="NA", infer_schema=False)
    return 2 - table[:, 6:].cast(pl.Float64).to_numpy().T


def joined(folder, name):
    return hr.read_genotypes(folder / name).join(hr.read_table(folder / "y.tsv"))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(storage, "DECODED_BLOCK", 1)
    monkeypatch.setattr(storage, "LEAST_BLOCK_VARIANTS", 70)
    monkeypatch.setattr(storage, "CHUNK", 2000)
    monkeypatch.setattr(storage, "LEAST_FOR_A_THREAD", 50_000)


@pytest.mark.parametrize("name", FILES)
def test_any_choice_of_dosages_is_plinks(folder, name, small_blocks):
    panel, expected = hr.read_genotypes(folder / name), truth(folder)
    assert panel.variants.equals(hr.read_genotypes(folder / "d").variants)
    assert panel.samples["IID"].to_list() == [f"per{i}" for i in range(203)]
    np.testing.assert_allclose(panel.to_numpy(), expected, atol=2e-4)
    rows, columns = [9, 200, 3], np.array([599, 0, 301, 0, 302])
    for source in (panel, panel.decoded(), pickle.loads(pickle.dumps(panel))):
        chosen = source[rows].at_variants(columns).to_numpy()
        np.testing.assert_allclose(chosen, expected[rows][:, columns], atol=2e-4)


@pytest.mark.parametrize("source", ["--pfile d", "--bgen d.bgen ref-first --sample d.sample", "--vcf d.vcf.gz"])
def test_a_scan_equals_plinks(folder, source, command, plink2, small_blocks):
    words = [folder / word if word.startswith("d") else word for word in source.split()]
    common = "--pheno", folder / "y.tsv", "--chr", "1,3"
    command("scan", *words, *common, "--no-mixed-model", "--no-figures", "--out", "o")
    theirs = plink2("y.glm.linear", "--pfile", folder / "d", *common, "--glm", "allow-no-covars", "omit-ref")
    ours = pl.read_csv("o/scan.csv")
    assert ours["id"].equals(theirs["ID"])
    assert ours["n"].equals(theirs["OBS_CT"])
    np.testing.assert_allclose(ours["beta", "std_error"], theirs["BETA", "SE"], rtol=2e-3, atol=2e-4)


def test_filters_equal_plinks(folder, command, plink2, small_blocks):
    Path("gone").write_text("per3\nper77\nstranger\n")
    Path("wanted").write_text(" ".join(f"snp{j}" for j in range(0, 700, 2)))
    common = "--pfile", folder / "d", "--remove", "gone", "--extract", "wanted", "--chr", "chr2-3", "--maf", 0.2
    pheno = "--pheno", folder / "y.tsv"
    statistics = hr.variant_statistics(hr.read_genotypes(folder / "d"))
    least = round(statistics["imputation_r2"].median(), 3)
    most = round(np.quantile(np.isnan(truth(folder)[:, 200::2]).mean(axis=1), 0.8), 2) + 0.001
    command("scan", *common, *pheno, "--mind", most, "--imputation-r2", least, "--no-figures", "--out", "o")
    filters = "--mind", most, "dosage", "--mach-r2-filter", least
    theirs = plink2("y.glm.linear", *common, *pheno, *filters, "--glm", "allow-no-covars")
    ours = pl.read_csv("o/scan.csv")
    assert ours["id"].equals(theirs["ID"])
    assert ours["n"].equals(theirs["OBS_CT"])
    assert ours["n"].max() < 200


def test_restricted_variants_still_serve_the_background_the_components_and_conditions(folder):
    def scanned(panel):
        panel = hr.with_components(hr.filter_variants(panel, maf=0.1), 2)
        return hr.scan(panel, "y", 0.5, mixed_model=True, condition="snp7")

    panel = joined(folder, "d.pgen")
    whole, part = scanned(panel[5:]), scanned(panel.restrict(3)[5:])
    assert part.adjustment.background_variants == whole.adjustment.background_variants > 200
    expected = whole.table.filter(chromosome="3")
    np.testing.assert_allclose(part.table["p_mean", "p_q0.5"], expected["p_mean", "p_q0.5"], rtol=0.05)
    alone = panel.keep_variants(pl.col("chromosome") == "3").restrict(ids=["snp400", "snp401"])
    assert not hr.scan(alone, "y").mixed_model


def test_chromosomes_are_named_as_in_plink(tmp_path):
    panel = read_vcf(tmp_path, *(f"{name} 1 . A C . . . GT 0/0 0/1 1/1" for name in ("chr1", "02", "chrX", "scaf-1")))
    for wanted, expected in {"1-22": "chr1 02", "23, 2": "02 chrX", "x": "chrX", "scaf-1,Y": "scaf-1"}.items():
        assert panel.restrict(wanted).variants["chromosome"].to_list() == expected.split()
    with pytest.raises(hr.InputError, match="'2x' is no chromosome"):
        panel.restrict([1, "2x"])


@pytest.mark.filterwarnings("ignore:Most of the prediction")
def test_a_fit_equals_that_on_an_array_and_its_copy_is_announced_and_removed(folder, monkeypatch, caplog):
    panel, maps, memmap = joined(folder, "d.bgen"), [], np.memmap
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 100_000)
    monkeypatch.setattr(np, "memmap", lambda *a, **k: (made := memmap(*a, **k), maps.append(weakref.ref(made)))[0])
    model = hr.QuantileRegressor(alpha=0.08, penalty="lasso").fit(panel, "y")
    gc.collect()
    assert [made() for made in maps] == [None]
    assert f"203 samples × 600 variants need a temporary copy of 1 MB in {tempfile.gettempdir()}" in caplog.text
    X = panel.to_numpy()
    X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    plain = hr.QuantileRegressor(alpha=0.08, penalty="lasso").fit(X, panel.samples["y"])
    np.testing.assert_allclose(model.coef_, plain.coef_, atol=1e-7)
    np.testing.assert_allclose(model.predict(joined(folder, "d.vcf")), plain.predict(X), atol=1e-3)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: shutil._ntuple_diskusage(0, 0, 0))
    with pytest.raises(hr.InputError, match="TMPDIR"):
        hr.QuantileRegressor().fit(panel, "y")


@pytest.mark.filterwarnings("ignore:Most of the prediction")
def test_predictions_are_plinks_scores_and_decode_only_the_models_variants(folder, command, plink2, monkeypatch):
    monkeypatch.setattr(storage.Packed, "block_variants", 2)
    monkeypatch.setattr("hetreg.models.genotypes.LANDMARKS", 10)
    model = hr.QuantileRegressor(alpha=0.08, penalty="lasso").fit(joined(folder, "d.pgen"), "y")
    model.save("m.hetreg")
    model.write_score("score.tsv")
    decoded, decode = [], storage._decode
    monkeypatch.setattr(storage, "_decode", lambda p, *rest: (decoded.extend(p.variants), decode(p, *rest))[1])
    command("predict", "m.hetreg", "--bgen", folder / "d.bgen", "--out", "scores.csv")
    landmarks = model._schema.genome.landmarks.names()
    assert {f"snp{j}" for j in decoded} == {*model.required_variants_, *landmarks}
    scoring = "--read-freq", "score.tsv.afreq", "--score", "score.tsv", "header-read", "cols=scoresums"
    sums = plink2("sscore", "--pfile", folder / "d", *scoring)[:, -1]
    np.testing.assert_allclose(pl.read_csv("scores.csv")["prediction"], sums + model.intercept_, atol=1e-3)


def test_workers_read_the_files_themselves(folder, small_blocks):
    panel = joined(folder, "d.vcf.gz")
    decoded = panel.decoded()
    assert decoded.to_numpy().size / 3 > len(pickle.dumps(decoded.packed))
    with distributed.Client(
        processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        assert hr.scan(panel, "y", 0.5, executor=client).table.equals(hr.scan(panel, "y", 0.5).table)


def test_readers_stay_open_between_blocks_and_then_close(folder, small_blocks, monkeypatch):
    opened, open_one = [], pgen.PgenFile._open
    monkeypatch.setattr(pgen.PgenFile, "_open", lambda file: (opened.append(file), open_one(file))[1])
    monkeypatch.setattr(idle, "_idle", {})
    monkeypatch.setattr(idle, "IDLE_SECONDS", 60)
    panel = hr.read_genotypes(folder / "d.pgen")
    hr.variant_statistics(panel)
    assert len(opened) == 1 < len(list(panel.blocks()))
    for timer in list(idle._idle):
        timer.function()
    assert not idle._idle


def test_reading_a_bgen_leaves_logging_unconfigured(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        hr.read_genotypes(folder / "d.bgen").to_numpy()
        assert not logging.root.handlers


def test_a_long_vcf_is_listed_in_parts(tmp_path):
    notes = np.random.default_rng(0).bytes(5_000_000).hex()
    panel = read_vcf(tmp_path, *(f"1 {j} . A C . . N={notes[j::100]} GT 0/0 0/1 {j % 2}/1" for j in range(100)))
    assert panel.variants["position"].to_list() == list(range(100))
    np.testing.assert_array_equal(panel.to_numpy()[2], [1, 2] * 50)


def test_components_are_those_of_the_dosages(folder):
    X = truth(folder)
    mean = np.nanmean(X, axis=0)
    X = np.nan_to_num((X - mean) / np.sqrt(np.maximum(mean * (1 - mean / 2), 1e-12)))
    _, eigenvalues = hr.principal_components(hr.read_genotypes(folder / "d.bcf"), 2)
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(X @ X.T / 600)[:-3:-1], rtol=1e-2)


def test_hard_calls_are_packed_and_a_file_for_each_chromosome_is_one_panel(genome, tmp_path, small_blocks):
    bed = hr.read_plink(genome.prefix).restrict("1,2,10")
    for chromosome in (1, 2, 10):
        plink(tmp_path, f"--bfile {genome.prefix} --chr {chromosome} --export vcf bgz id-paste=iid --out c{chromosome}")
    panel = hr.read_genotypes(tmp_path / "c*.vcf.gz")
    assert panel.variants.equals(bed.variants)
    assert panel.for_core().store.dtype == np.uint8
    np.testing.assert_array_equal(panel.to_numpy(), bed.to_numpy())


def vcf_text(*lines):
    contigs = "".join(f"##contig=<ID={name}>\n" for name in dict.fromkeys(line.split()[0] for line in lines))
    formats = (("GT", 1, "String"), ("DP", 1, "Integer"), ("DS", "A", "Float"))
    header = "".join(f'##FORMAT=<ID={key},Number={n},Type={kind},Description="x">\n' for key, n, kind in formats)
    body = "\n".join(["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c", *lines]).replace(" ", "\t")
    return f"##fileformat=VCFv4.2\n{contigs}{header}{body}\n"


def read_vcf(folder, *lines):
    (folder / "v.vcf").write_text(vcf_text(*lines))
    return hr.read_genotypes(folder / "v.vcf")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_vcf_cells(tmp_path, ending):
    cases = {
        "C . . . GT 0/0 1|1 0/1": [[0, 2, 1]],
        "C,G . . . GT 1/2 2|2 ./.": [[1, 0, NAN], [1, 2, NAN]],
        "C,G . . . GT:DS 0/1:0.75,0.25 2/2:. ./.:1,5e-1": [[0.75, 0, 1], [0.25, 2, 0.5]],
        "C . . . GT 1 0 .": [[2, 0, NAN]],
        "C . . . GT:DP:DS 1:9:0.75 .:.:0.25 0/1:3": [[1.5, 0.5, 1]],
        "C . . . GT:DS .:0.25 0/. 1/1:2": [[0.25, NAN, 2]],
        "C . . . DS 0.5 . 2.001": [[0.5, NAN, 2]],
        ". . . . GT 0/0 0/0 ./.": [[0, 0, NAN]],
    }
    text = vcf_text(*(f"1 {at} . A {rest}" for at, rest in enumerate(cases))) + "\n"
    (tmp_path / "v.vcf").write_bytes(text.replace("\n", ending).encode())
    panel = hr.read_genotypes(tmp_path / "v.vcf")
    np.testing.assert_array_equal(panel.to_numpy().T, [row for rows in cases.values() for row in rows])
    assert panel.variants["name"][:3].to_list() == ["1:0:C:A", "1:1:C:A", "1:1:G:A"]


def test_split_and_haploid_sites_survive_pgen_and_bcf(tmp_path):
    panel = read_vcf(
        tmp_path, "1 5 m A C,G,T . . . GT 1/2 3|3 ./.", "1 6 n A C . . . GT 0/1 1/1 0/0", "MT 7 h A C . . . GT 1 0 ."
    )
    plink(tmp_path, "--vcf v.vcf --make-pgen vzs --export bcf --out o")
    for name in ("o.pgen", "o.bcf"):
        other = hr.read_genotypes(tmp_path / name)
        assert other.variants.equals(panel.variants)
        np.testing.assert_array_equal(other.to_numpy(), panel.to_numpy())


def test_bgen_ploidy_phase_alleles_and_ids(tmp_path):
    mixed = np.array([1, 2, 1], np.uint8)
    with bgen.BgenWriter(tmp_path / "b.bgen", 3) as file:
        for alleles, chances, options in [
            ("AG", [[0.25, 0.75, NAN], [0, 0.5, 0.5], [1, 0, NAN]], {"ploidy": mixed}),
            ("AG", [[0.25, 0.75, 0, 1], [0.5, 0.5, 1, 0], [NAN] * 4], {"phased": True}),
            ("AGT", np.eye(6)[[1, 4, 5]], {}),
            ("AGT", [[0, 1, 0, 0, 0, 1], [0, 0, 1, 0, 0, 1], [NAN] * 6], {"phased": True}),
        ]:
            file.add_variant("v", ".", "X", 1, list(alleles), np.array(chances), bit_depth=16, **options)
    with pytest.raises(hr.InputError, match="no sample ids"):
        hr.read_genotypes(tmp_path / "b.bgen")
    (tmp_path / "ids").write_text("ID_1 ID_2 missing sex\n0 0 0 D\nf a 0 1\nf b 0 2\n")
    with pytest.raises(hr.InputError, match="lists 2 samples"):
        hr.read_genotypes(tmp_path / "b.bgen", tmp_path / "ids")
    (tmp_path / "b.sample").write_text((tmp_path / "ids").read_text() + "g 007 0 NA\n")
    panel = hr.read_genotypes(tmp_path / "b.bgen")
    assert panel.samples.rows() == [("f", "a", "male"), ("f", "b", "female"), ("g", "007", None)]
    expected = [[1.5, 1.5, 0], [1.75, 0.5, NAN], [1, 1, 0], [0, 1, 2], [1, 0, NAN], [1, 2, NAN]]
    np.testing.assert_allclose(panel.to_numpy().T, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("GT 0/0 0/1", "2 of the 3 samples"),
        ("GT 0/0 x 0/1", "1:5: the GT of sample 2"),
        ("DS 0 1 2.5", "outside 0 to 2"),
        ("GT 0/0/1 0/0 0/0", "more than two alleles"),
        ("DP 1 2 3", "neither DS nor GT"),
    ],
)
def test_a_faulty_record_is_named(tmp_path, cells, message):
    with pytest.raises(hr.InputError, match=message):
        read_vcf(tmp_path, f"1 5 . A C . . . {cells}").to_numpy()


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


@pytest.mark.parametrize("name", FILES)
def test_cut_and_changed_files_are_refused(copy, name):
    panel, content = hr.read_genotypes(copy / name), (copy / name).read_bytes()
    for length in (0, 9, len(content) // 2, len(content) - 28):
        (copy / name).write_bytes(content[:length])
        with pytest.raises(hr.InputError, match=name):
            hr.read_genotypes(copy / name)
    with pytest.raises(hr.InputError, match="changed or replaced"):
        panel.to_numpy()


@pytest.mark.parametrize("name", ["d.bgen", "d.vcf.gz", "gzip.vcf.gz", "d.bcf"])
def test_damage_within_is_noticed(copy, name, small_blocks):
    content = bytearray((copy / name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = bytes(range(150)) * 2
    (copy / name).write_bytes(content)
    with pytest.raises(hr.InputError, match="damaged"):
        hr.read_genotypes(copy / name).to_numpy()


def test_a_long_way_through_ordinary_gzip_can_be_given_up(tmp_path):
    header = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\n"
    lines = [f"1\t{k + 1}\tv{k}\tA\tG\t.\t.\tX={'x' * 2**20}\tGT\t0/0\t{k // 39}/1\n" for k in range(40)]
    (path := tmp_path / "long.vcf.gz").write_bytes(gzip.compress("".join([header, *lines]).encode(), 1))
    assert hr.read_genotypes(path).keep_variants(np.arange(40) == 39).to_numpy().tolist() == [[0], [2]]
    copies, last = np.full((1, 2), -1, np.float32), len(header) + sum(map(len, lines[:-1]))
    hr._core.VcfReader(path).read(np.array([last]), np.array([1]), copies, lambda: True)
    assert (copies == -1).all()


def test_a_vcf_may_have_spaces_at_the_ends_of_lines(copy):
    (copy / "d.vcf").write_text((copy / "d.vcf").read_text().replace("\n", " \n"))
    np.testing.assert_allclose(hr.read_genotypes(copy / "d.vcf").to_numpy(), truth(copy), atol=2e-4)


def test_a_pvar_may_have_notes_and_more_columns(copy):
    clean, (header, *lines) = hr.read_genotypes(copy / "d").variants, (copy / "d.pvar").read_text().splitlines()
    lines = ["##note=a b" * 9] * 4000 + [f"{header}\tINFO", *(f'{line}\tA="b c"' for line in lines)]
    (copy / "d.pvar").write_text("\r\n".join(lines))
    assert hr.read_genotypes(copy / "d").variants.equals(clean)


@pytest.mark.parametrize("header", ['"#IID" "SEX"', "iid\tsex", '"IID"\t"SEX"'])
def test_a_psam_as_r_or_pandas_saves_it(copy, header):
    (copy / "d.psam").write_text("\n".join([header, *(f"per{i} {1.0 + i % 2}" for i in range(203))]))
    assert hr.read_genotypes(copy / "d").samples.rows()[:2] == [("0", "per0", "male"), ("0", "per1", "female")]


def test_a_trait_of_a_psam_keeps_a_name_that_a_pvar_has_too(copy):
    (copy / "d.psam").write_text("\n".join(["#IID alt", *(f"per{i} {20 + i}" for i in range(203))]))
    assert hr.read_genotypes(copy / "d").samples["alt"][:2].to_list() == [20, 21]


def test_a_model_that_takes_no_genotypes_says_so(folder):
    with pytest.raises(hr.InputError, match="does not take genotypes"):
        prepare(joined(folder, "d.pgen"), "y")


@pytest.mark.filterwarnings("ignore:Training means", "ignore:Most of the prediction")
def test_a_fit_with_a_polygenic_term_and_fine_mapping_take_dosages(folder):
    panel = joined(folder, "d.bgen")
    assert hr.fine_map(panel, "y").leads()["term"].to_list() == ["snp7"]
    model = hr.QuantileRegressor(polygenic=True).fit(panel[:150], "y")
    other = joined(folder, "d.vcf.gz")[150:]
    assert np.corrcoef(model.predict(other), other.samples["y"])[0, 1] > 0.7


def test_a_pvar_of_other_variants_is_refused(copy):
    (copy / "d.pvar").write_text("".join((copy / "d.pvar").read_text().splitlines(True)[:-1]))
    with pytest.raises(hr.InputError, match="599 variants"):
        hr.read_genotypes(copy / "d")


@pytest.mark.parametrize(("module", "extra"), [("pgenlib", "pgen"), ("bgen", "bgen")])
def test_a_missing_reader_names_its_extra(folder, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(hr.InputError, match=rf"hetreg\[{extra}\]"):
        hr.read_genotypes(folder / f"d.{extra}")
