from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

import numpy as np
import pytest

from recommender import Conflict, Expired, InvalidInput, NotFound
from tests.helpers import articles, sqlite_only

OWN = [{"id": "tea", "attributes": {"hot": True}}, {"id": "soda", "title": "Soda", "url": "https://example.org/s"}]


@pytest.fixture
def service(service):
    service.put_articles(articles(3))
    return service


def learnt(service, clock):
    clock.advance(minutes=11)
    service.refresh()
    return [(one.impressions, one.clicks) for one in service.model_versions()[:1]]


def test_a_deferred_impression_counts_once_it_is_seen(service, clock, sql):
    seen, clicked, rewarded = (one.impression_id for one in service.recommend("u", count=3, defer=True).items)
    service.reward(rewarded, 0.5)
    assert learnt(service, clock) == []
    assert sql.count("impression_log") == sql.count("daily_ctr") == 0
    service.activate(seen, seen)
    service.click(clicked)
    assert service.refresh().impressions == 0  # their click window has only just begun
    assert learnt(service, clock) == [(2, 1)]
    service.activate([seen, clicked, rewarded])
    assert learnt(service, clock) == [(3, 2)]
    assert sql("SELECT count(*), sum(reward) FROM impression_log") == [(3, 1.5)]
    assert sql("SELECT sum(impressions), sum(clicks) FROM daily_ctr") == [(3, 2)]


def test_processes_that_activate_and_reward_at_once_count_each_once(service, open_service, clock, sql):
    ids = [one.items[0].impression_id for one in service.recommend_many([{"user_id": "u", "defer": True}] * 40)]
    other, third = open_service(), open_service()
    with ThreadPoolExecutor(3) as pool:
        calls = (service.activate, other.activate, lambda one: third.reward(one, 1))
        list(pool.map(lambda call: list(map(call, ids)), calls))
    assert learnt(service, clock) == [(40, 40)]
    assert sql.one("SELECT sum(size) FROM batches") == 40


def test_feedback_that_cannot_count_is_refused(service, clock, sql):
    name = service.recommend("u", defer=True).items[0].impression_id
    for call in (service.click, service.activate):
        with pytest.raises(NotFound):
            call(name, user_id="someone else")
    for value in (-0.5, 1.5, float("nan"), "1"):
        with pytest.raises(InvalidInput, match="value"):
            service.reward(name, value)
    clock.advance(days=8)
    with pytest.raises(Expired):
        service.activate(name)
    assert sql.count("impression_log") == sql.count("outcomes") == 0


def test_a_link_leads_to_the_articles_present_address(service):
    name = service.recommend("u", candidates=["a1"]).items[0].impression_id
    assert service.url_of(name) is None
    service.put_articles([{"id": "a1", "url": "https://example.org/new"}, {"id": "soda", "url": "https://example.org"}])
    assert service.url_of(name) == "https://example.org/new"
    assert service.url_of(service.recommend("u", articles=OWN[1:]).items[0].impression_id) == OWN[1]["url"]
    with pytest.raises(NotFound):
        service.url_of("made up")


def test_a_request_brings_its_own_articles_and_the_catalogue_stays_as_it_was(service, sql):
    first = service.recommend("u", count=5, articles=OWN, request_id="r")
    assert {(one.article_id, one.title) for one in first.items} == {("tea", None), ("soda", "Soda")}
    assert service.recommend("u", count=5, articles=OWN[::-1], request_id="r") == first
    with pytest.raises(Conflict):
        service.recommend("u", count=5, articles=OWN[:1], request_id="r")
    assert service.recommend("u", articles=[]).items == []
    assert (sql.count("impression_log"), sql.count("articles"), len(service.predict())) == (2, 3, 3)
    for bad, field in [(OWN * 2, r"articles\[2\].id"), ([{"id": "x", "attributes": {"a": {}}}], "attributes.a")]:
        with pytest.raises(InvalidInput, match=field):
            service.recommend("u", articles=bad)


def play(service, clock, offer, reward, rounds=3):
    """The articles that the last round chose."""
    for _ in range(rounds):
        offers = [offer() for _ in range(300)]
        answers = service.recommend_many([{"user_id": f"u{n}", "articles": one} for n, one in enumerate(offers)])
        chosen = [
            next(one for one in some if one["id"] == answer.items[0].article_id)
            for some, answer in zip(offers, answers, strict=True)
        ]
        with ThreadPoolExecutor(30) as pool:
            list(pool.map(service.reward, [one.items[0].impression_id for one in answers], map(reward, chosen)))
        learnt(service, clock)
    return chosen


@sqlite_only
@pytest.mark.parametrize("rewards", [(0.1, 0.4), (-0.8, -0.3), (-0.3, 0.0)])
def test_fractional_and_negative_rewards_are_learnt_as_they_are(open_service, clock, sql, rewards):
    service = open_service(uniform_share=0.2)
    chosen = play(service, clock, lambda: OWN, lambda one: rewards[one["id"] == "soda"])
    assert np.mean([one["id"] == "soda" for one in chosen]) > 0.84  # a tenth get tea at random
    predicted = "SELECT avg(predicted_ctr) FROM impression_log WHERE article_id = 'soda' AND model_version > 1"
    assert sql.one(predicted) == pytest.approx(rewards[1], abs=0.04)
    assert service.evaluate("uniform").estimates["dr"].value == pytest.approx(np.mean(rewards), abs=0.06)


@sqlite_only
def test_the_first_negative_reward_brings_a_refit(service, clock):
    play(service, clock, lambda: OWN, lambda one: 0.2, rounds=1)
    service.reward(service.recommend("u", articles=OWN).items[0].impression_id, -1)
    learnt(service, clock)
    assert [one.kind for one in service.model_versions()] == ["refit", "refit"]


@sqlite_only
def test_features_that_change_with_each_request_are_learnt_in_a_bounded_model(service, clock):
    rng = np.random.default_rng(0)

    def offer():
        return [{"id": name, "attributes": {"discount": rng.random()}} for name in "abc"]

    chosen = play(service, clock, offer, lambda one: 0.8 * one["attributes"]["discount"])
    assert np.mean([one["attributes"]["discount"] for one in chosen]) > 0.68  # at random 0.5, and at best 0.75
    assert service.describe_model()[1]["articles"] <= 3 * 8


@pytest.mark.parametrize(("first", "second"), [(1, 0.5), (0, 1), (0.5, 0.25)])
def test_a_second_outcome_is_refused_unless_it_is_the_same(service, sql, first, second):
    def tell(name, value):
        return service.click(name) if value == 1 else service.reward(name, value)

    name = service.recommend("u").items[0].impression_id
    tell(name, first)
    tell(name, first)
    with pytest.raises(Conflict, match="only one outcome"):
        tell(name, second)
    assert sql("SELECT reward FROM impression_log") == [(first,)]


def test_of_outcomes_that_race_the_one_acknowledged_is_the_one_stored(service, open_service, sql):
    ids = [one.items[0].impression_id for one in service.recommend_many([{"user_id": "u"}] * 40)]

    def tell(through, value):
        kept = []
        for name in ids:
            with suppress(Conflict):
                through.reward(name, value)
                kept.append((name, value))
        return kept

    with ThreadPoolExecutor(3) as pool:
        acknowledged = pool.map(tell, [service, service, open_service()], [0.25, 0.5, 1])
    assert sorted(chain(*acknowledged)) == sorted(sql("SELECT impression_id, reward FROM impression_log"))
