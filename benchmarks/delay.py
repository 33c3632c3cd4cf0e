"""This measures what counting unsettled impressions gains on breaking news, in a service that refreshes each minute."""

import heapq
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from recommender import Recommender
from recommender.simulation import make_site
from recommender.simulation.comparing import MeanOverSeeds

SITE = make_site(
    "news",
    {"requests": 60_000, "per_tick": 300, "tick_minutes": 1, "life_hours": 1, "live": 12, "count": 1, "quality": 0.6},
)
MEDIAN_DELAY, SEEDS = 30, (1, 2, 3, 4)


def _play(learn_click_delays, seed):
    world, luck = np.random.default_rng(seed).spawn(2)
    start = now = datetime(2026, 1, 1, tzinfo=UTC)
    profiles, live, due, lost, clicks = SITE.profiles(), set(), [], 0.0, 0.0
    with Recommender(
        "sqlite://", clock=lambda: now, seed=seed, uniform_share=0, learn_click_delays=learn_click_delays
    ) as service:
        for tick in SITE.ticks(world):
            while due and due[0][0] <= tick.seconds:
                seconds, impression = heapq.heappop(due)
                now = start + timedelta(seconds=seconds)
                service.click(impression)
            now = start + timedelta(seconds=tick.seconds)
            service.refresh()
            service.put_articles(
                {"id": name, "attributes": one} for name, one in zip(tick.pool.ids, tick.pool.attributes, strict=True)
            )
            service.retire_articles(live - (live := set(tick.pool.ids)))
            requests = [
                {"user_id": f"{tick.seconds}-{n}", "user": profiles[one]} for n, one in enumerate(tick.profiles)
            ]
            items = [answer.items[0] for answer in service.recommend_many(requests)]
            rates = tick.rates[np.arange(len(items)), [tick.pool.ids.index(item.article_id) for item in items]]
            delays = luck.lognormal(np.log(MEDIAN_DELAY), 1.2, len(items))
            for index in np.flatnonzero(luck.random(len(items)) < rates):
                heapq.heappush(due, (tick.seconds + delays[index], items[index].impression_id))
            lost, clicks = lost + (tick.rates.max(axis=1) - rates).sum(), clicks + rates.sum()
    return lost, clicks


def delay(arguments):
    """Print regret and clicks with and without learnt click delays."""
    with ProcessPoolExecutor(2, initializer=threadpool_limits, initargs=(1,)) as pool:
        blind, learnt = (np.array(list(pool.map(_play, [learns] * len(SEEDS), SEEDS))) for learns in (False, True))
    header("", "Ten-minute blind window", "Learnt delays", "Ratio, with its 95% interval")
    for index, name in enumerate(("Regret", "Clicks")):
        ratio = MeanOverSeeds.of(learnt[:, index] / blind[:, index])
        row(
            name,
            f"{blind[:, index].mean():,.0f}",
            f"{learnt[:, index].mean():,.0f}",
            f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})",
        )
