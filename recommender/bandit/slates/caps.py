"""Limits how many places of a slate a class of articles may take."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from recommender import limits
from recommender.bandit.features.pool import Pool
from recommender.bandit.slates.ranking import best


@dataclass(frozen=True, eq=False)
class Caps:
    """Puts each article of a pool in a class, and gives each class the most places that it may take."""

    classes: np.ndarray  # of each column of the pool; 0 has no cap
    allowed: np.ndarray  # the most places of each class

    @classmethod
    def of(cls, pool: Pool, categories: Mapping[str, int]) -> "Caps":
        """Return the caps of a pool, given the most places for each category.

        Capped categories that have an article in common share the lowest of their caps, so that none is passed.
        """
        classes, allowed = np.zeros(len(pool), np.int64), [limits.COUNT]
        for category, most in categories.items():
            members = pool.passing(None, {"category": [category]})
            joined = np.setdiff1d(classes[members], 0)
            classes[members | np.isin(classes, joined)] = len(allowed)
            allowed.append(min([most, *(allowed[one] for one in joined)]))
        return cls(classes, np.array(allowed))

    def after(self, columns: np.ndarray) -> "Caps":
        """Return the caps that are left once these columns have their places."""
        return Caps(self.classes, np.maximum(self.allowed - self.sizes(columns), 0))

    def sizes(self, columns: np.ndarray) -> np.ndarray:
        """Return how many of these columns each class has."""
        return np.bincount(self.classes[columns], minlength=len(self.allowed))

    def room(self, sizes: np.ndarray) -> int:
        """Return the length of the longest slate that so many articles of each class can fill."""
        return int(np.minimum(sizes, self.allowed).sum())

    def masked(self, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the (rankings, columns) scores changed so that only each class's best, up to its cap, can win."""
        masked, classes = scores.copy(), self.classes[columns]
        for capped in (1 + np.flatnonzero((self.sizes(columns) > self.allowed)[1:])).tolist():
            members = np.flatnonzero(classes == capped)
            masked[:, members] = -np.inf
            if allowed := self.allowed.item(capped):
                winners = np.arange(len(scores))[:, None], members[best(scores.take(members, axis=1), allowed)]
                masked[winners] = scores[winners]
        return masked

    def spread(self, sizes: np.ndarray, count: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return a random slate's length, each class's mean places in it, and the chance of each of its articles.

        Places are in proportion to a class's size, as far as its cap allows.
        """
        return _spread(tuple(self.allowed.tolist()), tuple(sizes.tolist()), count)


@lru_cache(maxsize=1024)
def _spread(allowed: tuple[int, ...], counts: tuple[int, ...], count: int) -> tuple[int, np.ndarray, np.ndarray]:
    sizes, most, full = np.array(counts), np.minimum(counts, allowed), np.zeros(len(counts), bool)
    count = min(count, int(most.sum()))
    while True:
        places = np.where(full, most, sizes * (count - most[full].sum()) / max(sizes[~full].sum(), 1))
        if not (over := places > most + 1e-9).any():
            return count, places, places / max(count, 1) / np.maximum(sizes, 1)
        full |= over


def random_classes(places: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the class at each position. Systematic sampling gives each its mean places, rounded up or down."""
    ends = np.cumsum(places).round(9)
    return rng.permutation(np.searchsorted(ends, rng.random() + np.arange(count), side="right"))
