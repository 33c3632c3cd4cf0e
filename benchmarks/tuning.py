"""This compares nightly tuning with the default and with fixed values, on sites whose best values differ."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import copies
from benchmarks.common import header, row
from benchmarks.copies import Copies, gain, percent
from recommender.bandit.policies import make_policy

SEEDS = (2, 3)
RHOS = (0.5, 0.65, 0.8, 0.9, 0.95)
TOLD = ("category", "source")
SITES = {
    "Long lives": Copies(16, 72, 60, 0.03, 1.1, lags_a_day=48, counted=96),
    "Crowded, with slates": Copies(60, 24, 200, 0.03, 1.1, slate=4, subjects=TOLD, counted=72, copies=17),
    "Long lags": Copies(16, 4, 2000, 0.3, 1.2, subjects=TOLD, lags_a_day=8, counted=24),
    "Quiet": Copies(12, 4, 150, 0.05, 0.35, lags_a_day=12, counted=36, copies=80),
    "Starved": Copies(40, 24, 20, 0.2, 0.8, lags_a_day=12, counted=72, copies=25),
    # The tuner was not developed on those below.
    "Lasting articles": Copies(24, 0, 400, 0.04, 0.6, counted=72, copies=42),
    "Rare clicks, with tastes": Copies(20, 40, 1500, 0.005, 0.9, readers=("gender",), taste=1, copies=50),
    "Long lags, with slates": Copies(
        48, 3, 4000, 0.2, 1.4, slate=3, subjects=TOLD, lags_a_day=6, counted=24, copies=21
    ),
    **{f"Random {number}": site for number, site in enumerate(copies.random_sites(2, seed=3), 1)},
}


def _played(site, name, options, tunes=False):
    """Return the (seeds, copies) clicks, and the range of the values that tuning chose."""
    clicks, chosen = zip(*(copies.play(site, make_policy(name, options), seed, tunes) for seed in SEEDS), strict=True)
    values = [f"{one:g}" for one in sorted(set().union(*chosen))]
    return np.array(clicks), " to ".join(values[:1] + values[1:][-1:])


def best_fixed(clicks):
    """Return, from (values, seeds, copies) clicks, each seed's clicks with the value that did best on the other seeds.

    The best on the same seed would owe part of its lead to luck.
    """
    totals = clicks.sum(axis=2)
    return clicks[(totals.sum(axis=1, keepdims=True) - totals).argmax(axis=0), np.arange(clicks.shape[1])]


@threadpool_limits.wrap(1)
def tuning(arguments):
    """Print the gains over the default: of each fixed rho, of the tuned rho, and of the tuned spread."""
    default = RHOS.index(make_policy("interval").rho)
    others = [index for index in range(len(RHOS)) if index != default]
    header("Site", *(f"rho {RHOS[one]}" for one in others), "Tuned rho", "Its gain", "Against the best fixed rho")
    for name, site in SITES.items():
        fixed = np.array([_played(site, "interval", {"rho": rho})[0] for rho in RHOS])
        tuned, chosen = _played(site, "interval", {}, tunes=True)
        gains = (percent(gain(fixed[one], fixed[default])) for one in others)
        row(name, *gains, chosen, *(percent(gain(tuned, other)) for other in (fixed[default], best_fixed(fixed))))
    print()
    header("Site", "Tuned spread", "Its gain")
    for name, site in SITES.items():
        tuned, chosen = _played(site, "thompson", {}, tunes=True)
        stayed = chosen == f"{make_policy('thompson').spread:g}"
        row(name, chosen, percent(gain(tuned, tuned if stayed else _played(site, "thompson", {})[0])))
