"""Disjoint LinUCB: rank by an upper confidence bound (Li, Chu, Langford and Schapire 2010)."""

from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from recommender.bandit.features.pool import Pool
from recommender.bandit.models.linucb import Ridge, RidgeEstimates, RidgeScorer, default_ridge, inverse_penalties
from recommender.bandit.policies.arms import ARTICLE, arm_attribute
from recommender.bandit.policies.base import WIDTHS, Hyperparameter, Policy, Ranker, SurrogateRule, Width


class LinUCB(Policy, frozen=True, kw_only=True):
    """alpha: the width of the bound; by default it follows the site's click rate.

    ridge: the penalty on the visitor's coefficients; 1 is the paper's, and by default it follows the click rate too.
    arms: `article`, or an article attribute whose values have the parameters instead.
    """

    model_type = Ridge
    hybrid: ClassVar[bool] = False

    alpha: Width | None = None
    ridge: Annotated[float, Meta(ge=1e-3, le=1e9)] | None = None
    arms: str = ARTICLE

    def bound(self, estimate: np.ndarray, width: np.ndarray, alpha: float) -> np.ndarray:
        return estimate + alpha * width

    def recipe(self) -> dict[str, Any]:
        return {"model": "linucb", "hybrid": self.hybrid, "ridge": self.ridge, "arms": arm_attribute(self.arms)}

    def empty(self) -> Ridge:
        return Ridge.empty(self.hybrid, self.ridge, arm_attribute(self.arms))

    def scorer(self, model: Ridge, pool: Pool) -> RidgeScorer:
        return RidgeScorer(model, pool)

    def ranker(self, scorer: RidgeScorer, columns: np.ndarray) -> Ranker:
        alpha = 0.5 * scorer.model.totals.deviation if self.alpha is None else self.alpha
        estimates = RidgeEstimates(scorer, columns, alpha)
        # Estimated from draws, a hybrid's widths differ a little even between articles that are alike.
        ties = scorer.effects.ties[estimates.columns] if self.hybrid else None
        return Ranker(
            estimates.columns, lambda visitor: (self.bound(*estimates(visitor), alpha) * estimates.values)[None], ties
        )

    def hyperparameter(self) -> Hyperparameter:
        return Hyperparameter("alpha", WIDTHS)

    def surrogate_rule(self, click_rate: float) -> SurrogateRule:
        # A miniature's segment stands for a whole profile, and so for several features.
        common, own = inverse_penalties(self.hybrid, self.ridge or default_ridge(click_rate))
        return lambda belief: (self.bound(*belief.linear(common, 3 * own, self.hybrid), self.alpha or 0), 0.0)
