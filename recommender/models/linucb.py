"""Disjoint LinUCB's belief: a ridge regression for each article on the visitor's indicators.

Li, Chu, Langford and Schapire 2010. Positions below the first are further indicators, which are 0 when choosing.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender.features.counts import Counts
from recommender.features.pool import Pool
from recommender.features.space import AGE, CONSTANT, ITSELF, FeatureSpace, Visitor
from recommender.models import design
from recommender.models.draws import noise
from recommender.models.effects import TABLE_BYTES, Effects
from recommender.models.fitting import Fit
from recommender.models.posterior import Posterior
from recommender.models.shortlist import shortlist


@dataclass
class Ridge:
    posterior: Posterior
    impressions: float
    rewards: float
    seed: int

    @property
    def space(self) -> FeatureSpace:
        return self.posterior.space

    @property
    def click_rate(self) -> float:
        """Over all the evidence, and never 0."""
        return (max(self.rewards, 0) + 1) / (self.impressions + 20)

    @classmethod
    def empty(cls) -> "Ridge":
        space = FeatureSpace()
        return cls(Posterior(space, _variances(space)), 0.0, 0.0, 0)

    def updated(self, counts: Counts, days: int, kept: float, seed: int) -> "Ridge":
        fit = Fit(self.posterior, counts, _variances(counts.space), _loss, days, kept)
        fit.step(fit.covariance(), accuracy=1e-8)  # the loss is quadratic
        impressions, rewards = float(counts.impressions.sum()), float(counts.rewards.sum())
        return Ridge(fit.posterior(), kept * self.impressions + impressions, kept * self.rewards + rewards, seed)

    def summary(self) -> dict[str, Any]:
        return {"coefficients": self.posterior.size}

    @cached_property
    def loadings(self) -> sp.csr_array:
        """(pairs + 1, largest block): each coupled pair's row of its block's covariance root. The last row is empty."""
        blocks, root = self.posterior.blocks, self.posterior.covariance.root
        inside = blocks.coupled[blocks.rows]
        places = blocks.rows[inside], blocks.rank[blocks.columns[inside]]
        return sp.csr_array((root[inside], places), (blocks.size + 1, blocks.rank.max(initial=0) + 1), np.float32)


class RidgeScorer:
    def __init__(self, model: Ridge, pool: Pool) -> None:
        self.model, self.effects = model, Effects(model.posterior, pool)

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        return np.clip(self.effects.utilities(visitor).astype(float), 0, 1)

    def click_rate(self, visitor: Visitor, column: int, position: int) -> float:
        return min(max(self.effects.utility(visitor, column, position), 0.0), 1.0)


class ConfidenceBounds:
    """`x' theta + alpha sqrt(x' A^-1 x)`, for those of the given columns that could win."""

    def __init__(self, scorer: RidgeScorer, columns: np.ndarray, alpha: float) -> None:
        self._effects, self._alpha, model = scorer.effects, alpha, scorer.model

        def deviations() -> np.ndarray:
            index = design.find(model.posterior.pairs, design.key(CONSTANT, self._effects.numbers[columns]))
            width = alpha / np.sqrt(1 + design.take(model.posterior.information, index))
            return noise(columns, model.seed).T * width.astype(np.float32)

        self.columns = shortlist(self._effects, columns, deviations, np.multiply)
        self._values = self._effects.pool.values[self.columns]
        size = 4 * len(self.columns) * (model.loadings.shape[1] + 1) + 1024
        self._table = lru_cache(TABLE_BYTES // size)(partial(_table, model, self._effects.numbers[self.columns]))

    def __call__(self, visitor: Visitor) -> np.ndarray:
        """(columns,) bounds, times the articles' values."""
        loadings, variance = (part.copy() for part in self._table(CONSTANT))
        for feature in visitor:
            more_loadings, more_variance = self._table(feature)
            loadings += more_loadings
            variance += more_variance
        width = np.sqrt(variance + np.einsum("ka,ka->a", loadings, loadings))
        return (self._effects.utilities(visitor, self.columns) + self._alpha * width) * self._values


def _table(model: Ridge, numbers: np.ndarray, context: int) -> tuple[np.ndarray, np.ndarray]:
    """For one context feature: (block size, articles) loadings, and the variance of pairs outside any block."""
    posterior = model.posterior
    index = design.find(posterior.pairs, design.key(context, numbers))
    alone = 1 - design.take(posterior.blocks.coupled, index)
    variance = alone / (1 + design.take(posterior.information, index))
    return model.loadings[index].T.toarray(order="C"), variance.astype(np.float32)


def _variances(space: FeatureSpace) -> np.ndarray:
    variances = np.zeros((space.context.attribute_count, space.article.attribute_count))
    variances[:, ITSELF] = 1
    variances[AGE] = 0
    return variances


def _loss(utilities: np.ndarray, impressions: np.ndarray, rewards: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    return float((impressions * utilities / 2 - rewards) @ utilities), impressions * utilities - rewards, impressions
