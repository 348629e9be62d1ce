import gzip
import math
import pickle

import numpy as np
import polars as pl
import pytest

from hetreg import InputError, read_prior


def panel(*rows):
    return pl.DataFrame(rows, ["chromosome", "id", "position", "allele1", "allele2"], orient="row")


PANEL = panel(("1", "rs1", 100, "A", "G"), ("1", "rs2", 200, "C", "T"), ("X", "rs3", 300, "G", "T"))
RATIO, INVERSE = math.exp(0.5), math.exp(-0.25)

HTP = "Name|Chr|Pos|Ref|Alt|Trait|Cohort|Model|Effect|LCI_Effect|UCI_Effect|Pval|Num_Controls|Info"
VCF = "#CHROM|POS|ID|REF|ALT|QUAL|FILTER|INFO"
SITE = "riskAllele|pValue|pValueAnnotation|orValue|beta|ci|traitName|efoTraits|accessionId|locations|pubmedId"

# Each says that rs2's T raises the trait by 0.5 and rs1's A lowers it by 0.25, and that rs3 does nothing.
FORMATS = {
    "plink2 linear": [
        "#CHROM|POS|ID|REF|ALT|PROVISIONAL_REF?|A1|OMITTED|TEST|OBS_CT|BETA|SE|T_STAT|P|ERRCODE",
        "1|100|rs1|A|G|Y|A|G|ADD|9|-0.25|1|1|1e-9|.",
        "1|100|rs1|A|G|Y|A|G|age|9|7|1|1|1e-90|.",
        "1|200|rs2|C|T|Y|T|C|ADD|9|0.5|1|1|1e-20|.",
        "X|300|rs3|G|T|Y|T|G|ADD|9|NA|NA|NA|NA|CONST_OMITTED_ALLELE",
        "X|300|rs3|G|T|Y|T|G|age|9|7|1|1|1e-90|.",
    ],
    "plink2 logistic, log10": [
        "#CHROM|POS|ID|REF|ALT|A1|FIRTH?|TEST|OR|LOG(OR)_SE|Z_STAT|LOG10_P",
        f"1|100|rs1|A|G|A|N|ADD|{INVERSE}|1|1|9",
        f"1|200|rs2|C|T|T|N|ADD|{RATIO}|1|1|20",
        "X|300|rs3|G|T|T|N|ADD|1.1|1|1|0.3",
    ],
    "plink1 assoc": [
        " CHR   SNP    BP  A1   F_A   F_U  A2  CHISQ      P   OR ",
        f"   1   rs1   100   A   0.1   0.2   G     30   1e-9   {INVERSE} ",
        f"   1   rs2   200   T   0.1   0.2   C     90  1e-20   {RATIO} ",
        "  23   rs3   300   T     0     0   G     NA     NA   NA ",
    ],
    "plink1 linear": [
        " CHR  SNP   BP  A1  TEST  NMISS   BETA  STAT      P",
        "   1  rs1  100   A   ADD      9  -0.25     1   1e-9",
        "   1  rs2  200   T   ADD      9    0.5     1  1e-20",
        "   1  rs2  200   T  COV1      9      3     1  1e-30",
    ],
    "gwas-ssf": [
        "chromosome|base_pair_location|effect_allele|other_allele|beta|odds_ratio|neg_log_10_p_value|variant_id|rsid",
        "1|100|A|G|-0.25|NA|9|1_100_G_A|#NA",
        "1|200|T|C|0.5|NA|20|1_200_C_T|rs2",
    ],
    "harmonised": [
        "hm_rsid|hm_chrom|hm_pos|hm_other_allele|hm_effect_allele|hm_beta|effect_allele|other_allele|beta|p_value",
        "rs1|1|100|A|G|0.25|A|G|-0.25|1e-9",
        "rs2|1|200|C|T|0.5|C|T|-0.5|1e-20",
    ],
    "metal": ["MarkerName|Allele1|Allele2|Effect|P-value", "chr1:100|a|g|-0.25|1e-9", "1:200:C:T|t|c|0.5|1e-20"],
    "regenie": [
        "CHROM GENPOS ID ALLELE0 ALLELE1 TEST BETA LOG10P EXTRA",
        "1 100 rs1 G A ADD -0.25 9 NA",
        "1 200 rs2 C T ADD 0.5 20 NA",
    ],
    "saige": [
        "CHR|POS|MarkerID|Allele1|Allele2|AF_Allele2|BETA|p.value|p.value.NA",
        "chr1|100|a|G|A|0.1|-0.25|1e-9|1",
        "chr1|200|b|C|T|0.1|0.5|1e-20|1",
    ],
    "bolt-lmm": [
        "SNP|CHR|BP|GENPOS|ALLELE1|ALLELE0|BETA|P_BOLT_LMM_INF|P_BOLT_LMM",
        "rs1|1|100|0.1|A|G|-0.25|0.5|1e-9",
        "rs2|1|200|0.2|T|C|0.5|0.5|1e-20",
    ],
    "gemma": ["chr|rs|ps|allele1|allele0|beta|p_wald", "1|rs1|100|A|G|-0.25|1e-9", "1|rs2|200|T|C|0.5|1e-20"],
    "finngen": ["#chrom|pos|ref|alt|rsids|pval|beta|sebeta", "1|100|G|A|rs1|1e-9|-0.25|1", "1|200|C|T||1e-20|0.5|1"],
    "finngen, lists of ids": [
        "#chrom|pos|ref|alt|rsids|pval|mlogp|beta|sebeta|af_alt",
        "1|1100|G|A|rs99,rs1|1e-9|9|-0.25|1|0.1",
        "1|1200|C|T|rs2|1e-20|20|0.5|1|0.1",
    ],
    "finngen meta-analysis": [
        "#CHR|POS|REF|ALT|SNP|all_inv_var_meta_beta|all_inv_var_meta_sebeta|all_inv_var_meta_p|all_inv_var_meta_mlogp"
        "|all_inv_var_het_p",
        "1|100|G|A|1:100:G:A|-0.25|1|1e-9|9|0.5",
        "1|200|C|T|1:200:C:T|0.5|1|1e-20|20|0.5",
    ],
    "pan-ukb": [
        "chr|pos|ref|alt|af_EUR|beta_EUR|se_EUR|neglog10_pval_EUR|low_confidence_EUR",
        "1|100|G|A|0.3|-0.25|1|9|false",
        "1|200|C|T|0.3|0.5|1|20|false",
        "X|300|G|T|0.3|0.1|1|0.04|false",
    ],
    "bgenie": [
        "chr rsid pos a_0 a_1 af info bmi_beta bmi_se bmi_t bmi-log10p",
        "1 rs1 100 G A 0.3 1 -0.25 1 -6 9",
        "1 rs2 200 C T 0.3 1 0.5 1 9 20",
    ],
    "neale lab": [
        "variant|minor_allele|minor_AF|low_confidence_variant|AC|ytx|beta|se|tstat|pval",
        "1:100:G:A|G|0.3|false|3|2|-0.25|1|-6|1e-9",
        "1:200:C:T|T|0.3|false|3|2|0.5|1|9|1e-20",
    ],
    "gtex": [
        "gene_id|variant_id|pval_nominal|slope|slope_se",
        "ENSG1|chr1_100_G_A_b38|1e-9|-0.25|1",
        "ENSG1|chr1_200_C_T_b38|1e-20|0.5|1",
    ],
    "snptest": [
        "rsid chromosome position alleleA alleleB frequentist_add_pvalue frequentist_add_beta_1 frequentist_add_se_1",
        "rs1 01 100 G A 1e-9 -0.25 1",
        "rs2 01 200 C T 1e-20 0.5 1",
    ],
    "build attached": [
        "CHR_hg19|POS_b37|Tested_Allele|Other_Allele|Freq_Tested_Allele|OR_EUR|OR_95L|OR_95U|PVALUEEUR",
        f"1|100|A|G|0.3|{INVERSE}|1|1|1e-9",
        f"1|200|T|C|0.3|{RATIO}|1|1|1e-20",
    ],
    "place in a column of its own": [
        "rsid|Chr:Position|EA/OA|beta_BP|P_BP",
        "new1|1:100|A/G|-0.25|1 x 10-9",
        "new2|1:200|T/C|0.5|1×10−20",
    ],
    "metal, log p": [
        "MarkerName|Allele1|Allele2|Effect|StdErr|log(P)|HetPVal",
        "rs1|a|g|-0.25|1|-9|0.5",
        "rs2|t|c|0.5|1|-20|0.5",
    ],
    "natural logarithms": [
        "SNP A1 A2 b ln_p",
        f"rs1 A G -0.25 {math.log(1e-9)}",
        f"rs2 T C 0.5 {math.log(1e-20)}",
        "rs3 T G 1 -9",
    ],
    "regenie, conditional": [
        "CHROM GENPOS ID ALLELE0 ALLELE1 TEST BETA LOG10P",
        "1 100 rs1 G A ADD-CONDTL -0.25 9",
        "1 100 rs1 G A ADD-INT_SNP 3 40",
        "1 200 rs2 C T ADD-CONDTL 0.5 20",
    ],
    "regenie --htp, quantitative": [
        HTP,
        "rs1|1|100|G|A|y|c|ADD-WGR-LR|-0.25|0|0|1e-9|NA|REGENIE_SE=1",
        "rs2|1|200|C|T|y|c|ADD-WGR-LR|0.5|0|0|1e-20|NA|REGENIE_SE=1",
    ],
    "regenie --htp, firth": [
        HTP,
        f"rs1|1|100|G|A|y|c|ADD-WGR-FIRTH|{INVERSE}|0|0|1e-9|9|REGENIE_SE=1",
        f"rs2|1|200|C|T|y|c|ADD-WGR-FIRTH|{RATIO}|0|0|1e-20|9|REGENIE_SE=1",
    ],
    "regenie --htp, saddlepoint": [
        HTP,
        "1:100:G:A|1|100|G|A|y|c|ADD-WGR-SPA|0.9|0|0|1e-9|9|REGENIE_BETA=-0.25;REGENIE_SE=1",
        "1:200:C:T|1|200|C|T|y|c|ADD-WGR-SPA|1.4|0|0|1e-20|9|REGENIE_BETA=0.5;REGENIE_SE=1",
    ],
    "gwas-vcf": [
        "##fileformat=VCFv4.2",
        '##FORMAT=<ID=ES,Number=A,Type=Float,Description="Effect size, of ALT">',
        f"{VCF}|FORMAT|ieu-a-2",
        "1|100|rs1|G|A|.|PASS|AF=0.3|ES:SE:LP:AF:ID|-0.25:1:9:0.3:rs1",
        "1|200|.|C|T|.|PASS|.|ES:LP:ID|0.5:20:rs2",
        "X|300|rs3|G|T|.|PASS|.|ES:SE:LP|0.5:20:0.1",
    ],
    "vcf with results in info": [
        VCF,
        "1|100|rs1|G|A|.|.|BETA=-0.25;P=1e-9",
        "1|200|rs2|C|T|.|.|HWP=1;P=1e-20;BETA=0.5",
    ],
    "catalogue's table": [
        SITE,
        "rs1-A|1E-9|-|-|0.25 kg/m2 decrease|[0.2-0.3]|BMI|bmi|GCST1|1:100|1",
        "new2-T|1E-20|(women)|-|0.5 kg/m2 increase|-|BMI|bmi|GCST1|1:200|1",
    ],
    "catalogue's table, odds": [
        SITE,
        f"rs1-G|1E-9|-|{1 / INVERSE}|-|[1.2-1.3]|Obesity|obesity|GCST1|1:100|1",
        f"rs2-T|1E-20|-|{RATIO}|-|-|Obesity|obesity|GCST1|1:200|1",
    ],
    "decimal commas": ["SNP;A1;A2;b;p", "RS1;A;G;-0,25;1,0E-09", "rs2;T;C;0,5;<1E-20", "rs3;T;G;0,1;0,5"],
    "catalogue": [
        "PUBMEDID|DISEASE/TRAIT|CHR_ID|CHR_POS|STRONGEST SNP-RISK ALLELE|SNPS|P-VALUE|OR or BETA|95% CI (TEXT)",
        "1|BMI|1|100|rs1-A|rs1|1E-9|.25|[0.2-0.3] kg/m2 decrease",
        "1|BMI|1|200|rs2-T|rs2|1E-20|0.5|[NR] kg/m2 increase",
        "2|BMI|||NR|NR|NS|NR|NR",
    ],
}


