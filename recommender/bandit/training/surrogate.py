"""Keeps beliefs about a small simulated site, which tuning updates thousands of times faster than the real models.

Each article's utility is what its attributes predict, plus an unknown part common to all segments, plus an unknown part
for each segment. Arrays are (values, replicas, segments, articles). The replicas are independent sites, and each is
played with every value of the hyperparameter.
"""

import numpy as np

from recommender.bandit.models.base import Outlook
from recommender.bandit.models.draws import noise
from recommender.bandit.models.plays import Arms

KINDS_OF_DRAW = 256
_RANKINGS = 16  # of a random policy; with fewer, its trials come in lumps, and a wider spread looks better than it is


class Surrogate:
    """Holds the evidence of the simulated sites, and gives each family of models its view of it."""

    def __init__(
        self, shape: tuple[int, ...], common: float, own: float, outlook: Outlook, rng: np.random.Generator
    ) -> None:
        """Start without evidence. `common` and `own` are the variances of the two unknown parts."""
        self._common, self._own, self.outlook, self._rng = common, own, outlook, rng
        self.known = np.zeros(shape[1:], np.float32)  # log odds, which are the same for every value
        self.plays, self.rewards, self._mode = np.zeros((3, *shape), np.float32)
        self.total = np.zeros((*shape[:-1], 1))

    def forget(self, articles: np.ndarray) -> None:
        """Drop the evidence on these places, which new articles have taken."""
        self.plays[..., articles] = self.rewards[..., articles] = self._mode[..., articles] = 0

    def observe(self, plays: np.ndarray, rewards: np.ndarray) -> None:
        """Add plays and rewards."""
        self.plays += plays
        self.rewards += rewards
        self.total += plays.sum(axis=-1, keepdims=True)

    def arms(self, segmented: bool) -> list[Arms]:
        """Return, for each value, the counts of each segment or their sum over the segments."""
        parts = (self.plays, self.rewards, self.total)
        return list(map(Arms, *(parts if segmented else map(_pooled, parts))))

    def logistic(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Laplace posterior's mean and standard deviation, after one more Newton step."""
        expected, weight = self._expected()
        mean, deviation = _regress(weight, weight * self._mode + self.rewards - expected, self._common, self._own)
        self._mode += np.clip(mean - self._mode, -1, 1)
        return self.known + self._mode, deviation

    def evidence(self) -> np.ndarray:
        """Return the Fisher information, from all segments together."""
        return _pooled(self._expected()[1])

    def linear(self, common: float, own: float, hybrid: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return a ridge regression's estimate and width, given the inverses of its penalties."""
        start = click_rates(self.known) if hybrid else 0.0
        mean, width = _regress(self.plays, self.rewards - self.plays * start, common, own)
        return start + mean, width

    def picks(self, rankings: int) -> np.ndarray:
        """Return (values, rankings, replicas, 1, articles) random indices into a flat (rankings, kinds of draw) table.

        Articles that nothing tells apart get the same index, so that they tie, as they do when they are served.
        """
        size, known = rankings * KINDS_OF_DRAW, self.known[:, :1]
        picks = self._rng.integers(size, size=(min(rankings, _RANKINGS), *known.shape))
        alike = (picks[..., :1] + known.view(np.int32)) % size
        return np.where(_pooled(self.plays)[:, None] > 0, picks, alike)

    def _expected(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of the rewards, at the posterior's mode."""
        rates = click_rates(self.known + self._mode)
        expected = self.plays * rates
        return expected, expected * (1 - rates)


def click_rates(log_odds: np.ndarray) -> np.ndarray:
    """Return the logistic function, several times faster than SciPy does in single precision."""
    return 1 / (1 + np.exp(np.minimum(-log_odds, 80)))


def standard_draws() -> np.ndarray:
    """Return a fixed (draws, kinds of draw) table of normal noise, each kind with mean 0 and variance 1."""
    return noise(np.arange(KINDS_OF_DRAW), 0).T.copy()


def _pooled(array: np.ndarray) -> np.ndarray:
    return array.sum(axis=-2, keepdims=True)


def _regress(weight: np.ndarray, pull: np.ndarray, common: float, own: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and deviation of `common part + own part` under the log-likelihood `pull u - weight u^2 / 2`."""
    left = 1 / (1 + own * weight)
    variance = common / (1 + common * _pooled(weight * left))
    shared = variance * _pooled(pull * left)
    return left * (shared + own * pull), np.sqrt(left * (left * variance + own))
