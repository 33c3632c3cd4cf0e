"""Clicks lost by the default policy, beside Vowpal Wabbit and the paper's LinUCB at their best for each site."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits
from vowpalwabbit import Workspace

from benchmarks.common import HERE, header, row, words
from recommender import comparing
from recommender.cli.simulate import draw_regret
from recommender.simulation import make_site

SMALL = {"requests": 40_000, "per_tick": 400, "live": 15, "count": 1}
SITES = {
    "News": make_site("news", SMALL),
    "Rare clicks": make_site("news", SMALL | {"ctr": 0.003}),
    "Attributes of readers say nothing": make_site("news", SMALL | {"taste": 0}),
    "Tastes shift": make_site("shift", SMALL),
}
PEERS = {
    "Vowpal Wabbit": [
        f"--squarecb --gamma_scale {gamma} -l {rate}" for gamma in (100, 1000) for rate in (0.003, 0.02, 0.1)
    ],
    "LinUCB": [0.005, 0.02, 0.05, 0.15],
}
SEEDS = (1, 2, 3)


class VowpalWabbit:
    def __init__(self, setting, profiles):
        self.workspace, self.rng = (
            Workspace(f"--cb_explore_adf --quadratic va -b 20 --quiet {setting}"),
            np.random.default_rng(0),
        )
        self.readers = [f"shared |v {words(profile)}" for profile in profiles]

    def choose(self, tick, count):
        described = zip(tick.pool.ids, tick.pool.attributes, tick.pool.age_seconds // 14_400, strict=True)
        self.lines = [f"|a {words({'id': name, 'age': age, **attributes})}" for name, attributes, age in described]
        known = {one: self.workspace.predict([self.readers[one], *self.lines]) for one in set(tick.profiles)}
        self.chances = np.array([known[one] for one in tick.profiles])
        return (np.log(self.chances + 1e-30) + self.rng.gumbel(size=self.chances.shape)).argmax(axis=1)[:, None]

    def learn(self, tick, columns, clicks):
        for profile, chances, (column,), (clicked,) in zip(tick.profiles, self.chances, columns, clicks, strict=True):
            lines = [
                f"0:{-int(clicked)}:{chances[column]} {line}" if index == column else line
                for index, line in enumerate(self.lines)
            ]
            self.workspace.learn([self.readers[profile], *lines])


def _play(name, peer, setting, seed):
    site = SITES[name]
    if peer == "Vowpal Wabbit":
        return comparing.run(site, lambda rng: VowpalWabbit(setting, site.profiles()), seed)
    return comparing.play(
        site, *(("linucb", {"ridge": 1, "alpha": setting}) if peer else ("thompson", {})), seed, tunes=not peer
    )


def regret(arguments):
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
