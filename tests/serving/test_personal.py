"""What a reader's history changes, as a caller of the service sees it."""

import json
from datetime import timedelta

import numpy as np
import pytest
from scipy.special import expit

from recommender import Conflict
from recommender.bandit.readers import readership
from recommender.learning import readerships
from tests.helpers import sqlite_only

WORDS = {
    "bike": "cyclist peloton sprint stage jersey climb",
    "food": "bread oven flour recipe butter dough",
    "vote": "election minister ballot senate party poll",
}


def story(topic, number, **fields):
    words = np.random.default_rng(number).choice(WORDS[topic].split(), 4)
    return {"id": f"{topic}{number}", "title": f"Story {number}", "text": " ".join(["the", *words]), **fields}


def stories(each=8):
    return [story(topic, number) for topic in WORDS for number in range(each)]


def read(service, user_id, *article_ids):
    service.record_reads([{"user_id": user_id, "article_id": one} for one in article_ids])


def shown(service, user_id, count=3, **request):
    return [item.article_id for item in service.recommend(user_id, count=count, **request).items]


def topics(article_ids):
    return {one[:4] for one in article_ids}


def best(rates, count=3):
    return sorted(rates, key=rates.get, reverse=True)[:count]


@pytest.fixture
def site(open_service):
    service = open_service(uniform_share=0)
    service.put_articles(stories())
    return service


@pytest.mark.parametrize("policy", ["thompson", "linucb"])
def test_a_read_counts_on_the_next_request_to_any_process_before_any_model(site, open_service, policy):
    other = open_service(uniform_share=0, policy=policy)
    shown(other, "u")
    read(site, "u", "bike0", "bike1")
    assert topics(shown(other, "u")) == {"bike"}
    assert not {"bike0", "bike1"} & set(shown(other, "u", 24))
    assert topics(best(other.predict(user_id="u"))) == {"bike"}
    assert other.predict(user_id="stranger") == other.predict()


@sqlite_only
def test_clicks_are_reads_and_follow_a_reader_who_logs_in(site):
    for name in ("food0", "food1"):
        site.click(site.recommend("anonymous", candidates=[name]).items[0].impression_id)
    site.merge_users("anonymous", into="u")
    assert set(shown(site, "u", 6)) == {f"food{n}" for n in range(2, 8)}
    assert site.predict(user_id="anonymous") == site.predict()


def test_stories_that_came_or_went_since_the_model_version_count(site, clock):
    read(site, "someone", "vote0", "vote1")
    site.refit()
    old = story("bike", 20, published_at=clock() - timedelta(days=400))
    site.put_articles([old, story("bike", 21), story("food", 22)])
    read(site, "u", "bike20")
    for request in ({"user_id": "u"}, {"user_id": "stranger", "related_to": "bike20"}):
        assert shown(site, count=1, candidates=["bike21", "food22"], **request) == ["bike21"]
    site.put_articles([story("food", 21) | {"id": "bike21"}, story("bike", 22) | {"id": "food22"}])
    assert shown(site, "u", 1, candidates=["bike21", "food22"]) == ["food22"]


@sqlite_only
def test_embeddings_alone_are_enough(service):
    rng = np.random.default_rng(0)
    service.put_articles(
        [{"id": f"a{n}", "embedding": np.eye(100)[n % 3] + rng.normal(0, 0.03, 100)} for n in range(15)]
    )
    read(service, "u", "a0")
    assert set(best(service.predict(user_id="u"), 5)) == {"a0", "a3", "a6", "a9", "a12"}


@sqlite_only
def test_related_to_gives_stories_like_the_one_on_the_screen_and_never_that_one(site, open_service):
    assert topics(shown(site, "u", related_to="vote2")) == {"vote"}
    assert len(shown(site, "u", 24, related_to="no such story")) == 24
    assert "vote2" not in shown(open_service(uniform_share=1, reader_history=0), "u", 24, related_to="vote2")
    assert shown(site, "u", related_to="x", articles=[{"id": "x"}, {"id": "y"}]) == ["y"]
    assert shown(site, "u", related_to="vote2", request_id="r") == shown(site, "u", related_to="vote2", request_id="r")
    with pytest.raises(Conflict):
        shown(site, "u", related_to="food2", request_id="r")


