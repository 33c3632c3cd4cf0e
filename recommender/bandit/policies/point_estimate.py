"""Ranks by the click probability at the posterior mean, with no regard for uncertainty (Powell, chapter 12)."""

from dataclasses import replace

import numpy as np

from recommender.bandit.models.logistic import LogisticScorer
from recommender.bandit.policies.base import PersonalRule, Ranker
from recommender.bandit.policies.logistic import LogisticPolicy


class PointEstimate(LogisticPolicy, frozen=True, kw_only=True):
    """Ranks by the predicted click rate times the value, and does not explore."""

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        pool = scorer.effects.pool
        personal = PersonalRule(lambda _, mean: scorer.rates(mean) * pool.values)
        return replace(Ranker.greedy(scorer, pool, columns), personal=personal)
