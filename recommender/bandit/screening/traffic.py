"""Holds the stretch of the log that is screened at one time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recommender.runtime.clock import DAY

CROWD = 20  # readers; with fewer there is nobody to compare one of them with


@dataclass(frozen=True)
class Traffic:
    """Describes impressions in order of time, as (n,) arrays."""

    time: np.ndarray  # in seconds
    reader: np.ndarray  # a number from 0, or -1 without a user id
    position: np.ndarray
    narrowed_to: np.ndarray  # a number from 0 for each eligible set that requests narrowed and clicked in, or else -1
    clicks: np.ndarray  # the rewards above 0 that have come so far
    predicted: np.ndarray  # the click rate that the serving model gave, or 0 for an imported impression
    due: np.ndarray  # the share of its chance of a click that an impression has had, or 0 if that is unknown
    # For `article_id` and the attributes that have a column: the distinct values, and each one's index among them.
    labels: Mapping[str, tuple[np.ndarray, np.ndarray]]
    start: float = 0.0  # from this time on no impression is missing; before it there are only some new ones

    def __len__(self) -> int:
        return len(self.time)

    @property
    def article(self) -> np.ndarray:
        """Return the number of each impression's article."""
        return self.labels["article_id"][1]

    @cached_property
    def day(self) -> np.ndarray:
        """Return each impression's UTC day."""
        return self.period(DAY)

    @cached_property
    def has_crowd(self) -> bool:
        """Tell whether there are enough readers to say what is usual for one."""
        return int(self.reader.max(initial=-1)) + 1 >= CROWD

    def period(self, seconds: float) -> np.ndarray:
        """Return the number of each impression's period of that length, counted from that of the first."""
        periods = (self.time // seconds).astype(np.int64)
        return periods - periods[:1]

    def has(self, column: str, value: str) -> np.ndarray:
        """Return a mask of the impressions that have a value in a column, where "" stands for none."""
        values, index = self.labels[column]
        return np.asarray(values == value)[index]


def grouped(*keys: np.ndarray) -> np.ndarray:
    """Number from 0 the distinct combinations of some (n,) arrays of whole numbers, none of which is below -1."""
    group = keys[0] + 1
    for key in keys[1:]:
        if int(group.max(initial=0)) >= 2**31:
            group = _ranks(group)
        group = group * (int(key.max(initial=0)) + 2) + key + 1
    return _ranks(group)


def _ranks(numbers: np.ndarray) -> np.ndarray:
    """Return the place of each of some whole numbers from 0 among the distinct ones, without sorting small ones."""
    if numbers.max(initial=0) > 4 * len(numbers):
        return np.unique(numbers, return_inverse=True)[1]
    return np.asarray(np.cumsum(np.bincount(numbers) > 0)[numbers] - 1)
