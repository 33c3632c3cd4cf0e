"""These measure a site that nobody watches: what a mishap costs its readers, and whether a healthy month is quiet."""

import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from benchmarks.unattended_site import PROFILES, PlayedSite, World

BUSY, WARM_HOURS, MISHAP_SEEDS = World(visits=600), 48, (1,)
STEADY_SEEDS = range(1, 11)
STEADY = {
    "300 regulars, one with a fifth of the visits": World(regulars=300, heavy=0.2, visits=30, live=60, life_hours=72),
    "Daily swing and slow weekends": World(visits=50, ctr=0.05, swing=0.5, weekend=-0.3, life_hours=48),
    "Quiet, with lasting articles and slates of one": World(visits=50, count=1, live=10, ctr=0.02),
}


def _click(site, slates, every=1):
    site.service.click([item.impression_id for items in slates for item in items][::every])


def _worst(site):
    return [str(site.utilities.mean(axis=0).argmin())]


def _losing(reported):
    def mishap(site, step):
        site.reported = partial(reported, site.rng) if step < 19 else lambda profile: True

    return mishap


def _scanned_newsletter(site, step):
    if step == 0:
        profiles, slates = site.strangers(3000, placement="mail")
        _click(site, slates[:700])
        for profile, items in zip(profiles[700:], slates[700:], strict=True):
            chances = site.chances(profile, items)
            _click(site, [[item for item, chance in zip(items, chances, strict=True) if site.rng.random() < chance]])


# Each is called every three minutes for an hour.
MISHAPS = {
    "None": lambda site, step: None,
    "A crawler opens every link": lambda site, step: _click(site, site.slates(["crawler"] * 5, [0] * 5)),
    "The same, with a new id for each page": lambda site, step: _click(site, site.strangers(6)[1]),
    "Many ids click on half of all they get": lambda site, step: _click(site, site.strangers(70)[1], every=2),
    "Many ids promote the worst article": lambda site, step: _click(
        site, site.strangers(8, candidates=_worst(site))[1]
    ),
    "A screen reloads and never clicks": lambda site, step: site.slates(["screen"] * 300, [4] * 300),
    "The same, with a new id each time": lambda site, step: site.strangers(60, [len(PROFILES) - 1]),
    "A scanner opens a quarter of a newsletter": _scanned_newsletter,
    "The tracker is dead": _losing(lambda rng, profile: False),
    "It is dead on phones": _losing(lambda rng, profile: profile["device"] != "phone"),
    "It loses three clicks in four": _losing(lambda rng, profile: rng.random() < 0.25),
}


def _warm(folder, seed):
    site = PlayedSite(BUSY, f"sqlite:///{folder}/{seed}.db", seed)
    with site.service:
        site.play(WARM_HOURS, 60)


def _aftermath(folder, name, seed):
    with tempfile.TemporaryDirectory() as own:
        site = PlayedSite(BUSY, f"sqlite:///{shutil.copy(Path(folder, f'{seed}.db'), own)}", seed, WARM_HOURS)
        with site.service:
            site.play(1, 3, MISHAPS[name])
            return site.play(2, 10), bool(site.alarms), sum(one.cause == "robot" for one in site.service.exclusions())


def mishaps(arguments):
    """Print the clicks that honest readers have in the two hours after each mishap."""
    header("For an hour", "Clicks afterwards", "Alarm", "Readers excluded")
    with tempfile.TemporaryDirectory() as folder, _pool() as pool:
        list(pool.map(partial(_warm, folder), MISHAP_SEEDS))
        calm = None
        for name in MISHAPS:
            clicks, alarm, robots = np.mean(list(pool.map(partial(_aftermath, folder, name), MISHAP_SEEDS)), axis=0)
            calm = calm or clicks
            row(name, f"{clicks / calm:.0%}", "yes" if alarm else "no", f"{robots:,.0f}")


def month(world, seed):
    site = PlayedSite(world, "sqlite://", seed)
    with site.service:
        days = np.array([site.play(24, 120, jobs_every=3) for _ in range(30)])
        forgotten = site.service.describe_model()[1]["forgotten"][1:]
        worst = min(days[day] / np.median(days[day % 7 :: 7]) for day in range(7, 30))
        robots = {one.user_id for one in site.service.exclusions() if one.cause == "robot"}
        return site.alarms, forgotten, worst, robots


def steady(arguments):
    """Print what 30 days with constant tastes leave behind, over ten seeds."""
    header("Site", "Months with an alarm", "With faster forgetting", "Worst day's clicks", "Readers excluded")
    with _pool() as pool:
        for name, world in STEADY.items():
            alarms, forgotten, worst, robots = zip(*pool.map(partial(month, world), STEADY_SEEDS), strict=True)
            counts = (sum(map(bool, one)) for one in (alarms, forgotten))
            row(name, *counts, f"{min(worst):.0%}", sum(map(len, robots)))


def _pool():
    return ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,))
