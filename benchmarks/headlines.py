"""This replays real headline tests through the service, beside plain Beta Thompson sampling."""

import csv
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import groupby

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from recommender import Recommender
from recommender.bandit import headlines as allocation

UPDATES = 20  # in a test
CASES = {  # the readers of a test, and how many times its click rates fall
    "5,000 readers": (5000, 1),
    "As many as the real test had": (None, 1),
    "60,000 readers": (60_000, 1),
    "As many as the real test, and rates that fall to a fifth": (None, 5),
}
SERVED_TESTS, SERVED_READERS = 60, 5000


def read_tests(path):
    """Return each test's observed click rates, and its number of impressions."""
    with open(path, newline="") as file:
        tests = [
            np.array([(int(one["clicks"]), int(one["impressions"])) for one in rows]).T
            for _, rows in groupby(csv.DictReader(file), key=lambda one: one["test"])
        ]
    return [(clicks / shown, int(shown.sum())) for clicks, shown in tests if 1 < len(shown) <= 20]


def _thompson(shown, clicks, rng):
    shown, clicks = shown.sum(axis=0), clicks.sum(axis=0)
    draws = rng.beta(1 + clicks, 1 + shown - clicks, (500, len(shown)))
    return np.bincount(draws.argmax(axis=1), minlength=len(shown)) / len(draws)


def _ours(shown, clicks, rng):
    return allocation.standing(shown, clicks).shares


def regret(rule, tests, readers, fading=1):
    """Return the mean clicks that a test loses against its best variant. All rates fall by `fading` over a test."""
    rng, lost = np.random.default_rng(0), 0
    for first, real in tests:
        shown, clicks = np.zeros((2, allocation.stage(readers or real) + 1, len(first)))
        for update in range(UPDATES):
            rates = first * fading ** (0.5 - update / UPDATES)
            given = rng.multinomial((readers or real) // UPDATES, rule(shown, clicks, rng))
            cohort = allocation.stage(shown.sum())
            shown[cohort] += given
            clicks[cohort] += rng.binomial(given, rates)
            lost += given @ (rates.max() - rates)
    return lost / len(tests)


def served_regret(tests):
    """Do as `regret`, with each test a story of one service on default settings."""
    rng, lost, now = np.random.default_rng(0), 0, datetime(2026, 1, 1, tzinfo=UTC)
    with Recommender("sqlite://", clock=lambda: now) as service:
        service.put_articles(
            {"id": str(story), "variants": [{"id": str(one), "title": "Title"} for one in range(len(rates))]}
            for story, (rates, _) in enumerate(tests)
        )
        for update in range(UPDATES):
            readers = range(SERVED_READERS // UPDATES)
            answers = service.recommend_many({"user_id": f"{update}-{one}", "count": len(tests)} for one in readers)
            items = [item for answer in answers for item in answer.items]
            chances = np.array([tests[int(one.article_id)][0][int(one.variant_id)] for one in items])
            service.click(
                one.impression_id for one, chance in zip(items, chances, strict=True) if rng.random() < chance
            )
            lost += len(readers) * sum(rates.max() for rates, _ in tests) - chances.sum()
            now += timedelta(minutes=11)
            service.refresh()
    return lost / len(tests)


def headlines(arguments):
    """Print the clicks that a headline test loses. It needs `--upworthy`."""
    tests = read_tests(arguments.upworthy)[1::2]  # the constants were chosen on the other half
    header("Each test has", "Tests", "Ours", "Beta Thompson sampling", "Ratio")
    with ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,)) as pool:
        for name, (readers, fading) in CASES.items():
            ours, theirs = pool.map(regret, (_ours, _thompson), [tests] * 2, [readers] * 2, [fading] * 2)
            row(name, f"{len(tests):,}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")
        few = tests[:SERVED_TESTS]
        ours, theirs = (
            np.mean(list(pool.map(served_regret, (few[::2], few[1::2])))),
            regret(_thompson, few * 10, SERVED_READERS),
        )
        row("5,000 readers, through the service", len(few), f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")
