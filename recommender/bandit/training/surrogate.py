"""Keeps beliefs about a small simulated site, which tuning updates thousands of times faster than the real models.

Each article's utility is what its attributes predict, plus an unknown part common to all segments, plus an unknown part
for each segment. Arrays are (replicas, segments, articles), and the replicas are independent sites.
"""

import numpy as np
from scipy.special import expit

from recommender.bandit.models.base import Outlook
from recommender.bandit.models.draws import DRAWS
from recommender.bandit.models.plays import Arms

_RANKINGS = 4  # of a random policy, among which a segment's requests are split


class Surrogate:
    """Holds the evidence of the simulated sites, and gives each family of models its view of it."""

    def __init__(
        self, shape: tuple[int, int, int], common: float, own: float, outlook: Outlook, rng: np.random.Generator
    ) -> None:
        """Start without evidence. `common` and `own` are the variances of the two unknown parts."""
        self._common, self._own, self.outlook, self._rng = common, own, outlook, rng
        self.known = np.zeros(shape)  # log odds
        self.plays, self.rewards, self._mode = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        self.total = np.zeros((*shape[:2], 1))

    def forget(self, articles: np.ndarray) -> None:
        """Drop the evidence on these places, which new articles have taken."""
        self.plays[..., articles] = self.rewards[..., articles] = self._mode[..., articles] = 0

    def observe(self, plays: np.ndarray, rewards: np.ndarray) -> None:
        """Add (replicas, segments, articles) plays and rewards."""
        self.plays += plays
        self.rewards += rewards
        self.total += plays.sum(axis=2, keepdims=True)

    def arms(self, segmented: bool) -> Arms:
        """Return the counts of each segment, or their sum over the segments."""
        parts = (self.plays, self.rewards, self.total)
        return Arms(*(parts if segmented else (one.sum(axis=1, keepdims=True) for one in parts)))

    def logistic(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Laplace posterior's mean and standard deviation, after one more Newton step."""
        rates = expit(self.known + self._mode)
        weight = self.plays * rates * (1 - rates)
        mean, deviation = _regress(
            weight, weight * self._mode + self.rewards - self.plays * rates, self._common, self._own
        )
        self._mode += np.clip(mean - self._mode, -1, 1)
        return self.known + self._mode, deviation

    def evidence(self) -> np.ndarray:
        """Return the (replicas, 1, articles) Fisher information, from all segments together."""
        rates = expit(self.known + self._mode)
        return (self.plays * rates * (1 - rates)).sum(axis=1, keepdims=True)

    def linear(self, common: float, own: float, hybrid: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return a ridge regression's estimate and width, given the inverses of its penalties."""
        start = expit(self.known) if hybrid else 0.0
        mean, width = _regress(self.plays, self.rewards - self.plays * start, common, own)
        return start + mean, width

    def sample(self, table: np.ndarray) -> np.ndarray:
        """Pick (rankings, replicas, 1, articles) entries from a table of what a rule makes of normal draws."""
        replicas, _, articles = self.plays.shape
        return table.ravel()[self._rng.integers(table.size, size=(min(len(table), _RANKINGS), replicas, 1, articles))]


def standard_draws(count: int = DRAWS) -> np.ndarray:
    """Return a fixed (count, 256) table of standard normal draws."""
    return np.random.default_rng(0).standard_normal((count, 256))


def _regress(weight: np.ndarray, pull: np.ndarray, common: float, own: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and deviation of `common part + own part` under the log-likelihood `pull u - weight u^2 / 2`."""
    left = 1 / (1 + own * weight)
    variance = common / (1 + common * (weight * left).sum(axis=1, keepdims=True))
    shared = variance * (pull * left).sum(axis=1, keepdims=True)
    return left * (shared + own * pull), np.sqrt(left * (left * variance + own))
