"""A small site with a little of everything in its log, and all that can be asked of it."""

from datetime import timedelta
from pathlib import Path

import duckdb
import numpy as np
import pytest

from tests.helpers import articles

USERS = ({"gender": "f", "plan": "gold"}, {"gender": "m", "placement": "home"}, {})


def visits(service, clock, rng, count=150, **request):
    """Returns the impressions that were not clicked."""
    sent = [
        {"user_id": f"u{n}", "user": USERS[n % 3], "count": 2, "request_id": f"{clock():%d%H%M%S}", **request}
        for n in rng.choice(400, count, replace=False).tolist()
    ]
    shown = [item for answer in service.recommend_many(sent) for item in answer.items]
    clicked = rng.random(len(shown)) < [0.4 if item.article_id == "a1" else 0.1 for item in shown]
    clock.advance(seconds=7.3217)
    service.click([item.impression_id for item, click in zip(shown, clicked, strict=True) if click])
    return [item.impression_id for item, click in zip(shown, clicked, strict=True) if not click]


def write_log(name, rows):
    Path(name).write_text("\n".join(["shown_at,article_id,user_id,clicked,propensity,gender", *rows]))
    return name


def old_rows(count=300, every=4):
    """Of 12 and 13 March."""
    return [
        f"{1773316800 + 300 * n},a{n % 6},u{n % 50},{int(n % every == 0)},0.1666,{'fm'[n % 2]}" for n in range(count)
    ]


def build(service, clock):
    """Two imported days and three served ones, all past the horizon, and then one that is not."""
    rng = np.random.default_rng(0)
    service.put_articles(articles(6))
    service.import_log(write_log("old.csv", old_rows()))
    service.import_log(write_log("more clicks.csv", old_rows(every=2)[:100]))
    service.experiments.start("trial", ["uniform", "thompson"])
    for _ in range(3):
        missed = visits(service, clock, rng) + visits(service, clock, rng)
        visits(service, clock, rng, 10, learn=False)
        unseen = visits(service, clock, rng, 10, defer=True)
        service.reward(unseen[0], 0.3)
        clock.advance(minutes=20)
        visits(service, clock, rng, where={"category": ["sports"]})
        service.refresh()
        service.click(missed[:5])  # late
        service.reward(missed[5], 0.7)
        service.activate(unseen[1])
        clock.advance(days=1)
    service.experiments.stop()
    service.exclude_from_learning("u7")
    service.exclude_from_learning("u8", until=clock() - timedelta(days=2))
    service.exclude_from_learning(since=clock() - timedelta(days=4, hours=3), until=clock() - timedelta(days=4))
    clock.advance(days=7)
    visits(service, clock, rng)
    clock.advance(days=1)


def results(service, sql):
    learnt, found = service.refit(), service.evaluate("thompson", by="gender", periods=3)
    return {
        "learnt": (learnt.impressions, learnt.clicks),
        "rates": pytest.approx([rate for user in USERS for rate in service.predict(user).values()], rel=1e-7),
        "delays": service.describe_model()[1]["click_delay_95"],
        "evaluation": found,
        "experiment": service.experiments.report(),
        "daily": sorted(map(str, sql("SELECT * FROM daily_ctr"))),
    }


def assert_same(before, after):
    assert after | {"rates": after["rates"].expected} == before


def query(folder, text):
    return duckdb.connect().execute(text.replace("FILES", f"'{folder}/*/*.parquet'")).fetchall()


def all_ids(sql, folder="archive"):
    """Of the impressions that an analyst finds in the two places."""
    archived = query(folder, "SELECT impression_id FROM FILES") if any(Path(folder).glob("*/*.parquet")) else []
    return sorted(row[0] for row in [*archived, *sql("SELECT impression_id FROM impression_log")])
