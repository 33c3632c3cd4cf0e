import numpy as np
import pytest

from recommender.bandit.models import scatter

EXPECTED, KNOWN = np.linspace(40, 120, 12), np.full(12, 500.0)


@pytest.mark.parametrize("level", [0.3, 1, 3])
def test_both_measures_tell_articles_that_move_apart_from_ones_that_move_alike(level):
    rng = np.random.default_rng(0)
    alike, apart = (rng.poisson(level * EXPECTED * factors) for factors in (1, np.tile([0.3, 1.7], 6)))
    assert scatter.log_ratio(alike, EXPECTED) < -3
    assert scatter.standard_errors(alike, EXPECTED, KNOWN) < 1
    assert scatter.log_ratio(apart, EXPECTED) > 3
    assert scatter.standard_errors(apart, EXPECTED, KNOWN) > 3
