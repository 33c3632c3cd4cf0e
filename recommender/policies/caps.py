"""Limits on how many places of a slate a class of articles may take."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recommender import limits
from recommender.features.pool import Pool


@dataclass(frozen=True, eq=False)
class Caps:
    classes: np.ndarray  # of each column of the pool; 0 has no cap
    slots: np.ndarray  # of each class

    @classmethod
    def of(cls, pool: Pool, categories: Mapping[str, int]) -> "Caps":
        """Capped categories that have an article in common share the lowest of their caps, so that none is passed."""
        classes, slots = np.zeros(len(pool), np.int64), [limits.COUNT]
        for category, most in categories.items():
            members = pool.passing(None, {"category": [category]})
            joined = np.setdiff1d(classes[members], 0)
            classes[members | np.isin(classes, joined)] = len(slots)
            slots.append(min([most, *(slots[one] for one in joined)]))
        return cls(classes, np.array(slots))

    def after(self, columns: np.ndarray) -> "Caps":
        """What is left once these have their places."""
        return Caps(self.classes, np.maximum(self.slots - self.sizes(columns), 0))

    def sizes(self, columns: np.ndarray) -> np.ndarray:
        return np.bincount(self.classes[columns], minlength=len(self.slots))

    def room(self, sizes: np.ndarray) -> int:
        """The longest slate that so many articles of each class can fill."""
        return int(np.minimum(sizes, self.slots).sum())

    def masked(self, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(rankings, columns) scores in which only each class's best, up to its cap, can win."""
        masked, classes = scores.copy(), self.classes[columns]
        for capped in np.flatnonzero(self.sizes(columns) > self.slots).tolist():
            members = np.flatnonzero(classes == capped)
            losers = np.argsort(-scores[:, members], axis=1)[:, self.slots[capped] :]
            np.put_along_axis(masked, members[losers], -np.inf, axis=1)
        return masked

    def places(self, sizes: np.ndarray, count: int) -> np.ndarray:
        """Each class's mean places in a random slate: in proportion to its size, as far as its cap allows."""
        most, full = np.minimum(sizes, self.slots), np.zeros(len(sizes), bool)
        while True:
            places = np.where(full, most, sizes * (count - most[full].sum()) / max(sizes[~full].sum(), 1))
            if not (over := places > most + 1e-9).any():
                return places
            full |= over


def random_classes(places: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The class at each position. Systematic sampling gives each its mean places, rounded up or down."""
    ends = np.cumsum(places).round(9)
    return rng.permutation(np.searchsorted(ends, rng.random() + np.arange(count), side="right"))
