"""Measures how much each article is being read, from page views. A click does not count, since we caused it."""

import numpy as np

from recommender.runtime.clock import DAY

LATELY, NOW = 2 * DAY, 3600  # half-lives in seconds
_PRIOR_VIEWS, _PRIOR_RISE = 1.0, 3.0


def trends(article: np.ndarray, viewed_at: np.ndarray, born: np.ndarray, now: float) -> np.ndarray:
    """Return two logs of a ratio for each article, as (articles, 2). Both are 0 without evidence.

    The first compares its rate of views with the average article's, and the second its last hour with its own rate.
    `article` and `viewed_at` describe views, and `born` says when each article came out. Old views are
    little evidence.
    """
    if not len(article):
        return np.zeros((len(born), 2), np.float32)
    born, viewed_at = born.copy(), np.minimum(viewed_at, now)
    np.minimum.at(born, article, viewed_at)  # an imported history can be older than the catalogue
    born = np.maximum(born, viewed_at.min() - NOW)

    def against(expected: np.ndarray, half_life: float, prior: float) -> np.ndarray:
        views = np.bincount(article, 0.5 ** ((now - viewed_at) / half_life), len(born))
        due = expected * (1 - 0.5 ** ((np.maximum(now - born, 0) + 60) / half_life))
        return (views + prior) / (due * views.sum() / due.sum() + prior)

    lately = against(np.ones(len(born)), LATELY, _PRIOR_VIEWS)
    return np.log(np.column_stack([lately, against(lately, NOW, _PRIOR_RISE)])).astype(np.float32)
