import re

import numpy as np
import pytest

from recommender.reports.audiences import tastes
from recommender.store.log.tally_sums import Totals
from tests.helpers import ROOT, articles, sqlite_only, traffic
from tests.web.dashboard.visitor import admin


def documented(number):
    return re.search(rf"\*\*{number}\. .*?```sql\n(.*?);", (ROOT / "docs/sql.md").read_text(), re.DOTALL)[1]


def one_hit_among_duds(user, item):
    """Sports stories are liked more, but for the one news story that the policy will show most."""
    return 0.6 if item.article_id == "a0" else 0.3 if int(item.article_id[1:]) % 2 else 0.02


@sqlite_only
def test_a_favourite_is_not_what_the_policy_chose_to_show(open_service, clock, sql):
    service = open_service(uniform_share=0.2)
    service.put_articles(articles(20))
    for seed, requests in enumerate((300, 300, 2000)):
        traffic(service, clock, one_hit_among_duds, requests, [{"gender": "male"}], seed)
        service.refresh()
    observed = dict(sql("SELECT category, avg(clicked) FROM impression_log GROUP BY category"))
    assert observed["news"] > 1.3 * observed["sports"]
    found = service.overview.heat_map(7, "gender").rows["male"]
    assert found.best == "sports"
    for category, truth in {"news": 0.078, "sports": 0.3}.items():
        assert found.likings[category].ctr.low < truth < found.likings[category].ctr.high
    assert "male sports" in admin(service).read("/dashboard/winners?by=gender")


def test_the_documented_queries_give_the_dashboards_figures(open_service, clock, sql):
    service = open_service(uniform_share=0.3)
    service.put_articles(articles(8))
    service.experiments.start("trial", ["thompson"], control=0.4)
    service.editorial.pin("a3", clock.now.replace(year=2027), position=2)
    traffic(service, clock, one_hit_among_duds, 400, [{"gender": "male"}], count=2)
    service.refresh()
    traffic(service, clock, one_hit_among_duds, 100, [{"gender": "male"}])
    service.click(service.recommend("bot").items[0].impression_id for _ in range(20))
    service.exclude_from_learning(user_id="bot")
    traffic(service, clock, one_hit_among_duds, 20, learn=False)

    found = service.overview.traffic(1440)
    chosen = "SELECT count(*) FROM impression_log WHERE arm = 'thompson' AND policy = 'thompson' AND learn = 1"
    assert found.total.policy.impressions + found.total.uniform.impressions == sql.one(f"{chosen} AND user_id <> 'bot'")
    assert sql.one(documented(2)) == pytest.approx(found.lift.value)
    for days in (1, 7):
        heat = service.overview.heat_map(days, "gender")
        assert heat.random_impressions == sum(row.impressions for row in sql(documented(4).replace(">= 30", "> 0")))


def test_the_last_24_hours_cross_midnight_and_older_hours_are_dropped(service, clock, sql):
    service.put_articles([{"id": "a0", "expires_at": clock.now.replace(day=16)}])
    for hours in (30, 12, 6):
        traffic(service, clock, lambda *_: 1, 5)
        service.refresh()
        clock.advance(hours=hours)
    day, week = (service.overview.articles(days) for days in (1, 7))
    assert (day.top[0][1].impressions, week.top[0][1].impressions) == (10, 15)
    assert sql.one("SELECT count(*) FROM tallies WHERE report = 'hourly article'") == 2
    assert day.not_live == {"a0": "expired"}


def simulated(rng, rates, requests, error):
    """Return the sums of a policy that shows one doubly liked article, and whose model is off by `error` in logs."""
    believed = rates * rng.lognormal(0, error, len(rates))
    chosen = requests * (believed == believed.max())
    random = rng.binomial(requests, 0.02 / len(rates), len(rates))
    return (
        np.array([count, rng.binomial(count, favour * rates), 0 * count, count, count * favour * believed])[:, None]
        for count, favour in ((chosen, 2), (random, 1))
    )


@pytest.mark.parametrize("error", [0.1, 0.4])
def test_a_mark_is_nearly_always_right_and_comes_with_enough_data(error):
    rng, marks = np.random.default_rng(0), {}
    for requests in (300, 30_000, 1_000_000):
        sites = [0.04 * rng.lognormal(0, 0.5, 5) for _ in range(100)]
        found = [(tastes(range(5), *simulated(rng, one, requests, error))[0].best, one.argmax()) for one in sites]
        marks[requests] = [best == truth for best, truth in found if best is not None]
    assert len(marks[300]) <= 5 < 15 < len(marks[30_000]) < 65 < len(marks[1_000_000])
    assert np.mean(marks[30_000] + marks[1_000_000]) >= 0.93


def test_random_slates_are_needed_and_losses_count():
    def best(recommended, random):
        return tastes(["news", "sports"], *(np.array(one, float).T[:, None] for one in (recommended, random)))[0].best

    nothing = [Totals(), Totals()]
    assert best([Totals(5000, 900, 0, 5000, 900), Totals(5000, 5, 0, 5000, 5)], nothing) is None
    assert best(nothing, [Totals(100, 0, 0, 100, 5), Totals(100, 0, 0, 100, 1)]) is None
    assert best([Totals(), Totals(40, 12, 0, 40, 12)], [Totals(5000, 900, 0, 5000, 900), Totals()]) is None
    assert best(nothing, [Totals(500, 50, 200, 500), Totals(500, 30, 0, 500)]) == "sports"
