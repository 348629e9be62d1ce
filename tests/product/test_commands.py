"""The result folder, the report and the demo."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

import hetreg as hr
from hetreg.io.export import write_table


def words_for(analysis, table=None):
    (analysis.table if table is None else table).write_csv("data.csv")
    return [analysis.model.kind, "data.csv", *analysis.words, "--out", "run"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_gives_the_librarys_result_and_can_be_repeated(analysis, command):
    assert analysis.model.finding() in command(*words_for(analysis), "--no-figures")
    assert hr.load("run/model.hetreg").finding() == analysis.model.finding()
    record, before = json.loads(Path("run/run.json").read_text()), contents("run")
    assert record["input_sha256"] == {"data.csv": hashlib.sha256(Path("data.csv").read_bytes()).hexdigest()}
    shutil.rmtree("run")
    command(*shlex.split(record["command"])[1:])
    assert contents("run") == before


def test_a_file_from_a_european_spreadsheet_gives_the_same_result(analysis, command):
    words, text = (
        words_for(analysis),
        analysis.table.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n"),
    )
    Path("data.csv").write_bytes(f"Größen, März\r\n\r\n{text}\r\n".encode("cp1252"))
    assert analysis.model.finding() in command(*words, "--no-figures")


def test_a_mistake_is_one_line_and_leaves_nothing(analysis, command, tmp_path):
    cells = analysis.table[analysis.feature].cast(pl.String).scatter(2, "n.d.")
    message = command(*words_for(analysis, analysis.table.with_columns(cells)), fails=True)
    assert re.fullmatch(
        rf"hetreg: error: .*data.csv.*'{analysis.feature}', row 3: 'n.d.' is not a number; .*\n", message
    )
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


def test_repeated_ids_are_named(regression, command):
    table = regression.table.with_columns(patient=pl.int_range(pl.len()).clip(1))
    words = [*words_for(regression, table), "--id", "patient", "--no-figures"]
    if hasattr(regression.model, "cluster"):
        assert f"{table.height - 1} clusters of 'patient" in command(*words)
    else:
        assert "the id '1' is repeated" in command(*words, fails=True)


def test_features_in_rows_need_an_option_which_the_message_names(quantile, command):
    words = [*words_for(quantile), "--no-figures"]
    quantile.table.cast(pl.String).transpose(include_header=True, header_name="gene").write_csv("data.csv")
    assert "--transpose" in command(*words, fails=True)
    assert quantile.model.finding() in command(*words, "--transpose", "--id", "sample")


NAMES = ["<script>document.title='owned'</script>", r"$\x$", "=1+1", "^a$"]


@pytest.fixture
def hostile_run(analysis, command):
    """A run in which the strongest column, its neighbours and a label have names that mean something elsewhere."""
    kept = {*analysis.words, "x", "y"}
    features = [analysis.feature] + [name for name in analysis.table.columns if name not in kept | {analysis.feature}]
    table = analysis.table.with_columns(pl.col(pl.String).str.replace("^", "=$$\\y$$<i>")).rename(
        dict(zip(features, NAMES, strict=False))
    )
    command(*words_for(analysis, table))
    return Path("run").resolve()


def test_names_stay_text_in_reports_and_tables(hostile_run):
    page = (hostile_run / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<i>" not in page
    for path in hostile_run.glob("*.csv"):
        cells = pl.read_csv(path, has_header=False, infer_schema=False).to_numpy().ravel()
        assert not [cell for cell in cells if cell and cell.startswith("=")]


def test_only_formulas_are_escaped(tmp_path):
    write_table(pl.DataFrame({"=x": ["-1", "-1+A1", "@a", "+", "a=b", None], "n": -1.5}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == [
        "'=x,n",
        "-1,-1.5",
        "'-1+A1,-1.5",
        "'@a,-1.5",
        "+,-1.5",
        "a=b,-1.5",
        ",-1.5",
    ]


INSPECTOR = """<iframe src="report.html" width="1000" onload="
    const page = this.contentDocument;
    document.title = JSON.stringify({
        title: page.title, first: page.querySelector('section').firstElementChild.className,
        widths: [...page.images].map(image => image.naturalWidth), overflow: page.documentElement.scrollWidth > 1000,
        elsewhere: page.querySelectorAll('script, link, [src]:not([src^=data])').length})"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_reports_render_in_a_browser(hostile_run):
    (hostile_run / "inspector.html").write_text(INSPECTOR)
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        "--disable-background-networking",
    ]
    browser += [f"--user-data-dir={hostile_run / 'profile'}", "--dump-dom", (hostile_run / "inspector.html").as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert seen["title"] == hr.load(hostile_run / "model.hetreg").title
    assert (seen["first"], seen["overflow"], seen["elsewhere"]) == ("finding", False, 0)
    assert min(seen["widths"]) > 300


def test_the_demo_finds_what_it_planted_and_its_commands_repeat_it(command, monkeypatch):
    printed = command("demo")
    assert printed.splitlines()[-1] == f"Report: {Path('hetreg-demo/report.html')}"
    assert "3 of 3 planted variants lie in a credible set" in printed
    mixed, plain = map(float, re.search(r"([\d.]+)% of the variants have p < 0.01.* ([\d.]+)%", printed).groups())
    assert mixed < 2.5 < plain
    for phrase in (
        "with the main HDL locus",
        "5 of 5 planted effects",
        "4 subgroups found where 4",
        "2 of 2 planted differences",
    ):
        assert phrase in printed
    commands = re.findall(r": hetreg (.*?) --out run", Path("hetreg-demo/report.html").read_text())
    assert len(commands) == 5
    monkeypatch.chdir("hetreg-demo/data")
    for words in map(str.split, commands):
        name = "relatives" if "families" in words else words[0]
        assert hr.load(f"../{name}/model.hetreg").finding() in command(*words, "--out", name, "--no-figures")
