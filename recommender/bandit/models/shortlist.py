"""Finds the articles of a large pool that could win for someone."""

from collections.abc import Callable

import numpy as np

from recommender.bandit.features.space import CONSTANT, FIRST_VISITOR
from recommender.bandit.models import design
from recommender.bandit.models.effects import Effects

SHORTLIST = 1024
_SEGMENTS = 256  # the busiest visitor features each nominate their favourites
_PER_DRAW = 4


def shortlist(
    effects: Effects,
    columns: np.ndarray,
    deviations: Callable[[], np.ndarray],
    worth: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return the columns that are worth ranking.

    They are the winners of some draw for the average visitor, each segment's favourites, and then the best on average.

    `deviations` gives (draws, columns) utilities around the mean; `worth` ranks utilities, given the articles' values.
    """
    if len(columns) <= SHORTLIST or effects.pool.ranked_whole:
        return columns
    posterior, values = effects.posterior, effects.pool.values[columns]
    traffic = np.bincount(design.split(posterior.pairs)[0], posterior.activity, FIRST_VISITOR)
    segments = FIRST_VISITOR + np.argsort(-traffic[FIRST_VISITOR:], kind="stable")[:_SEGMENTS]
    shares = dict(zip(segments.tolist(), np.minimum(traffic[segments] / max(traffic[CONSTANT], 1e-9), 1), strict=True))

    part = slice(None) if len(columns) == len(effects.pool) else columns  # a slice copies nothing
    average = effects.base[part].copy()
    for feature, share in shares.items():
        average += np.float32(share) * effects.table(feature)[part]
    chosen = np.zeros(len(columns), bool)
    chosen[_best(worth(average + deviations(), values), _PER_DRAW)] = True
    for feature, share in shares.items():
        own_view = average + np.float32(1 - share) * effects.table(feature)[part]
        chosen[_best(worth(own_view, values), 2 + int(32 * share))] = True
    chosen[_best(np.where(chosen, np.inf, worth(average, values)), SHORTLIST)] = True
    return columns[chosen]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(scores, -count, axis=-1)[..., -count:]
