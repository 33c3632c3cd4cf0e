"""Draws candidate curves from the posterior. This is our addition to the chapter, whose candidates are fixed.

Bids crowd together, so the posterior is a thin ridge that no one normal fits. Given the slope, though, the intercept
and each location's shift are close to normal. So the slope goes on a grid, and the rest is integrated by Laplace's
method.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from recommender.bandit.models.weights import reweighted
from recommender.bidding.curves import Curves, log_likelihood
from recommender.bidding.strategy import Strategy

CANDIDATES = 96
FIRST_SPREAD = 1.5  # of the locations' shifts, on the log odds, until there are enough locations to tell
SLOPE_SPREAD = 0.4  # of the logs of separate locations' slopes
_SLOPE_CHANGE = 0.4  # how far the log slope is expected to move when the market changes
_GRID = np.linspace(0, 1, 21)
_FINE = np.linspace(0, 1, 201)
_CLIFF = 1.0  # how much more log likelihood a draw may lose than a normal posterior would have it
_GOLDEN = (5**0.5 - 1) / 2


class Cells(NamedTuple):
    """Holds counts for each location and bid. A location's cells are together, from its entry in `starts`.

    `bids`, `trials` and `clicks` have the shape (cells,), and the others (locations,).
    """

    bids: np.ndarray
    trials: np.ndarray
    clicks: np.ndarray
    starts: np.ndarray
    shifted: np.ndarray  # for each location: 1, or 0 if it follows the curve itself


class Prior(NamedTuple):
    """Describes the belief about a curve before any outcome.

    The log slope has Student's t distribution. The log odds at the bid `pivot` are normal, and vaguer for a steeper
    curve.
    """

    log_slope: float
    log_slope_scale: float
    pivot: float
    level: float
    level_variance: float
    midpoint_variance: float

    @classmethod
    def of_range(cls, strategy: Strategy) -> "Prior":
        """Return a prior for a curve that most likely rises within the range. Its tails allow a flat one, or a step."""
        reach = strategy.reach
        return cls(np.log(10 / reach), 0.9, strategy.min_bid + reach / 2, 0.0, 2.0**2, (0.3 * reach) ** 2)

    @classmethod
    def around(cls, shared: Curves, pivot: float, spread: float) -> "Prior":
        """Return the prior for a location that has a curve of its own, centred on the shared curve."""
        both, weights = np.array([np.log(shared.slopes), shared.intercepts + shared.slopes * pivot]), shared.weights
        means = both @ weights
        variances = (both - means[:, None]) ** 2 @ weights + [SLOPE_SPREAD**2, spread**2]
        return cls(means[0], variances[0] ** 0.5, pivot, means[1], variances[1], 0.0)

    def after_change(self, log_slope: float, deviation: float) -> "Prior":
        """Return the prior for a curve that may have moved anywhere, but is probably about as steep as it was."""
        scale = float(np.hypot(deviation, _SLOPE_CHANGE))
        return self._replace(log_slope=log_slope, log_slope_scale=scale) if scale < self.log_slope_scale else self

    def intercepts(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercept's mean and variance for each of `slopes`. All have the shape (slopes,)."""
        return self.level - slopes * self.pivot, self.level_variance + self.midpoint_variance * slopes**2


class Intercepts(NamedTuple):
    """Holds the log probability of the counts, and the posterior of the intercept, each with the shape (slopes,)."""

    log_evidence: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    shift_squares: np.ndarray  # summed over the locations
    shifts_known: np.ndarray  # how many of the shifts the counts determine, in effect


def integrate(slopes: np.ndarray, means: np.ndarray, variances: np.ndarray, cells: Cells, spread: float) -> Intercepts:
    """Integrate out the intercept and the locations' shifts, for each slope.

    `slopes`, `means` and `variances` have the shape (slopes,). The last two give the intercept's normal prior, whose
    variance may be 0.
    """
    bids, trials, clicks, starts, shifted = cells
    location = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(bids)))
    tried, clicked, bid_sums = np.add.reduceat([trials, clicks, trials * bids], starts, axis=1)
    rises, loose = slopes[:, None] * bids, shifted * spread**2
    # Newton's method on each location's intercept, from the curve through its mean bid and click rate.
    typical = np.where(tried > 0, bid_sums / np.maximum(tried, 1), bids[starts])
    own = np.log((clicked + 0.5) / (np.maximum(tried - clicked, 0) + 0.5)) - slopes[:, None] * typical
    limit, last = np.full(own.shape, 2.0), np.zeros(own.shape)
    for _ in range(20):
        rates = expit(own[:, location] + rises)
        expected = trials * rates
        curvature = np.add.reduceat(expected * (1 - rates), starts, axis=1)
        slack = 1 + curvature * loose
        pull = (clicked - np.add.reduceat(expected, starts, axis=1) + curvature * (own - means[:, None])) / slack
        precision = (curvature / slack).sum(axis=1)
        force = pull.sum(axis=1) / (1 + variances * precision)
        forces = pull - curvature / slack * (variances * force)[:, None]
        target = (means + variances * force)[:, None] + loose * forces
        step = target - own
        if np.abs(step).max() < 0.05:
            break
        # A full step overshoots where the rates are saturated. The limit grows until the direction turns.
        limit *= np.where(step * last < 0, 0.4, np.where(np.abs(last) > limit, 2.0, 1.0))
        own, last = own + np.clip(step, -limit, limit), step
    penalty = variances * force**2 + (loose * forces**2 + np.log(slack)).sum(axis=1) + np.log1p(variances * precision)
    return Intercepts(
        log_likelihood(target[:, location] + rises, trials, clicks) - penalty / 2,
        means + variances * force,
        variances / (1 + variances * precision),
        ((loose * forces) ** 2).sum(axis=1),
        (1 - 1 / slack).sum(axis=1),
    )


