"""Computes the utilities of a pool's articles under the logistic posterior's draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from recommender.bandit.features.space import CONSTANT, Encoded, Visitor
from recommender.bandit.models import design
from recommender.bandit.models.draws import DRAWS, Draws, turns
from recommender.bandit.models.effects import table_cache
from recommender.bandit.models.logistic import LogisticScorer, earnings
from recommender.bandit.models.shortlist import shortlist

_REACH = 0.42  # of the highest draw, which makes about one standard deviation


class Utilities:
    """Gives a policy's rule what it ranks some columns by."""

    evidence: np.ndarray  # (columns,) Fisher information, from all visitors together
    turns: np.ndarray  # (draws, columns) numbers from 0 to 1, which give each article its own order of the draws
    values: np.ndarray
    equal_values: bool

    def mean(self, visitor: Visitor) -> np.ndarray:
        """Return the (columns,) utilities at the posterior mean."""
        raise NotImplementedError

    def deviations(self, visitor: Visitor) -> np.ndarray:
        """Return the (draws, columns) deviations from the mean, which the caller may overwrite."""
        raise NotImplementedError

    def drawn(self, visitor: Visitor) -> np.ndarray:
        """Return the (draws, columns) utilities."""
        total = self.deviations(visitor)
        total += self.mean(visitor)
        return total

    def earnings(self, utilities: np.ndarray) -> np.ndarray:
        """Return click probability times value, for (rankings, columns) utilities."""
        return earnings(utilities, self.values)

    def worth(self, utilities: np.ndarray) -> np.ndarray:
        """Return scores that rank (rankings, columns) utilities as click probability times value does.

        If nothing has a value, they rank as the probability does.
        """
        return utilities if self.equal_values else self.earnings(utilities)


class DrawnUtilities(Utilities):
    """Computes utilities under the first `count` posterior draws, for those columns that could win."""

    def __init__(self, scorer: LogisticScorer, columns: np.ndarray, count: int = DRAWS) -> None:
        self._effects, self._seed, draws = scorer.effects, scorer.model.seed, scorer.model.draws
        self._draws, self._count, pooled = draws, count, self._effects.articles
        self.columns = shortlist(self._effects, columns, lambda: draws.base(pooled.take(columns)).T, _worth)
        self.ties = self._effects.ties[self.columns]
        self.values = self._effects.pool.values[self.columns]
        self.equal_values = _equal(self.values)
        self._articles = articles = pooled.take(self.columns)
        self._base = np.ascontiguousarray(draws.base(articles).T[:count])
        self._table = table_cache(partial(_table, draws, articles, count), 4 * count * len(self.columns))
        self.evidence, self.turns = self._evidence(articles), np.ascontiguousarray(turns(articles.hashes, self._seed).T)

    def mean(self, visitor: Visitor) -> np.ndarray:
        return self._effects.utilities(visitor, self.columns)

    def deviations(self, visitor: Visitor) -> np.ndarray:
        total = self._base + self._table(visitor[0]) if visitor else self._base.copy()
        for feature in visitor[1:]:
            total += self._table(feature)
        return total

    def promise(self, utilities: np.ndarray) -> np.ndarray:
        """Return how well each article of the pool could do, given one reader's (pool,) mean utilities."""
        rows = self._rows
        return utilities + rows.reach if rows.equal_values else earnings(utilities + rows.reach, rows.values)

    def among(self, columns: np.ndarray, utilities: np.ndarray) -> Utilities:
        """Return the utilities of a few columns of the pool, for a reader who has these (pool,) mean utilities."""
        return _Few(self._rows, columns, utilities)

    @cached_property
    def _rows(self) -> "_Rows":
        pooled, values, count = self._effects.articles, self._effects.pool.values, self._count
        base, places = self._draws.base(pooled), np.full(len(values), -1)
        places[self.columns] = np.arange(len(self.columns))
        table = table_cache(partial(_table_of_rows, self._draws, self._articles, count), 4 * count * len(self.columns))
        drawn = base[:, :count].copy(), _REACH * base.max(axis=1)
        return _Rows(
            *drawn, self._evidence(pooled), turns(pooled.hashes, self._seed), values, _equal(values), table, places
        )

    def _evidence(self, articles: Encoded) -> np.ndarray:
        posterior, keys = self._effects.posterior, design.key(CONSTANT, articles.numbers)
        return design.lookup(posterior.pairs, posterior.information, keys).astype(np.float32)


@dataclass
class _Rows:
    """Holds the whole pool's draws with a row for each article, so that a few articles are quickly picked out."""

    base: np.ndarray
    reach: np.ndarray
    evidence: np.ndarray
    turns: np.ndarray
    values: np.ndarray
    equal_values: bool
    table: Callable[[int], np.ndarray]  # a visitor feature's draws, for the shortlist alone
    places: np.ndarray  # of each article in those tables, whose last row is 0


class _Few(Utilities):
    """Computes the utilities of the few columns that could win for one reader."""

    def __init__(self, rows: _Rows, columns: np.ndarray, utilities: np.ndarray) -> None:
        self._rows, self._columns, self._mean = rows, columns, utilities.take(columns)
        self.evidence, self.turns = rows.evidence.take(columns), rows.turns.take(columns, 0).T
        self.values, self.equal_values = rows.values.take(columns), rows.equal_values

    def mean(self, visitor: Visitor) -> np.ndarray:
        return self._mean

    def deviations(self, visitor: Visitor) -> np.ndarray:
        total, places = self._rows.base.take(self._columns, 0), self._rows.places.take(self._columns)
        for feature in visitor:
            total += self._rows.table(feature).take(places, 0)
        return total.T


def _table(draws: Draws, articles: Encoded, count: int, context: int) -> np.ndarray:
    return np.ascontiguousarray(draws.pairs(context, articles).T[:count])


def _table_of_rows(draws: Draws, articles: Encoded, count: int, context: int) -> np.ndarray:
    return np.vstack([draws.pairs(context, articles)[:, :count], np.zeros(count, np.float32)])


def _equal(values: np.ndarray) -> bool:
    return bool(len(values) == 0 or values.min() == values.max())


def _worth(utilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    return utilities if _equal(values) else earnings(utilities, values)
