"""Lays out symmetric block-diagonal matrices so that all blocks of one size are handled in one numpy call."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp


class Blocks:
    """Puts indices with the same label in one block, and each that is labelled -1 in a block of its own.

    A matrix is the flat array of its blocks' entries, with smaller blocks first.
    """

    def __init__(self, labels: np.ndarray) -> None:
        self.size = len(labels)
        self.labels = labels
        sizes = np.where(labels < 0, 1, np.bincount(labels + 1)[labels + 1])
        order = np.lexsort((labels, sizes))
        self.coupled = sizes > 1
        self.rank = np.zeros(self.size, np.int64)  # within its block
        self._row_start = np.zeros(self.size, np.int64)
        self._classes: list[tuple[np.ndarray, slice]] = []
        rows, columns = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
        taken = entries = 0
        for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
            members = order[taken : taken + count].reshape(-1, size).astype(np.int32)
            self._classes.append((members, slice(entries, entries + count * size)))
            self.rank[members] = np.arange(size)
            self._row_start[members.ravel()] = entries + size * np.arange(count)
            rows.append(np.repeat(members.ravel(), size))
            columns.append(np.tile(members, size).ravel())
            taken, entries = taken + count, entries + count * size
        self.rows, self.columns = np.concatenate(rows), np.concatenate(columns)
        self.diagonal = self._row_start + self.rank  # where each index's diagonal entry lies

    def stacks(self, *matrices: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield, for each block size s, the (n, s) indices and a writable (n, s, s) view of each matrix."""
        for members, entries in self._classes:
            yield members, [matrix[entries].reshape(*members.shape, -1) for matrix in matrices]

    def gather(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the matrix of the given entries that fall inside a block.

        It is positive semidefinite if the whole was.
        """
        inside = (rows == columns) | (self.coupled[rows] & (self.labels[rows] == self.labels[columns]))
        places = self._row_start[rows[inside]] + self.rank[columns[inside]]
        return np.bincount(places, values[inside], len(self.rows)).astype(float)

    def sparse(self, matrix: np.ndarray) -> sp.csr_array:
        """Return a flat matrix as a (size, size) sparse one."""
        layout = self._layout
        return sp.csr_array((matrix[layout.data], layout.indices.copy(), layout.indptr.copy()), shape=layout.shape)

    @cached_property
    def _layout(self) -> sp.csr_array:
        """Return the sparse matrix of each entry's place in a flat one."""
        places = np.arange(len(self.rows), dtype=np.int32)
        return sp.csr_array((places, (self.rows, self.columns)), shape=(self.size, self.size))
