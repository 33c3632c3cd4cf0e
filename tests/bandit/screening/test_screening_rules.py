"""The tests that screening applies, on made-up traffic whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from recommender.bandit.features.attributes import VISITOR_COLUMNS
from recommender.bandit.screening.influence import weights
from recommender.bandit.screening.levels import Levels
from recommender.bandit.screening.robots import robots
from recommender.bandit.screening.traffic import Traffic
from recommender.store.log.readers import reader_digests
from recommender.store.log.rules import Rule, covered

SLATES, COUNT = 4000, 3
LATE = np.arange(SLATES * COUNT) >= 0.75 * SLATES * COUNT


def site(seed, factor=lambda traffic: 1, keenness=0.0, readers=SLATES):
    """Eight hours of slates, whose predictions are right until `factor` changes the last two hours."""
    rng = np.random.default_rng(seed)
    reader = np.repeat(rng.permutation(SLATES) % readers, COUNT)
    article = rng.integers(12, size=len(reader))
    labels = dict.fromkeys(VISITOR_COLUMNS, (np.array([""], object), 0 * reader))
    labels |= {"device": (np.array(["phone", "tablet", "laptop"], object), reader % 3)}
    labels |= {"article_id": (np.array([f"a{n}" for n in range(12)], object), article)}
    time, position = np.repeat(np.arange(SLATES) * 7.0, COUNT), np.tile(np.arange(COUNT) + 1, SLATES)
    log_odds = rng.normal(-2.2, 0.4, 12)[article]
    traffic = Traffic(time, reader, position, 0 * reader, 0 * time, expit(log_odds), 1 + 0 * time, labels)
    rates = expit(log_odds + rng.normal(0, keenness, readers)[reader]) * np.where(LATE, factor(traffic), 1)
    return replace(traffic, clicks=1.0 * (rng.random(len(reader)) < rates))


def change(traffic):
    nothing = np.zeros(len(traffic), bool)
    return Levels(traffic, weights(traffic)).find(nothing, nothing)


@pytest.mark.parametrize("readers", [SLATES, 200])
def test_people_who_differ_widely_in_keenness_are_hardly_ever_taken_for_robots(readers):
    sites = [site(seed, keenness=1.0, readers=readers) for seed in range(10)]
    assert sum(len(robots(one, np.ones(len(one), bool))) for one in sites) <= 1
    assert not any(map(change, sites))


def test_a_swarm_is_told_from_the_people_among_whom_it_comes():
    traffic = site(0, lambda one: np.where(one.reader % 10 == 0, 99, 1))
    found, swarm = {one.reader for one in robots(traffic, np.ones(len(traffic), bool))}, set(traffic.reader[LATE])
    swarm = {one for one in swarm if one % 10 == 0}
    assert len(found & swarm) > 0.85 * len(swarm)
    assert len(found - swarm) <= 4


@pytest.mark.parametrize(
    ("factor", "segment"),
    [
        (lambda one: 0, {}),
        (lambda one: 0.25, {}),
        (lambda one: 4, {}),
        (lambda one: ~one.has("device", "tablet"), {"device": "tablet"}),
        (lambda one: 1 + 4 * one.has("device", "phone"), {"device": "phone"}),
    ],
)
def test_a_change_across_all_articles_is_found_with_its_segment_and_its_start(factor, segment):
    for seed in range(5):
        found = change(traffic := site(seed, factor))
        assert found.segment == segment
        assert found.since == pytest.approx(traffic.time[LATE][0], abs=900)


@pytest.mark.parametrize(
    "factor",
    [
        lambda one: 0.65,
        lambda one: np.array([0.02, 0.02, 1.0, 0.05, 0.02, 0.1])[one.article % 6],
        lambda one: 1 + 3 * (one.article == 0),
    ],
)
def test_a_quiet_evening_a_shift_of_tastes_and_a_hit_are_no_broken_measurement(factor):
    assert not any(change(site(seed, factor)) for seed in range(5))


@pytest.mark.parametrize("first", [9, 30, 90, 300])
def test_a_new_site_whose_model_is_far_off_has_no_change(first):
    traffic = site(0)
    clicks = 1.0 * (np.random.default_rng(0).random(len(traffic)) < 0.5)
    predicted = np.where(np.arange(len(traffic)) < first, 0.5, 0.05)
    assert not change(replace(traffic, clicks=clicks, predicted=predicted))


def test_readers_who_always_click_the_first_article_are_people_whichever_it_is():
    traffic = site(0)
    article = np.where(traffic.position == 1, LATE, 1 + traffic.article % 11)
    labels = traffic.labels | {"article_id": (traffic.labels["article_id"][0], article)}
    traffic = replace(traffic, clicks=1.0 * (traffic.position == 1), narrowed_to=1 * LATE, labels=labels)
    assert not change(traffic)
    assert not robots(traffic, np.ones(len(traffic), bool))


def test_readers_who_ask_for_one_article_and_all_click_it_are_robots():
    traffic = site(0)
    theirs = LATE & (traffic.article == 0) & (traffic.position == 1) & (traffic.reader % 4 == 0)
    traffic = replace(traffic, clicks=np.maximum(traffic.clicks, theirs), narrowed_to=theirs - 1)
    assert {one.reader for one in robots(traffic, np.ones(len(traffic), bool))} == set(traffic.reader[theirs])


@given(st.integers(1, 3000), st.integers(1, 12))
def test_one_readers_weight_grows_only_with_the_logarithm_of_their_traffic(impressions, articles):
    traffic = site(0)
    reader, article = traffic.reader.copy(), traffic.article.copy()
    reader[:impressions], article[:impressions] = SLATES, np.arange(impressions) % articles
    labels = traffic.labels | {"article_id": (traffic.labels["article_id"][0], article)}
    found = weights(replace(traffic, reader=reader, labels=labels))
    bound = min(4 * articles, 60, impressions)
    assert bound <= found[:impressions].sum() <= bound * (1 + np.log(impressions / bound)) + 1
    assert (found[impressions:] == 1).all()


TIMES = st.none() | st.integers(0, 9)


@given(st.lists(st.builds(Rule, st.sampled_from(["a", "b", None]), TIMES, TIMES, st.just({})), max_size=6))
def test_rules_cover_in_arrays_what_they_cover_one_at_a_time(rules):
    names, times = list("abc") * 10, np.repeat(np.arange(10), 3)
    expected = [
        any(one.user_id in (None, name) and one.period()[0] <= time < one.period()[1] for one in rules)
        for name, time in zip(names, times, strict=True)
    ]
    assert covered(rules, times, reader_digests(names), None).tolist() == expected
