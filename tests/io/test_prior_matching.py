import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetreg import InputError


def panel(*rows):
    return pl.DataFrame(rows, ["chromosome", "id", "position", "allele1", "allele2"], orient="row")


PANEL = panel(("1", "rs1", 100, "A", "G"), ("1", "rs2", 200, "C", "T"), ("X", "rs3", 300, "G", "T"))


def test_every_outcome_is_counted(prior_of):
    variants = panel(
        ("chr1", "same", 1, "A", "G"),
        ("chr1", "swapped", 2, "a", "g"),
        ("chr1", "flipped", 3, "A", "G"),
        ("chr1", "ambiguous", 4, "A", "T"),
        ("chr1", "third", 5, "A", "G"),
        ("23", ".", 6, "AT", "A"),
        ("chr1", "twice", 7, "A", "C"),
        ("chr1", "twice", 7, "A", "G"),
        ("chr1", "unsized", 8, "A", "G"),
    )
    prior = prior_of(
        "SNP CHR BP A1 A2 BETA",
        *("same 1 1 A G 1", "swapped 1 2 G A 2", "flipped 1 3 C T 3", "ambiguous 1 4 A T 4", "third 1 5 A C 5"),
        *("indel X 6 AT A 6", "twice 1 7 A G 7", "unsized 1 8 A G NA", "alias 1 1 A G 9", "gone 2 1 A G 10"),
    )
    match = prior.match(variants, signed=True)
    assert dict(zip(match.columns.tolist(), match.effects, strict=True)) == {0: 1, 1: -2, 2: -3, 5: 6, 7: 7}
    assert match.counts == {
        "matched by id": 4,
        "matched by position": 1,
        "with alleles swapped": 2,
        "on the other strand": 1,
        "not in the data": 1,
        "with other alleles": 1,
        "strand-ambiguous": 1,
        "without an effect": 1,
        "matching a column twice": 1,
    }
    assert prior.match(variants, signed=False).columns.tolist() == [0, 1, 2, 3, 4, 5, 7, 8]


def test_another_build_is_named_and_its_positions_ignored(prior_of):
    match = prior_of("SNP CHR BP", "rs1 1 150", "rs2 1 250", "rs9 X 300").match(PANEL, signed=False)
    assert match.columns.tolist() == [0, 1]
    assert "another genome build" in match.describe()


def test_a_small_share_is_ordinary_unless_it_is_chance(prior_of):
    rng = np.random.default_rng(0)
    chip = panel(*(("1", f"v{at}", int(at), "A", "G") for at in rng.choice(10**6, 5000, replace=False) + 1))
    unrelated = [f"1 {at}" for at in rng.integers(1, 10**6, 2000)]
    with pytest.raises(InputError, match=r"by chance.*another genome build"):
        prior_of("CHR BP", *unrelated).match(chip, signed=False)
    shared = [f"1 {at}" for at in chip["position"][:100]]
    assert set(range(100)) <= set(prior_of("CHR BP", *unrelated, *shared).match(chip, signed=False).columns)


def test_a_prior_that_matches_nothing_or_with_wrong_alleles(prior_of):
    with pytest.raises(InputError, match=r"2 not in the data.*'FTO', 'MC4R' and the data 'rs1'"):
        prior_of("FTO", "MC4R").match(PANEL, signed=False)
    coded = panel(("1", "rs0", 1, "A", "G"), *(("1", f"rs{n}", n, "1", "2") for n in range(1, 9)))
    with pytest.raises(InputError, match=r"8 with other alleles.*use='variables'"):
        prior_of("SNP A1 A2 b", *(f"rs{n} A G 1" for n in range(9))).match(coded, signed=True)


@given(
    st.lists(st.tuples(st.sampled_from(["AG", "AC", "TG", "CT", "GA"]), *[st.booleans()] * 4), min_size=1, max_size=8)
)
def test_effects_do_not_depend_on_how_a_variant_is_spelled(prior_of, forms):
    lines = ["ID,CHR,POS,EA,NEA,BETA"]
    for number, (alleles, swap, flip, lower, rename) in enumerate(forms, 1):
        alleles = alleles.translate(str.maketrans("ACGT", "TGCA" if flip else "ACGT"))[:: -1 if swap else 1]
        cells = f"{'new' * rename}rs{number},chr2,{number},{','.join(alleles)},{-number if swap else number}"
        lines.append(cells.lower() if lower else cells)
    variants = panel(*(("2", f"rs{number}", number, *form[0]) for number, form in enumerate(forms, 1)))
    match = prior_of(*lines).match(variants.reverse(), signed=True)
    assert match.effects.tolist() == list(range(1, len(forms) + 1))
    assert match.columns.tolist() == list(range(len(forms)))[::-1]


def test_any_of_several_ids_matches_on_either_side(prior_of):
    prior = prior_of("rsids|pval", "rs9,rs1|1e-9", "rs2|1e-8")
    assert prior.names == ["rs9", "rs2"]
    assert prior.match(["rs2", "x", "rs1"], signed=False).columns.tolist() == [2, 0]
    variants = panel(("1", "rs7;rs2", 1, "A", "G"), ("1", "rs1:5:A:G", 5, "A", "G"))
    assert prior.match(variants, signed=False).columns.tolist() == [1, 0]


def test_chromosome_codes_follow_the_format_and_the_species(prior_of):
    variants = panel(("X", ".", 5, "A", "G"), ("MT", ".", 5, "A", "G"))
    assert prior_of("CHR BP", "25 5").match(variants, signed=False).columns.tolist() == [0]
    assert prior_of("chromosome base_pair_location", "25 5").match(variants, signed=False).columns.tolist() == [1]
    cattle = panel(*((name, ".", 5, "A", "G") for name in ("X", "23", "25", "29")))
    assert prior_of("CHR BP", "25 5").match(cattle, signed=False).columns.tolist() == [2]


def test_an_insertion_is_not_taken_for_the_deletion_beside_it(prior_of):
    variants = panel(("1", ".", 5, "A", "AT"), ("1", ".", 5, "AT", "A"), ("1", "rs1", 9, "0", "G"))
    match = prior_of("CHR BP A1 A2 b", "1 5 AT A 1", "1 9 G A 2").match(variants, signed=True)
    assert (match.columns.tolist(), match.effects.tolist()) == ([1, 2], [1, -2])
