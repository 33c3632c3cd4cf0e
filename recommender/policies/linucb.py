"""Disjoint LinUCB: rank by an upper confidence bound (Li, Chu, Langford and Schapire 2010)."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from recommender.features.pool import Pool
from recommender.models.linucb import ConfidenceBounds, Ridge, RidgeScorer
from recommender.policies.base import Policy, Ranker

LARGEST_DEFAULT_ALPHA = 0.3


class LinUCB(Policy, frozen=True, kw_only=True):
    """alpha: the width of the bound. The default is the site's click rate, which just gets a new article tried."""

    model_type = Ridge

    alpha: Annotated[float, Meta(ge=0, le=100)] | None = None

    def recipe(self) -> dict[str, Any]:
        return {"model": "linucb"}

    def empty(self) -> Ridge:
        return Ridge.empty()

    def scorer(self, model: Ridge, pool: Pool) -> RidgeScorer:
        return RidgeScorer(model, pool)

    def ranker(self, scorer: RidgeScorer, columns: np.ndarray) -> Ranker:
        alpha = min(scorer.model.click_rate, LARGEST_DEFAULT_ALPHA) if self.alpha is None else self.alpha
        bounds = ConfidenceBounds(scorer, columns, alpha)
        return Ranker(bounds.columns, lambda visitor: bounds(visitor)[None])
