"""What every model offers to the jobs and to the policies."""

from typing import Any, Protocol

import numpy as np

from recommender.features.space import FeatureSpace, Visitor


class Model(Protocol):
    """A dataclass of arrays and plain values, never changed once it is built."""

    @property
    def space(self) -> FeatureSpace: ...

    def summary(self) -> dict[str, Any]:
        """Facts for `recommender models show`."""


class Scorer(Protocol):
    """A model's view of one pool of articles."""

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        """(articles,) click probabilities at position 1."""

    def click_rate(self, visitor: Visitor, column: int, position: int) -> float:
        """The click probability of one impression."""
