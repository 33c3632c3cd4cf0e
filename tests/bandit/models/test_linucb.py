import copy
import itertools

import numpy as np
import pytest

from recommender.bandit.models.base import Ageing
from recommender.bandit.models.linucb import Ridge, RidgeEstimates, RidgeScorer
from tests.helpers import counts_of, pool_of

USERS = [{"gender": gender, "device": device} for gender, device in itertools.product("fm", "xyz")]


@pytest.mark.parametrize("batches", [1, 4])
def test_bounds_equal_the_papers_formula(batches):
    rng = np.random.default_rng(0)
    rows = [
        (USERS[rng.integers(6)], "abc"[rng.integers(3)], 1, rng.random() < 0.3, rng.integers(1, 3)) for _ in range(40)
    ]
    model = Ridge.empty(ridge=1)
    for batch in range(batches):
        model = model.updated(counts_of(rows[batch::batches], space=copy.deepcopy(model.space)), Ageing(), 0)
    scorer = RidgeScorer(model, pool_of(dict.fromkeys("abcd", {})))  # noqa: RUF024
    estimates = RidgeEstimates(scorer, np.arange(4), alpha=0.7)

    def x(user, position=1):
        return np.array([1, *(value in user.values() for value in "fmxyz"), position == 2], float)

    for column, name in enumerate("abcd"):
        mine = [row for row in rows if row[1] == name]
        a = np.eye(7) + sum(np.outer(x(row[0], row[4]), x(row[0], row[4])) for row in mine)
        theta = np.linalg.solve(a, sum((row[3] * x(row[0], row[4]) for row in mine), np.zeros(7)))
        for user in USERS:
            visitor = model.space.context.encode(user)
            assert (np.array([1, 0.7]) @ estimates(visitor))[column] == pytest.approx(
                x(user) @ theta + 0.7 * np.sqrt(x(user) @ np.linalg.solve(a, x(user))), abs=1e-5
            )
            assert scorer.slate_rates(visitor, [column] * 2)[1] == pytest.approx(
                np.clip(x(user, 2) @ theta, 0, 1), abs=1e-5
            )
