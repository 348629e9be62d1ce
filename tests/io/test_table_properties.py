"""Whatever the dialect, a table reads back as written; whatever the damage, the answer is a table or a message."""

import csv
import gzip
import io
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetreg import InputError, read_prior, read_table
from hetreg.io.tables import scan_table

WORDS = ["male", "Mast cells", "a, b", "x;y", "O'Neil", '5" wide', "Zoë", "=1+1", "<script>", "two\nlines", "A/T"]
NAMES = ["age", "body mass", "^a$", "14-3-3_beta", "dose (mg, oral)", "Größe", "y", "p.value"]


def random_columns(rng):
    height = int(rng.choice([2, 3, 10, 300]))
    makers = [
        lambda: rng.integers(-50, 5000, height).tolist(),
        lambda: (rng.integers(-999, 999, height) / 2 + 0.25).tolist(),
        lambda: (rng.normal(size=height) * 10.0 ** rng.integers(-9, 9)).tolist(),
        lambda: rng.choice(rng.choice(WORDS, 3), height).tolist(),
        lambda: [f"{number:04}" for number in range(height)],
    ]
    names = rng.choice(NAMES, rng.integers(2, 8), replace=False).tolist()
    columns = {name: makers[rng.integers(len(makers))]() for name in names}
    for name in names[1:]:
        columns[name][1:] = [None if rng.random() < 0.1 else cell for cell in columns[name][1:]]
    return columns


def random_file(rng, columns):
    separator = str(rng.choice([",", "\t", ";", " "]))
    mark = str(rng.choice([".", ","])) if separator in "\t;" else "."
    missing = str(rng.choice(["NA", "NaN", "."] + [""] * (separator != " ")))
    ending = str(rng.choice(["\n", "\r\n"]))
    text = io.StringIO()
    text.write(str(rng.choice(["", "", "# exported on Monday\n", "Results\n\n"])))
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=int(rng.choice([0, 0, 1])))
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow(
            missing if x is None else repr(x).replace(".", mark) if isinstance(x, float) else x for x in row
        )
        text.write(ending * (rng.random() < 0.02))
    content = text.getvalue().encode(str(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return gzip.compress(content) if rng.random() < 0.2 else content


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_back_as_written(path, seed):
    rng = np.random.default_rng(seed)
    columns = random_columns(rng)
    path.write_bytes(random_file(rng, columns))
    assert read_table(path).to_dict(as_series=False) == columns
    assert scan_table(path, columns=columns).collect().to_dict(as_series=False) == columns


PIECES = [b",", b"\t", b";", b" ", b"\n", b"\r", b'"', b"#", b"1", b"2.5", b"1,5", b"NA", b"SNP", b"P", b"b", b"\xe9"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_any_bytes_give_a_table_or_a_message(path, content):
    path.write_bytes(content)
    with suppress(InputError):
        assert read_table(path).height <= content.count(b"\n") + content.count(b"\r")
    with suppress(InputError):
        assert read_table(path, transpose=True).columns[0] == "sample"
    with suppress(InputError):
        assert all(read_prior(path, p_threshold=1).names)


def test_a_compression_bomb_is_refused_early(path):
    member = gzip.compress((b"0," * 1000 + b"0\n") * 8000)
    path.write_bytes(gzip.compress(",".join(f"g{j}" for j in range(1001)).encode() + b"\n") + member * 100)
    with pytest.raises(InputError, match="expands to more than 500 times"):
        read_table(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(2**26 + 1))
    with pytest.raises(InputError, match="expands to more than 500 times"):
        read_table(path)


def test_limits_on_lines_columns_and_memory(path, monkeypatch):
    path.write_bytes(b"x" * (2**25 + 1))
    with pytest.raises(InputError, match="a line of more than 32 MB"):
        read_table(path)
    path.write_bytes(b"x," * 1_000_000 + b"x\n")
    with pytest.raises(InputError, match="1,000,001 columns and the limit is 1,000,000"):
        read_table(path)
    path.write_bytes(b"x,y\n" + b"1,2\n" * 5_000_000)
    monkeypatch.setattr("hetreg._util.memory.memory_limit", lambda: 7e7)
    with pytest.raises(InputError, match=r"needs about 0\.1 GB"):
        read_table(path)
