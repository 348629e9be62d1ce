"""What stands round a table, or beside the samples of one with genes in rows, is not data."""

import gzip

import numpy as np
import pytest

from hetreg import InputError, read_table
from hetreg.io.tables import scan_table

CLINICAL = [["PATIENT_ID", "SEX", "AGE", "OS_MONTHS"], ["P1", "Male", 61, 1.5], ["P2", "Female", 45, 20.25]]
DESCRIBED = [
    ["Patient", "Sex", "Age", "Months"],
    ["Patient identifier", "Sex, as recorded", "Age at diagnosis", "Months of follow-up"],
    ["STRING", "STRING", "NUMBER", "NUMBER"],
    [1, 1, 1, 1],
]


def lines(rows, mark="", separator="\t"):
    return "".join(mark + separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (path := tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, **options)
        if not options:
            assert scan_table(path, columns=table.columns).collect().equals(table)
        return [table.columns, *map(list, table.rows())]

    return read


@pytest.mark.parametrize("mark", ["#", "# ", "##", "!", "%", "//", ";", "@", "* ", "-- ", ">"])
@pytest.mark.parametrize(("width", "count"), [(2, 4), (4, 4), (4, 3), (4, 1)])
def test_marked_lines_as_wide_as_the_table(read, mark, width, count):
    table = [row[:width] for row in CLINICAL]
    assert read(lines([row[:width] for row in DESCRIBED[:count]], mark) + lines(table)) == table


@pytest.mark.parametrize(
    "footer",
    [
        "!table_end\n",
        "# end\t\t\t\n\n",
        "#total\t2\t106\t21.75\n",
        "* a\tb\tc\td\n% e\n",
        "__no_feature\t0\t0\t0",
        "```",
    ],
)
@pytest.mark.parametrize("block", [16, 2**18])
def test_marked_lines_below(read, footer, block, monkeypatch, recwarn):
    monkeypatch.setattr("hetreg.io.text.source.BLOCK_BYTES", block)
    assert read(lines(CLINICAL) + footer) == CLINICAL
    assert bool(recwarn) == footer.startswith(("#total", "__"))


def test_remarks_above_numbered_columns_and_between_rows(read):
    assert read("# a, b, c\nIID,2019,2020\na,1,2\n# second batch,,\nb,3,4\n") == [
        ["IID", "2019", "2020"],
        ["a", 1, 2],
        ["b", 3, 4],
    ]


@pytest.mark.parametrize(
    "table",
    [
        [["name", "x"], ["#1", 1], ["#2", 2]],
        [["name", "x"], ["a", 1], ["#2", 2], ["b", 3], ["#4", 4]],
        [["name", "x"], ["wild", 1], ["*1/*2", 2]],
        [["name", "x"], ["/data/a.bam", 1], ["/data/b.bam", 2]],
        [["name", "x"], ["a", 1], ["#12", 2]],
        [["age", "x"], ["young", 1], [">90", 2]],
        [["name", "x"], ["a", 1], ["#DIV/0!", 2]],
        [["test", "x"], ["WBC", 1], ["# Neut", 2], ["Hb", 3], ["%Neut", 4]],
        [["%fat", "sex"], [20, "F"], [30, "M"]],
        [["#", "name"], ["1", "a"], ["2", "b"]],
    ],
)
def test_a_mark_may_start_a_name_or_a_value(read, table):
    assert read(lines(table)) == table


@pytest.mark.parametrize("above", ["", "# made by me\n", "##a=b\n", "Lipids\n\n"])
@pytest.mark.parametrize("rows", [[["a", "b", 1], ["c", "d", 2]], [["a", "b", "low"], ["c", "d", "2"]]])
def test_a_marked_header_is_the_header(read, above, rows):
    assert read(above + "#FID IID y\n" + lines(rows, separator=" ")) == [["FID", "IID", "y"], *rows]


def test_a_short_row_with_a_marked_id_is_not_a_comment(read):
    with pytest.raises(InputError, match="line 3"):
        read("name,x,y\n*1,1,2\n*2,1\n*3,1,2\n")


def test_the_three_header_rows_of_tcga(read):
    rows = [["barcode", "age"], ["barcode", "age_at_diagnosis"], ["CDE_ID:2003301", "CDE_ID:"]]
    table = read(lines([*rows, ["A", 61], ["B", "[Not Available]"]]))
    assert table == [["barcode", "age"], ["A", 61], ["B", None]]


RNG = np.random.default_rng(0)
GENES = [f"G{number}" for number in range(30)]
SAMPLES = ["S1", "S2", "S3"]
LEVELS, COUNTS = RNG.normal(8, 2, (30, 3)).round(2).tolist(), RNG.poisson(2, (30, 3)).tolist()
IDS = RNG.choice(90_000, 30, replace=False).tolist()
WORDS = [f"protein {name}, putative" for name in GENES]


def expression(values, before, after=None, samples=SAMPLES):
    columns = before | dict(zip(samples, zip(*values, strict=True), strict=True)) | (after or {})
    return lines([columns, *zip(*columns.values(), strict=True)])


def turned(values, genes=GENES):
    return [["sample", *genes], *([name, *column] for name, *column in zip(SAMPLES, *values, strict=True))]


PLACES = {"Chr": ["1;1", 2] * 15, "Start": ["5;9", 7] * 15, "End": IDS, "Strand": ["+;+", "-"] * 15, "Length": IDS}
FORMATS = {
    "cBioPortal": (LEVELS, "", {"Hugo_Symbol": GENES, "Entrez_Gene_Id": IDS}, None),
    "featureCounts": (
        COUNTS,
        '# Program:featureCounts; Command:"featureCounts" "-a"\n',
        {"Geneid": GENES} | PLACES,
        None,
    ),
    "GCT 1.2": (LEVELS, "#1.2\n30\t3\n", {"Name": GENES, "Description": ["na"] * 30}, None),
    "GCT 1.3": (LEVELS, "#1.3\n30\t3\t2\t0\n", {"id": GENES, "title": WORDS, "is_landmark": [0, 1] * 15}, None),
    "BED": (LEVELS, "", {"#chr": [1] * 30, "start": IDS, "end": IDS, "phenotype_id": GENES}, None),
    "R's row numbers": (LEVELS, "", {"": range(1, 31), "gene": GENES}, None),
    "names last": (LEVELS, "", {}, {"Entrez_Gene_Id": IDS, "gene": GENES}),
    "RSEM": (COUNTS, "", {"gene_id": GENES, "transcript_id(s)": WORDS, "effective_length": [9.5] * 30}, None),
    "unknown names before": (LEVELS, "", {"gene": GENES, "Nummer": IDS, "Titel": WORDS}, None),
    "repeated ids": (LEVELS, "", {"probe": GENES, "Taxon": [9606] * 30, "Nummer": IDS[:20] + IDS[:10]}, None),
    "unknown names after": (COUNTS, "", {"gene": GENES}, {"bases": IDS, "note": ["", "x"] * 15}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_columns_that_describe_the_genes_are_not_samples(read, name):
    values, above, before, after = FORMATS[name]
    with pytest.warns(UserWarning, match="not samples"):
        assert read(above + expression(values, before, after), transpose=True) == turned(values)


@pytest.mark.filterwarnings("error")
def test_a_geo_series_matrix(read):
    above = '!Series_title\t"Ageing, in mice"\n\n' + lines([["title", '"a b"', '"c"', '"d"']] * 3, "!Sample_")
    table = expression(LEVELS, {'"ID_REF"': [f'"{gene}"' for gene in GENES]}, samples=[f'"{s}"' for s in SAMPLES])
    content = f"{above}!series_matrix_table_begin\n{table}!series_matrix_table_end\n"
    assert read(content, transpose=True) == read(gzip.compress(content.encode()), transpose=True) == turned(LEVELS)


@pytest.mark.filterwarnings("error")
def test_unusual_samples_stay(read):
    deep = RNG.integers(1, 10**6, (30, 3)).tolist()
    assert read(expression(deep, {"gene": GENES}), transpose=True) == turned(deep)
    faint = [["<LOD", *row[1:]] for row in LEVELS[:25]] + LEVELS[25:]
    assert [row[0] for row in read(expression(faint, {"gene": GENES}), transpose=True)[1:]] == SAMPLES


def test_annotation_beside_rows_of_labels(read):
    with pytest.warns(UserWarning, match="'Titel'"):
        table = read("gene,Titel,a,b\nsex,,F,M\nX,a kinase,1.5,2\n,,0,0\n", transpose=True)
    assert table == [["sample", "sex", "X"], ["a", "F", 1.5], ["b", "M", 2]]


def test_repeated_and_empty_names(read):
    names, values = ["A", "A", "", "NA", "sample", "A"], LEVELS[:6]
    with pytest.warns(UserWarning, match="2 rows without a name|'A#2'"):
        table = read(expression(values, {"gene": names}), transpose=True)
    assert table == turned(values[:2] + values[4:], ["A", "A#2", "sample#2", "A#3"])
    with pytest.warns(UserWarning, match="not samples|'A#2'"):
        table = read(expression(values, {"gene": names, "Entrez_Gene_Id": range(10, 16)}), transpose=True)
    assert table == turned(values, ["A", "A#2", "12", "13", "sample#2", "A#3"])


def test_one_gene_and_names_like_patterns(read):
    assert read("^g$,^a$,*\n^x$,1,2\n", transpose=True) == [["sample", "^x$"], ["^a$", 1], ["*", 2]]
    table = read("^g$,^a$,*\n^x$,1,2\n^c$,250.1,250.10\n", transpose=True, text=["^c$"], missing_values=2)
    assert table == [["sample", "^x$", "^c$"], ["^a$", 1, "250.1"], ["*", None, "250.10"]]


@pytest.mark.parametrize(
    ("above", "first", "second"),
    [
        ("#1.3\n30\t3\t0\t0\n", "id", ""),
        ("", "Hybridization REF", "gene_id" + "\tnormalized_count" * 3 + "\n"),
    ],
    ids=["GCT with four columns", "Firehose"],
)
def test_unmarked_lines_beside_the_header(read, above, first, second):
    header, rows = expression(LEVELS, {first: GENES}).split("\n", 1)
    assert read(f"{above}{header}\n{second}{rows}", transpose=True) == turned(LEVELS)


def test_a_marked_last_row_with_missing_values_is_a_row(read):
    assert read("age,x\n" + "young,1\n" * 300 + ">90,NA\n")[-1] == [">90", None]
