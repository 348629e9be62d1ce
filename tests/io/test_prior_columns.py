"""Roles that a header does not show, or shows in several ways."""

import math

import pytest

from hetreg import InputError

VARIANT = "id", "chromosome", "position", "effect_allele", "other_allele", "effect"
POPULATIONS = [
    "chr pos ref alt beta_meta neglog10_pval_meta neglog10_pval_heterogeneity beta_AFR neglog10_pval_AFR",
    "1 100 G A 0.1 9 30 0.2 1",
    "1 200 C T 0.3 1 30 0.4 9",
]
VCF = ["#CHROM|POS|ID|REF|ALT|QUAL|FILTER|INFO|FORMAT|bmi|hdl", "1|100|rs1|G|A|.|.|.|ES:LP|0.1:9|0.2:12"]


@pytest.mark.parametrize(
    "lines",
    [
        ["22|rs1|1600|A|G|-0.5|"],
        [
            "chrom    pos    sid    nt1    nt2    raw_beta    ldpred_beta",
            "chrom_22    1600    rs1    A    G    3    -0.5",
        ],
        ["Id Name Chrom Position A1 A2 A1Frq A1Effect SE PIP", "1 rs1 22 1600 A G 0.3 -0.5 1 0.9"],
        ["rsid chr pos a0 a1 beta", "rs1 22.0 1.6e+03 G A -0.5"],
        ["rsid SNPID A1 beta", "rs1 22:1600:A:G A -0.5"],
    ],
    ids=["prs-cs", "ldpred", "sbayesr", "ldpred2", "second id"],
)
def test_weights(prior_of, lines):
    assert prior_of(*lines).table[VARIANT].rows() == [("rs1", "22", 1600, "A", "G", -0.5)]


def test_lists_of_variants_without_a_header(prior_of):
    assert prior_of("1|rs1|0.5|100|A|G", "X|rs2|0|200|C|T").table[VARIANT].row(1) == ("rs2", "X", 200, "C", "T", None)
    assert prior_of("1 100", "2 200").names == ["1:100", "2:200"]
    assert prior_of("#CHROM|POS|ID|REF|ALT|QUAL|FILTER|INFO", "1|100|rs1|G|A|.|.|.").names == ["rs1"]


def test_a_choice_of_one_label_decides_the_other_column(prior_of):
    assert prior_of(*POPULATIONS, p_value="neglog10_pval_AFR").table["id", "effect"].rows() == [("1:200", 0.4)]
    assert prior_of(*POPULATIONS, effect="beta_meta").table["id", "effect"].rows() == [("1:100", 0.1)]
    assert prior_of(*VCF, trait="hdl").table["effect", "neg_log10_p"].rows() == [(0.2, 12)]


def test_a_logarithm_ranks_the_p_values_that_were_rounded_to_zero(prior_of):
    assert prior_of("rsids pval mlogp", "a 1e-12 12", "b 0 400", "c 0 900", "d NA 30").names == ["c", "b", "d", "a"]


def test_every_role_can_be_named(prior_of):
    lines = (
        "k l m n o q r s u v",
        "rs1 2 100 A G 2 9 BMI 7 ADD",
        "rs2 2 200 A G 3 9 HDL 7 ADD",
        "rs3 2 9 A G 3 1 BMI 7 ADD",
    )
    roles = "id chromosome position effect_allele other_allele odds_ratio neg_log10_p trait study test"
    columns = dict(zip(roles.split(), lines[0].split(), strict=True))
    for mapping in columns, {name: role for role, name in columns.items()}:
        prior = prior_of(*lines, columns=mapping, trait="BMI", study=7)
        assert prior.table[VARIANT].rows() == [("rs1", "2", 100, "A", "G", math.log(2))]
    assert prior_of("gene w", "a 1", "b 5", columns={"count": "w"}, min_count=2).names == ["b"]
    assert prior_of("gene w", "a 1", "b -6", columns={"z_score": "w"}).names == ["b"]
    assert prior_of("SNP pval_EUR", "a -9", "b -30", columns={"ln_p": "pval_EUR"}).names == ["b"]