@pytest.mark.parametrize("name", FORMATS)
def test_association_formats_agree(prior_of, name):
    match = prior_of(*FORMATS[name]).match(PANEL, signed=True)
    assert match.columns.tolist() == [1, 0]
    np.testing.assert_allclose(match.effects, [-0.5, -0.25])
    np.testing.assert_allclose(match.p_values, [1e-20, 1e-9])
    assert match.counts["with alleles swapped"] >= 1


def test_compressed_and_parquet_priors_and_pickling(prior_of, tmp_path):
    expected = prior_of(*FORMATS["plink2 linear"]).table
    (tmp_path / "p").write_bytes(gzip.compress("\r\n".join(FORMATS["plink2 linear"]).replace("|", "\t").encode()))
    pl.read_csv(tmp_path / "p", separator="\t", null_values="NA").write_parquet(tmp_path / "q")
    assert read_prior(tmp_path / "q").table.equals(expected)
    assert pickle.loads(pickle.dumps(read_prior(tmp_path / "p"))).table.equals(expected)


@pytest.mark.parametrize(
    "lines",
    [
        ["rs1", "rs2"],
        ["SNP", "rs1", "", " rs2 ", "rs1"],
        ["# from a review", "rs1", "rs2"],
        ["rs1, rs2"],
        ["rs1|FTO", "rs2|MC4R"],
        ["gene,rsid", "FTO,rs1", "MC4R,rs2"],
    ],
)
def test_lists(prior_of, lines):
    prior = prior_of(*lines)
    match = prior.match(PANEL, signed=True)
    assert (prior.names, prior.has_effects) == (["rs1", "rs2"], False)
    assert (match.columns.tolist(), match.effects, match.p_values) == ([0, 1], None, None)


