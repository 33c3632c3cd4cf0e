"""This module works out how long an experiment would take to show a difference, from the site's recent traffic."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from recommender.bandit.outcomes.credibility import event_size
from recommender.evaluation import sequential
from recommender.evaluation.sequential import Moments

POWER = 0.8  # the chance that the report has shown a real difference by then
_MULTIPLES = np.geomspace(1e-4, 1e6, 500)  # of the traffic that was seen


@dataclass(frozen=True)
class Spread:
    """A spread says how readers' totals vary in some traffic, and how that would grow with more of it.

    The variation has two parts. That of chance grows in step with the traffic. That between readers grows faster if
    they come back, up to the square, because a keen reader is keen on every visit.
    """

    readers: int
    total: float
    by_chance: float  # both parts are sums of squares
    between_readers: float
    growth: float  # the exponent of `between_readers`, from 1 to 2
    unit: float  # as in `sequential.compare`

    @classmethod
    def of(cls, readers: np.ndarray, amounts: np.ndarray) -> Self:
        """Measure the readers and the amounts of (impressions,), which are in order of time."""
        index = np.unique(readers, return_inverse=True)[1]
        totals = np.bincount(index, amounts)
        squares = float(totals.var() * len(totals))
        by_chance = min(float(amounts.var() * len(amounts)), squares)
        whole, *halves = (_pairs(part) for part in (index, *np.array_split(index, 2)))
        growth = 1 + min(float(np.log2((whole + 1) / (sum(halves) + 1))), 1)
        return cls(len(totals), float(totals.sum()), by_chance, squares - by_chance, growth, event_size(np.abs(totals)))

    def needed(self, lift: float) -> float | None:
        """Return how many times this traffic two equal arms need to show a lift, or None if no amount would do."""
        return next((times for times in _MULTIPLES.tolist() if self._shows(lift, times)), None)

    def _shows(self, lift: float, times: float) -> bool:
        # The interval rests on the arms' sums, so it hardly matters that returning readers are counted again here.
        readers = max(round(self.readers * times / 2), 1)
        squares = self.by_chance * times + self.between_readers * times**self.growth
        baseline = Moments(readers, abs(self.total) / self.readers, squares / times / self.readers)
        better = Moments(readers, baseline.mean * (1 + lift), baseline.variance * (1 + lift))
        difference, _ = sequential.compare(better, baseline, unit=self.unit)
        error = ((baseline.variance + better.variance) / readers) ** 0.5
        return bool(difference and difference.low > ndtri(POWER) * error)


def _pairs(readers: np.ndarray) -> float:
    """Return the number of ordered pairs of impressions that have one reader, among (impressions,) small numbers."""
    counts = np.bincount(readers)
    return float(counts @ (counts - 1.0))