@pytest.mark.parametrize(
    ("lines", "columns", "expected"),
    [
        (["SNP A1 A2 b", "rs1 A G 1"], {"effect_allele": "A2"}, ("rs1", None, None, "G", "A", 1)),
        (["SNP minor major b", "rs1 A G 1"], {"effect_allele": "minor"}, ("rs1", None, None, "A", "G", 1)),
        (["SNP alleles b", "rs1 A/G 1"], {"other_allele": "alleles"}, ("rs1", None, None, "G", "A", 1)),
        (["SNP b P", "rs1 1 0.5"], {"p_value": None}, ("rs1", None, None, None, None, 1)),
        (["SNP chr pos_hg19 pos_hg38", "rs1 1 5 6"], {"position": "pos_hg38"}, ("rs1", "1", 6, None, None, None)),
        (["rs1 G A 1 2"], {"effect_allele": "column_3", "effect": "column_5"}, ("rs1", None, None, "A", "G", 2)),
    ],
)
def test_a_named_column_overrides_the_header(prior_of, lines, columns, expected):
    assert prior_of(*lines, columns=columns).table[VARIANT].rows() == [expected]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (POPULATIONS, {}, "'neglog10_pval_meta', 'neglog10_pval_AFR'; choose one with p_value="),
        (VCF, {}, "'bmi', 'hdl'.*trait="),
        ([VCF[0], "1|1|.|A|G|.|.|.|GT|0/1|0/0"], {"trait": "bmi"}, "VCF of genotypes"),
        (["SNP chr pos_hg19 pos_hg38", "rs1 1 5 6"], {}, "position columns 'pos_hg19', 'pos_hg38'"),
        (["SNP chr pos", "rs1 1 5", "rs2 1 5kb"], {}, "'5kb' for 'rs2', which is not a position"),
        (["SNP minor major b", "rs1 A G 1"], {}, "alleles in 'minor', 'major'.*'effect_allele'"),
        (["rs_number reference_allele other_allele beta", "rs1 A G 1"], {}, "no header says which"),
        (["SNP beta sig", "rs1 1 0.3", "rs2 1 1e-9"], {}, "'sig' looks like p-values"),
        (["SNP|beta_EUR", "rs1|0.2 kg"], {}, "'0.2 kg' for 'rs1', which is not a number"),
        (["publications", "40"], {}, "none of 'publications' names the variables"),
        (["SNP pval_EUR", "rs1 -30"], {}, "not a p-value.*'ln_p'"),
        (["SNP A1 beta", "rs1 A 1"], {"p_threshold": 1e-5}, "p_threshold= needs p-values"),
        (["rs1 G A 1 2"], {}, "'column_4', 'column_5' may hold"),
        (["ID A1 TEST BETA P", "rs1 A age 1 1e-9"], {}, "'TEST' has 'age' and no additive test"),
        (["ID A1 TEST BETA P", "rs1 A ADD-INT_SNP 1 1e-9"], {}, "'ADD-INT_SNP', which is not additive"),
        (["SNP P", "rs1 1"], {"columns": {"pval": "P"}}, "no role 'pval'"),
        (["SNP P Z", "rs1 1 1"], {"columns": {"z_score": "Z"}, "p_value": "P"}, "only one of"),
    ],
)
def test_nothing_that_the_file_holds_is_passed_over(prior_of, lines, options, message):
    with pytest.raises(InputError, match=message):
        prior_of(*lines, **options)


def test_numbers_that_are_left_are_noted(prior_of):
    assert "'chisq' is not used" in prior_of("SNP beta chisq MAF", "rs1 1 40 0.2", p_threshold=1).notes[-1]


def test_the_command_names_roles_and_its_own_options(command, tmp_path):
    (tmp_path / "odd.txt").write_text("SNP minor major b\nrs1 A G 1\n")
    (tmp_path / "data.csv").write_text("y,rs1_G\n" + "".join(f"{n % 3 + n / 99},{n % 3}\n" for n in range(40)))
    words = "quantile", "data.csv", "--response", "y", "--prior", "odd.txt", "--no-figures", "--out", "run"
    assert "--prior-columns effect_allele=COLUMN, or give --prior-use variables" in command(*words, fails=True)
    assert "with alleles swapped" in command(*words, "--prior-columns", "effect_allele=minor", "p_value=")


def test_limmas_log_odds_are_not_effects(prior_of):
    prior = prior_of("gene logFC AveExpr t P.Value adj.P.Val B", "TP53 -1.5 5 -9 1e-9 1e-6 12.1")
    assert (prior.names, prior.has_effects) == (["TP53"], False)


def test_rvtests(prior_of):
    prior = prior_of("CHROM POS REF ALT AF HWE_PVALUE U_STAT ALT_EFFSIZE PVALUE", "1 100 G A 0.1 0.5 5 0.2 1e-9")
    assert prior.table[VARIANT].rows() == [("1:100", "1", 100, "A", "G", 0.2)]


def test_a_list_in_which_a_name_has_a_space(prior_of):
    assert prior_of("age", "body mass", "sex").names == ["age", "body mass", "sex"]
