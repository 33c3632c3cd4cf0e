"""Holds what the policies on the logistic model have in common."""

from dataclasses import replace
from typing import Any

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.models.base import Pace, Trend
from recommender.bandit.models.drawn_utilities import DrawnUtilities, Utilities
from recommender.bandit.models.draws import Correlated
from recommender.bandit.models.logistic import Logistic, LogisticScorer
from recommender.bandit.policies.base import Policy, Ranker

MANY_COEFFICIENTS = 50_000


class LogisticPolicy(Policy, frozen=True, kw_only=True):
    """Ranks by mean utility plus a bonus. A subclass provides `bonus`, or a `ranker` of its own.

    crosses: cross visitor attributes with articles. Without them every reader gets the same ranking.
    """

    model_type = Logistic
    scorer_type = LogisticScorer

    crosses: bool = True

    def bonus(self, deviations: np.ndarray) -> np.ndarray:
        """Return (rankings, n) additions to the mean utilities. It may overwrite the (draws, n) deviations."""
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

    def prepared_draws(self, model: Logistic) -> Correlated | None:
        return model.draws.correlated if model.posterior.size > MANY_COEFFICIENTS else None

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        def scores(utilities: Utilities) -> np.ndarray:
            total = self.bonus(utilities.deviations)
            total += utilities.mean
            return utilities.worth(total)

        return Ranker.drawn(DrawnUtilities(scorer, columns), scores)
