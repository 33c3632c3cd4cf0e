"""What the policies on the logistic model have in common."""

from dataclasses import replace
from typing import Any

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import Visitor
from recommender.bandit.models.base import Pace, Trend
from recommender.bandit.models.logistic import DrawnUtilities, Logistic, LogisticScorer
from recommender.bandit.policies.base import Policy, Ranker, SurrogateRule
from recommender.bandit.training.surrogate import Surrogate, standard_draws


class LogisticPolicy(Policy, frozen=True, kw_only=True):
    """crosses: cross visitor attributes with articles. Without them every reader gets the same ranking."""

    model_type = Logistic

    crosses: bool = True

    def bonus(self, deviations: np.ndarray) -> np.ndarray:
        """(rankings, n) additions to mean utilities, from (draws, n) deviations, which it may overwrite."""
        raise NotImplementedError

    def recipe(self) -> dict[str, Any]:
        return {"model": "logistic", "crosses": self.crosses}

    def empty(self) -> Logistic:
        return Logistic.empty(self.crosses)

    def refit(self, counts: Counts, seed: int) -> Logistic:
        return Logistic.fit(counts, self.crosses, seed)

    def paced(self, model: Logistic, pace: Pace) -> Logistic:
        return replace(model, pace=pace) if pace.impressions > 0 else model

    def trend(self, model: Logistic) -> Trend:
        return model.trend

    def scorer(self, model: Logistic, pool: Pool) -> LogisticScorer:
        return LogisticScorer(model, pool)

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        utilities = DrawnUtilities(scorer, columns)

        def scores(visitor: Visitor) -> np.ndarray:
            total = self.bonus(utilities.deviations(visitor))
            total += utilities.mean(visitor)
            return utilities.worth(total)

        return Ranker(utilities.columns, scores, utilities.ties)

    def surrogate_rule(self, click_rate: float) -> SurrogateRule:
        per_deviation = self.bonus(standard_draws())  # a bonus scales with the deviations

        def rule(belief: Surrogate) -> tuple[np.ndarray, float]:
            mean, deviation = belief.logistic()
            return mean + deviation * belief.sample(per_deviation), 0.0

        return rule
