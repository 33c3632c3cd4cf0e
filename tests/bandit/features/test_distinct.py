import numpy as np
import pytest

from recommender.bandit.features.distinct import distinct


@pytest.mark.parametrize(("size", "values"), [(0, 1), (1, 1), (5, 3), (5000, 40), (5000, 5000)])
@pytest.mark.parametrize(("kind", "bound"), [(np.int64, 2**63), (np.int64, 3000), (np.int32, 2**31)])
def test_distinct_ids_are_those_that_sorting_finds(size, values, kind, bound):
    rng = np.random.default_rng(0)
    ids = rng.choice(rng.integers(-bound, bound, values, kind), size)
    for ours, theirs in zip(distinct(ids), np.unique(ids, return_inverse=True), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
