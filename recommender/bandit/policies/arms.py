"""Holds what the bandits on counts have in common."""

from typing import Any

import numpy as np

from recommender.bandit.features.attributes import attribute_name
from recommender.bandit.features.space import Visitor
from recommender.bandit.models.plays import Arms, Plays, PlaysScorer
from recommender.bandit.policies.base import Policy, Ranker

ARTICLE = "article"
UNPLAYED = 1e9  # the index of an arm that has no plays, which therefore goes first


def arm_attribute(arms: str) -> str | None:
    """Return the article attribute whose values are the arms, or None if each article is one."""
    return None if (name := attribute_name(arms)) == ARTICLE else name


class CountPolicy(Policy, frozen=True, kw_only=True):
    """Ranks arms by their mean reward. A subclass explores by overriding `bonus` or `exploration`.

    segment: the visitor attributes whose combinations each get a bandit of their own; by default there is one.
    arms: `article`, or an article attribute whose values are the arms instead.
    """

    model_type = Plays
    scorer_type = PlaysScorer

    segment: str | tuple[str, ...] = ()
    arms: str = ARTICLE

    def bonus(self, mean: np.ndarray, arms: Arms, deviation: float) -> np.ndarray | float:
        """Return what is added to each arm's mean, which has the shape of the arrays in `arms`.

        Plays are above 0, and `deviation` is that of one outcome on the site.
        """
        return 0.0

    def exploration(self, arms: Arms) -> np.ndarray | float:
        """Return the probability of a random slate."""
        return 0.0

    def index(self, arms: Arms, deviation: float) -> np.ndarray:
        """Return each arm's mean plus its bonus, or `UNPLAYED` for one that has no plays."""
        played = arms._replace(plays=np.maximum(arms.plays, 1e-6), total=np.maximum(arms.total, 1))
        mean = np.minimum(played.rewards / played.plays, 1)
        return np.where(arms.plays > 1e-6, mean + self.bonus(mean, played, deviation), UNPLAYED)

    def recipe(self) -> dict[str, Any]:
        names = map(attribute_name, [self.segment] if isinstance(self.segment, str) else self.segment)
        segment = sorted({"age_band" if name == "age" else name for name in names})
        return {"model": "plays", "segment": segment, "arms": arm_attribute(self.arms), "window": self.memory()}

    def empty(self) -> Plays:
        return Plays.empty(self.recipe()["segment"], arm_attribute(self.arms), self.memory())

    def ranker(self, scorer: PlaysScorer, columns: np.ndarray) -> Ranker:
        values, deviation = scorer.pool.values[columns], scorer.model.totals.deviation

        def scores(visitor: Visitor) -> np.ndarray:
            return (self.index(scorer.arms(visitor), deviation)[columns] * values)[None]

        return Ranker(columns, scores, epsilon=lambda visitor: float(self.exploration(scorer.arms(visitor))))
