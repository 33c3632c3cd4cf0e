"""These benchmarks check the figures for policies in docs/performance.md."""

import resource
import tempfile

import numpy as np

from benchmarks.common import Archive, header, our_rate, row, timed
from recommender import Recommender
from recommender.bandit.policies import POLICIES
from recommender.simulation import make_site
from recommender.simulation.comparing import CURVE_POINTS, MeanOverSeeds, compare, curve_requests, play

SEEDS = (1, 2, 3)


def _relative(one, other):
    ratio = MeanOverSeeds.of(np.divide(one.clicks_by_seed, other.clicks_by_seed))
    return f"{ratio.value - 1:+.1%} ({ratio.low - 1:+.1%} to {ratio.high - 1:+.1%})"


def _best(site, policies, seeds=SEEDS):
    return max(compare(site, policies, seeds), key=lambda one: one.ctr.value)


def ranking(arguments):
    """Rank every policy on the news site, and then compare two pairs of them."""
    news, scarce = (
        make_site("news", {"requests": 50_000, "live": 40, **more})
        for more in ({}, {"requests": 5000, "per_tick": 100})
    )
    results = {one.policy: one for one in compare(news, list(POLICIES), SEEDS)}
    header("Policy", "Lift over random", "Regret")
    for one in sorted(results.values(), key=lambda one: one.regret.value):
        row(f"`{one.policy}`", f"{one.lift.value:+.0%}", f"{one.regret.value:,.0f}")
    print()
    header("Site", "Policy", "Against", "More clicks, with the 95% interval")
    duels = {
        "News": (
            max(
                results["linucb"], _best(news, ["linucb:alpha=0.05", "linucb:alpha=0.2"]), key=lambda one: one.ctr.value
            ),
            _best(news, [f"epsilon_greedy:epsilon={epsilon}" for epsilon in (0.01, 0.03, 0.1, 0.2, 0.4)]),
        ),
        "News, a tenth of the traffic": compare(scarce, ["linucb_hybrid", "linucb"], range(1, 6)),
    }
    for name, (one, other) in duels.items():
        row(name, f"`{one.policy}`", f"`{other.policy}`", _relative(one, other))


def shift(arguments):
    """Compare UCB1 with and without a sliding window, before and after tastes shift."""
    site, names = make_site("shift"), ("ucb1", "sliding_ucb")
    curves = [np.array([play(site, name, {}, seed).regret for seed in range(1, 9)]) for name in names]
    header("Policy", "Regret before the shift", "After it", "Seeds on which it lost less after it")
    after = [curve[:, -1] - curve[:, CURVE_POINTS // 2 - 1] for curve in curves]
    for name, curve, mine, other in zip(names, curves, after, after[::-1], strict=True):
        row(f"`{name}`", f"{(curve[:, -1] - mine).mean():,.0f}", f"{mine.mean():,.0f}", f"{(mine < other).sum()} of 8")


def bounds(arguments):
    """Compare UCB1 with its bound. Logarithmic regret grows by the same amount each time that plays grow tenfold."""
    header("Bed", "Regret at 1,000 plays", "10,000", "100,000", "Bound at 100,000")
    for bed in range(1, 7):
        site = make_site("bernoulli", {"bed": bed, "requests": 100_000})
        [result] = compare(site, ["ucb1:scale=1"], range(1, 5))
        curve = dict(zip(curve_requests(site).tolist(), result.regret_curve, strict=True))
        row(bed, *(f"{curve[plays]:,.0f}" for plays in (1000, 10_000, 100_000)), f"{site.ucb1_bound(100_000):,.0f}")


def challenge(arguments):
    """Measure clicks, time and memory on the challenge scenario."""
    site = make_site("challenge")
    results = compare(site, site.policies, [1])
    header("Policy", "Clicks", "Lift over random", "Slowest 100 rounds together", "Slowest refresh")
    for one in results:
        row(
            f"`{one.policy}`",
            f"{one.clicks_by_seed[0]:,.0f}",
            f"{one.lift.value:+.0%}",
            f"{one.slowest_choosing_ms:.0f} ms",
            f"{one.slowest_learning_ms:.0f} ms",
        )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:,.0f} MB")


def costs(arguments):
    """Measure how fast each policy serves and refits."""
    header("Policy", "Requests a second", "Of the default's", "Refit, seconds")
    with tempfile.TemporaryDirectory() as folder:
        url, default = f"sqlite:///{folder}/ours.db", None
        key, refits = Archive(folder, 1000).state(url, 200_000), {}
        for policy in POLICIES:
            with Recommender(url, policy=policy) as service:
                refits[policy] = timed(service.refit)
        for policy, seconds in refits.items():
            rate = our_rate(url, key, seconds=4, policy=policy)
            default = default or rate
            row(f"`{policy}`", f"{rate:,.0f}", f"{rate / default:.2f}", f"{seconds:.1f}")
