"""Ranks by UCB1's `mean + scale * sqrt(2 ln n / plays)` (Auer, Cesa-Bianchi and Fischer 2002)."""

from typing import ClassVar

import numpy as np

from recommender.bandit.models.plays import Arms
from recommender.bandit.policies.arms import CountPolicy
from recommender.bandit.policies.base import WIDTHS, Hyperparameter, Width


class UCB1(CountPolicy, frozen=True, kw_only=True):
    """Favours the arms that have had the fewest plays.

    scale: 1 is the paper's, which at low click rates explores almost for ever. By default it follows the rate.
    """

    tunable = Hyperparameter("scale", WIDTHS)
    usual_scale: ClassVar[float] = 0.3  # in standard deviations of one outcome

    scale: Width | None = None

    def bonus(self, mean: np.ndarray, arms: Arms, deviation: float) -> np.ndarray:
        scale = self.usual_scale * deviation if self.scale is None else self.scale
        return scale * np.sqrt(2 * np.log(arms.total) / arms.plays)
