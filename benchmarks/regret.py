"""This measures the clicks that the default policy loses, beside three peers at their best for each site."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import HERE, header, row
from benchmarks.players import BayesianBandits, VowpalWabbit
from benchmarks.sites import Digits, Panel
from recommender.cli.simulate import draw_regret
from recommender.simulation import comparing, make_site

SMALL = {"requests": 40_000, "per_tick": 400, "live": 15, "count": 1}
SITES = {
    "News": make_site("news", SMALL),
    "Rare clicks": make_site("news", SMALL | {"ctr": 0.003}),
    "Attributes of readers say nothing": make_site("news", SMALL | {"taste": 0}),
    "Breaking news": make_site("news", SMALL | {"per_tick": 800, "tick_minutes": 5, "life_hours": 1.5, "ctr": 0.06}),
    "Tastes shift": make_site("shift", SMALL),
    "Tastes drift": Panel(requests=40_000, memory=50),
    "Two of 24 attributes matter": Panel(requests=16_000, attributes=24, per_tick=200),
    "Digits": Digits(),
}
PEERS = {
    "Vowpal Wabbit": [
        f"--squarecb --gamma_scale {gamma} -l {rate}" for gamma in (100, 1000) for rate in (0.003, 0.02, 0.1, 0.5)
    ],
    "LinUCB": [0.005, 0.02, 0.05, 0.15, 0.4],
    "bayesianbandits": [(precision, quantile) for precision in (1, 4, 12) for quantile in (0.7, 0.84)],
}
PLAYERS = {"Vowpal Wabbit": VowpalWabbit, "bayesianbandits": BayesianBandits}
SEEDS = (1, 2, 3)


def _play(name, peer, setting, seed):
    site = SITES[name]
    if peer in PLAYERS:
        ticks = list(site.ticks(np.random.default_rng(seed).spawn(1)[0]))  # those of the run, to number features by
        return comparing.run(site, lambda rng: PLAYERS[peer](setting, site, ticks), seed)
    return comparing.play(
        site, *(("linucb", {"ridge": 1, "alpha": setting}) if peer else ("thompson", {})), seed, tunes=not peer
    )


def regret(arguments):
    """Print the regret on each site, and draw its curves on the news site."""
    header("Site", "Our regret", *(f"Ours / {peer}" for peer in PEERS))
    with ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,)) as pool:

        def runs(name, peer, settings, seeds):
            return [pool.submit(_play, name, peer, setting, seed) for setting in settings for seed in seeds]

        for name, site in SITES.items():
            played = {"thompson (default)": runs(name, None, [None], SEEDS)}
            # A peer's setting is the best on the first seed, which also counts in its favour.
            for peer, tried in {
                peer: runs(name, peer, settings, SEEDS[:1]) for peer, settings in PEERS.items()
            }.items():
                best = int(np.argmin([one.result().regret[-1] for one in tried]))
                played[f"{peer}, tuned"] = [tried[best], *runs(name, peer, [PEERS[peer][best]], SEEDS[1:])]
            ours, *peers = results = [
                comparing.summed_up(label, [one.result() for one in some]) for label, some in played.items()
            ]
            row(name, f"{ours.regret.value:,.0f}", *(f"{ours.regret.value / peer.regret.value:.2f}" for peer in peers))
            if name == "News":
                draw_regret(
                    results,
                    comparing.curve_requests(site).tolist(),
                    "Clicks lost on a simulated news site",
                    HERE.parent / "docs/regret.png",
                )
