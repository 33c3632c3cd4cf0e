"""Fits LinUCB's ridge regression of clicks on indicators (Li, Chu, Langford and Schapire 2010).

Disjoint, each arm has coefficients of its own for the visitor's features. Hybrid, the crosses of visitor features with
article features have shared ones too. Positions below the first are further indicators, which are 0 when choosing.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import AGE, CONSTANT, ITSELF, POSITION, Encoded, FeatureSpace, Visitor
from recommender.bandit.features.thinning import wide_thinned
from recommender.bandit.models import design
from recommender.bandit.models.base import Ageing, Totals
from recommender.bandit.models.draws import DRAWS, Draws, noise
from recommender.bandit.models.effects import Effects, LinearScorer, table_cache
from recommender.bandit.models.fitting import Fit
from recommender.bandit.models.posterior import Posterior
from recommender.bandit.models.shortlist import shortlist

TYPICAL_EFFECT = 0.25  # of one feature, as a share of the click rate


@dataclass
class Ridge:
    """Holds the regression, which is the model of both LinUCB policies."""

    posterior: Posterior
    hybrid: bool
    ridge: float | None  # None until the first evidence shows the click rate
    totals: Totals
    seed: int

    @property
    def space(self) -> FeatureSpace:
        return self.posterior.space

    @classmethod
    def empty(cls, hybrid: bool = False, ridge: float | None = None, arms: str | None = None) -> "Ridge":
        """Return the model before any evidence."""
        space = FeatureSpace(arms=arms)
        return cls(Posterior(space, _variances(space, hybrid, ridge or 1)), hybrid, ridge, Totals(), 0)

    def updated(self, counts: Counts, ageing: Ageing, seed: int) -> "Ridge":
        """Return the model with these counts folded in."""
        totals = self.totals.updated(counts, ageing.kept)
        ridge = self.ridge or default_ridge(totals.rate)
        before = self.posterior.crossed_for(counts, self.hybrid)
        variances = _variances(counts.space, self.hybrid, ridge)
        fit = Fit(before, wide_thinned(counts, before.crossing), variances, _loss, ageing, totals.deviation**2)
        fit.step(fit.covariance(), accuracy=1e-8)  # One step is enough, because the loss is quadratic.
        return replace(self, posterior=fit.posterior(), ridge=ridge, totals=totals, seed=seed)

    def summary(self) -> dict[str, Any]:
        weights = self.posterior.signal_weights.by_name(self.totals.deviation**2)
        return {"coefficients": self.posterior.size, "ridge": self.ridge, "signal_weights": weights}

    @cached_property
    def loadings(self) -> sp.csr_array:
        """Return each coupled pair's row of its block's covariance root, as (pairs + 1, largest block).

        The last row is empty.
        """
        blocks, root = self.posterior.blocks, self.posterior.covariance.root
        inside = blocks.coupled[blocks.rows]
        places = blocks.rows[inside], blocks.rank[blocks.columns[inside]]
        return sp.csr_array((root[inside], places), (blocks.size + 1, blocks.rank.max(initial=0) + 1), np.float32)

    @cached_property
    def shared_draws(self) -> Draws:
        """Return the draws from which a hybrid estimates the shared coefficients' part of a width."""
        return Draws(self.posterior, self.seed, own=False)


class RidgeScorer(LinearScorer):
    """Predicts a ridge regression's click rates over one pool, clipped to lie from 0 to 1."""

    def __init__(self, model: Ridge, pool: Pool) -> None:
        self.model, self.effects = model, Effects(model.posterior, pool, model.totals.deviation**2)

    def rates(self, utilities: np.ndarray) -> np.ndarray:
        return np.clip(utilities.astype(float), 0, 1)

    def slate_rates(self, visitor: Visitor, columns: list[int], shift: np.ndarray | None = None) -> list[float]:
        return [min(max(estimate, 0.0), 1.0) for estimate in self.effects.slate(visitor, columns, shift)]


