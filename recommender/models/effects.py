"""A posterior's mean utilities over one pool, as a table for each context feature."""

from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from recommender.features.pool import Pool
from recommender.features.space import (
    CONSTANT,
    FIRST_AGE,
    FIRST_POSITION,
    FIRST_VISITOR,
    Visitor,
    age_step,
    position_step,
)
from recommender.features.vocabulary import indicator_matrix
from recommender.models import design
from recommender.models.posterior import Posterior

TABLE_BYTES = 96 * 2**20  # for each cache of tables


class Effects:
    """`arms` names the article whose own coefficients each column uses: by default, itself."""

    def __init__(self, posterior: Posterior, pool: Pool, arms: list[str] | None = None) -> None:
        self.posterior, self.pool = posterior, pool
        vocabulary = posterior.space.article
        self.arms = arms or pool.ids
        self.numbers = posterior.space.numbers_of(self.arms)
        self._encoded = [(CONSTANT, *vocabulary.encode(attributes)) for attributes in pool.attributes]
        self.features = indicator_matrix(self._encoded, len(vocabulary.owners))
        self.age_steps = age_step(pool.age_seconds)
        self._ages = self._ladder(FIRST_AGE, FIRST_POSITION)[self.age_steps]
        self._positions = self._ladder(FIRST_POSITION, FIRST_VISITOR)
        self.table = lru_cache(TABLE_BYTES // (4 * len(pool) + 1024))(_Tables(posterior, self.features, self.numbers))
        self.base = (self.table(CONSTANT) + self._ages).astype(np.float32)

    def utilities(self, visitor: Visitor, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """At position 1."""
        total = self.base[columns].copy()
        for feature in visitor:
            total += self.table(feature)[columns]
        return total

    def utility(self, visitor: Visitor, column: int, position: int) -> float:
        total = self.base.item(column)
        for feature in visitor:
            total += self.table(feature).item(column)
        if position > 1:
            step = _position_step(position)
            # The ladder has the shared steps below this one; the table has this step, own coefficients included.
            total += self._positions.item(step - 1) + self.table(FIRST_POSITION + step - 1).item(column)
        return total

    @cached_property
    def twins(self) -> np.ndarray:
        """A label for each column, equal for articles that nothing in the evidence tells apart."""
        labels: dict[object, int] = {}
        traits = zip(self.numbers.tolist(), self._encoded, self._ages.tolist(), self.pool.values.tolist(), strict=True)
        return np.array([labels.setdefault(one, len(labels)) for one in traits], dtype=np.int32)

    @cached_property
    def unseen(self) -> sp.csr_array:
        """(articles, article attributes): where an article has a value that the model has never met."""
        vocabulary = self.posterior.space.article
        return indicator_matrix([vocabulary.unseen(one) for one in self.pool.attributes], vocabulary.attribute_count)

    def _ladder(self, first: int, end: int) -> np.ndarray:
        index = design.find(self.posterior.shared, design.key(np.arange(first, end), CONSTANT))
        return np.append(0, np.cumsum(design.take(self.posterior.shared_mean, index)))


class _Tables:
    """Apart from `Effects`, so that its cache makes no cycle and a swapped-out model is freed at once."""

    def __init__(self, posterior: Posterior, features: sp.csr_array, numbers: np.ndarray) -> None:
        self._posterior, self._features, self._numbers = posterior, features, numbers

    def __call__(self, context: int) -> np.ndarray:
        """(articles,) mean effects of one context feature."""
        posterior = self._posterior
        shared = _row(posterior.shared, posterior.shared_mean, context, self._features.shape[1])
        own = _row(posterior.pairs, posterior.own_mean, context, len(posterior.space.article_numbers) + 1)
        return self._features @ shared + own[self._numbers]  # number -1 reads the spare 0 at the end


def _row(keys: np.ndarray, values: np.ndarray, context: int, width: int) -> np.ndarray:
    run = slice(*np.searchsorted(keys, design.key(np.array([context, context + 1]), 0)))
    row = np.zeros(width, np.float32)
    row[design.split(keys[run])[1]] = values[run]
    return row


@lru_cache(maxsize=1024)
def _position_step(position: int) -> int:
    return int(position_step(np.array(position)))
