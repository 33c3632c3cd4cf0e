"""Compute Qini and uplift curves.

Among the k rows with the highest scores, N_t are treated and N_c are not, and Y is the sum of an arm's outcomes. Then
Qini(k) = Y_t - Y_c N_t / N_c, and Uplift(k) = (Y_t / N_t - Y_c / N_c) k.
"""

import numpy as np
from numpy.typing import ArrayLike

from recommender.errors import InvalidInput
from recommender.uplift.columns import Flags, Floats
from recommender.uplift.report import Effect, Point, UpliftCurves
from recommender.uplift.trial import checked

RESAMPLES = 200
POINTS = 50
Z = 1.96
CLEAR = 3  # standard errors from 0, below which a divisor makes a ratio meaningless


class Ranking:
    """A ranking holds rows in falling order of score. `scores`, `treated` and `outcomes` are all (rows,)."""

    def __init__(self, scores: Floats, treated: Flags, outcomes: Floats) -> None:
        order = np.argsort(-scores, kind="stable")
        treated, outcomes = treated[order], outcomes[order]
        self._terms = np.array([treated, ~treated, treated * outcomes, ~treated * outcomes])
        # Rows with equal scores are in no order, so the curves have points only where such a block ends.
        self._ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
        self.shares = (self._ends + 1) / len(order)

    def heights(self, weights: Floats | float = 1.0) -> tuple[Floats, Floats, float]:
        """Return both curves at `shares`, and the Qini curve's area. They stay at 0 until both arms have been met.

        `weights` is one number, or (rows,) in the ranking's order.
        """
        treated, control, gained, baseline = (self._terms * weights).cumsum(1)[:, self._ends]
        lift = (gained / treated.clip(1) - baseline / control.clip(1)) * (treated * control > 0)
        qini, rows = lift * treated, treated + control
        area = np.trapezoid(np.append(0, qini), np.append(0, rows / rows[-1])) - qini[-1] / 2
        return qini, lift * rows, float(area)


def qini_coefficient(scores: ArrayLike, treated: ArrayLike, outcomes: ArrayLike) -> float:
    """Return (the mean of the Qini curve - half its last value) / the size of that value.

    All three arguments are (rows,). A random order gets 0.
    """
    flags, values = checked(treated, outcomes)
    if np.shape(scores) != flags.shape or not len(flags) or not np.isfinite(np.asarray(scores, float)).all():
        raise InvalidInput("must have a finite number for each row", "scores")
    qini, _, area = Ranking(np.asarray(scores, float), flags, values).heights()
    return area / abs(float(qini[-1])) if qini[-1] else np.nan


def curves(scores: Floats, treated: Flags, outcomes: Floats, rng: np.random.Generator) -> UpliftCurves:
    """Return the curves for arrays (rows,), with intervals from a Poisson bootstrap that holds the scores fixed."""
    ranking = Ranking(scores, treated, outcomes)
    shown = np.unique(np.searchsorted(ranking.shares, np.arange(1, POINTS + 1) / POINTS))

    def figures(weights: Floats | float) -> Floats:
        qini, uplift, area = ranking.heights(weights)
        return np.concatenate([[area], qini[shown], uplift[shown]])

    values = figures(1.0)
    resampled = np.array([figures(rng.poisson(1, len(scores)).astype(float)) for _ in range(RESAMPLES)])
    area, *heights = map(_estimate, values, resampled.std(0))
    points = list(map(Point, ranking.shares[shown].tolist(), heights[: len(shown)], heights[len(shown) :]))
    total, totals, coefficient = values[len(shown)], resampled[:, len(shown)], None
    if abs(total) > CLEAR * totals.std():
        ratio = area.value / total
        coefficient = _estimate(area.value / abs(total), (resampled[:, 0] - ratio * totals).std() / abs(total))
    return UpliftCurves(len(scores), points, area, coefficient)


def _estimate(value: float, error: float) -> Effect:
    return Effect(float(value), float(value - Z * error), float(value + Z * error))
