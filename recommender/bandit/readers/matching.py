"""Computes the signals of a pool's articles for a reader.

Nearly all signals are products of a vector of the reader's and one of the article's. So their weighted sum over the
whole pool is one matrix product, and the signals themselves are worked out only for the articles that are shown.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.pool import Pool
from recommender.bandit.models.design import find
from recommender.bandit.readers import signals
from recommender.bandit.readers.content import Description
from recommender.bandit.readers.history import CLICKED, History
from recommender.bandit.readers.readership import Readership
from recommender.bandit.readers.signals import SIGNALS

MOST_LOOKED_UP = 200  # unknown articles, for one group of readers
_MOST_REMEMBERED = 20_000
_TOGETHER, _GROUPS_KEPT = 32, 8  # readers in a group, and groups whose shifts are cached
_COSINE = 3  # scales a cosine so that a weight of about 1 is a strong one
_READS, _IGNORED, _RELATED = range(3)

LookUp = Callable[[list[int]], Sequence[Description]]  # finds articles by key, and leaves out what it cannot


def crowd_signals(readership: Readership | None, pool: Pool) -> np.ndarray | None:
    """Return the (articles, signals) values that a first-time reader has, or None if they are all 0."""
    if readership is None or not readership.trends.any():
        return None
    values = np.zeros((len(pool), len(SIGNALS)), np.float32)
    values[:, signals.CROWD] = _padded(readership.trends)[find(readership.keys, pool.keys)]
    return values


def logged_signals(pool: Pool, matches: "Sequence[Match | None]", slates: Sequence[list[int]]) -> list[list[int]]:
    """Return the codes of each slate's signals, for readers with these matches. A first-time reader has none."""
    known = [(match, columns) for match, columns in zip(matches, slates, strict=True) if match]
    codes, common = iter(signals.packed(_values(known)).tolist() if known else ()), pool.signal_codes.item
    return [
        list(islice(codes, len(columns)) if match else map(common, columns))
        for match, columns in zip(matches, slates, strict=True)
    ]


class _Articles(NamedTuple):
    """Holds the pool's side of the signals."""

    vectors: np.ndarray  # (articles, dimensions): text, embedding, factors, and then three signals of the article's own
    audiences: np.ndarray  # (articles, rank)
    # (3 x dimensions, signals): which signal each product of a reader's entry and an article's adds to, and by how much
    sums: np.ndarray