@pytest.mark.parametrize("names", [["TP53"], ["body mass", "age", "^a$"], ["007", "1e5", "12"]])
def test_listed_names_keep_their_spelling(prior_of, names):
    assert prior_of(*names).names == names


def test_effects_on_named_columns(prior_of):
    prior = prior_of("term,estimate", "age,0.5", "tp53,-1", "gone,2")
    match = prior.match(["TP53", "x", "age"], signed=True)
    assert (match.columns.tolist(), match.effects.tolist()) == ([2, 0], [0.5, -1])
    assert match.describe() == "Found 2 of the prior's 3 variables (2 matched by id); left out 1 not in the data."
    assert prior.match(["age"], signed=False).effects is None


def test_score_file_without_a_header_on_exported_dosages(prior_of):
    match = prior_of("rs1 A 0.1", "rs2 T 0.2").match(["rs2_C(/T)", "rs1_A"], signed=True)
    assert (match.columns.tolist(), match.effects.tolist()) == ([1, 0], [0.1, -0.2])


def test_signs_are_not_taken_on_trust_unless_asked(prior_of):
    match = prior_of("SNP beta", "rs1 0.5").match(PANEL, signed=True)
    assert match.effects is None
    assert "counted allele" in match.describe()
    assert prior_of("SNP A1 beta", "rs1 A 0.5").match(["rs1"], signed=True).effects is None
    assert prior_of("SNP beta", "rs1 0.5", use="effects").match(PANEL, signed=True).effects.tolist() == [0.5]


