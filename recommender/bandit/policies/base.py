"""Defines what a policy must provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import Visitor
from recommender.bandit.models.base import Ageing, Model, Pace, Scorer, Trend
from recommender.bandit.models.drawn_utilities import DrawnUtilities, Utilities
from recommender.bandit.models.draws import Correlated

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Width = Annotated[float, msgspec.Meta(ge=0, le=100)]

WIDTHS = (0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)
TWENTIETHS = tuple(step / 20 for step in range(1, 21))
EPSILONS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5)


class PersonalRule(NamedTuple):
    """Ranks a whole pool for a visitor who has these (pool,) mean utilities, to which their history has added.

    `promise` gives each article one score. If the policy has several rankings, `scores` then gives them for the few
    columns that showed the most promise. It takes several visitors, who have equally many features, with their
    (visitors, n) columns and those columns' mean utilities. It returns (rankings, visitors, n) scores.
    """

    promise: Callable[[Visitor, np.ndarray], np.ndarray]
    scores: Callable[[Sequence[Visitor], np.ndarray, np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Ranker:
    """Scores some columns of a pool. Each row of scores is one ranking."""

    columns: np.ndarray
    scores: Callable[[Visitor], np.ndarray]  # (rankings, columns)
    # Labels the columns that are interchangeable. Without it there is one ranking, and equal scores are ties.
    ties: np.ndarray | None = None
    weights: np.ndarray | None = None  # the rankings' probabilities, unless they are equal
    epsilon: Callable[[Visitor], float] | None = None  # the probability of a random slate instead
    personal: PersonalRule | None = None  # without it, a reader's history changes no ranking

    @classmethod
    def drawn(
        cls,
        utilities: DrawnUtilities,
        rule: Callable[[Utilities], np.ndarray],
        weights: np.ndarray | None = None,
    ) -> Self:
        """Return the ranker that applies one rule to posterior draws, for first-time and returning readers alike."""
        personal = PersonalRule(
            lambda _, mean: utilities.promise(mean),
            lambda visitors, columns, means: rule(utilities.among(visitors, columns, means)),
        )
        return cls(
            utilities.columns, lambda visitor: rule(utilities.of(visitor)), utilities.ties, weights, None, personal
        )

    @classmethod
    def greedy(cls, scorer: Scorer, pool: Pool, columns: np.ndarray) -> Self:
        """Return the ranker that scores each column by its predicted click rate times its value."""
        values = pool.values[columns]
        return cls(columns, lambda visitor: (scorer.click_rates(visitor)[columns] * values)[None])


class Hyperparameter(NamedTuple):
    """Names the option that sets how much a policy explores, and the values that tuning tries, in order."""

    option: str
    values: tuple[float, ...]


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Says how to learn a model and how to choose with it.

    Its fields are its options. The `Any`s below are the policy's own model and scorer.
    """

    model_type: ClassVar[type]
    scorer_type: ClassVar[type]  # built from a model and a pool
    tunable: ClassVar[Hyperparameter | None] = None
    always_uniform: ClassVar[bool] = False
    heeds_clicks: ClassVar[bool] = True

    def recipe(self) -> dict[str, Any]:
        """Name the model, and the options that shape it.

        Policies with equal recipes can use each other's versions.
        """
        raise NotImplementedError

    def recipe_key(self) -> str:
        """Return the recipe as JSON that is equal for equal recipes."""
        return msgspec.json.encode(self.recipe(), order="sorted").decode()

    def memory(self) -> int | None:
        """Return how many of the latest impressions the model holds, or None if it holds all."""
        return None

    def empty(self) -> Model:
        """Return the model before any evidence."""
        raise NotImplementedError

    def refit(self, counts: Counts, seed: int) -> Model:
        """Fit a model from scratch. `counts.space` extends the empty model's."""
        return self.refresh(self.empty(), counts, Ageing(), seed)

    def refresh(self, model: Any, counts: Counts, ageing: Ageing, seed: int) -> Model:
        """Return the model with new counts folded in. `counts.space` extends `model.space`."""
        return model.updated(counts, ageing, seed)

    def paced(self, model: Any, pace: Pace) -> Model:
        """Return the model with the traffic that it will meet, if the policy has a use for that."""
        return model

    def trend(self, model: Any) -> Trend:
        """Return what the refresh that made this model saw. One that cannot tell forgets by the half-life alone."""
        return Trend()

    def prepared_draws(self, model: Any) -> Correlated | None:
        """Return the draws of a model that are worth making once for all workers, if it has any."""
        return None

    def scorer(self, model: Any, pool: Pool) -> Scorer:
        """Return the model's predictions over a pool."""
        return self.scorer_type(model, pool)

    def ranker(self, scorer: Any, columns: np.ndarray) -> Ranker:
        """Return the policy's rule for some sorted columns of the scorer's pool.

        It may leave out columns that could not win, but keeps at least `limits.COUNT` of them.
        """
        raise NotImplementedError

    def hyperparameter(self) -> Hyperparameter | None:
        """Return the option that tuning may set, if there is one."""
        return self.tunable

    def with_hyperparameter(self, value: float) -> Self:
        """Return the policy with its hyperparameter set to a value."""
        hyperparameter = self.hyperparameter()
        return msgspec.structs.replace(self, **{hyperparameter.option: value}) if hyperparameter else self
