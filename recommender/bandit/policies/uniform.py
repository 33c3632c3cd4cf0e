"""Makes every eligible article equally likely. It is the baseline, and the best log to evaluate policies on."""

import numpy as np

from recommender.bandit.models.logistic import LogisticScorer
from recommender.bandit.policies.base import Ranker
from recommender.bandit.policies.logistic import LogisticPolicy


class Uniform(LogisticPolicy, frozen=True, kw_only=True):
    """Shows random slates. The logistic model is still learnt, for `predict` and for the policy that takes over."""

    always_uniform = True
    heeds_clicks = False

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        return Ranker(columns, lambda visitor: np.zeros((1, len(columns))), np.zeros(len(columns), np.int32))