@sqlite_only
def test_an_ignored_story_makes_way_once_its_click_window_has_closed(site, clock):
    for _ in range(4):
        shown(site, "u", candidates=["vote0"])
    assert site.refresh().version is None
    assert site.predict(user_id="u") == site.predict()
    clock.advance(minutes=11)
    site.refresh()
    rates = site.predict(user_id="u")
    assert rates["vote0"] < 0.4 * min(rates["vote1"], site.predict()["vote0"])


@pytest.mark.parametrize("whose", [None, "u"])
def test_excluded_impressions_do_not_count_as_ignored(site, clock, whose):
    start = clock()
    shown(site, "u", candidates=["vote0"])
    clock.advance(minutes=11)
    site.refresh()
    rule = site.exclude_from_learning(whose, since=start, until=clock())
    site.refresh()
    assert site.predict(user_id="u") == site.predict()
    site.undo_exclusion(rule)
    site.refresh()
    assert site.predict(user_id="u")["vote0"] < 0.7 * site.predict()["vote0"]


def test_a_story_that_was_clicked_long_ago_and_viewed_again_is_not_offered(site, clock, sql):
    site.click(site.recommend("u", candidates=["vote0"]).items[0].impression_id)
    clock.advance(days=31)
    assert "vote0" in shown(site, "u", 24)
    read(site, "u", "vote0")
    assert "vote0" not in shown(site, "u", 24)
    assert sql("SELECT clicked FROM read_log") == [(0,)]


@sqlite_only
@pytest.mark.parametrize("sampled", [False, True])
def test_similar_readers_lead_to_a_story_that_no_words_link(open_service, clock, monkeypatch, sampled):
    service = open_service(uniform_share=0)
    service.put_articles([{"id": f"a{n}"} for n in range(12)])
    for reader in range(40):
        read(service, f"r{reader}", *(f"a{n}" for n in range(reader % 2, 10, 2) if (n + reader) % 5))
    assert service.refresh().version
    monkeypatch.setattr(readerships, "REFRESH_READS", 100 if sampled else readership.REFRESH_READS)
    clock.advance(minutes=1)
    for reader in range(20):
        read(service, f"r{reader}", f"a{10 + reader % 2}")
    assert service.refresh().version
    read(service, "u", "a0", "a2")
    assert set(shown(service, "u", 4)) == {"a4", "a6", "a8", "a10"}


def test_page_views_lift_a_story_for_strangers_until_they_are_excluded_or_rolled_back(site, clock):
    read(site, "someone", "vote0")
    before = site.refresh().version
    rates, start = site.predict(), clock() + timedelta(seconds=1)
    clock.advance(minutes=5)
    site.record_reads([{"user_id": f"bot{n}", "article_id": "food3"} for n in range(50)])
    assert site.refresh().version > before
    assert site.refresh().version is None
    assert shown(site, "stranger", 1) == ["food3"]
    why = site.overview.explain({}, "food3")
    assert expit(why.shares.base + sum(one.value for one in why.shares.parts)) == pytest.approx(why.chosen.ctr)
    site.activate_model(before)
    assert site.predict() == rates
    site.resume_models()
    site.exclude_from_learning(since=start, until=clock() + timedelta(seconds=1))
    site.refresh()
    assert best(site.predict(), 1) == ["vote0"]
    assert site.predict(user_id="bot0") == pytest.approx(site.predict())
    assert "food3" not in shown(site, "bot0", 24)


@sqlite_only
def test_the_settings_that_turn_histories_and_withholding_off(site, open_service, sql):
    read(site, "u", "bike0")
    assert shown(open_service(recent_clicks=0, uniform_share=0), "u", 1) == ["bike0"]
    impersonal = open_service(reader_history=0)
    assert impersonal.predict(user_id="u") == impersonal.predict()
    impersonal.refit()
    assert sql.count("read_log") == 0


