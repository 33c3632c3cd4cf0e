"""Ranking by an objective, through the service."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.outcomes import CLICKS, READING, Site, Story, a_day_late, share
from recommender.store.log import outcome_evidence
from tests.helpers import articles, sqlite_only

BAIT, READ = Story("bait", "news", 0.3, 3), Story("read", "news", 0.15, 90)


def test_clickbait_loses_to_a_story_that_is_read():
    site = Site([BAIT, READ], hours=3)
    assert share(site.play(CLICKS, 1), lambda one: one is BAIT) > 0.8
    assert share(site.play(READING, 1), lambda one: one is BAIT) < 0.1


@pytest.mark.parametrize("stray", [("read_seconds", 1e9, 1), ("paid", 100, 5)])
def test_one_huge_or_a_few_rare_outcomes_do_not_reorder_the_site(stray):
    shown = Site([BAIT, READ], hours=3, stray=stray).play(READING | {"paid": 1}, 1)
    assert share(shown, lambda one: one is BAIT) < 0.1


def test_outcomes_a_day_late_do_not_punish_a_new_story():
    new = Story("new", "news", 0.3, 90, since=48)
    shown = Site([BAIT, READ, new], hours=72, step=12, arrival=a_day_late).play(READING, 1)
    assert Counter(shown[3])[READ] > 250
    assert Counter(shown[5])[new] > 250


def visit(service, clock, seconds, readers=120, click=True, prefix="", **request):
    """Show each article to new readers, who all click it and read for its `seconds`. Return the impressions."""
    sent = [{"user_id": f"{prefix}{clock():%j%H%M}-{n}", "count": len(seconds), **request} for n in range(readers)]
    items = [item for answer in service.recommend_many(sent) for item in answer.items]
    service.click([item.impression_id for index, item in enumerate(items) if click and index // len(seconds) % 4 == 0])
    for index, item in enumerate(items):
        if index // len(seconds) % 4 == 0 and seconds[item.article_id]:
            service.outcome(item.impression_id, "read_seconds", seconds[item.article_id])
    clock.advance(minutes=11)
    return [item for index, item in enumerate(items) if index // len(seconds) % 4 == 0]


def leader(service, **request):
    answers = service.recommend_many([{"user_id": f"new{n}", "learn": False, **request} for n in range(100)])
    (name, count), *_ = Counter(one.items[0].article_id for one in answers).most_common()
    return name if count > 90 else None


@pytest.fixture
def site(open_service):
    service = open_service(objective=READING, learn_click_delays=False)
    service.put_articles([{"id": "a0"}, {"id": "a1"}])
    return service


def test_refreshes_count_each_rise_once_as_a_refit_does(site, clock, sql):
    items = visit(site, clock, {"a0": 60, "a1": 5})
    site.refresh()
    assert leader(site) == "a0"
    for seconds in (30, 70, 70):
        for item in items:
            site.outcome(item.impression_id, "read_seconds", seconds if item.article_id == "a1" else 1)
        clock.advance(minutes=11)
        made = site.refresh()
    assert made.version is None  # the last round raised nothing
    refreshed = site.describe_model()[1]["outcomes_per_click"]["read_seconds"]
    assert refreshed == pytest.approx(60, rel=0.01)  # the cap is still that of the first round
    site.refit()
    assert site.describe_model()[1]["outcomes_per_click"]["read_seconds"] == pytest.approx(65, rel=0.01)


@sqlite_only
def test_a_refresh_reads_only_what_is_new(site, clock, monkeypatch):
    for _ in range(2):
        visit(site, clock, {"a0": 60, "a1": 5}, 40)
        site.refresh()
    read, sizes = outcome_evidence.impressions, []
    monkeypatch.setattr(outcome_evidence, "impressions", lambda *given: sizes.append(given[1].size) or read(*given))
    visit(site, clock, {"a0": 60, "a1": 5}, 10)
    site.refresh()
    assert sizes == [20]


@sqlite_only
def test_the_objective_changes_with_a_refresh_and_a_rollback_restores_it(site, open_service, clock, sql):
    by_clicks = open_service()
    visit(by_clicks, clock, {"a0": 5, "a1": 60})
    first = by_clicks.refresh().version
    assert sql.count("outcome_sums") == 0
    second = site.refresh().version
    assert (site.describe_model()[1]["objective"], leader(site)) == (READING, "a1")
    assert by_clicks.refresh().version > second
    assert by_clicks.describe_model()[1]["objective"] == by_clicks.describe_model(first)[1]["objective"] == CLICKS
    assert by_clicks.refresh().version is None
    by_clicks.activate_model(second)
    assert leader(by_clicks) == "a1"


@sqlite_only
def test_outcomes_without_any_click_count(site, clock):
    visit(site, clock, {"a0": 0, "a1": 60}, 200, click=False)
    site.refresh()
    assert leader(site) == "a1"


@sqlite_only
def test_what_is_excluded_or_not_to_be_learnt_from_does_not_count(site, clock):
    visit(site, clock, {"a0": 60, "a1": 20})
    visit(site, clock, {"a0": 0, "a1": 60}, 300, learn=False)
    since = clock()
    visit(site, clock, {"a0": 0, "a1": 60}, 300)
    site.refresh()
    assert leader(site) == "a1"
    site.exclude_from_learning(since=since)
    site.refresh()
    assert leader(site) == "a0"


@sqlite_only
def test_inline_articles_are_ranked_by_the_objective(site, clock):
    visit(site, clock, {"a0": 5, "a1": 60}, articles=articles(2))
    site.refresh()
    assert leader(site, articles=articles(2)) == "a1"


@sqlite_only
def test_propensities_stay_exact(open_service, clock):
    service = open_service(objective=READING, uniform_share=0.1)
    service.put_articles(articles(3))
    visit(service, clock, {"a0": 60, "a1": 55, "a2": 20}, 60)
    service.refresh()
    items = [one.items[0] for one in service.recommend_many([{"user_id": f"new{n}"} for n in range(3000)])]
    for (_, propensity), count in Counter((item.article_id, item.propensity) for item in items).items():
        assert abs(count - 3000 * propensity) < 4 * np.sqrt(3000 * propensity * (1 - propensity))


@sqlite_only
def test_damaged_sums_or_a_damaged_outcome_model_are_made_again(site, clock, sql):
    visit(site, clock, {"a0": 5, "a1": 60})
    site.refresh()
    for damage in ("UPDATE outcome_sums SET payload = x'00'", "UPDATE models SET outcome_model = x'00'"):
        sql(damage)
        assert site.refresh().version
        assert leader(site) == "a1"
