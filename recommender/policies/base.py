"""What a policy must provide. Its fields are its options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
import numpy as np

from recommender.features.counts import Counts
from recommender.features.pool import Pool
from recommender.features.space import Visitor
from recommender.models.base import Model, Scorer
from recommender.models.logistic import Logistic, LogisticScorer


@dataclass(frozen=True)
class Ranker:
    """Scores for some columns of a pool. Each row of scores is one equally likely ranking.

    `twins` labels the columns that are interchangeable. Without it there is one row, and equal scores are ties.
    """

    columns: np.ndarray
    scores: Callable[[Visitor], np.ndarray]  # (rankings, columns)
    twins: np.ndarray | None = None


@dataclass(frozen=True)
class Ageing:
    """What has happened to a model's evidence since it was fitted."""

    days: int = 0
    kept: float = 1.0


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """How to learn a model and how to choose with it. The `Any`s are the policy's own model and scorer."""

    model_type: ClassVar[type]
    always_uniform: ClassVar[bool] = False

    def recipe(self) -> dict[str, Any]:
        """Names the model, and the options that shape it. Policies with equal recipes can use each other's versions."""
        raise NotImplementedError

    def recipe_key(self) -> str:
        return msgspec.json.encode(self.recipe(), order="sorted").decode()

    def empty(self) -> Model:
        """The model before any evidence."""
        raise NotImplementedError

    def refit(self, counts: Counts, seed: int) -> Model:
        return self.refresh(self.empty(), counts, Ageing(), seed)

    def refresh(self, model: Any, counts: Counts, ageing: Ageing, seed: int) -> Model:
        """`counts.space` extends `model.space`."""
        return model.updated(counts, ageing.days, ageing.kept, seed)

    def scorer(self, model: Any, pool: Pool) -> Scorer:
        raise NotImplementedError

    def ranker(self, scorer: Any, columns: np.ndarray) -> Ranker:
        """It may leave out columns that could not win, but keeps at least `limits.COUNT` of them."""
        raise NotImplementedError


class LogisticPolicy(Policy, frozen=True, kw_only=True):
    """crosses: cross visitor attributes with articles. Without them every reader gets the same ranking."""

    model_type = Logistic

    crosses: bool = True

    def recipe(self) -> dict[str, Any]:
        return {"model": "logistic", "crosses": self.crosses}

    def empty(self) -> Logistic:
        return Logistic.empty(self.crosses)

    def refit(self, counts: Counts, seed: int) -> Logistic:
        return Logistic.fit(counts, self.crosses, seed)

    def scorer(self, model: Logistic, pool: Pool) -> LogisticScorer:
        return LogisticScorer(model, pool)
