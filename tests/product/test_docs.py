"""The manual's examples, links and claims."""

import json
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

import hetreg as hr

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, command):
    namespace = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("hetreg ") and not line.startswith("hetreg demo"):
                assert "Traceback" not in command(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_and_the_type_checker_know_every_public_name():
    reference, source = (ROOT / "docs" / "reference.md").read_text(), Path(hr.__file__).read_text()
    for name in set(dir(hr)) - {"__version__"}:
        assert getattr(hr, name).__doc__
        assert f"`{name}" in reference
        assert f"import {name} as {name}" in source


@pytest.mark.skipif(sys.platform == "win32", reason="gunicorn needs fork")
def test_the_service_answers_concurrent_requests_under_gunicorn(quantile, tmp_path):
    quantile.model.save(tmp_path / "model.hetreg")
    (tmp_path / "service.py").write_text(
        next(code for _, code in blocks(ROOT / "docs" / "deployment.md") if "def app" in code)
    )
    listener = socket.create_server(("127.0.0.1", 0))

    def ask(body):
        connection = HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("POST", "/", json.dumps(body))
        response = connection.getresponse()
        answer = response.status, json.load(response)
        connection.close()
        return answer

    words = ["--preload", "--workers", "2", "--threads", "4", "--bind", f"fd://{listener.fileno()}", "service:app"]
    with (
        listener,
        subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *words], cwd=tmp_path, pass_fds=[listener.fileno()]
        ) as server,
    ):
        try:
            rows = quantile.table.select(quantile.model.required_columns_).to_dicts()
            with ThreadPoolExecutor(8) as pool:
                answers = [answer["predictions"][0] for _, answer in pool.map(ask, rows)]
            np.testing.assert_allclose(answers, quantile.model.predict(quantile.table))
            for wrong in (
                {},
                7,
                "text",
                None,
                [1, 2],
                [rows[0], 3],
                rows[0] | {"x1": [1]},
                rows[0] | {"x1": {}},
                {"x0": [1], "x1": 2},
            ):
                assert ask(wrong)[0] == 400, wrong
        finally:
            server.terminate()
