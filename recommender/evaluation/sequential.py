"""This module compares an experiment's arms in a way that stays valid however often someone looks."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from recommender.evaluation.estimators import Estimate

ALPHA = 0.05  # for all comparisons together
MISMATCH_ALPHA = 0.001
MIXTURE = 100.0  # intervals are tightest at about ten times this much variance, which is roughly clicks
FEWEST_READERS = 30


class Moments(NamedTuple):
    """These are the moments of the clicks, or of another outcome, of an arm's readers."""

    readers: int
    mean: float
    variance: float

    @classmethod
    def of(cls, clicks: np.ndarray) -> "Moments":
        """Return the moments of (readers,) clicks."""
        count = len(clicks)
        return cls(count, float(clicks.mean()) if count else 0.0, float(clicks.var(ddof=1)) if count > 1 else 0.0)


def compare(
    arm: Moments, control: Moments, comparisons: int = 1, unit: float = 1.0
) -> tuple[Estimate | None, Estimate | None]:
    """Return the difference for each reader, and the lift over the control. Each is None if it is too early.

    The interval is Robbins's normal mixture boundary, with the accumulated variance as its clock. The clock counts in
    amounts of `unit`, so while a few large amounts make up most of the total it has hardly run, and intervals are wide.
    """
    if min(arm.readers, control.readers) < FEWEST_READERS or not arm.variance + control.variance:
        return None, None
    size, readers = 1 / (1 / arm.readers + 1 / control.readers), arm.readers + control.readers
    pooled = (arm.readers * arm.variance + control.readers * control.variance) / readers
    # A small arm with few clicks understates its own variance.
    variance = max(arm.variance / arm.readers + control.variance / control.readers, pooled / size)
    clock = variance * (size / unit) ** 2 + MIXTURE
    errors = np.sqrt(clock * np.log(clock / MIXTURE * (comparisons / ALPHA) ** 2) / (clock - MIXTURE))
    gap, half = arm.mean - control.mean, float(errors * variance**0.5)
    difference = Estimate(gap, gap - half, gap + half)

    # Fieller's interval for the ratio, scaled so that it holds 1 just when the difference's holds 0.
    own, base = (one.variance / one.readers for one in (arm, control))
    own, base = (half**2 * one / (own + base) for one in (own, base))
    if control.mean <= 0 or (lead := control.mean**2 - base) <= 0:
        return difference, None
    middle, reach = arm.mean * control.mean / lead, (own * lead + base * arm.mean**2) ** 0.5 / lead
    return difference, Estimate(gap / control.mean, max(middle - reach, min(arm.mean, 0)) - 1, middle + reach - 1)


def mismatch(readers: np.ndarray, shares: np.ndarray) -> float:
    """Return a p-value, valid at any time, that (arms,) readers were split in these shares: 1 over a Bayes factor."""
    prior = 100 * shares
    evidence = gammaln(prior + readers).sum() - gammaln(prior).sum() - gammaln((prior + readers).sum()) + gammaln(100)
    return float(np.exp(min(readers @ np.log(shares) - evidence, 0)))