def learnt_spread(fit: Intercepts, weights: np.ndarray) -> float:
    """Estimate the spread of the locations' shifts, given `weights` with the shape (slopes,).

    This is one step of empirical Bayes, in which the first guess counts for three locations.
    """
    return float(np.sqrt((weights @ fit.shift_squares + 3 * FIRST_SPREAD**2) / (weights @ fit.shifts_known + 3)))


def draw(prior: Prior, cells: Cells | None, spread: float, rng: np.random.Generator) -> tuple[Curves, float]:
    """Draw equally likely candidates from the posterior, and return them with a better estimate of the spread."""
    low, high = prior.log_slope - 7 * prior.log_slope_scale, prior.log_slope + 7 * prior.log_slope_scale
    for _ in range(12):  # zoom in, until the grid resolves the posterior
        grid = low + (high - low) * _GRID
        slopes = np.exp(grid)
        means, variances = prior.intercepts(slopes)
        density = -3 * np.log1p(((grid - prior.log_slope) / prior.log_slope_scale) ** 2 / 5)
        if cells is None:
            break
        fit = integrate(slopes, means, variances, cells, spread)
        density, means, variances = reweighted(density, fit.log_evidence), fit.means, fit.variances
        held = np.flatnonzero(density > density.max() - 8)
        if held[-1] - held[0] >= 7:
            spread = learnt_spread(fit, np.exp(density)) if cells.shifted.any() else spread
            break
        low, high = grid[max(held[0] - 1, 0)], grid[min(held[-1] + 1, len(grid) - 1)]

    fine = grid[0] + (grid[-1] - grid[0]) * _FINE
    mass = np.exp(np.interp(fine, grid, density))
    drawn = np.exp(np.interp((np.arange(CANDIDATES) + 0.5) / CANDIDATES, (mass.cumsum() - mass / 2) / mass.sum(), fine))
    modes = Curves.equally_likely(np.interp(drawn, slopes, means), drawn)
    return _scattered(modes, np.interp(drawn, slopes, np.sqrt(variances)), cells, spread, rng), spread


def shifted(shared: Curves, cells: Cells, spread: float, rng: np.random.Generator) -> Curves:
    """Return the shared candidates, each moved by shifts that are drawn given one location's counts."""
    shared = shared.plausible()
    fit = integrate(shared.slopes, shared.intercepts, np.full(len(shared.slopes), spread**2), cells, 0.0)
    copies = max(1, CANDIDATES // len(shared.slopes))
    each = np.repeat(np.arange(len(shared.slopes)), copies)
    modes = Curves(fit.means[each], shared.slopes[each], shared.log_weights[each] - np.log(copies))
    return _scattered(modes, np.sqrt(fit.variances[each]), cells, 0.0, rng)


def _scattered(
    modes: Curves, deviations: np.ndarray, cells: Cells | None, spread: float, rng: np.random.Generator
) -> Curves:
    """Add normal noise to the intercepts, with `deviations` of the shape (candidates,).

    Nothing but misses, or nothing but clicks, makes a posterior that ends in a cliff. A draw beyond it is pulled back.
    """
    scores = _normal_scores(len(deviations), rng)
    moves = deviations * scores
    if cells is not None:
        far = np.arange(len(moves))
        least = _evidence(modes.intercepts, modes.slopes, cells, spread) - scores**2 / 2 - _CLIFF * (1 + np.abs(scores))
        for _ in range(30):
            far = far[_evidence((modes.intercepts + moves)[far], modes.slopes[far], cells, spread) < least[far]]
            if not len(far):
                break
            moves[far] *= 0.7
    return Curves(modes.intercepts + moves, modes.slopes, modes.log_weights)


def _evidence(intercepts: np.ndarray, slopes: np.ndarray, cells: Cells, spread: float) -> np.ndarray:
    """Return the log probability of the counts under each curve, whatever the locations' shifts are."""
    if spread and cells.shifted.any():
        return integrate(slopes, intercepts, np.zeros(len(slopes)), cells, spread).log_evidence
    return log_likelihood(intercepts[:, None] + slopes[:, None] * cells.bids, cells.trials, cells.clicks)


def _normal_scores(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return normal scores, any run of which is spread evenly, so that few candidates stand for the posterior well."""
    return ndtri(np.clip((rng.random() + _GOLDEN * np.arange(count)) % 1, 1e-3, 1 - 1e-3))
