"""Applies UCB to the latest plays alone, for tastes that shift (Garivier and Moulines)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from recommender.bandit.models.plays import Arms
from recommender.bandit.policies.ucb1 import UCB1


class SlidingUCB(UCB1, frozen=True, kw_only=True):
    """Applies UCB1's rule within a sliding window.

    window: the paper's tau, in impressions over the whole site. Its `B sqrt(xi)` is `scale * sqrt(2)`.
    """

    usual_scale = 0.15  # every arm is explored afresh in each window, so exploring costs more

    window: Annotated[int, Meta(ge=1, le=10**10)] = 50_000

    def memory(self) -> int:
        return self.window

    def bonus(self, mean: np.ndarray, arms: Arms, deviation: float) -> np.ndarray:
        return super().bonus(mean, arms._replace(total=np.minimum(arms.total, self.window)), deviation)
