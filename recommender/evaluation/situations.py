"""Situations are requests that look the same to a policy. This module chooses those that are worth scoring.

Visitors who differ only in features of little effect form a *family*, and get much the same slates. A few of them are
scored, and their mean is a guess for all. A sample of situations then corrects the guesses, each by its error over its
chance of being sampled. That is survey sampling's difference estimator, which is unbiased however bad the guesses are.
"""

from bisect import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.space import Visitor
from recommender.bandit.features.vocabulary import indicator_matrix

FEWEST_TO_GUESS = 1000  # situations in families; fewer are all scored
PILOTS = 6  # situations that are scored to make a family's guess
PILOT_SHARE = 0.07  # of the situations
ADDED_VARIANCE = 0.04  # that the sample may add to an estimate's, which widens an interval by 2%
LEAST_CHANCE = 1 / 16
_UNSEEN = 0.3  # of the pilots' mean disagreement, which is allowed for even where they all agree


class Situations(NamedTuple):
    """Each situation has one table of propensities, which is read for a run of `rows`."""

    rows: np.ndarray
    copies: np.ndarray  # (rows,) impressions that each stands for
    cluster: np.ndarray  # (rows,)
    starts: np.ndarray  # (situations,) of the runs
    sizes: np.ndarray  # (situations,) of the runs
    setting: np.ndarray  # (situations,) equal where only the visitors differ
    visitors: list[tuple[Visitor, Visitor]]  # to the policy's model and to the judge

    def take(self, which: np.ndarray) -> "Situations":
        """Return some of the situations, over the same `rows`."""
        visitors = [self.visitors[one] for one in which.tolist()]
        return self._replace(
            starts=self.starts[which], sizes=self.sizes[which], setting=self.setting[which], visitors=visitors
        )

    def places(self) -> np.ndarray:
        """Return the indices of `rows` that the runs cover, one run after another."""
        return np.repeat(self.starts - _starts(self.sizes), self.sizes) + np.arange(self.sizes.sum())

    def sorted_by(self, labels: np.ndarray) -> "Situations":
        """Return the situations, and their rows too, in order of some (situations,) labels."""
        ordered = self.take(np.argsort(labels, kind="stable"))
        rows, copies, cluster = (one[ordered.places()] for one in self[:3])
        return ordered._replace(rows=rows, copies=copies, cluster=cluster, starts=_starts(ordered.sizes))


def families(situations: Situations, influence: Callable[[int], float]) -> np.ndarray | None:
    """Return a (situations,) label of each one's family, in order of setting, or None if guessing would save little.

    Families are told apart by as many of the judge's most influential features as leave few situations to be pilots.
    """
    fewest = _pilot_count(situations.setting)
    if (spared := len(situations.setting) - fewest) < FEWEST_TO_GUESS:
        return None
    visitors = [judged for _, judged in situations.visitors]
    features = sorted(set().union(*visitors), key=lambda feature: (-influence(feature), feature))
    matrix = indicator_matrix(visitors, max(features, default=0) + 1)
    marks = np.random.default_rng(0).random(len(features))

    def labels(count: int) -> np.ndarray:
        kept = np.zeros(matrix.shape[1])
        kept[features[:count]] = marks[:count]
        return np.unique(situations.setting + 1j * (matrix @ kept), return_inverse=True)[1]

    most = fewest + PILOT_SHARE * spared
    return labels(bisect(range(1, len(features) + 1), most, key=lambda count: _pilot_count(labels(count))))


def pilots(situations: Situations, family: np.ndarray, rng: np.random.Generator) -> Situations:
    """Return `PILOTS` random situations of each large family, each with the rows of its whole family.

    The situations and their rows must be in order of `family`.
    """
    sizes, rows = np.bincount(family), np.bincount(family, situations.sizes).astype(int)
    firsts = _starts(sizes)[_is_large(sizes)]
    chosen = np.lexsort((rng.random(len(family)), family))[(firsts[:, None] + np.arange(PILOTS)).ravel()]
    return situations.take(chosen)._replace(starts=_starts(rows)[family[chosen]], sizes=rows[family[chosen]])


def in_large_family(family: np.ndarray) -> np.ndarray:
    """Return a (situations,) mask of those whose family has pilots."""
    return _is_large(np.bincount(family))[family]


def doubt(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Return the squared error to expect of (rows,) guesses, given the pilots' means and mean squares."""
    seen = np.maximum(mean_square - mean**2, 0) * (PILOTS + 1) / (PILOTS - 1)
    return seen + _UNSEEN * seen.mean()


def chances_for_variance(errors: np.ndarray, variance: float) -> np.ndarray:
    """Return the lowest chances at which sampling (situations,) squared errors adds little to a variance."""
    rising = np.sqrt(np.sort(errors))
    # Chances follow the errors' roots, up to 1. Entry n is their scale if only the first n + 1 are left to chance.
    scales = np.cumsum(rising) / np.maximum(ADDED_VARIANCE * variance + np.cumsum(rising**2), np.finfo(float).tiny)
    return np.clip(np.sqrt(errors) * scales[np.count_nonzero(scales * rising <= 1) - 1], LEAST_CHANCE, 1)


def chances_for_budget(importance: np.ndarray, budget: int) -> np.ndarray:
    """Return chances in proportion to (situations,) importance, each at most 1, that add up to the budget."""
    falling = np.sort(importance)[::-1]
    scales = (budget - np.arange(budget)) / np.cumsum(falling[::-1])[::-1][:budget]
    return np.minimum(importance * scales[np.argmax(scales * falling[:budget] <= 1)], 1)


def _is_large(sizes: np.ndarray) -> np.ndarray:
    return sizes > 4 * PILOTS


def _pilot_count(labels: np.ndarray) -> int:
    """Return how many situations are scored for certain: the pilots of large families, and the whole of small ones."""
    sizes = np.unique(labels, return_counts=True)[1]
    return int(np.where(_is_large(sizes), PILOTS, sizes).sum())


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
