"""Shares new readers among a story's variants, so that traffic moves to the best.

A variant multiplies its story's click rate by exp(effect), and effects have a normal prior. Readers who were assigned
with much the same shares form a cohort, and the story's own rate takes a random step from each cohort to the next. So a
story that fades, changes position or meets its readers again does not make the variant that has most of the late
traffic look worse. The size of the steps is the one that explains the clicks best.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

SPREAD = 0.35  # the prior's standard deviation: one headline in three is over 40% better or 30% worse than the usual
DRIFTS = (0.01, 0.25)  # standard deviations of a step in the log of the story's rate
# A story ends long before every doubt is worth settling, so readers go to the variants with the highest
# effect + (OPTIMISM + NOISE * normal) * standard error. Thompson sampling would have 0 and 1, and explore too long.
OPTIMISM, NOISE = 0.4, 0.3
EVEN_SHARE = 0.003  # of readers, who are spread evenly so that every variant keeps a chance

_DRAWS = 4000
_STEPS = 50


class Standing(NamedTuple):
    """Holds each variant's chance of being the best, and its share of new readers. Both have shape (variants,)."""

    chance_best: np.ndarray
    shares: np.ndarray


class _Fit(NamedTuple):
    """Holds the Laplace approximation for one size of steps."""

    effects: np.ndarray
    covariance: np.ndarray  # of the effects
    expected: np.ndarray  # each variant's clicks, at the mode
    evidence: float  # the log of the marginal likelihood


def standing(impressions: np.ndarray, clicks: np.ndarray) -> Standing:
    """Judge a story's variants, given their (cohorts, variants) impressions and clicks, the earliest first."""
    count = clicks.shape[1]
    if not clicks.any():
        return Standing(np.full(count, 1 / count), np.full(count, 1 / count))
    seen = impressions.sum(axis=1) > 0
    fit = max((_fit(impressions[seen], clicks[seen], drift) for drift in DRIFTS), key=lambda one: one.evidence)
    noise = _normals(count) @ np.linalg.cholesky(fit.covariance).T
    noise -= noise @ (fit.expected / fit.expected.sum())[:, None]  # An error is relative to the story's usual variant.
    best, chosen = _wins(fit.effects + noise), _wins(fit.effects + OPTIMISM * noise.std(axis=0) + NOISE * noise)
    return Standing(best, (1 - EVEN_SHARE) * chosen + EVEN_SHARE / count)


def with_newcomers(ids: Sequence[str], shares: Mapping[str, float]) -> list[float]:
    """Return the shares of these variants. One that has none yet gets an even share, at the others' expense."""
    known = [shares[one] for one in ids if one in shares]
    scale = len(known) / len(ids) / (sum(known) or 1)
    return [shares[one] * scale if one in shares else 1 / len(ids) for one in ids]


def stage(impressions: int) -> int:
    """Return a number that rises whenever a test has grown by about two fifths, and so its shares may have moved."""
    return int(2 * math.log2(1 + impressions / 100))


def draw(shares: Sequence[float], luck: float) -> int:
    """Return the index of the share in which a uniform number falls."""
    return min(bisect_right(list(accumulate(shares)), luck), len(shares) - 1)


def _fit(impressions: np.ndarray, clicks: np.ndarray, drift: float) -> _Fit:
    """Fit clicks ~ Poisson(impressions * exp(level + effect)). The coefficients are the effects and then the levels."""
    cohorts, count = clicks.shape
    steps = np.diff(np.eye(cohorts), axis=0)
    prior = np.zeros((count + cohorts, count + cohorts))
    prior[:count, :count], prior[count:, count:] = np.eye(count) / SPREAD**2, steps.T @ steps / drift**2
    observed = np.append(clicks.sum(axis=0), clicks.sum(axis=1))
    mode = np.append(np.zeros(count), np.full(cohorts, np.log(clicks.sum() / impressions.sum())))
    for _ in range(_STEPS):
        expected = impressions * np.exp(mode[count:, None] + mode[:count])
        totals = np.append(expected.sum(axis=0), expected.sum(axis=1))
        precision = prior + np.diag(totals)
        precision[count:, :count], precision[:count, count:] = expected, expected.T
        step = np.linalg.solve(precision, observed - totals - prior @ mode)
        if (largest := np.abs(step).max()) < 1e-3:
            break
        mode += step / max(1, largest)  # Newton's method can overshoot from afar.
    fit = observed @ mode - expected.sum() - mode @ prior @ mode / 2
    evidence = fit - np.linalg.slogdet(precision)[1] / 2 - len(steps) * math.log(drift)
    return _Fit(mode[:count], np.linalg.inv(precision)[:count, :count], totals[:count], evidence)


def _wins(scores: np.ndarray) -> np.ndarray:
    return np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]) / len(scores)


@cache
def _normals(count: int) -> np.ndarray:
    """Return the same (draws, count) normal numbers each time, so that equal counts give equal shares."""
    half = np.random.default_rng(count).standard_normal((_DRAWS // 2, count))
    return np.vstack([half, -half])
