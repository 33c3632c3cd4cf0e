"""The articles that can be shown at one moment."""

from dataclasses import dataclass

import numpy as np

from recommender.features.attributes import Attributes


@dataclass(frozen=True)
class Pool:
    """An article's place in these sequences is its *column* in every table of scores."""

    ids: list[str]
    attributes: list[Attributes]
    values: np.ndarray
    age_seconds: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)
