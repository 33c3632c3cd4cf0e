"""Holds the articles that pass a filter, and finds each ranking's winners among them."""

from collections.abc import Callable, Hashable
from copy import copy

import numpy as np
from cachetools import LRUCache

from recommender.bandit.features.space import Visitor
from recommender.bandit.policies.base import Ranker
from recommender.bandit.slates.caps import Caps
from recommender.bandit.slates.ranking import best

TOP_K_BYTES = 48 * 2**20  # for each candidate set
MOST_VARIANTS = 8
MOST_DEPTH = 32  # positions of a top-k from which exclusions are struck out


class TopK:
    """Holds every ranking's first positions for one visitor, as groups of tied columns."""

    __slots__ = ("groups", "members", "size")

    def __init__(self, scores: np.ndarray, columns: np.ndarray, ties: "TieGroups | None", count: int) -> None:
        top = best(scores, count)
        self.size = 400 + 4 * top.size
        if ties is None:
            tied = np.flatnonzero(scores[0] >= scores[0, top[0, -1]])
            ties = TieGroups(columns[tied], scores[0, tied])
            top = np.searchsorted(tied, top)
            self.size += 1000 + 16 * len(tied)
        self.groups = ties.leaders[top]  # (rankings, positions); a group goes by its first column
        self.members = ties.members

    def has(self, columns: np.ndarray) -> bool:
        """Return whether any of the given columns could be shown by some ranking."""
        groups = set(self.groups.ravel().tolist())
        return not groups.isdisjoint(columns.tolist()) or self._ties_any(groups, columns)

    def without(self, columns: np.ndarray, count: int) -> "TopK | None":
        """Return the first `count` positions once a few columns are struck out, or None if one of those is in a tie."""
        if self.members and self._ties_any(set(self.groups.ravel().tolist()), columns):
            return None
        left, shorter = (self.groups != columns[:, None, None]).all(axis=0), copy(self)
        shorter.groups = self.groups[left & (left.cumsum(axis=1) <= count)].reshape(-1, count)
        return shorter

    def _ties_any(self, groups: set[int], columns: np.ndarray) -> bool:
        return any(len(indices_in(self.members[group], columns)) for group in groups & self.members.keys())


class TieGroups:
    """Groups columns by label. `members` lists only the groups of more than one."""

    def __init__(self, columns: np.ndarray, labels: np.ndarray | None) -> None:
        self.leaders, self.members = columns.astype(np.int32), {}
        if labels is None:
            return
        order, is_edge = labels.argsort(kind="stable"), np.ones(len(labels) + 1, bool)
        ordered = labels[order]
        np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
        if len(edges := is_edge.nonzero()[0]) > len(labels):
            return
        in_groups, starts, sizes = columns[order], edges[:-1], edges[1:] - edges[:-1]
        self.leaders[order] = in_groups[starts].repeat(sizes)
        for start, size in zip(starts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
            self.members[in_groups.item(start)] = in_groups[start : start + size]


class CandidateSet:
    """Holds the columns that pass a filter, and caches the top-k of each visitor among them."""

    def __init__(
        self, eligible: np.ndarray, ranker: Ranker, within: np.ndarray | None = None, caps: Caps | None = None
    ) -> None:
        """Take the sorted eligible columns. `within` indexes the ranker's, where it has more than those."""
        self.eligible, self.ranker, self._within, self.caps = eligible, ranker, within, caps
        self.ranked = ranker.columns if within is None else ranker.columns[within]
        self.is_unranked = len(eligible) > 0 == len(self.ranked)  # it has no shortlist, and no top-k to cache
        self._ties = self._grouped(within)
        # This is a plain dict, because an LRU cache adds about 5% to the cost of choosing a slate.
        self._top_ks: dict[tuple[Visitor, int], TopK] = {}
        self.size = 0  # bytes in `_top_ks`
        self._variants: LRUCache[Hashable, CandidateSet] = LRUCache(MOST_VARIANTS)
        self.sizes = caps.sizes(eligible) if caps else None  # of the classes
        self.room = self._room(self.ranked)

    def capped(self, caps: Caps) -> "CandidateSet":
        """Return the same columns under some caps."""
        return self.variant(caps, lambda: CandidateSet(self.eligible, self.ranker, self._within, caps))

    def variant(self, key: Hashable, make: Callable[[], "CandidateSet"]) -> "CandidateSet":
        """Return a candidate set that is derived from this one, and keep it so that its cache lasts."""
        if key not in self._variants:
            self._variants[key] = make()
        return self._variants[key]

    def top_k(self, visitor: Visitor, count: int) -> TopK:
        """Return every ranking's first `count` positions for a visitor."""
        if (top_k := self._top_ks.get((visitor, count))) is None:
            if self.size > TOP_K_BYTES:
                self._top_ks.clear()
                self.size = 0
            top_k = self._top_ks[visitor, count] = self._make(visitor, count, self._within, self._ties)
            self.size += top_k.size
        return top_k

    def top_k_without(self, visitor: Visitor, count: int, excluded: np.ndarray) -> TopK | None:
        """Return the top-k without some sorted columns, or None if too few ranked columns are left."""
        if not len(excluded):
            return self.top_k(visitor, count) if self.room >= count else None
        surely_enough = not self.caps and self.room - len(excluded) >= count
        if not surely_enough and self._room(np.delete(self.ranked, indices_in(self.ranked, excluded))) < count:
            return None
        if not (top_k := self.top_k(visitor, count)).has(excluded):
            return top_k
        # A page's later modules nearly always exclude a winner. A longer top-k serves them all, and can be cached.
        depth = min(1 << (count + len(excluded) - 1).bit_length(), self.room)
        if surely_enough and depth <= MOST_DEPTH and (shorter := self.top_k(visitor, depth).without(excluded, count)):
            return shorter
        within = np.arange(len(self.ranked)) if self._within is None else self._within
        within = np.delete(within, indices_in(self.ranked, excluded))
        distinct = self._ties and not self._ties.members
        ties = TieGroups(self.ranker.columns[within], None) if distinct else self._grouped(within)
        return self._make(visitor, count, within, ties)

    def _room(self, columns: np.ndarray) -> int:
        return self.caps.room(self.caps.sizes(columns)) if self.caps else len(columns)

    def _grouped(self, within: np.ndarray | None) -> TieGroups | None:
        part = slice(None) if within is None else within
        return None if self.ranker.ties is None else self._alike(self.ranker.columns[part], self.ranker.ties[part])

    def _alike(self, columns: np.ndarray, labels: np.ndarray) -> TieGroups:
        """Group columns by label. Under caps, articles of two classes are never interchangeable."""
        return TieGroups(columns, labels + 1j * self.caps.classes[columns] if self.caps else labels)

    def _make(self, visitor: Visitor, count: int, within: np.ndarray | None, ties: TieGroups | None) -> TopK:
        scores, columns = self.ranker.scores(visitor), self.ranker.columns
        if within is not None:
            scores, columns = scores.take(within, axis=1), columns[within]
        if self.caps:
            top_k = TopK(self.caps.masked(scores, columns), columns, ties or self._alike(columns, scores[0]), count)
            top_k.size += 0 if ties else 1000 + 16 * len(columns)
            return top_k
        return TopK(scores, columns, ties, count)


def indices_in(columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return where in the sorted `columns` the wanted ones lie, leaving out those that are not there."""
    index = columns.searchsorted(wanted)
    inside = index < len(columns)
    return index[inside][columns[index[inside]] == wanted[inside]]
