"""Thompson sampling: rank by one draw from the posterior (Thompson 1933)."""

import math

import numpy as np

from recommender.policies.base import TWENTIETHS, Knob, Width
from recommender.policies.logistic import LogisticPolicy


class Thompson(LogisticPolicy, frozen=True, kw_only=True):
    """Plain draws explore more than a short-lived article can repay, so they are shrunk and moved up.

    spread: the share of each draw's deviation that is kept; 1 is the textbook rule. Until it is tuned, it grows
    with the number of articles among which the requests between two refreshes have to be shared out.
    optimism: standard deviations added to every draw; 0 is the textbook rule.
    """

    spread: Width | None = None
    optimism: Width = 0.5

    def bonus(self, deviations: np.ndarray) -> np.ndarray:
        deviation = np.sqrt(np.einsum("ka,ka->a", deviations, deviations) / len(deviations))
        deviations *= (
            min(0.1 + 0.06 * math.log2(deviations.shape[1] or 1), 0.45) if self.spread is None else self.spread
        )
        deviations += self.optimism * deviation
        return deviations

    def knob(self) -> Knob:
        return Knob("spread", TWENTIETHS[1::2])
