"""What every model offers to the jobs and to the policies."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.space import FeatureSpace, Visitor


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

    def slate_rates(self, visitor: Visitor, columns: list[int]) -> list[float]:
        """The click probabilities of a slate's articles, each at its position."""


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
        impressions, rewards = float(counts.impressions.sum()), float(counts.rewards.sum())
        return Totals(kept * self.impressions + impressions, kept * self.rewards + rewards)


class Ageing(NamedTuple):
    """What has happened to a model's evidence since it was fitted."""

    days: float = 0.0
    kept: float = 1.0


class Pace(NamedTuple):
    """A lag: the time that it takes for an impression to be learnt from, and the impressions shown meanwhile."""

    seconds: float = 0.0
    impressions: float = 0.0


class Outlook(NamedTuple):
    """What there is to learn from, and how long what is learnt about an article will be of use."""

    information: float  # about the utility of an article that leads every slate for one lag
    lags: float  # in an article's life


class Trend(NamedTuple):
    """Did new evidence pull a model further the way that it had lately moved? Those of several refreshes add up."""

    score: float = 0.0
    variance: float = 0.0  # of the score, if tastes stand still
    blocks: float = 0.0  # the amount of evidence, where 1 is enough to judge by
    expected: float = 0.0  # clicks
    observed: float = 0.0
