"""Computes a posterior's mean utilities over one pool, as a table for each context feature."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from operator import add
from typing import TypeVar

import numpy as np

from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import CONSTANT, FIRST_POSITION, SLATE_STEPS, Encoded, Visitor
from recommender.bandit.models import design
from recommender.bandit.models.posterior import Posterior

TABLE_BYTES = 96 * 2**20  # for each cache of tables

K = TypeVar("K")
T = TypeVar("T")


class Effects:
    """Caches the mean effect of each context feature on each article of a pool."""

    def __init__(self, posterior: Posterior, pool: Pool, scale: float = 1.0) -> None:
        """Take the posterior and the pool. `scale` is a unit of log odds in the posterior's own units."""
        self.posterior, self.pool, self.articles = posterior, pool, posterior.space.encode(pool)
        self.weights = partial(posterior.signal_weights.of, scale=scale)
        self._ages = posterior.age_effects[self.articles.age_steps]
        self._positions = posterior.position_effects.tolist()
        self.table = table_cache(partial(_with_signals, posterior, self.articles, pool, scale), 4 * len(pool))
        self.base = (self.table(CONSTANT) + self._ages).astype(np.float32)

    def utilities(self, visitor: Visitor, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the (columns,) mean utilities at position 1."""
        total = self.base[columns].copy()
        for feature in visitor:
            total += self.table(feature)[columns]
        return total

    def slate(self, visitor: Visitor, columns: list[int], shift: np.ndarray | None = None) -> list[float]:
        """Return the mean utility of each of a slate's articles, at its position.

        For so few, plain floats are quicker than arrays.
        """
        totals = list(map(self.base.item, columns))
        if shift is not None:  # for the reader's history
            totals = list(map(add, totals, map(shift.item, columns)))
        for feature in visitor:
            totals = list(map(add, totals, map(self.table(feature).item, columns)))
        for index in range(1, len(columns)):
            # The ladder has the shared steps below this one; the table has this step, own coefficients included.
            below = SLATE_STEPS[index] - 1
            totals[index] += self._positions[below] + self.table(FIRST_POSITION + below).item(columns[index])
        return totals

    def below(self, count: int) -> np.ndarray:
        """Return what each of a slate's positions adds to the utility at the first, as (positions, articles)."""
        steps = [step - 1 for step in SLATE_STEPS[1:count]]
        lower = [np.float32(self._positions[step]) + self.table(FIRST_POSITION + step) for step in steps]
        return np.array([np.zeros(len(self.pool), np.float32), *lower], np.float32)

    @cached_property
    def ties(self) -> np.ndarray:
        """Return a label for each column, equal for articles that nothing in the evidence tells apart."""
        features = self.articles.features
        signature = features @ np.random.default_rng(0).random(features.shape[1])
        if self.pool.signals is not None:
            signature = signature + self.pool.signals @ np.random.default_rng(1).random(self.pool.signals.shape[1])
        return signature + np.pi * self.articles.numbers + np.e * self._ages + np.sqrt(2) * self.pool.values


class LinearScorer:
    """Predicts click rates from a utility that is a sum of effects, to which a reader's history can add."""

    effects: Effects

    def rates(self, utilities: np.ndarray) -> np.ndarray:
        """Return the click probabilities of some utilities."""
        raise NotImplementedError

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        """Return the (articles,) click probabilities at position 1, for a first-time reader."""
        return self.rates(self.effects.utilities(visitor))

    def slate_rates(self, visitor: Visitor, columns: list[int], shift: np.ndarray | None = None) -> list[float]:
        """Return the click probabilities of a slate's articles, each at its position."""
        raise NotImplementedError


def table_cache(make: Callable[[K], T], size: int) -> Callable[[K], T]:
    """Cache the tables, of `size` bytes each, that `make` returns.

    `make` is never a bound method, so that a swapped-out model is freed at once.
    """
    return lru_cache(TABLE_BYTES // (size + 1024))(make)


def _with_signals(posterior: Posterior, articles: Encoded, pool: Pool, scale: float, context: int) -> np.ndarray:
    """Return a context feature's effects, with its part of the signals that all readers have."""
    effects, weights = mean_effects(posterior, articles, context), posterior.signal_weights
    own = weights.of((), scale) if context == CONSTANT else weights.by_context.get(context)
    return effects if pool.signals is None or own is None else effects + pool.signals @ own[: pool.signals.shape[1]]


def mean_effects(posterior: Posterior, articles: Encoded, context: int) -> np.ndarray:
    """Return the effect of one context feature on each article."""
    run = design.run(posterior.shared, context)
    shared = articles.sums(design.split(posterior.shared[run])[1], posterior.shared_mean[run])
    own = design.row(posterior.pairs, posterior.own_mean, context, len(posterior.space.article_numbers) + 1)
    effects = shared + own[articles.numbers]  # Number -1 reads the spare 0 at the end.
    return (effects + posterior.factors.effects(articles, context)).astype(np.float32) if posterior.factors else effects
