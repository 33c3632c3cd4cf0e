"""Thompson sampling: rank by one draw from the posterior (Thompson 1933)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from recommender.features.space import Visitor
from recommender.models.logistic import DrawnUtilities, LogisticScorer
from recommender.policies.base import LogisticPolicy, Ranker


class Thompson(LogisticPolicy, frozen=True, kw_only=True):
    """Plain draws explore more than a short-lived article can repay, so they are shrunk and moved up.

    spread: the share of each draw's deviation that is kept; 1 is the textbook rule.
    optimism: standard deviations added to every draw; 0 is the textbook rule.
    """

    spread: Annotated[float, Meta(gt=0, le=10)] = 0.35
    optimism: Annotated[float, Meta(ge=0, le=10)] = 0.5

    def ranker(self, scorer: LogisticScorer, columns: np.ndarray) -> Ranker:
        utilities = DrawnUtilities(scorer, columns)

        def scores(visitor: Visitor) -> np.ndarray:
            drawn = utilities.deviations(visitor)
            deviation = np.sqrt(np.einsum("ka,ka->a", drawn, drawn) / len(drawn))
            drawn *= self.spread
            drawn += utilities.mean(visitor) + self.optimism * deviation
            return utilities.worth(drawn)

        return Ranker(utilities.columns, scores, utilities.twins)
