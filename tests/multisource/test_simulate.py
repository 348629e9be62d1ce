"""The paper's designs are what they say."""

import numpy as np
import pytest

from hetreg import InputError
from hetreg.simulate.multisource import NOISES, cohort_study, influence_study


def noise_of(study):
    table = study.table
    specific = table[study.specific].to_numpy() * study.specific_effects[table["source"].rank("dense").to_numpy() - 1]
    return (
        table["y"].to_numpy()
        - table[:, : len(study.shared_effects)].to_numpy() @ study.shared_effects
        - specific.sum(1)
    )


@pytest.mark.parametrize(
    ("noise", "upper_decile"),
    [("normal", 1.282), ("skewed", 1.283), ("trimodal", 1.659), ("laplace", 1.609), ("t2", 1.886)],
)
def test_noises_have_median_zero_and_their_own_tails(noise, upper_decile):
    draws = NOISES[noise](np.random.default_rng(0), 400_000)
    assert np.quantile(draws, [0.5, 0.9]) == pytest.approx([0, upper_decile], abs=0.02)


@pytest.mark.parametrize(("spread", "column"), [("equation22", "x1"), ("equation23", "x19"), ("growing", "x0")])
def test_the_noise_is_scaled_by_its_column(spread, column):
    plain, scaled = (cohort_study(sources=12, rows=5, features=20, spread=kind) for kind in ("constant", spread))
    np.testing.assert_allclose(noise_of(scaled), noise_of(plain) * (1 + scaled.table[column].to_numpy()), atol=1e-12)
    assert scaled.table["x0"][:5].min() >= 0.5


def test_the_influence_cases_move_their_rows():
    clean = cohort_study(sources=2, features=500, noise="trimodal", spread="equation23").table["y"]
    for case, expected in {1: [0, 5, 5, 5], 2: [0, 5, -5, 5], 3: [0.2, 5.2, 5.2, 5.2], 4: [0.2, 5.2, 5.2, 0]}.items():
        assert (influence_study(case).table["y"] - clean)[[0, 24, 74, 149]].to_list() == pytest.approx(expected)
    with pytest.raises(InputError, match="case must be"):
        influence_study(5)
