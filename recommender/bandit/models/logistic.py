"""Fits a logistic utility over crossed indicators, with a Laplace posterior and learnt prior variances.

After Powell, Sequential Decision Analytics and Modeling, chapter 12, whose model is the one without crosses.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import CONSTANT, FeatureSpace, Visitor
from recommender.bandit.features.thinning import sample, thinned, wide_thinned
from recommender.bandit.models import design, priors
from recommender.bandit.models.base import Ageing, Pace, Trend
from recommender.bandit.models.draws import Correlated, Draws
from recommender.bandit.models.effects import Effects, LinearScorer
from recommender.bandit.models.fitting import Fit
from recommender.bandit.models.posterior import Posterior

OFFSET = -3.0  # the intercept's prior mean: a click rate near 5%
PRIOR_ROUNDS = 8
FEW_CELLS, ROUNDS_FOR_FEW = 5000, 24  # variances settle slowly where there is little to go on, and a round is cheap
PRIOR_CELLS, PRIOR_ENTRIES = 120_000, 300_000
GUESSED_LAGS = 24  # in a log whose pace is not known


@dataclass
class Debiased:
    """Records how a debiased refit chose its omega."""

    imputation: str
    omega: float
    held_out_losses: list[tuple[float, float]]  # of each omega


@dataclass
class Logistic:
    """Holds the logistic model: its posterior, the seed of its draws, and what its last update saw."""

    posterior: Posterior
    crosses: bool
    seed: int
    trend: Trend = field(default_factory=Trend)
    debiased: Debiased | None = None
    information: float = 0.0  # Fisher's, that one of the latest impressions gave about a utility
    pace: Pace = field(default_factory=Pace)

    @property
    def space(self) -> FeatureSpace:
        return self.posterior.space

    @classmethod
    def empty(cls, crosses: bool, seed: int = 0) -> "Logistic":
        """Return the model before any evidence."""
        space = FeatureSpace()
        return cls(Posterior(space, priors.STARTING_VARIANCES[priors.kinds(space, crosses, Crossing())]), crosses, seed)

    @classmethod
    def fit(cls, counts: Counts, crosses: bool, seed: int) -> "Logistic":
        """Fit a model from scratch.

        Newton steps alternate with updates of the prior variances, on a sample if the log is large.
        """
        nothing, rng = cls.empty(crosses).posterior.crossed_for(counts, crosses), np.random.default_rng(0)
        kinds = priors.kinds(counts.space, crosses, nothing.crossing)
        sampled = sample(counts, nothing.crossing, PRIOR_CELLS, PRIOR_ENTRIES, rng)
        fit = _started(Fit(nothing, sampled, priors.STARTING_VARIANCES[kinds], loss))
        cheap = len(sampled) < FEW_CELLS and nothing.crossing.costs(sampled).sum() < PRIOR_ENTRIES / 4
        fit.step(fit.covariance(), accuracy=0.2)
        for _ in range(ROUNDS_FOR_FEW if cheap else PRIOR_ROUNDS):
            covariance, before = fit.covariance(), fit.variances
            fit.step(covariance, accuracy=0.2)
            fit.variances = priors.learn(before, kinds, fit.groups, fit.mean, covariance.variances(rng))
            if np.allclose(fit.variances, before, rtol=0.1, atol=1e-3):
                break
        if sampled is not counts:
            fit = _started(Fit(nothing, wide_thinned(thinned(counts), nothing.crossing), fit.variances, loss))
        fit.converge()
        pace = Pace(impressions=float(counts.impressions.sum()) / GUESSED_LAGS)
        return cls(fit.posterior(), crosses, seed, information=fit.information(), pace=pace)

    def updated(self, counts: Counts, ageing: Ageing, seed: int) -> "Logistic":
        """Return the model with these counts folded in."""
        before = self.posterior.crossed_for(counts, self.crosses)
        variances = priors.widened(before.variances, priors.kinds(counts.space, self.crosses, before.crossing))
        fit = Fit(before, wide_thinned(thinned(counts), before.crossing), variances, loss, ageing)
        trend = fit.trend()
        fit.converge()
        information = fit.information() or self.information
        return replace(self, posterior=fit.posterior(), seed=seed, trend=trend, information=information)

    def summary(self) -> dict[str, Any]:
        return {
            "coefficients": self.posterior.size,
            "prior_deviations": priors.by_name(self.space, self.posterior.variances),
            "signal_weights": self.posterior.signal_weights.by_name(1),
            **(vars(self.debiased) if self.debiased else {}),
        }

    @cached_property
    def draws(self) -> Draws:
        """Return this version's posterior draws."""
        return Draws(self.posterior, self.seed)

    def take_up(self, made: Correlated) -> None:
        """Use the correlated draws that another process has made for this version."""
        self.draws = Draws(self.posterior, self.seed, made=made)


class LogisticScorer(LinearScorer):
    """Predicts the logistic model's click rates over one pool, at the posterior mean."""

    def __init__(self, model: Logistic, pool: Pool) -> None:
        self.model, self.effects = model, Effects(model.posterior, pool)
        self._below, self._signed = np.zeros((0, len(pool))), model.space.signed_columns(pool)

    @cached_property
    def base_draws(self) -> np.ndarray:
        """Return the (articles, DRAWS) deviations of the part of the utility that is the same for every visitor."""
        return self.model.draws.base(self.effects.articles)

    def rates_by_position(self, utilities: np.ndarray, count: int) -> np.ndarray:
        """Return the (positions, articles) expected rewards, given the (articles,) utilities at the first."""
        if len(self._below) < count:
            self._below = self.effects.below(count)
        rates = earnings(utilities + self._below[:count], np.ones(1))
        return rates if self._signed is None else np.where(self._signed, 2 * rates - 1, rates)

    def rates(self, utilities: np.ndarray) -> np.ndarray:
        return expit(utilities.astype(float) + OFFSET)

    def slate_rates(self, visitor: Visitor, columns: list[int], shift: np.ndarray | None = None) -> list[float]:
        return [(1 + math.tanh((one + OFFSET) / 2)) / 2 for one in self.effects.slate(visitor, columns, shift)]


def earnings(utilities: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return click probability times value, for utilities whose last axis is that of the articles' values."""
    return values.astype(np.float32) / (1 + np.exp(np.minimum(-OFFSET - utilities, 80)))


def _started(fit: Fit) -> Fit:
    """Set the fit's intercept to the site's click rate, which saves several steps."""
    rate = (fit.counts.rewards.sum() + 0.05) / (fit.counts.impressions.sum() + 1)
    is_intercept = fit.shared == design.key(CONSTANT, CONSTANT)
    fit.mean[: len(fit.shared)][is_intercept] = logit(np.clip(rate, 1e-6, 1 - 1e-6)) - OFFSET
    return fit


def loss(utilities: np.ndarray, impressions: np.ndarray, rewards: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the total log loss of (cells,) arrays, and each cell's first and second derivative in its utility."""
    scores = utilities + OFFSET
    odds = np.exp(np.minimum(scores, 700))
    misses = 1 / (1 + odds)
    expected = impressions * (odds * misses)
    total = impressions @ np.maximum(np.log1p(odds), scores) - rewards @ scores
    return float(total), expected - rewards, expected * misses
