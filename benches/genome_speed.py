"""Whole genomes, as whole processes, beside PLINK 2 and BOLT-LMM (Debian: plink2, bolt-lmm). It takes 2.5 GB of disk.

Name some of `unrelated`, `relatives` and `growth` to run only those.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benches.common import print_table
from benches.genomes import our_process, peer_process, write_siblings, write_trait, write_unrelated

PLINK = "plink2 --threads {threads} --bfile g "
GLM = PLINK + "--pheno trait.tsv --pheno-name y --covar trait.tsv --covar-name c0-c%d --glm hide-covar"
BOLT = (
    "bolt --numThreads={threads} --bfile=g --phenoFile=trait.tsv --phenoCol=y --covarFile=trait.tsv "
    "--qCovarCol=c{{0:9}} --lmmInfOnly --statsFile=bolt"
)
SCAN = 'hr.scan(panel, "y", [j / 10 for j in range(1, 10)], mixed_model=%r).table.write_parquet("scan.parquet")'
FIT = 'hr.QuantileRegressor(0.8, prior=[f"snp{j}" for j in range(0, 12_500, 100)]).fit(panel, "y")'
BESIDE_GLM = {"Scan": SCAN % False, "Joint fit with a prior": FIT}
OTHER_STEPS = {
    "Filters": (
        "hr.filter_variants(panel, maf=0.1, geno=0.02, hwe=1e-3)",
        PLINK + "--maf 0.1 --geno 0.02 --hwe 1e-3 --write-snplist",
    ),
    "Five components": ("hr.principal_components(panel, 5)", PLINK + "--maf 0.001 --thin-count 50000 --pca 5 approx"),
}
BESIDE_BOLT = {
    "Scan": SCAN % "auto",
    "Fine-mapping": 'hr.fine_map(panel, "y")',
    "Polygenic fit": 'hr.QuantileRegressor(polygenic=True).fit(panel, "y")',
}
HEADERS = ["People × variants", "Step", "hetreg, s", "Peak MB", "Over the .bed", "Peer, s", "Times faster"]


def row(folder: Path, study: str, step: str, code: str, peer: float | None) -> list[object]:
    ours, peak = our_process(folder, code)
    beside = ["", ""] if peer is None else [peer, peer / ours]
    return [study, step, ours, peak, peak * 1e6 / (folder / "g.bed").stat().st_size, *beside]


def unrelated(folder: Path) -> Iterator[list[object]]:
    for samples, variants in ((1964, 500_568), (20_000, 200_000)):
        for missing in (0, 0.01):
            write_unrelated(folder, samples, variants, missing)
            write_trait(folder, 10, 0.3, 10)
            study = f"{samples:,} × {variants:,}, {'1% missing' if missing else 'complete'}"
            glm = peer_process(folder, GLM % 9)
            yield from (row(folder, study, step, code, glm) for step, code in BESIDE_GLM.items())
            for step, (code, command) in OTHER_STEPS.items() if missing else ():
                yield row(folder, study, step, code, peer_process(folder, command))
    write_unrelated(folder, 20_000, 50_000, 0)
    write_trait(folder, 10, 0.3, 500)
    yield row(folder, "20,000 × 50,000, 500 covariates", "Scan", SCAN % False, peer_process(folder, GLM % 499))


def relatives(folder: Path) -> Iterator[list[object]]:
    write_siblings(folder, 8000, 66_000)
    write_trait(folder, 2000, 0.5, 10)
    bolt = peer_process(folder, BOLT)
    yield from (row(folder, "8,000 × 66,000", step, code, bolt) for step, code in BESIDE_BOLT.items())


def growth(folder: Path) -> Iterator[list[object]]:
    for samples in (25_000, 100_000):
        write_siblings(folder, samples, 100_000)
        write_trait(folder, 2000, 0.5, 10)
        yield row(folder, f"{samples:,} × 100,000", "Scan", SCAN % "auto", None)


def main() -> None:
    parts = {unrelated: "Beside PLINK 2", relatives: "Siblings, beside BOLT-LMM", growth: "More siblings"}
    for part, title in parts.items():
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                print_table(title, HEADERS, part(Path(folder)))


if __name__ == "__main__":
    main()
