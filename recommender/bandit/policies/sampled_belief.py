"""Applies the exploit, interval and Thompson rules to a few weighted candidates (Powell, chapter 12)."""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.pool import Pool
from recommender.bandit.models.base import Trend
from recommender.bandit.models.drawn_utilities import DrawnUtilities, Utilities
from recommender.bandit.models.draws import DRAWS
from recommender.bandit.models.logistic import Logistic, LogisticScorer
from recommender.bandit.models.sampled_belief import SampledBelief
from recommender.bandit.models.weights import percentile
from recommender.bandit.policies.base import Hyperparameter, Policy, Ranker, Share
from recommender.bandit.policies.interval import Interval


class BeliefScorer(LogisticScorer):
    """Predicts from the posterior, which has all the evidence, and keeps the candidates for choosing."""

    def __init__(self, model: SampledBelief, pool: Pool) -> None:
        super().__init__(model.latest, pool)
        self.weights, self.candidates = model.weights, LogisticScorer(model.drawn_from, pool)


class SampledBeliefPolicy(Policy, frozen=True, kw_only=True):
    """Chooses as if one of a few parameter vectors were the truth.

    candidates: how many there are.
    rule: how to choose given them.
    rho: the interval rule's percentile.
    """

    model_type = SampledBelief
    scorer_type = BeliefScorer

    candidates: Annotated[int, Meta(ge=2, le=DRAWS)] = 20
    rule: Literal["exploit", "interval", "thompson"] = "interval"
    rho: Share = 0.8
    crosses: bool = True

    def recipe(self) -> dict[str, Any]:
        return {"model": "sampled_belief", "candidates": self.candidates, "crosses": self.crosses}

    def empty(self) -> SampledBelief:
        return SampledBelief.of(Logistic.empty(self.crosses), self.candidates)

    def refit(self, counts: Counts, seed: int) -> SampledBelief:
        return SampledBelief.of(Logistic.fit(counts, self.crosses, seed), self.candidates)

    def trend(self, model: SampledBelief) -> Trend:
        return model.latest.trend

    def ranker(self, scorer: BeliefScorer, columns: np.ndarray) -> Ranker:
        weights = scorer.weights
        equal = weights.min() == weights.max()

        def scores(utilities: Utilities) -> np.ndarray:
            drawn = utilities.drawn()
            if self.rule == "exploit":
                return np.tensordot(weights, utilities.earnings(drawn), 1)[None]
            if self.rule == "interval":
                drawn = percentile(drawn, self.rho, None if equal else weights)[None]
            return utilities.worth(drawn)

        candidates = DrawnUtilities(scorer.candidates, columns, len(weights))
        return Ranker.drawn(candidates, scores, weights if self.rule == "thompson" else None)

    def hyperparameter(self) -> Hyperparameter | None:
        return Interval.tunable if self.rule == "interval" else None
