"""Shares new readers among a story's variants, so that traffic moves to the best.

A variant multiplies its story's click rate by exp(effect), and effects have a normal prior. Readers who were assigned
with much the same shares form a cohort, and variants are compared only within cohorts. So a story that fades, changes
position or meets its readers again does not make the variant that has most of the late traffic look worse.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

SPREAD = 0.35  # the prior's standard deviation: one headline in three is over 40% better or 30% worse than the usual
# A story ends long before every doubt is worth settling, so readers go to the variants with the highest
# effect + (OPTIMISM + NOISE * normal) * standard error. Thompson sampling would have 0 and 1, and explore too long.
OPTIMISM, NOISE = 0.5, 0.25
EVEN_SHARE = 0.003  # of readers, who are spread evenly so that every variant keeps a chance

_DRAWS = 4000
_STEPS = 50


class Standing(NamedTuple):
    """Holds each variant's chance of being the best, and its share of new readers. Both have shape (variants,)."""

    chance_best: np.ndarray
    shares: np.ndarray


def standing(impressions: np.ndarray, clicks: np.ndarray) -> Standing:
    """Judge a story's variants, given their (cohorts, variants) impressions and clicks."""
    count = clicks.shape[1]
    if not clicks.any():
        return Standing(np.full(count, 1 / count), np.full(count, 1 / count))
    mean, covariance, expected = _posterior(impressions, clicks)
    best = _wins(mean + _normals(count) @ np.linalg.cholesky(covariance).T)
    chosen = _wins(mean + (OPTIMISM + NOISE * _normals(count)) / np.sqrt(expected + SPREAD**-2))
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


def _posterior(impressions: np.ndarray, clicks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the effects' mode and covariance, and the clicks that each variant should have had at that mode.

    A cohort's clicks fall on the variants in proportion to impressions * exp(effect).
    """
    clicked = clicks.sum(axis=1) > 0
    impressions, clicks = impressions[clicked], clicks[clicked]
    offsets, totals = np.log(np.maximum(impressions, 1e-9)), clicks.sum(axis=1, keepdims=True)
    effects = np.zeros(clicks.shape[1])
    for _ in range(_STEPS):
        parts = softmax(offsets + effects, axis=1)
        expected = totals * parts
        precision = np.diag(expected.sum(axis=0) + SPREAD**-2) - expected.T @ parts
        step = np.linalg.solve(precision, (clicks - expected).sum(axis=0) - effects / SPREAD**2)
        effects += step / max(1, largest := np.abs(step).max())  # Newton's method can overshoot from afar.
        if largest < 1e-4:
            break
    return effects, np.linalg.inv(precision), expected.sum(axis=0)


def _wins(scores: np.ndarray) -> np.ndarray:
    return np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]) / len(scores)


@cache
def _normals(count: int) -> np.ndarray:
    """Return the same (draws, count) normal numbers each time, so that equal counts give equal shares."""
    half = np.random.default_rng(count).standard_normal((_DRAWS // 2, count))
    return np.vstack([half, -half])
