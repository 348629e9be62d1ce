"""Time and memory of each reader, at the usual size and at ten times that. Needs about 3 GB of temporary space."""

import gzip
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import hetreg
from benches.common import COUNT_CPU, peak_megabytes, print_table, seconds

RNG = np.random.default_rng(0)
REPEATS = 10
"""Files repeat their rows this often, which makes them quick to write and no quicker to read."""


def write_repeated(table: pl.DataFrame, path: Path, **options: object) -> None:
    with path.open("wb") as file:
        for repeat in range(REPEATS):
            table.write_csv(file, include_header=repeat == 0, **options)


def clinical(rows: int) -> pl.DataFrame:
    numbers = pl.DataFrame(RNG.normal(size=(rows, 10)).round(4))
    sex = pl.Series(["female", "male"]).gather(RNG.integers(2, size=rows))
    return numbers.with_columns(IID=pl.int_range(rows), age=RNG.integers(20, 90, rows), sex=sex)


def tall(path: Path, scale: int) -> str:
    write_repeated(clinical(50_000 * scale), path)
    return f"{500_000 * scale:,} × 13"


def tall_with_commas(path: Path, scale: int) -> str:
    write_repeated(clinical(50_000 * scale), path, separator=";", decimal_comma=True)
    return f"{500_000 * scale:,} × 13"


def wide(path: Path, scale: int, shape: tuple[int, int] = (700, 6000)) -> str:
    rows = [",".join(map(str, row)) for row in RNG.gamma(1, 9, (7, shape[1] * scale)).round(3).tolist()]
    header = ",".join(f"g{number}" for number in range(shape[1] * scale))
    path.write_text("\n".join([header, *rows * (shape[0] // 7), ""]))
    return f"{shape[0]} × {shape[1] * scale:,}"


def genes_in_rows(path: Path, scale: int) -> str:
    values = pl.DataFrame(RNG.gamma(1, 9, (6000 * scale, 700)).round(3))
    values.insert_column(0, pl.Series("gene", [f"g{number}" for number in range(len(values))])).write_csv(path)
    return f"{6000 * scale:,} × 700"


def workbook(path: Path, scale: int) -> str:
    with path.open("wb") as file:
        clinical(5000 * scale).write_excel(file)
    return f"{5000 * scale:,} × 13"


def summary_statistics(path: Path, scale: int) -> str:
    rows = 1_000_000 * scale
    number = pl.int_range(rows)
    pl.select(
        CHR=number * 22 // rows + 1,
        BP=number * 13 + 1,
        SNP="rs" + number.cast(pl.String),
        A1=pl.lit("A"),
        A2=pl.lit("G"),
        BETA=RNG.normal(size=rows).round(5),
        SE=RNG.random(rows).round(5),
        P=(RNG.random(rows) ** np.where(RNG.random(rows) < 0.002, 30, 1)).astype(np.float32),
    ).write_csv(path, separator="\t")
    return f"{rows:,} variants"


def compressed_statistics(path: Path, scale: int) -> str:
    size = summary_statistics(plain := path.with_suffix(".tsv"), scale)
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    return size


def scoring_file(path: Path, scale: int) -> str:
    summary_statistics(path, 1)
    table = pl.read_csv(path, separator="\t", n_rows=100_000 * scale).drop("P", "SE")
    table.rename({"BETA": "effect_weight"}).write_csv(path, separator="\t")
    return f"{len(table):,} variants"


def cosmx(path: Path, scale: int) -> str:
    path.mkdir()
    counts = pl.DataFrame(RNG.poisson(0.15, (1000, 1000))).with_row_index("cell_ID", 1)
    lines = counts.write_csv().splitlines(keepends=True)
    with (path / "S_exprMat_file.csv").open("w") as file:
        file.write("fov," + lines[0])
        file.writelines(f"{fov},{line}" for fov in range(50 * scale) for line in lines[1:])
    number = pl.int_range(50_000 * scale)
    places = {"CenterX_global_px": number * 0.5, "CenterY_global_px": number * 0.5}
    pl.select(fov=number // 1000, cell_ID=number % 1000 + 1, **places).write_csv(path / "S_metadata_file.csv")
    return f"{50_000 * scale:,} × 1,000"


def h5ad(path: Path, scale: int) -> str:
    import anndata
    from scipy import sparse

    counts = sparse.vstack([sparse.csr_array(RNG.poisson(0.15, (1000, 1000)).astype(np.float32))] * 50 * scale)
    anndata.AnnData(counts, obsm={"spatial": RNG.random((50_000 * scale, 2))}).write_h5ad(path)
    return f"{50_000 * scale:,} × 1,000"


CSV = "pl.read_csv(path)"
TSV = "pl.read_csv(path, separator='\\t')"
STREAM = "tables.scan_table(path, columns=['age', 'column_0']).sum().collect(engine='streaming')"
JOBS: dict[str, tuple[Callable[[Path, int], str], str, str | None]] = {
    "Tall CSV": (tall, "hetreg.read_table(path)", CSV),
    "Decimal commas": (
        tall_with_commas,
        "hetreg.read_table(path)",
        "pl.read_csv(path, separator=';', decimal_comma=True)",
    ),
    "Two columns, streamed": (tall, STREAM, None),
    "Wide CSV": (wide, "hetreg.read_table(path)", CSV),
    "Genes in rows": (genes_in_rows, "hetreg.read_table(path, transpose=True)", None),
    "Workbook": (workbook, "hetreg.read_table(path)", None),
    "Summary statistics": (summary_statistics, "hetreg.read_prior(path)", TSV),
    "Summary statistics, gzip": (compressed_statistics, "hetreg.read_prior(path)", TSV),
    "Scoring file": (scoring_file, "hetreg.read_prior(path)", TSV),
    "CosMx": (cosmx, "hetreg.read_cosmx(path)", None),
    "AnnData, sparse": (h5ad, "anndata.to_slide(path)", None),
}


def measure(call: str, folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes in a new process. The time includes what the reader imports on first use."""
    code = "import pathlib, polars as pl, hetreg\nfrom hetreg.io import anndata, tables\npath = 'input'\n"
    code += f"from time import {'process_time' if COUNT_CPU else 'perf_counter'} as clock\nstart = clock()\n{call}\n"
    code += "pathlib.Path('time').write_text(str(clock() - start))"
    megabytes = peak_megabytes(code, folder)
    return float((folder / "time").read_text()), megabytes


def rows(names: tuple[str, ...]) -> Iterator[list[object]]:
    for name in names:
        write, ours, peer = JOBS[name]
        for scale in 1, 10:
            with tempfile.TemporaryDirectory() as temporary:
                path = Path(temporary) / "input"
                shape = write(path, scale)
                size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
                yield [name, shape, size, *measure(ours, path.parent), *(measure(peer, path.parent) if peer else "––")]


def matching() -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as temporary:
        summary_statistics(path := Path(temporary) / "input", 1)
        every = hetreg.read_prior(path, p_threshold=1)
        chip = every.table.sample(500_000, seed=0).rename({"effect_allele": "allele1", "other_allele": "allele2"})
        for prior in hetreg.read_prior(path), every:
            yield [f"{len(prior):,}", "500,000", 1000 * seconds(partial(prior.match, chip, signed=True))]


def main(names: tuple[str, ...] = tuple(JOBS)) -> None:
    headers = ["Input", "Size", "File, MB", "Seconds", "Peak MB", "`read_csv`, seconds", "`read_csv`, peak MB"]
    print_table("Readers", headers, rows(names))
    print_table("Matching", ["Prior", "Variants", "Milliseconds"], matching())


if __name__ == "__main__":
    main()
