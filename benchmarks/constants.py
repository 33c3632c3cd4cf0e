"""This fits the three constants of the default policy's bonus, and tries the fit on sites that it has not seen."""

from itertools import product
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import copies
from benchmarks.common import header, row
from recommender.bandit.policies import thompson
from recommender.simulation.comparing import MeanOverSeeds

REACH = {"_HEIGHT": 1.5, "_USE": 4.0, "_CROWDING": 4.0}  # the factor by which each may rise or fall
FITTED_SITES, HELD_OUT_SITES = 5, 5
# The served constants, and then each one lowered and raised. The unit is its reach, on a log scale.
DESIGN = np.vstack([np.zeros(3), -np.eye(3), np.eye(3)])


def _constants(point):
    return {name: getattr(thompson, name) * REACH[name] ** step for name, step in zip(REACH, point, strict=True)}


def _gains(sites, points):
    """Return the (points, sites) gains in clicks over the first point."""

    def clicks(point):
        with patch.multiple(thompson, **_constants(point)):
            return [copies.play(site, thompson.Thompson(), seed)[0].sum() for seed, site in enumerate(sites)]

    played = np.array([clicks(point) for point in points])
    return played / played[0] - 1


def _quadratic(points):
    return np.column_stack([np.ones(len(points)), points, points**2])


def _best_point(gains):
    """Return the peak, within reach, of a parabola in each constant through the gains at the design's points."""
    grid = np.array(list(product(np.linspace(-1, 1, 21), repeat=3)))
    return grid[(_quadratic(grid) @ np.linalg.lstsq(_quadratic(DESIGN), gains)[0]).argmax()]


@threadpool_limits.wrap(1)
def constants(arguments):
    """Print the gain over the served constants at each point of the design, and that of the fit on other sites."""

    def report(sites, point, gains):
        row(sites, *(f"{one:.3g}" for one in _constants(point).values()), copies.percent(MeanOverSeeds.of(gains)))

    header("Sites", *(f"`{name}`" for name in REACH), "More clicks than with the served constants")
    gains = _gains(copies.random_sites(FITTED_SITES, seed=1), DESIGN)
    for point, by_site in zip(DESIGN, gains, strict=True):
        report("Fitted on", point, by_site)
    best = _best_point(gains.mean(axis=1))
    report("Held out", best, _gains(copies.random_sites(HELD_OUT_SITES, seed=2), [DESIGN[0], best])[1])
