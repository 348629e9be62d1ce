"""hetreg removes or replaces only what it wrote, and keeps what it has finished."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hetreg as hr
from hetreg._util.files import checksum
from hetreg.cli.options import RunOptions
from hetreg.cli.results import result_folder
from hetreg.report.page import Section

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX limits")


@pytest.fixture
def words(quantile, command):
    quantile.table.write_csv("data.csv")
    return ["quantile", "data.csv", *quantile.words, "--out", "run"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def deliver(out, force=False, inputs=(), parts=(None,), value=1, meanwhile=lambda: None):
    """A run without the fit."""
    with result_folder(RunOptions(out=Path(out), force=force, quiet=True), inputs) as results:
        for name in parts:
            with results.part(name) as part:
                part.add_tables({"effects": pl.DataFrame({"value": [value]})})
                part.add_report(Section("title", "finding", [], {}, {}, []))
        meanwhile()


def test_earlier_results_and_other_files_are_safe(words, command):
    words = [*words, "--no-figures"]
    command(*words, "--cross-validate", 2)
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    assert "--force" in command(*words, fails=True)
    assert "no column" in command(*words, "--force", "--exclude", "absent", fails=True)
    assert contents("run") == before
    command(*words, "--force")
    assert Path("run/notes.txt").read_text() == "mine"
    assert not Path("run/cross_validation.csv").exists()
    Path("run/run.json").unlink()
    assert "not hetreg's results" in command(*words, "--force", fails=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")
def test_a_full_disk_or_a_kill_harms_no_earlier_result(words, command, tmp_path):
    words = [*words, "--force"]
    command(*words, "--no-figures")
    before = contents("run")
    # A limit on the size of files fails a write part-way, as a full disk does.
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE, SIZE)); import hetreg.__main__"
    for size in (100, 20_000):
        full = subprocess.run(
            [sys.executable, "-B", "-c", script.replace("SIZE, SIZE", f"{size}, {size}"), *words],
            capture_output=True,
            text=True,
        )
        assert full.returncode == 1
        assert re.fullmatch(rf"hetreg: error: {tmp_path}/run/\w+\.\w+ could not be written: .*\n", full.stderr)
        assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "run"]
    with subprocess.Popen([sys.executable, "-m", "hetreg", *words]) as process:
        while process.poll() is None and not list(tmp_path.glob("run/.*/model.hetreg")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert {name: content for name, content in contents("run").items() if not str(name).startswith(".")} == before
    command(*words, "--no-figures")


def test_what_turns_up_during_a_run_is_kept_and_so_are_the_results(command, tmp_path):
    def take_the_folder():
        Path("run").mkdir()
        Path("run/notes.txt").write_text("mine")

    with pytest.raises(hr.InputError, match="This run's results are in"):
        deliver("run", meanwhile=take_the_folder)
    assert list(contents("run").values()) == [b"mine"]
    assert len(list(tmp_path.glob("run-*/run.json"))) == 1


def test_force_does_not_replace_the_runs_own_input(words, command):
    words = [*words, "--no-figures"]
    command(*words)
    assert "among the results" in command(*words, "--prior", "run/coefficients.csv", "--force", fails=True)


STEPS = ["thesis", "run", "missing", "..", ".", "link", "run_link", "effects.csv", "notes.txt", "dangling"]


@posix
@given(
    start=st.sampled_from(["", "./", "~/", "{home}/", "~/../home/", "missing/../"]),
    steps=st.lists(st.sampled_from(STEPS), max_size=3),
    end=st.sampled_from(["", "/", "/."]),
    force=st.booleans(),
)
def test_no_spelling_of_a_path_loses_a_file(tmp_path_factory, quantile, start, steps, end, force):
    root = tmp_path_factory.mktemp("spellings")
    (home := root / "a/b/c/home").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.chdir(home)
        deliver("run")
        mine = [home / name for name in ("notes.txt", "run/notes.txt", "thesis/effects.csv", "thesis/run.json")]
        (home / "thesis").mkdir()
        for path in mine:
            path.write_text("mine")
        for name, target in (
            ("link", "thesis"),
            ("run_link", "run"),
            ("dangling", "nowhere"),
            ("run/link", "../thesis"),
        ):
            (home / name).symlink_to(target)
        spelling = start.format(home=home) + "/".join(steps or ["."]) + end
        for write in (lambda path: deliver(path, force, value=2), quantile.model.save):
            with suppress(hr.InputError, OSError):
                write(spelling)
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert all((home / name).is_symlink() for name in ("link", "run_link", "dangling", "run/link"))
    assert (home / "run/effects.csv").read_text() in (["value\n1\n", "value\n2\n"] if force else ["value\n1\n"])
    assert not list(root.rglob(".*"))


@posix
def test_every_spelling_leads_to_one_folder_which_stays_in_place(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    deliver("run", parts=["a", "b"])
    Path("link").symlink_to("run")
    Path("run/a/notes.txt").write_text("mine")
    inode = Path("run").stat().st_ino
    for value, spelling in enumerate(["~/run", "missing/../run/", "link"]):
        deliver(spelling, force=True, value=value)
        assert pl.read_csv("run/effects.csv").item() == value
    monkeypatch.chdir("run")
    deliver(".", force=True)
    assert Path().stat().st_ino == inode
    assert {path.as_posix() for path in Path().rglob("*")} == {
        *("a", "a/notes.txt", "effects.csv", "report.html", "run.json", "summary.txt")
    }


@posix
@pytest.mark.parametrize("change", ["edit", "link", "linked folder", "record"])
def test_force_spares_a_result_that_was_changed(command, change):
    deliver("run", parts=["a"])
    shutil.copytree("run/a", "copy")
    if change == "edit":
        Path("run/a/effects.csv").write_text("value\n7\n")
    elif change == "link":
        Path("run/a/effects.csv").unlink()
        Path("run/a/effects.csv").symlink_to("../../copy/effects.csv")
    elif change == "linked folder":
        shutil.rmtree("run/a")
        Path("run/a").symlink_to("../copy")
    else:
        Path("run/notes.txt").write_text("mine")
        record = json.loads(Path("run/run.json").read_text())
        record["output_sha256"] |= {name: checksum(Path("run", name)) for name in ("notes.txt", "../copy/effects.csv")}
        Path("run/run.json").write_text(json.dumps(record))
    before = contents(".")
    with pytest.raises(hr.InputError, match="has changed since hetreg wrote it"):
        deliver("run", force=True, parts=["a"])
    assert contents(".") == before


def test_a_record_without_checksums_removes_nothing(command):
    Path("run").mkdir()
    for name in ("effects.csv", "chapter.txt"):
        Path("run", name).write_text("mine")
    Path("run/run.json").write_text(
        json.dumps({"hetreg": "0.1.0", "files": ["run.json", "effects.csv", "chapter.txt"]})
    )
    with pytest.warns(UserWarning, match="none was removed"):
        deliver("run", force=True)
    deliver("run", force=True, value=2)
    assert [path.read_text() for path in (*Path("run").glob("earlier-*/effects.csv"), Path("run/chapter.txt"))] == [
        "mine"
    ] * 2


def test_a_users_file_with_a_new_results_name_is_kept_and_so_are_the_results(command):
    deliver("run", parts=["a"])
    Path("run/effects.csv").write_text("mine")
    before = contents("run")
    with pytest.raises(hr.InputError, match="a result has its name"):
        deliver("run", force=True, value=2)
    assert contents("run") == before
    assert pl.read_csv("run-*/effects.csv").item() == 2


def test_a_failure_while_moving_in_puts_everything_back(command, monkeypatch):
    deliver("run")
    before, rename = contents("run"), Path.rename

    def refuse_one(source, target):
        if source.name == "summary.txt" and source.parent.suffix == ".partial":
            raise PermissionError(13, "Permission denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refuse_one)
    with pytest.raises(hr.InputError, match="run could not be written"):
        deliver("run", force=True, value=2)
    assert contents("run") == before
    assert pl.read_csv("run-*/effects.csv").item() == 2


def test_a_finished_response_outlives_the_failure_of_the_next(command):
    def fail():
        raise MemoryError

    with pytest.raises(MemoryError, match="results are in"):
        deliver("run", parts=["first"], meanwhile=fail)
    assert len(list(Path().glob("run-*/first/report.html"))) == 1


def test_a_fit_outlives_the_failure_of_its_refits(words, quantile, command):
    message = command(*words, "--no-figures", "--cross-validate", 1000, fails=True)
    assert "--cross-validate must be" in message
    assert (
        hr.load(Path(message.split("results are in ")[1].strip(), "model.hetreg")).finding() == quantile.model.finding()
    )
    assert "2 folds or more" in command(*words, "--cross-validate", 1, fails=True)


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs a private mount")
def test_a_mount_point_takes_results(words):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("private mounts are not allowed")
    script = """mkdir run && touch p.csv held.csv && mount -t tmpfs none run && mount --bind held.csv p.csv &&
    mkdir run/lost+found && "$@" --no-figures && "$1" -m hetreg predict run/model.hetreg data.csv --out p.csv"""
    subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "hetreg", *words], check=True)
    assert pl.read_csv("held.csv").height == pl.read_csv("data.csv").height


def test_an_input_that_changes_during_a_run_gets_no_checksum(command):
    (data := Path("data.csv")).write_text("a\n1\n")
    with pytest.raises(hr.InputError, match=r"'data\.csv' changed during the run"):
        deliver("run", inputs=[data], meanwhile=lambda: data.write_text("a\n2\n"))
    assert json.loads(next(Path().glob("run-*/run.json")).read_text())["input_sha256"] == {"data.csv": None}


def test_the_library_replaces_only_its_own_kind_of_file(analysis, command, monkeypatch):
    model = analysis.model
    monkeypatch.setattr("hetreg.report.page.drawn", lambda *_: {})
    writers = {"model": model.save, "page": model.report}
    writers |= {"graph": model.write_graphml} if model.kind == "network" else {}
    Path("mine").write_text("<!doctype html>mine")
    for name, write in writers.items():
        Path(name).touch()
        write(name)
        write(name)
    before = contents(".")
    for name, write in writers.items():
        for other in {"mine", *writers} - {name}:
            with pytest.raises(hr.InputError, match="not replaced"):
                write(other)
    assert contents(".") == before


@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.parquet"])
def test_predict_replaces_only_predictions(words, regression, command, name):
    regression.model.save("model")
    regression.table.write_csv("data.csv")
    for _ in range(2):
        command("predict", "model", "data.csv", "--out", name, "--force")
    (regression.table.write_parquet if name.endswith("parquet") else regression.table.write_csv)(name)
    before = contents(".")
    assert "not replaced" in command(
        "predict", "model", "data.csv", "--out", f"missing/../{name}", "--force", fails=True
    )
    assert contents(".") == before


@posix
@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_a_write_error_names_the_output(words, quantile, name):
    quantile.model.save("model")
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); import hetreg.__main__"
    words = [sys.executable, "-B", "-c", script, "predict", "model", "data.csv", "--out", name]
    assert f"{name} could not be written" in subprocess.run(words, capture_output=True, text=True).stderr


def test_simulators_replace_only_their_own_files(command):
    for samples in (20, 24):
        hr.simulate.genome_study(samples=samples, variants=50)
    panel = hr.read_plink("genome")
    assert len(panel) == 24
    Path("phenotypes.tsv").write_text("mine")
    Path("cohort.fam").write_text("mine")
    before = contents(".")
    with pytest.raises(hr.InputError, match=r"phenotypes\.tsv is not a file as hetreg simulated it"):
        hr.simulate.genome_study(samples=20, variants=50)
    with pytest.raises(hr.InputError, match=r"cohort\.fam"):
        hr.simulate.write_plink("cohort", panel.to_numpy(), panel.variants, panel.samples["IID"].to_list())
    assert contents(".") == before


def test_an_output_without_greek_letters_gets_them_escaped(words, quantile):
    quantile.table.rename({quantile.feature: "TNF-α"}).write_csv("data.csv")
    script = "import hetreg as hr, hetreg.cli; assert not hetreg.cli.main(); import sys; "
    script += "sys.stdout.reconfigure(errors='strict'); hr.load('run/model.hetreg').summary()"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([sys.executable, "-c", script, *words, "--no-figures"], env=environment)
    assert all(rb"TNF-\u03b1" in part for part in printed.split(b"Report:"))