def test_literature_counts_are_not_effects(prior_of):
    lines = "gene,publications", "FTO,40", "MC4R,3", "X,1", "Y,0"
    assert prior_of(*lines).names == ["FTO", "MC4R", "X"]
    assert prior_of(*lines, min_count=3).names == ["FTO", "MC4R"]
    assert not prior_of(*lines).has_effects


def test_thresholds_and_tiny_p_values(prior_of):
    lines = "SNP P", "a 5e-8", "b 3e-400", "c 2.5e-1000", "d 4.9e-8", "e 1"
    assert prior_of(*lines).names == ["c", "b", "d"]
    assert prior_of(*lines).table["neg_log10_p"][0] == pytest.approx(1000 - math.log10(2.5))
    assert prior_of(*lines, p_threshold=1).names == ["c", "b", "d", "a", "e"]
    from_z = prior_of("SNP Z", "a 5.4", "b -6", "c 50").table
    assert from_z["id"].to_list() == ["c", "b"]
    assert from_z["p_value"][1] == pytest.approx(1.973175e-9, rel=1e-6)


def test_choice_of_columns_and_traits(prior_of):
    lines = "SNP beta_men beta_women p_men p_women", "a 1 2 1e-9 0.5", "b 3 4 0.5 1e-9"
    assert prior_of(*lines, effect="beta_women", p_value="p_women").table["id", "effect"].rows() == [("b", 4)]
    assert prior_of("SNP trait beta", "a BMI 1", "a HDL 2", trait="hdl").table["effect"].to_list() == [2]


PGS = "###PGS CATALOG SCORING FILE - see there", "#format_version=2.0", "#trait_reported=Breast cancer, early"


def test_scoring_file_prefers_harmonised_positions_and_its_weights(prior_of):
    header = (
        "chr_name|chr_position|effect_allele|effect_weight|OR|is_dominant|hm_rsID|hm_chr|hm_pos|hm_inferOtherAllele"
    )
    prior = prior_of(*PGS, header, "1|7|G|0.2|1.2|False||1|100|A", "23|8|G|-0.1|0.9|False||X|300|A/T")
    match = prior.match(PANEL, signed=True)
    assert (prior.names, match.columns.tolist(), match.effects.tolist()) == (["1:100", "X:300"], [0, 2], [-0.2, -0.1])


