"""This measures how often the category that the dashboard names as a segment's favourite truly is so."""

import tempfile
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
from scipy.special import expit

from benchmarks.common import header, row
from recommender import Recommender
from recommender.simulation.news import ARTICLES, PROFILE_SHARES, PROFILES, VISITORS, News

Site = partial(News, per_tick=5000, tick_minutes=150)  # 20 refreshes in all
SITES = {
    "The default": (Site(), {}),
    "Weak tastes": (Site(taste=0.4), {}),
    "Lasting articles, one to a slate": (Site(life_hours=0, live=40, count=1, ctr=0.06, quality=0.6), {}),
    "The policy `ucb1`": (Site(), {"policy": "ucb1"}),
}
ATTRIBUTES, CATEGORIES = ("gender", "age_band", "device"), ARTICLES["category"]
SEEDS, LOOKS = range(2), 4


def looks(site, settings, seed, folder):
    """Play a site through the service. At each look, yield it with every segment's true rates on random articles."""
    rng, attributes, now = np.random.default_rng(seed), site.profiles(), datetime(2026, 3, 1, tzinfo=UTC)
    sums, known = defaultdict(lambda: np.zeros((2, len(CATEGORIES)))), set()
    life, step = timedelta(hours=site.life_hours or 1e4), timedelta(minutes=site.tick_minutes)
    with Recommender(f"sqlite:///{folder}/{seed}.db", clock=lambda: now, seed=seed, **settings) as service:
        for tick, edition in enumerate(site.editions(rng), 1):
            pool, column = edition.pool, {name: index for index, name in enumerate(edition.pool.ids)}
            service.retire_articles(known - column.keys())
            new = column.keys() - known
            service.put_articles(
                {"id": one, "attributes": pool.attributes[column[one]], "expires_at": now + 2 * life} for one in new
            )
            known = set(column)
            profiles = rng.choice(len(PROFILES), edition.requests, p=PROFILE_SHARES)
            rates = expit(edition.utilities(profiles))
            answers = service.recommend_many(
                {"user_id": f"{tick} {index}", "user": attributes[one], "count": site.count}
                for index, one in enumerate(profiles)
            )
            service.click(
                item.impression_id
                for own, answer in zip(rates, answers, strict=True)
                for item, exposure in zip(answer.items, site.exposures(), strict=True)
                if rng.random() < own[column[item.article_id]] * exposure
            )
            belongs = np.array([[one["category"] == name for name in CATEGORIES] for one in pool.attributes])
            for index, name in enumerate(ATTRIBUTES):
                for number, value in enumerate(VISITORS[name]):
                    own = rates[PROFILES[profiles, index] == number]
                    sums[name, value] += own.sum(axis=0) @ belongs, len(own) * belongs.sum(axis=0)
            now += step
            service.refresh()
            if tick * site.per_tick % (site.requests // LOOKS) == 0:
                yield service, {key: clicks / np.maximum(shown, 1) for key, (clicks, shown) in sums.items()}


def audiences(arguments):
    """Print how many segments get a favourite, and how often that, the contenders and the intervals are right."""
    header("Site", "Segments", "With a favourite", "Of those, right", "Best among contenders", "Intervals that hold")
    for title, (site, settings) in SITES.items():
        marks, contended, held = [], [], []
        with tempfile.TemporaryDirectory() as folder:
            for service, truths in (look for seed in SEEDS for look in looks(site, settings, seed, folder)):
                for attribute in ATTRIBUTES:
                    for segment, tastes in service.overview.heat_map(7, attribute).rows.items():
                        truth = dict(zip(CATEGORIES, truths[attribute, segment] * site.exposures().mean(), strict=True))
                        best = max(truth, key=truth.get)
                        marks += [tastes.best == best] * (tastes.best is not None)
                        contended.append(best in (tastes.contenders or CATEGORIES))
                        rates = ((truth[name], one.ctr) for name, one in tastes.likings.items() if one.ctr)
                        held += [ctr.low <= rate <= ctr.high for rate, ctr in rates]
        right = f"{np.mean(marks):.0%}" if marks else ""
        row(title, len(contended), len(marks), right, f"{np.mean(contended):.0%}", f"{np.mean(held):.0%}")
