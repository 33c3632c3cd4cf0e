"""Computes the utilities of a pool's articles under the logistic posterior's draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.space import CONSTANT, Encoded, Visitor
from recommender.bandit.models import design
from recommender.bandit.models.draws import DRAWS, Draws, turns
from recommender.bandit.models.effects import table_cache
from recommender.bandit.models.logistic import LogisticScorer, earnings
from recommender.bandit.models.shortlist import shortlist

_REACH = 0.42  # of the highest draw, which makes about one standard deviation


class Utilities(NamedTuple):
    """Gives a policy's rule what it ranks some articles by.

    Articles are each array's last axis. Where several readers are ranked at once, they are the axis before it.
    """

    mean: np.ndarray
    deviations: np.ndarray  # from the mean, with a first axis of draws; the rule may overwrite them
    evidence: np.ndarray  # Fisher information, from all visitors together
    turns: np.ndarray  # like `deviations`: numbers from 0 to 1, which give each article its own order of the draws
    values: np.ndarray
    equal_values: bool
    traits: int  # how many features a visitor has

    def drawn(self) -> np.ndarray:
        """Return the utilities under each draw, written over `deviations`."""
        return np.add(self.deviations, self.mean, out=self.deviations)

    def earnings(self, utilities: np.ndarray) -> np.ndarray:
        """Return click probability times value, for the utilities of some rankings."""
        return earnings(utilities, self.values)

    def worth(self, utilities: np.ndarray) -> np.ndarray:
        """Return scores that rank some rankings' utilities as click probability times value does.

        If nothing has a value, they rank as the probability does.
        """
        return utilities if self.equal_values else self.earnings(utilities)


class DrawnUtilities:
    """Computes utilities under the first `count` posterior draws, for those columns that could win."""

    def __init__(self, scorer: LogisticScorer, columns: np.ndarray, count: int = DRAWS) -> None:
        self._scorer, self._effects, self._count = scorer, scorer.effects, count
        pool, pooled, draws = scorer.effects.pool, scorer.effects.articles, scorer.model.draws
        self.columns = shortlist(self._effects, columns, lambda: scorer.base_draws.take(columns, 0).T, _worth)
        whole = len(self.columns) == len(pool)
        self._part: slice | np.ndarray = slice(None) if whole else self.columns
        articles = pooled if whole else pooled.take(self.columns)
        self.ties, self._values = self._effects.ties[self._part], pool.values[self._part]
        self._equal_values, self._known = _equal(self._values), self._evidence(articles)
        self._base = np.ascontiguousarray((scorer.base_draws if whole else draws.base(articles)).T[:count])
        self._table = table_cache(partial(_table, draws, articles, count), 4 * count * len(self.columns))
        self._turns = np.ascontiguousarray(turns(articles.hashes, scorer.model.seed).T)

    def mean(self, visitor: Visitor) -> np.ndarray:
        """Return the (columns,) utilities at the posterior mean."""
        return self._effects.utilities(visitor, self._part)

    def deviations(self, visitor: Visitor) -> np.ndarray:
        """Return the (draws, columns) deviations from the mean, which the caller may overwrite."""
        total = self._base + self._table(visitor[0]) if visitor else self._base.copy()
        for feature in visitor[1:]:
            total += self._table(feature)
        return total

    def of(self, visitor: Visitor) -> Utilities:
        """Return the utilities of all the columns that could win, for a first-time reader."""
        alike = self._known, self._turns, self._values, self._equal_values
        return Utilities(self.mean(visitor), self.deviations(visitor), *alike, len(visitor))

    def promise(self, utilities: np.ndarray) -> np.ndarray:
        """Return how well each article of the pool could do, given one reader's (pool,) mean utilities."""
        rows = self._rows
        return utilities + rows.reach if rows.equal_values else earnings(utilities + rows.reach, rows.values)

    def among(self, visitors: Sequence[Visitor], columns: np.ndarray, means: np.ndarray) -> Utilities:
        """Return the utilities of a few (readers, n) columns of the pool, which have these (readers, n) means.

        The readers must all have the same number of features.
        """
        rows = self._rows
        deviations, values = rows.base.take(columns, 0), rows.values.take(columns)
        for total, places, visitor in zip(deviations, rows.places.take(columns), visitors, strict=True):
            for feature in visitor:
                total += rows.table(feature).take(places, 0)
        order, equal = rows.turns.take(columns, 0).transpose(2, 0, 1), rows.equal_values or _equal(values)
        evidence = rows.evidence.take(columns)
        return Utilities(means, deviations.transpose(2, 0, 1), evidence, order, values, equal, len(visitors[0]))

    @cached_property
    def _rows(self) -> "_Rows":
        pooled, values, count = self._effects.articles, self._effects.pool.values, self._count
        base, places = self._scorer.base_draws, np.full(len(values), -1)
        places[self.columns] = np.arange(len(self.columns))
        table = table_cache(partial(_as_rows, self._table), 4 * count * len(self.columns))
        drawn = np.ascontiguousarray(base[:, :count]), _REACH * base.max(axis=1)
        order = turns(pooled.hashes, self._scorer.model.seed)
        return _Rows(*drawn, self._evidence(pooled), order, values, _equal(values), table, places)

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


def _table(draws: Draws, articles: Encoded, count: int, context: int) -> np.ndarray:
    return np.ascontiguousarray(draws.pairs(context, articles).T[:count])


def _as_rows(table: Callable[[int], np.ndarray], context: int) -> np.ndarray:
    draws, articles = (by_draw := table(context)).shape
    rows = np.zeros((articles + 1, draws), np.float32)
    rows[:-1] = by_draw.T
    return rows


def _equal(values: np.ndarray) -> bool:
    return bool(len(values) == 0 or values.min() == values.max())


def _worth(utilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    return utilities if _equal(values) else earnings(utilities, values)