@dataclass(frozen=True, eq=False)
class _Group:
    """Holds a few readers' side of the signals. One matrix product for them all is much quicker than one for each."""

    articles: _Articles
    vectors: np.ndarray  # (readers, 3, dimensions): of what each has read, has ignored, and is looking at
    differences: np.ndarray  # (readers, rank): from the typical reader
    lengths: np.ndarray  # (readers,) the signal `LENGTH`

    def shifts(self, packed_weights: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Return the (readers, articles) shifts but for the times ignored, and each reader's (signals,) weights."""
        weights, count, articles = np.frombuffer(packed_weights, np.float32), len(SIGNALS), self.articles
        own = weights[:count].copy()
        own[signals.CROWD] = 0  # A first-time reader has this part too.
        each = own + signals.experience(self.lengths)[:, None] * weights[count:-1]
        queries = (self.vectors * (each @ articles.sums.T).reshape(self.vectors.shape)).sum(axis=1)
        shifts = queries @ articles.vectors.T
        shifts += _damped(self.differences @ articles.audiences.T) * each[:, signals.AUDIENCE, None]
        shifts += (each[:, signals.LENGTH] * self.lengths + weights[-1] * (self.lengths > 0))[:, None]
        return shifts, each


class Matcher:
    """Matches readers with the articles of one pool. Any thread may use it."""

    def __init__(self, readership: Readership, pool: Pool) -> None:
        self._readership, self.pool, audiences = readership, pool, readership.audiences
        rows, (text, embedding) = find(readership.keys, pool.keys), readership.encoder.widths
        self._known = _padded(np.hstack([readership.content, audiences.factors]))
        self._others: dict[int, np.ndarray] = {}  # vectors of articles that the readership lacks, by key
        self._typical, self.shifts = audiences.typical, lru_cache(_GROUPS_KEPT)(_Group.shifts)

        part = np.repeat(np.arange(3), [text, embedding, len(self._typical)])
        self._factors, self._parts = slice(text + embedding, len(part)), np.eye(3, dtype=np.float32)[part]
        sums = np.zeros((3, len(part) + 3, len(SIGNALS)), np.float32)
        entries, content = np.arange(len(part)), np.flatnonzero(part < 2)
        sums[_READS, entries, np.array([signals.TEXT, signals.EMBEDDING, signals.TOGETHER])[part]] = _COSINE
        sums[_READS, [-3, -2, -1], [signals.READERS, signals.POPULAR, signals.RISING]] = 1
        sums[_RELATED, self._factors, signals.RELATED_TOGETHER] = _COSINE
        each = _COSINE / max(bool(text) + bool(embedding), 1)
        sums[_IGNORED, content, signals.LIKE_IGNORED] = sums[_RELATED, content, signals.RELATED] = each
        readers = np.log1p(_padded(audiences.readers[:, None])[rows]) / 2 - 1
        vectors = np.hstack([self._known[rows], readers, _padded(readership.trends)[rows]])
        self._articles = _Articles(vectors, _padded(audiences.audiences)[rows], sums.reshape(-1, len(SIGNALS)))

    def matches(self, histories: Sequence[History], look_up: LookUp | None = None) -> list["Match"]:
        """Return the matches of one reader or more. `look_up` describes articles that the readership has no row for."""
        related = [np.array([one.related_to] * bool(one.related_to), np.int64) for one in histories]
        lists = [keys for one, last in zip(histories, related, strict=True) for keys in (one.reads, one.ignored, last)]
        keys = np.concatenate(lists) & ~CLICKED  # an excluded read keeps its flag, and so matches nothing
        owner = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        rows, starts = find(self._readership.keys, keys), np.searchsorted(owner, np.arange(len(lists) + 1))
        shape, counted = (len(lists), len(self._known)), keys % 4 == 0
        totals = sp.csr_array((np.ones(len(rows), np.float32), rows % shape[1], starts), shape=shape) @ self._known
        if look_up and len(unknown := np.flatnonzero((rows < 0) & counted & (owner % 3 != _IGNORED))):
            np.add.at(totals, owner[unknown], self._vectors(keys[unknown].tolist(), look_up))

        totals /= (np.sqrt(totals**2 @ self._parts) + 1e-9) @ self._parts.T
        reads = np.bincount(owner[counted], minlength=len(lists))[_READS::3]
        vectors = np.ones((len(lists), totals.shape[1] + 3), np.float32)
        vectors[:, :-3], vectors[_READS::3, -3] = totals, reads > 0
        vectors, lengths = vectors.reshape(len(histories), 3, -1), np.log1p(reads, dtype=np.float32) / 2
        factors = vectors[:, _READS, self._factors]
        differences = (factors - self._typical) * factors.any(axis=1, keepdims=True)
        parts = (slice(start, start + _TOGETHER) for start in range(0, len(histories), _TOGETHER))
        groups = [_Group(self._articles, vectors[part], differences[part], lengths[part]) for part in parts]
        return [Match(self, one, groups[row // _TOGETHER], row % _TOGETHER) for row, one in enumerate(histories)]

    def _vectors(self, keys: list[int], look_up: LookUp) -> np.ndarray:
        """Return the vectors of articles that have no row, such as an old story that nobody else has read lately."""
        if len(self._others) > _MOST_REMEMBERED:
            self._others = {}
        others, nothing = self._others, self._known[-1]
        if new := list(set(keys).difference(others))[:MOST_LOOKED_UP]:
            found = look_up(new)
            vectors = np.pad(self._readership.encoder(found), ((0, 0), (0, len(self._typical))))
            others |= dict.fromkeys(new, nothing) | {one.key: row for one, row in zip(found, vectors, strict=True)}
        return np.array([others.get(key, nothing) for key in keys])


class Match:
    """Gives one reader's signals over a matcher's pool. `withheld` are the columns not to offer them."""

    __slots__ = ("_group", "_ignored", "_matcher", "_row", "history", "withheld")

    def __init__(self, matcher: Matcher, history: History, group: _Group, row: int) -> None:
        self._matcher, self._group, self._row = matcher, group, row
        self._ignored = Counter(matcher.pool.columns_of_keys(history.ignored)) if len(history.ignored) else None
        self.history, self.withheld = history, matcher.pool.columns_of_keys(history.withheld())

    def shift(self, weights: np.ndarray) -> np.ndarray:
        """Return what (TERMS,) float32 weights add to each article's utility, beyond what a first-time reader has."""
        shifts, each = self._matcher.shifts(self._group, weights.tobytes())
        shift = shifts[self._row].copy()
        if self._ignored:
            shift[list(self._ignored)] += each[self._row, signals.IGNORED] * np.log1p(list(self._ignored.values()))
        return shift

    def values(self, columns: list[int]) -> np.ndarray:
        """Return the (columns, signals) values."""
        return _values([(self, columns)])


def _values(slates: Sequence[tuple[Match, list[int]]]) -> np.ndarray:
    """Return the (all their columns, signals) values of some readers' slates from one pool."""
    articles, shown = slates[0][0]._group.articles, [(match, one) for match, columns in slates for one in columns]
    values, start = np.empty((len(shown), len(SIGNALS)), np.float32), 0
    for group, within in groupby(shown, lambda one: one[0]._group):
        rows, columns = np.array([(match._row, column) for match, column in within]).T
        own, start = values[start : start + len(rows)], start + len(rows)
        products = articles.vectors.take(columns, 0)[:, None] * group.vectors.take(rows, 0)
        np.matmul(products.reshape(len(rows), -1), articles.sums, out=own)
        own[:, signals.LENGTH] = group.lengths.take(rows)
        own[:, signals.AUDIENCE] = _damped(np.vecdot(articles.audiences.take(columns, 0), group.differences[rows]))
    values[:, signals.IGNORED] = [math.log1p(match._ignored[one]) if match._ignored else 0 for match, one in shown]
    return values


def _damped(values: np.ndarray) -> np.ndarray:
    """Return values that stay as they are near 0, and grow as their square root far from it."""
    return values / np.sqrt(np.sqrt(values * values + 1))


def _padded(rows: np.ndarray) -> np.ndarray:
    """Return (n, width) rows as float32, with a row of zeros at the end for index -1 to read."""
    return np.vstack([rows, np.zeros(rows.shape[1])], dtype=np.float32)
