"""Ranks by an upper confidence bound, as disjoint LinUCB does (Li, Chu, Langford and Schapire 2010)."""

from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from recommender.bandit.features.space import Visitor
from recommender.bandit.models.linucb import Ridge, RidgeEstimates, RidgeScorer
from recommender.bandit.policies.arms import ARTICLE, arm_attribute
from recommender.bandit.policies.base import WIDTHS, Hyperparameter, PersonalRule, Policy, Ranker, Width


class LinUCB(Policy, frozen=True, kw_only=True):
    """Adds a multiple of its uncertainty to each arm's ridge estimate.

    alpha: the width of the bound; by default it follows the site's click rate.
    ridge: the penalty on the visitor's coefficients; 1 is the paper's, and by default it follows the click rate too.
    arms: `article`, or an article attribute whose values have the parameters instead.
    """

    model_type = Ridge
    scorer_type = RidgeScorer
    tunable = Hyperparameter("alpha", WIDTHS)
    hybrid: ClassVar[bool] = False

    alpha: Width | None = None
    ridge: Annotated[float, Meta(ge=1e-3, le=1e9)] | None = None
    arms: str = ARTICLE

    def bound(self, estimate: np.ndarray, width: np.ndarray, alpha: float) -> np.ndarray:
        """Return the upper confidence bounds of estimates and widths that have the same shape."""
        return estimate + alpha * width

    def recipe(self) -> dict[str, Any]:
        return {"model": "linucb", "hybrid": self.hybrid, "ridge": self.ridge, "arms": arm_attribute(self.arms)}

    def empty(self) -> Ridge:
        return Ridge.empty(self.hybrid, self.ridge, arm_attribute(self.arms))

    def ranker(self, scorer: RidgeScorer, columns: np.ndarray) -> Ranker:
        alpha = 0.5 * scorer.model.totals.deviation if self.alpha is None else self.alpha
        estimates = RidgeEstimates(scorer, columns, alpha)
        # Estimated from draws, a hybrid's widths differ a little even between articles that are alike.
        ties = scorer.effects.ties[estimates.columns] if self.hybrid else None

        def scores(visitor: Visitor) -> np.ndarray:
            return (self.bound(*estimates(visitor), alpha) * estimates.values)[None]

        def promise(visitor: Visitor, mean: np.ndarray) -> np.ndarray:
            return self.bound(mean, estimates.pool_widths(visitor), alpha) * scorer.effects.pool.values

        return Ranker(estimates.columns, scores, ties, personal=PersonalRule(promise))
