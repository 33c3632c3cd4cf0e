"""Interval estimation: rank by a percentile of each article's click probability (Powell, chapter 12)."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from recommender.features.space import Visitor
from recommender.models.logistic import DrawnUtilities, LogisticScorer
from recommender.policies.base import LogisticPolicy, Ranker


class Interval(LogisticPolicy, frozen=True, kw_only=True):
    """rho: the percentile. An article's score is the first of its sorted draws whose cumulative weight reaches it."""

    rho: Annotated[float, Meta(gt=0, le=1)] = 0.8

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        utilities = DrawnUtilities(scorer, columns)

        def scores(visitor: Visitor) -> np.ndarray:
            drawn = np.ascontiguousarray(utilities.deviations(visitor).T)
            drawn.sort(axis=1)
            percentile = drawn[:, math.ceil(self.rho * drawn.shape[1]) - 1]
            return utilities.worth(utilities.mean(visitor) + percentile)[None]

        return Ranker(utilities.columns, scores, utilities.twins)
