"""Keeps a set of row ids at eight bytes each, for work that has to remember millions."""

from collections.abc import Sequence

import numpy as np


class IdSet:
    """Collects 64-bit integers, and tells which of others are among them."""

    def __init__(self) -> None:
        self._sorted, self._new, self._waiting = np.zeros(0, np.int64), list[np.ndarray](), 0

    def add(self, ids: np.ndarray | Sequence[int]) -> None:
        """Add ids, which may repeat."""
        self._new.append(np.unique(np.asarray(ids, np.int64)))
        self._waiting += len(self._new[-1])
        if self._waiting > len(self._sorted):  # merging only then keeps the time about linear
            self.array()

    def array(self) -> np.ndarray:
        """Return the distinct ids in order."""
        if self._new:
            self._sorted, self._new, self._waiting = np.unique(np.concatenate([self._sorted, *self._new])), [], 0
        return self._sorted

    def has(self, ids: np.ndarray | Sequence[int]) -> np.ndarray:
        """Tell for each id whether it has been added."""
        known, asked = self.array(), np.asarray(ids, np.int64)
        return known.searchsorted(asked, "right") > known.searchsorted(asked)

    def others(self, ids: np.ndarray) -> np.ndarray:
        """Return those of the ids that have not been added."""
        return ids[~self.has(ids)]
