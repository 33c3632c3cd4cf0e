"""Ranks by a bound that uses each arm's variance, and does not grow with time (Audibert, Munos and Szepesvari)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from recommender.bandit.models.plays import Arms
from recommender.bandit.policies.arms import CountPolicy
from recommender.bandit.policies.base import WIDTHS, Hyperparameter, Width


class BetaUCB(CountPolicy, frozen=True, kw_only=True):
    """Adds an empirical Bernstein bound to each arm's mean.

    beta: the chance that the bound ever fails.
    scale: multiplies the bonus; 1 is the paper's.
    """

    tunable = Hyperparameter("scale", WIDTHS)

    beta: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    scale: Width = 0.05

    def bonus(self, mean: np.ndarray, arms: Arms, deviation: float) -> np.ndarray:
        plays = np.maximum(arms.plays, 1)
        log = np.log(4 * plays.shape[-1] * plays * (plays + 1) / self.beta)
        return self.scale * (np.sqrt(2 * np.maximum(mean * (1 - mean), 0) * log / plays) + 16 * log / (3 * plays))
