"""Computes the signals of a pool's articles for a reader.

Nearly all signals are products of a vector of the reader's and one of the article's. So their weighted sum over the
whole pool is one matrix product, and the signals themselves are worked out only for the articles that are shown.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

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


def logged_signals(pool: Pool, match: "Match | None", columns: list[int]) -> list[int]:
    """Return the code of each shown article's signals, for a reader with this match or for a first-time one."""
    if match:
        return signals.packed(match.values(columns)).tolist()
    return [0] * len(columns) if pool.signals is None else pool.signal_codes.take(columns).tolist()


class Matcher:
    """Matches readers with the articles of one pool. Any thread may use it."""

    def __init__(self, readership: Readership, pool: Pool) -> None:
        self._readership, self.pool, audiences = readership, pool, readership.audiences
        rows, (text, embedding) = find(readership.keys, pool.keys), readership.encoder.widths
        self._known = _padded(np.hstack([readership.content, audiences.factors]))
        self._others: dict[int, np.ndarray] = {}  # vectors of articles that the readership lacks, by key
        readers = np.log1p(_padded(audiences.readers[:, None])[rows]) / 2 - 1
        self.audiences, self.typical = _padded(audiences.audiences)[rows], audiences.typical
        # An article's row holds its three vectors, and then its own values of the other signals that are products.
        self.articles = np.hstack([self._known[rows], readers, _padded(readership.trends)[rows]])
        self.by_dimension, self.audiences_by_dimension = self.articles.T.copy(), self.audiences.T.copy()

        part = np.repeat(np.arange(3), [text, embedding, len(self.typical)])
        self.factors, self._parts = slice(text + embedding, len(part)), np.eye(3, dtype=np.float32)[part]
        # This says which signal each product of a reader's entry and an article's adds to, and by how much.
        sums = np.zeros((3, len(part) + 3, len(SIGNALS)), np.float32)
        entries, content = np.arange(len(part)), np.flatnonzero(part < 2)
        sums[_READS, entries, np.array([signals.TEXT, signals.EMBEDDING, signals.TOGETHER])[part]] = _COSINE
        sums[_READS, [-3, -2, -1], [signals.READERS, signals.POPULAR, signals.RISING]] = 1
        sums[_RELATED, self.factors, signals.RELATED_TOGETHER] = _COSINE
        each = _COSINE / max(bool(text) + bool(embedding), 1)
        sums[_IGNORED, content, signals.LIKE_IGNORED] = sums[_RELATED, content, signals.RELATED] = each
        self.sums = sums.reshape(-1, len(SIGNALS))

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
        lengths = np.bincount(owner[counted], minlength=len(lists))[_READS::3]
        vectors = np.ones((len(lists), self.articles.shape[1]), np.float32)
        vectors[:, :-3], vectors[_READS::3, -3] = totals, lengths > 0
        each = zip(histories, vectors.reshape(len(histories), 3, -1), lengths.tolist(), strict=True)
        return [Match(self, history, own, length) for history, own, length in each]

    def _vectors(self, keys: list[int], look_up: LookUp) -> np.ndarray:
        """Return the vectors of articles that have no row, such as an old story that nobody else has read lately."""
        if len(self._others) > _MOST_REMEMBERED:
            self._others = {}
        others, nothing = self._others, self._known[-1]
        if new := list(set(keys).difference(others))[:MOST_LOOKED_UP]:
            found = look_up(new)
            vectors = np.pad(self._readership.encoder(found), ((0, 0), (0, len(self.typical))))
            others |= dict.fromkeys(new, nothing) | {one.key: row for one, row in zip(found, vectors, strict=True)}
        return np.array([others.get(key, nothing) for key in keys])


class Match:
    """Gives one reader's signals over a matcher's pool."""

    __slots__ = ("_difference", "_ignored", "_length", "_matcher", "_vectors", "history", "withheld")

    def __init__(self, matcher: Matcher, history: History, vectors: np.ndarray, reads: int) -> None:
        """Take the (3, dimensions) vectors of what the reader has read, has ignored, and is looking at."""
        self._matcher, self._vectors, self._length = matcher, vectors, math.log1p(reads) / 2
        factors = vectors[_READS, matcher.factors]
        self._difference = factors - matcher.typical if factors.any() else None
        self._ignored = Counter(matcher.pool.columns_of_keys(history.ignored)) if len(history.ignored) else None
        self.history, self.withheld = history, matcher.pool.columns_of_keys(history.withheld())

    def shift(self, weights: np.ndarray) -> np.ndarray:
        """Return what the (TERMS,) weights add to each article's utility, beyond what a first-time reader has."""
        matcher, count = self._matcher, len(SIGNALS)
        each = weights[count:-1] * signals.experience(self._length)  # type: ignore[arg-type]
        each[: signals.POPULAR] += weights[: signals.POPULAR]
        each[signals.RELATED :] += weights[signals.RELATED : count]
        shift = (self._vectors * (matcher.sums @ each).reshape(3, -1)).sum(axis=0) @ matcher.by_dimension
        if self._difference is not None:
            shift += each[signals.AUDIENCE] * np.arcsinh(self._difference @ matcher.audiences_by_dimension)
        if self._ignored:
            shift[list(self._ignored)] += each[signals.IGNORED] * np.log1p(list(self._ignored.values()))
        if self._length:
            shift += each.item(signals.LENGTH) * self._length + weights.item(-1)
        return shift

    def values(self, columns: list[int]) -> np.ndarray:
        """Return the (columns, signals) values."""
        matcher = self._matcher
        values = (matcher.articles.take(columns, 0)[:, None] * self._vectors).reshape(len(columns), -1) @ matcher.sums
        values[:, signals.LENGTH] = self._length
        if self._difference is not None:
            values[:, signals.AUDIENCE] = np.arcsinh(matcher.audiences.take(columns, 0) @ self._difference)
        if self._ignored:
            values[:, signals.IGNORED] = [math.log1p(self._ignored[column]) for column in columns]
        return values


def _padded(rows: np.ndarray) -> np.ndarray:
    """Return (n, width) rows as float32, with a row of zeros at the end for index -1 to read."""
    return np.vstack([rows, np.zeros(rows.shape[1])], dtype=np.float32)
