"""Rank by an ensemble of shallow trees, in bounded memory (Salperwyck and Urvoy 2012)."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from recommender.bandit.features.pool import Pool
from recommender.bandit.models.stumps import Combination, Stumps, StumpsScorer
from recommender.bandit.policies.base import EPSILONS, Hyperparameter, Policy, Ranker, Share, SurrogateRule


class StumpsPolicy(Policy, frozen=True, kw_only=True):
    """combine: how the trees' votes are joined. depth: of each tree. epsilon: the share of random slates."""

    model_type = Stumps

    combine: Combination = "mean"
    depth: Annotated[int, Meta(ge=1, le=12)] = 3
    epsilon: Share = 0.05

    def recipe(self) -> dict[str, Any]:
        return {"model": "stumps", "combine": self.combine, "depth": self.depth}

    def empty(self) -> Stumps:
        return Stumps.empty(self.combine, self.depth)

    def scorer(self, model: Stumps, pool: Pool) -> StumpsScorer:
        return StumpsScorer(model, pool)

    def ranker(self, scorer: StumpsScorer, columns: np.ndarray) -> Ranker:
        values = scorer.pool.values[columns]
        return Ranker(
            columns,
            lambda visitor: (scorer.click_rates(visitor)[columns] * values)[None],
            epsilon=lambda _: self.epsilon,
        )

    def hyperparameter(self) -> Hyperparameter:
        return Hyperparameter("epsilon", EPSILONS)

    def surrogate_rule(self, click_rate: float) -> SurrogateRule:
        return lambda belief: (belief.logistic()[0], self.epsilon)  # greedy on what has been learnt, as the trees are
