"""Plays epsilon-greedy with `epsilon = min(1, a / n)` after n plays (Auer, Cesa-Bianchi and Fischer 2002)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from recommender.bandit.models.plays import Arms
from recommender.bandit.policies.arms import CountPolicy
from recommender.bandit.policies.base import Hyperparameter


class EpsilonDecay(CountPolicy, frozen=True, kw_only=True):
    """Shows fewer random slates as the plays add up.

    a: the plays that are all random; by default 50 for each live article.
    """

    tunable = Hyperparameter("a", tuple(first * 10.0**power for power in range(1, 8) for first in (1, 3)))

    a: Annotated[float, Meta(gt=0, le=1e12)] | None = None

    def exploration(self, arms: Arms) -> np.ndarray:
        return np.minimum((self.a or 50 * arms.plays.shape[-1]) / np.maximum(arms.total, 1e-9), 1)