class RidgeEstimates:
    """Computes `x' theta` and `sqrt(x' A^-1 x)` for those columns that could win with a width of `alpha`."""

    def __init__(self, scorer: RidgeScorer, columns: np.ndarray, alpha: float) -> None:
        self._effects, model = scorer.effects, scorer.model

        def deviations() -> np.ndarray:
            _, variance = _alone(model.posterior, CONSTANT, self._effects.articles.numbers[columns])
            return noise(columns, model.seed).T * (alpha * np.sqrt(variance, dtype=np.float32))

        self.columns = shortlist(self._effects, columns, deviations, np.multiply)
        self.values = self._effects.pool.values[self.columns]
        articles = self._effects.articles.take(self.columns)
        size = 4 * len(self.columns) * (model.loadings.shape[1] + 1 + DRAWS * model.hybrid)
        self._table = table_cache(partial(_table, model, articles), size)
        self._table(CONSTANT)

    def __call__(self, visitor: Visitor) -> tuple[np.ndarray, np.ndarray]:
        return self._effects.utilities(visitor, self.columns), self._widths(visitor)

    def pool_widths(self, visitor: Visitor) -> np.ndarray:
        """Return the widths of the whole pool. Off the shortlist, they count only an arm's constant."""
        if len(self.columns) == len(self._effects.pool):
            return self._widths(visitor)
        widths = self._constant_widths.copy()
        widths[self.columns] = self._widths(visitor)
        return widths

    @cached_property
    def _constant_widths(self) -> np.ndarray:
        return np.sqrt(_alone(self._effects.posterior, CONSTANT, self._effects.articles.numbers)[1], dtype=np.float32)

    def _widths(self, visitor: Visitor) -> np.ndarray:
        loadings, variance = (part.copy() for part in self._table(CONSTANT))
        for feature in visitor:
            more_loadings, more_variance = self._table(feature)
            loadings += more_loadings
            variance += more_variance
        return np.sqrt(variance + np.einsum("ka,ka->a", loadings, loadings))


def default_ridge(click_rate: float) -> float:
    """Return the usual penalty, which is the variance of a click over the variance of a coefficient."""
    return max(1.0, (1 - click_rate) / click_rate / TYPICAL_EFFECT**2)


def inverse_penalties(hybrid: bool, ridge: float) -> tuple[float, float]:
    """Return the inverse penalties of an arm's constant and of its other coefficients.

    A constant that carries the click rate keeps the paper's 1.
    """
    return min(1, 4 / ridge) if hybrid else 1.0, 1 / ridge


def _alone(posterior: Posterior, context: int, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's index, and the variance that its own coefficient would have outside any block."""
    index = design.find(posterior.pairs, design.key(context, numbers))
    prior = posterior.variances[posterior.space.context.owners[context], ITSELF]
    return index, prior / (1 + prior * design.take(posterior.information, index))


def _table(model: Ridge, articles: Encoded, context: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one context feature's (factors, articles) loadings, and the variance of its pairs outside any block."""
    index, variance = _alone(model.posterior, context, articles.numbers)
    loadings = model.loadings[index].T.toarray(order="C")
    if model.hybrid:  # The shared coefficients' part of the width is estimated from draws.
        loadings = np.vstack([loadings, model.shared_draws.pairs(context, articles).T / np.float32(DRAWS**0.5)])
    return loadings, (variance * (1 - design.take(model.posterior.blocks.coupled, index))).astype(np.float32)


def _variances(space: FeatureSpace, hybrid: bool, ridge: float) -> np.ndarray:
    """Return the inverse penalty of each group, as (context attributes, article attributes)."""
    constant, other = inverse_penalties(hybrid, ridge)
    variances = np.full((space.context.attribute_count, space.article.attribute_count), other * hybrid)
    variances[:, ITSELF] = other
    variances[[AGE, POSITION]] = 0
    variances[POSITION, CONSTANT if hybrid else ITSELF] = min(1, 4 / ridge)
    variances[CONSTANT, [CONSTANT, ITSELF]] = hybrid, constant
    return variances


def _loss(utilities: np.ndarray, impressions: np.ndarray, rewards: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    return float((impressions * utilities / 2 - rewards) @ utilities), impressions * utilities - rewards, impressions
