"""Logistic utility over crossed indicators, with a Laplace posterior and learnt prior variances.

After Powell, Sequential Decision Analytics and Modeling, chapter 12, whose model is the one without crosses.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit

from recommender.features.counts import Counts
from recommender.features.pool import Pool
from recommender.features.space import FeatureSpace, Visitor
from recommender.models import design, priors
from recommender.models.draws import DRAWS, Articles, Draws
from recommender.models.effects import Effects, table_cache
from recommender.models.fitting import Fit
from recommender.models.posterior import Posterior
from recommender.models.shortlist import shortlist

OFFSET = -3.0  # the intercept's prior mean: a click rate near 5%
PRIOR_ROUNDS = 10


@dataclass
class Logistic:
    posterior: Posterior
    crosses: bool
    seed: int

    @property
    def space(self) -> FeatureSpace:
        return self.posterior.space

    @classmethod
    def empty(cls, crosses: bool, seed: int = 0) -> "Logistic":
        space = FeatureSpace()
        return cls(Posterior(space, priors.STARTING_VARIANCES[priors.kinds(space, crosses)]), crosses, seed)

    @classmethod
    def fit(cls, counts: Counts, crosses: bool, seed: int) -> "Logistic":
        """Alternate Newton steps with updates of the prior variances."""
        kinds, rng = priors.kinds(counts.space, crosses), np.random.default_rng(0)
        fit = Fit(cls.empty(crosses).posterior, counts, priors.STARTING_VARIANCES[kinds], loss)
        rate = (counts.rewards.sum() + 0.05) / (counts.impressions.sum() + 1)
        fit.mean[: len(fit.shared)][design.intercept(fit.shared)] = logit(np.clip(rate, 1e-6, 1 - 1e-6)) - OFFSET
        fit.step(fit.covariance())
        for _ in range(PRIOR_ROUNDS):
            covariance, before = fit.covariance(), fit.variances
            fit.step(covariance)
            fit.variances = priors.learn(before, kinds, fit.groups, fit.mean, covariance.variances(rng))
            if np.allclose(fit.variances, before, rtol=0.05, atol=1e-3):
                break
        fit.converge()
        return cls(fit.posterior(), crosses, seed)

    def updated(self, counts: Counts, days: int, kept: float, seed: int) -> "Logistic":
        variances = priors.widened(self.posterior.variances, priors.kinds(counts.space, self.crosses))
        fit = Fit(self.posterior, counts, variances, loss, days, kept)
        fit.converge()
        return Logistic(fit.posterior(), self.crosses, seed)

    def summary(self) -> dict[str, Any]:
        return {
            "coefficients": self.posterior.size,
            "prior_deviations": priors.by_name(self.space, self.posterior.variances),
        }

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.posterior, self.seed)


class LogisticScorer:
    def __init__(self, model: Logistic, pool: Pool) -> None:
        self.model, self.effects = model, Effects(model.posterior, pool)

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        return expit(self.effects.utilities(visitor).astype(float) + OFFSET)

    def click_rate(self, visitor: Visitor, column: int, position: int) -> float:
        return (1 + math.tanh((self.effects.utility(visitor, column, position) + OFFSET) / 2)) / 2


class DrawnUtilities:
    """Utilities under the first `count` posterior draws, for those of the given columns that could win."""

    def __init__(self, scorer: LogisticScorer, columns: np.ndarray, count: int = DRAWS) -> None:
        self._effects, draws = scorer.effects, scorer.model.draws
        self.columns = shortlist(
            self._effects, columns, lambda: draws.base(Articles(self._effects.articles.take(columns))).T, _worth
        )
        self.twins = self._effects.twins[self.columns]
        self._values = self._effects.pool.values[self.columns]
        self._equal_values = bool(len(columns) and self._values.min() == self._values.max() > 0)
        articles = Articles(self._effects.articles.take(self.columns))
        self._base = np.ascontiguousarray(draws.base(articles).T[:count])
        self._table = table_cache(partial(_table, draws, articles, count), 4 * count * len(self.columns))

    def mean(self, visitor: Visitor) -> np.ndarray:
        """(columns,)"""
        return self._effects.utilities(visitor, self.columns)

    def deviations(self, visitor: Visitor) -> np.ndarray:
        """(draws, columns) around the mean; the caller's to overwrite."""
        total = self._base.copy()
        for feature in visitor:
            total += self._table(feature)
        return total

    def drawn(self, visitor: Visitor) -> np.ndarray:
        """(draws, columns)"""
        total = self.deviations(visitor)
        total += self.mean(visitor)
        return total

    def earnings(self, utilities: np.ndarray) -> np.ndarray:
        """Click probability times value."""
        return _earnings(utilities, self._values)

    def worth(self, utilities: np.ndarray) -> np.ndarray:
        """Scores that rank as click probability times value does."""
        return utilities if self._equal_values else _worth(utilities, self._values)


def _table(draws: Draws, articles: Articles, count: int, context: int) -> np.ndarray:
    return np.ascontiguousarray(draws.pairs(context, articles).T[:count])


def _worth(utilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.min(initial=1) == values.max(initial=1):
        return utilities
    return _earnings(utilities, values)


def _earnings(utilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) / (1 + np.exp(np.minimum(-OFFSET - utilities, 80)))


def loss(utilities: np.ndarray, impressions: np.ndarray, rewards: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    scores = utilities + OFFSET
    rates = expit(scores)
    expected = impressions * rates
    return float(-impressions @ log_expit(-scores) - rewards @ scores), expected - rewards, expected * (1 - rates)