@pytest.mark.parametrize(
    ("weights", "effects"), [((2, 0.5, 1), np.log([2, 0.5, 1])), ((0.1, 0.2, 0.3), (0.1, 0.2, 0.3))]
)
def test_scoring_file_of_odds_ratios(prior_of, weights, effects):
    rows = (f"rs{number}|A|{weight}" for number, weight in enumerate(weights))
    prior = prior_of(*PGS, "#weight_type=OR", "rsID|effect_allele|effect_weight", *rows)
    np.testing.assert_allclose(prior.table["effect"], effects)


CATALOGUE = [
    *FORMATS["catalogue"],
    "3|Obesity|1|100|rs1-G|rs1|1E-12|1.5|[1.4-1.6] ",
    "3|Obesity|1|5|rs5-?|rs5|1E-11|1.2|[1.1-1.3]",
    "4|Height|2;2|7;8|rs7-A; rs8-C|rs7; rs8|1E-10||",
    "4|Height|2 x 3|9 x 10|rs9-? x rs10-?|rs9 x rs10|2E-10||",
]


def test_catalogue_of_several_studies(prior_of):
    prior = prior_of(*CATALOGUE)
    assert (prior.names, prior.has_effects) == (["rs2", "rs1", "rs5", "rs7", "rs8", "rs9", "rs10"], False)
    assert prior_of(*CATALOGUE, min_count=2).names == ["rs1"]
    assert prior_of(*CATALOGUE, trait="obesity").table["effect"].to_list() == [math.log(1.5), None]
    assert prior_of(*CATALOGUE, study=1).table["effect"].to_list() == [0.5, -0.25]


NOT_ADDITIVE = [
    (["rsID|effect_allele|effect_weight|is_dominant", "rs1|A|1|TRUE"], "dominant weights in 1 row"),
    (["rsID|effect_allele|effect_weight|is_recessive", "rs1|A|1|True"], "recessive weights"),
    (["rsID|effect_allele|dosage_0_weight|dosage_1_weight|dosage_2_weight", "rs1|A|0|1|3"], "per-dosage weights"),
    (["ID|A1|TEST|BETA|P", "rs1|A|DOM|1|1e-9"], "'DOM', which is not additive"),
    (["SNP|A1|BETA|OR", "rs1|A|1|2"], "effect columns 'BETA', 'OR'; choose one with effect="),
    (["SNP|score", "rs1|3"], "'score' may hold effects, p-values or counts"),
]


@pytest.mark.parametrize(("lines", "message"), NOT_ADDITIVE)
def test_unusable_effects_name_the_choice(prior_of, lines, message):
    with pytest.raises(InputError, match=f"{message}.*use='variables'"):
        prior_of(*lines)
    assert prior_of(*lines, use="variables").names == ["rs1"]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["SNP P", "rs1 0.5"], {}, "no row has a p-value below 5e-08"),
        (["SNP P", "rs1 12"], {}, "'12' for 'rs1', which is not a p-value"),
        (["SNP BETA", "rs1 1", "rs2 big", "rs3 2"], {}, "'big' for 'rs2', which is not a number"),
        (["SNP BETA", "rs1 inf", "rs2 1"], {}, "not finite"),
        (["SNP OR", "rs1 -1"], {}, "not a ratio above zero"),
        (["SNP BETA", "rs1 1", "rs1 2"], {}, "'rs1' has several rows with different effects"),
        (["SNP p_men p_women", "rs1 1 1"], {}, "p_value="),
        (["SNP trait beta", "a BMI 1", "b HDL 2"], {}, "choose one with trait="),
        (["SNP"], {}, "no variable is left"),
        (["rs1"], {"use": "effects"}, "needs a column of effects"),
        (["rs1"], {"min_count": 2}, "needs a column of counts"),
        (["rs1"], {"clump": 2}, "clump must be"),
        (["SNP b", "rs1 1"], {"effect": "beta"}, "no column 'beta'"),
        (CATALOGUE, {"use": "effects"}, "different scales"),
        (CATALOGUE, {"trait": "HDL"}, "there are 'BMI', 'Obesity', 'Height'"),
    ],
)
def test_faults_are_named(prior_of, lines, options, message):
    with pytest.raises(InputError, match=message):
        prior_of(*lines, **options)


def test_columns_and_markers_that_only_look_familiar(prior_of):
    assert not prior_of("MarkerName Allele1 Allele2 Weight Zscore P-value", "rs1 a g 9000 7 1e-9").has_effects
    assert prior_of("gene,test,p", "FTO,Wald,1e-9").names == ["FTO"]
    assert prior_of("rsid;chr;pos", "#NA;1;1.234.567", "#NA;1;2,000").names == ["1:1234567", "1:2000"]
