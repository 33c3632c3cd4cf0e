"""Shows the latest articles first, as a site without a recommender does. It is the control of an experiment."""

from typing import Any

import numpy as np

from recommender.bandit.models.plays import Plays, PlaysScorer
from recommender.bandit.policies.base import Policy, Ranker


class Newest(Policy, frozen=True, kw_only=True):
    """Ranks by age alone. Clicks are still counted, for `predicted_ctr`."""

    model_type = Plays
    scorer_type = PlaysScorer
    heeds_clicks = False

    def recipe(self) -> dict[str, Any]:
        return {"model": "plays", "segment": [], "arms": None, "window": None}

    def empty(self) -> Plays:
        return Plays.empty([], None, None)

    def ranker(self, scorer: PlaysScorer, columns: np.ndarray) -> Ranker:
        scores = -scorer.pool.age_seconds[None, columns]
        return Ranker(columns, lambda visitor: scores)
