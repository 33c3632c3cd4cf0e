"""Ranks by a percentile of each article's click probability, which is interval estimation (Powell, chapter 12)."""

import numpy as np

from recommender.bandit.models.weights import percentile
from recommender.bandit.policies.base import TWENTIETHS, Hyperparameter, Share
from recommender.bandit.policies.logistic import LogisticPolicy


class Interval(LogisticPolicy, frozen=True, kw_only=True):
    """Favours uncertain articles, the more the higher the percentile.

    rho: the percentile, taken over the posterior's draws.
    """

    tunable = Hyperparameter("rho", TWENTIETHS)

    rho: Share = 0.8

    def bonus(self, deviations: np.ndarray) -> np.ndarray:
        return percentile(deviations, self.rho)[None]
