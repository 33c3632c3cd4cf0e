"""Defines what every model offers to the jobs and to the policies."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.space import FeatureSpace, Visitor


class Model(Protocol):
    """A model is a dataclass of arrays and plain values, never changed once it is built."""

    @property
    def space(self) -> FeatureSpace:
        """Return the features and articles that the model knows."""

    def summary(self) -> dict[str, Any]:
        """Return the facts that `recommender models show` prints."""


class Scorer(Protocol):
    """Predicts one model's click rates over one pool of articles."""

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        """Return the (articles,) click probabilities at position 1."""

    def slate_rates(self, visitor: Visitor, columns: list[int]) -> list[float]:
        """Return the click probabilities of a slate's articles, each at its position."""


@dataclass(frozen=True)
class Totals:
    """Sums all of a model's evidence, faded by forgetting."""

    impressions: float = 0.0
    rewards: float = 0.0

    @property
    def rate(self) -> float:
        """Return the site's click rate, which is never 0 or 1."""
        return min((max(self.rewards, 0) + 1) / (self.impressions + 20), 0.99)

    @property
    def deviation(self) -> float:
        """Return the standard deviation of one impression's outcome."""
        return (self.rate * (1 - self.rate)) ** 0.5

    def updated(self, counts: Counts, kept: float) -> "Totals":
        """Return the share `kept` of these totals, plus the counts."""
        impressions, rewards = float(counts.impressions.sum()), float(counts.rewards.sum())
        return Totals(kept * self.impressions + impressions, kept * self.rewards + rewards)


class Ageing(NamedTuple):
    """Says how many days have passed since a model was fitted, and what share of its evidence is kept."""

    days: float = 0.0
    kept: float = 1.0


class Pace(NamedTuple):
    """Describes a *lag*: the time until an impression is learnt from, and the impressions shown meanwhile."""

    seconds: float = 0.0
    impressions: float = 0.0


class Outlook(NamedTuple):
    """Says how much there is to learn from, and how long what is learnt about an article will be of use."""

    information: float  # about the utility of an article that leads every slate for one lag
    lags: float  # in an article's life


class Trend(NamedTuple):
    """Measures whether new evidence pulled a model further the way that it had lately moved.

    The trends of several refreshes add up.
    """

    score: float = 0.0
    variance: float = 0.0  # of the score, if tastes stand still
    blocks: float = 0.0  # the amount of evidence, where 1 is enough to judge by
    expected: float = 0.0  # clicks
    observed: float = 0.0
    # The log of how much likelier the clicks are if each article's rate has changed by its own factor than by one.
    scatter: float = 0.0

    def unevenness(self) -> float:
        """Return 1, or less as far as the articles have all changed alike."""
        return math.exp(min(self.scatter, 0))
