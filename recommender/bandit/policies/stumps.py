"""Ranks by an ensemble of shallow trees, in bounded memory (Salperwyck and Urvoy 2012)."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from recommender.bandit.models.stumps import Combination, Stumps, StumpsScorer
from recommender.bandit.policies.base import EPSILONS, Hyperparameter, Policy, Ranker, Share


class StumpsPolicy(Policy, frozen=True, kw_only=True):
    """Plays epsilon-greedy on the trees' predictions.

    combine: how the trees' votes are joined.
    depth: the depth of each tree.
    epsilon: the share of random slates.
    """

    model_type = Stumps
    scorer_type = StumpsScorer
    tunable = Hyperparameter("epsilon", EPSILONS)

    combine: Combination = "mean"
    depth: Annotated[int, Meta(ge=1, le=12)] = 3
    epsilon: Share = 0.05

    def recipe(self) -> dict[str, Any]:
        return {"model": "stumps", "combine": self.combine, "depth": self.depth}

    def empty(self) -> Stumps:
        return Stumps.empty(self.combine, self.depth)

    def ranker(self, scorer: StumpsScorer, columns: np.ndarray) -> Ranker:
        return replace(Ranker.greedy(scorer, scorer.pool, columns), epsilon=lambda _: self.epsilon)