@sqlite_only
def test_a_refresh_learns_the_words_again_when_a_large_site_s_catalogue_doubles(site, monkeypatch):
    monkeypatch.setattr(readership, "FEW_ARTICLES", 10)
    read(site, "someone", "vote0")
    site.refresh()
    monkeypatch.setitem(WORDS, "boat", "sail keel mast regatta harbour")
    monkeypatch.setitem(WORDS, "film", "actor cinema screen director premiere")
    site.put_articles([story(topic, number) | {"title": ""} for topic in ("boat", "film") for number in range(15)])
    read(site, "u", "boat0")
    site.refresh()
    assert topics(best(site.predict(user_id="u"), 10)) == {"boat"}


@sqlite_only
def test_a_model_version_names_no_reader_and_does_not_grow_with_them(site, sql):
    sizes = []
    for readers in (range(200), range(200, 2000)):
        pairs = [(n, one["id"]) for n in readers for one in np.random.default_rng(n).choice(stories(), 4)]
        site.record_reads([{"user_id": f"person{n}", "article_id": name} for n, name in pairs])
        stored = sql.one("SELECT readership FROM models WHERE id = :version", version=site.refit().version)
        assert b"person" not in stored
        sizes.append(len(stored))
    assert sizes[0] == sizes[1]


def browse(service, clock, rate, rounds=8, readers=240):
    """Let readers who each follow one topic come back. Return the click rate that each round's slates deserved."""
    rng, deserved = np.random.default_rng(0), []
    tastes = {f"u{n}": list(WORDS)[n % 3] for n in range(readers)}
    for turn in range(rounds):
        clock.advance(hours=1)
        service.put_articles(
            [
                story(topic, 10 * turn + n, expires_at=clock() + timedelta(minutes=90))
                for topic in WORDS
                for n in range(4)
            ]
        )
        service.record_reads(
            [{"user_id": u, "article_id": f"{topic}{10 * turn}"} for u, topic in tastes.items() if turn]
        )
        answers = service.recommend_many({"user_id": one} for one in tastes)
        items = [answer.items[0] for answer in answers]
        rates = [rate(item.article_id[:4] == topic) for item, topic in zip(items, tastes.values(), strict=True)]
        service.click([item.impression_id for item, chance in zip(items, rates, strict=True) if rng.random() < chance])
        clock.advance(minutes=11)
        service.refresh()
        deserved.append(np.mean(rates))
    return deserved


@pytest.mark.slow
def test_evaluate_recovers_the_truth_from_the_histories_of_the_time(open_service, clock, tmp_path):
    service = open_service(policy="uniform")
    logged = browse(service, clock, lambda suits: 0.6 if suits else 0.05)
    since = clock() - timedelta(hours=6)
    personal, uniform = (service.evaluate(name, since=since, periods=3) for name in ("thompson", "uniform"))
    assert uniform.estimates["ips"].value == pytest.approx(np.mean(logged[2:]), abs=0.03)
    assert uniform.estimates["ips"].value == pytest.approx(uniform.estimates["snips"].value)  # every weight is 1
    assert personal.estimates["dr"].value == pytest.approx(0.6, abs=0.1)

    clock.advance(days=10)
    service.archive.move(str(tmp_path / "archive"))
    assert service.evaluate("thompson", since=since, periods=3).estimates == personal.estimates


@sqlite_only
def test_evaluate_does_not_let_a_policy_see_the_clicks_that_it_is_judged_on(open_service, clock):
    service = open_service(policy="uniform")
    browse(service, clock, lambda suits: 0.3)
    assert service.evaluate("thompson", periods=4).estimates["snips"].value == pytest.approx(0.3, abs=0.1)
    weights = service.describe_model()[1]["signal_weights"]
    assert abs(weights["text like what they read"]) < 0.25


@sqlite_only
def test_an_export_lists_only_the_articles_that_the_reader_could_get(site, clock, tmp_path):
    read(site, "u", "bike0", "bike1")
    shown(site, "u", 1, related_to="vote0")
    clock.advance(minutes=11)
    site.exports.write(tmp_path / "log.dsjson")
    offered = {action["_tag"] for action in json.loads((tmp_path / "log.dsjson").read_text())["c"]["_multi"]}
    assert {one["id"] for one in stories()} - offered == {"bike0", "bike1", "vote0"}
