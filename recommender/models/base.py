"""What every model offers to the jobs and to the policies."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from recommender.features.counts import Counts
from recommender.features.space import FeatureSpace, Visitor


class Model(Protocol):
    """A dataclass of arrays and plain values, never changed once it is built."""

    @property
    def space(self) -> FeatureSpace: ...

    def summary(self) -> dict[str, Any]:
        """Facts for `recommender models show`."""


class Scorer(Protocol):
    """A model's view of one pool of articles."""

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        """(articles,) click probabilities at position 1."""

    def click_rate(self, visitor: Visitor, column: int, position: int) -> float:
        """The click probability of one impression."""


@dataclass(frozen=True)
class Totals:
    """All of a model's evidence, faded."""

    impressions: float = 0.0
    rewards: float = 0.0

    @property
    def rate(self) -> float:
        """The site's click rate; never 0 or 1."""
        return min((max(self.rewards, 0) + 1) / (self.impressions + 20), 0.99)

    @property
    def deviation(self) -> float:
        """Of one impression's outcome."""
        return (self.rate * (1 - self.rate)) ** 0.5

    def updated(self, counts: Counts, kept: float) -> "Totals":
        return Totals(
            kept * self.impressions + float(counts.impressions.sum()), kept * self.rewards + float(counts.rewards.sum())
        )
