"""Robots and broken trackers, in the real service on default settings."""

import csv

import pytest

from recommender import NotFound
from recommender.bandit.training import tuning
from tests.helpers import sqlite_only, traffic
from tests.store.history import old_rows, write_log

RATES = {f"a{n}": rate for n, rate in enumerate([0.3, 0.28, 0.26, 0.24, 0.22, 0.2, 0.1, 0.05])}
DEVICES = ({"device": "phone"}, {"device": "laptop"})


def usual(user, item):
    return RATES[item.article_id]


@pytest.fixture
def service(open_service, clock):
    service = open_service(uniform_share=0.5, learn_click_delays=False)
    service.put_articles([{"id": name} for name in RATES])
    for seed in range(2):
        traffic(service, clock, usual, 400, DEVICES, seed, count=3)
        service.refresh()
    return service


def go_on(service, clock, rate=usual, seed=5):
    traffic(service, clock, rate, 200, DEVICES, seed, count=3)
    return service.refresh()


def slates(service, user_ids, **request):
    answers = service.recommend_many([{"user_id": name, "count": 3, **request} for name in user_ids])
    return [item.impression_id for answer in answers for item in answer.items]


def check_reports(sql):
    counted = sql("SELECT count(*), sum(clicked) FROM impression_log WHERE excluded = 0")
    assert sql("SELECT sum(impressions), sum(clicks) FROM daily_ctr") == counted
    return counted[0]


def test_a_crawler_counts_for_nothing_and_is_listed_until_it_is_included_or_erased(service, clock, sql):
    service.click(slates(service, ["crawler"] * 20))
    assert go_on(service, clock).impressions == 600
    [found] = service.exclusions()
    assert (found.user_id, found.cause, found.reason) == ("crawler", "robot", "clicked 60 of 60 impressions")
    theirs = "FROM impression_log WHERE user_id = 'crawler'"
    assert sql(f"SELECT DISTINCT excluded, weight, exclusion_id, exclusion_cause {theirs}") == [
        (1, 0, found.id, "robot")
    ]
    assert sql("SELECT DISTINCT excluded FROM read_log WHERE user_id = 'crawler'") == [(1,)]
    assert check_reports(sql)[0] == service.refit().impressions == 3000
    assert (service.status().robots, service.alarms()) == (1, {})

    service.undo_exclusion(found.id)
    assert go_on(service, clock).impressions == check_reports(sql)[0] == 3660
    assert service.exclusions() == []
    assert sql.one(f"SELECT sum(weight) {theirs}") < 55
    with pytest.raises(NotFound):
        service.undo_exclusion(found.id)
    service.erase_user("crawler")
    assert sql("SELECT user_id FROM exclusions") == []


def test_a_robot_that_shows_itself_late_is_taken_out_of_the_model_and_the_reports(service, clock, sql):
    before, stock = service.predict()["a7"], slates(service, ["fan"] * 40, candidates=["a7"])
    go_on(service, clock)
    assert check_reports(sql)[0] == 3040
    service.click(stock)
    go_on(service, clock)
    assert check_reports(sql)[0] == 3600
    assert service.predict()["a7"] == pytest.approx(before, abs=0.025)


@sqlite_only
@pytest.mark.parametrize("narrowing", [{"candidates": ["a7"]}, {"exclude": list(RATES)[:7]}])
def test_many_ids_that_ask_for_one_article_and_click_it_are_robots(service, clock, narrowing):
    service.click(slates(service, [f"fan {n}" for n in range(15)], **narrowing))
    go_on(service, clock)
    assert [one.reason for one in service.exclusions()] == 15 * [
        "asked for one article and clicked it, as many others did"
    ]


@sqlite_only
@pytest.mark.parametrize("stories", [1, 2])
def test_readers_who_all_click_an_article_that_they_did_not_ask_for_are_people(open_service, clock, stories):
    service = open_service()
    for story in range(stories):  # The second time, their earlier click is excluded for them.
        service.put_articles([{"id": f"a{story}"}])
        service.click(slates(service, [f"reader {n}" for n in range(30)]))
        clock.advance(minutes=1)
    service.import_log(write_log("old.csv", old_rows(120, every=5)))
    clock.advance(days=9)
    assert service.refresh().impressions == 120 + 30 * stories
    assert service.exclusions() == []


@sqlite_only
def test_people_whose_mail_is_scanned_each_day_still_count_in_between(service, clock, sql):
    scanned = [f"scanned {n}" for n in range(30)]
    for _ in range(2):
        service.click(slates(service, scanned, user={"placement": "mail"}))
        traffic(service, clock, lambda *one: usual(*one) / 2, 70, [{"placement": "mail"}], count=3)
        service.refresh()
        clock.advance(hours=5)
        slates(service, scanned[:5])
        clock.advance(hours=5)
    theirs = "FROM impression_log WHERE user_id LIKE 'scanned%' GROUP BY placement"
    assert dict(sql(f"SELECT placement, round(avg(excluded)) {theirs}")) == {"mail": 1, None: 0}


@sqlite_only
def test_a_keen_reader_is_learnt_from_up_to_a_bound_that_the_archive_keeps(service, clock, sql, tmp_path):
    service.click(slates(service, ["keen"] * 8)[::2])
    slates(service, ["restless"] * 150, candidates=["a0"])
    assert go_on(service, clock).impressions == 600 + 24 + 150
    assert service.exclusions() == []
    weights = dict(sql("SELECT user_id, sum(weight) FROM impression_log GROUP BY user_id"))
    assert weights["keen"] > 20 > weights["restless"]
    service.refit()
    rates = service.predict()
    assert rates["a0"] == pytest.approx(0.3, abs=0.04)
    clock.advance(days=40)
    service.archive.move(str(tmp_path / "archive"))
    assert sql.count("impression_log") == 0
    service.refit()
    assert service.predict() == pytest.approx(rates, abs=0.002)


@sqlite_only
def test_a_site_that_sends_one_id_for_everyone_is_learnt_from_in_full(open_service, clock, sql):
    service = open_service(recent_clicks=0)
    service.put_articles([{"id": name} for name in RATES])
    service.click(slates(service, ["anonymous"] * 400)[::3])
    clock.advance(minutes=11)
    assert service.refresh().impressions == sql.one("SELECT sum(weight) FROM impression_log") == 1200


def test_a_dead_tracker_is_held_back_for_its_device_alone_until_clicks_return(service, clock, sql, tmp_path):
    before = service.predict(DEVICES[0])
    learnt = go_on(service, clock, lambda user, item: usual(user, item) * (user["device"] != "phone"))
    [hold] = service.exclusions()
    assert (hold.cause, hold.segment, hold.until) == ("clicks vanished", {"device": "phone"}, None)
    assert hold.reason.endswith("% to nearly nothing")
    assert "where device = phone" in service.alarms()["clicks_collapsed"]
    assert (learnt.impressions, learnt.reason) == (300, "clicks have collapsed")
    assert service.predict(DEVICES[0]) == pytest.approx(before, abs=0.03)

    assert go_on(service, clock).impressions == 600
    assert service.alarms() == {}
    assert sql("SELECT device, count(*) FROM impression_log WHERE excluded = 1 GROUP BY device") == [("phone", 300)]
    assert check_reports(sql)[0] == 3300
    clock.advance(days=40)
    service.archive.move(str(tmp_path / "archive"))
    assert service.refit().impressions == 3300
    service.exports.write(tmp_path / "log.csv")
    with (tmp_path / "log.csv").open() as file:
        assert sum(row["excluded"] == "1" for row in csv.DictReader(file)) == 300


@sqlite_only
def test_clicks_that_come_after_all_end_a_hold_and_are_learnt(service, clock, sql):
    shown = traffic(service, clock, lambda *_: 0, 200, DEVICES, count=3)
    service.refresh()
    assert list(service.alarms()) == ["clicks_collapsed"]
    service.click([item.impression_id for _, item in shown[::4]])
    learnt = service.refresh()
    assert (service.alarms(), service.exclusions()) == ({}, [])
    assert (learnt.impressions, learnt.clicks) == check_reports(sql)


@sqlite_only
@pytest.mark.parametrize(("factor", "alarm"), [(0.25, "clicks_collapsed"), (3, "clicks_exploded")])
def test_a_level_that_lasts_is_learnt_and_nothing_is_forgotten(service, clock, sql, factor, alarm):
    for hours in range(0, 8, 2):
        traffic(service, clock, lambda *one: factor * usual(*one), 400, DEVICES, hours, count=3)
        service.refresh()
        assert list(service.alarms()) == [alarm] * (hours < 6)
        clock.advance(hours=2)
    assert service.exclusions() == []
    assert service.predict() == pytest.approx({name: factor * rate for name, rate in RATES.items()}, rel=0.25, abs=0.01)
    facts = service.describe_model()[1]
    assert (len(facts["new_levels"]), len(facts["forgotten"])) == (1, 1)
    assert check_reports(sql)[0] == 7200


@sqlite_only
def test_tuning_works_after_a_lower_level_has_been_learnt(service, clock, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_ROUNDS", 1)
    for hours in (7, 0):
        traffic(service, clock, lambda *one: usual(*one) / 4, 400, DEVICES, hours, count=3)
        service.refresh()
        clock.advance(hours=hours)
    assert service.describe_model()[1]["new_levels"]
    rates = [one.ctr for one in service.tune().tuning.evidence]
    assert max(RATES.values()) / 2 > max(rates) >= min(rates) > min(RATES.values()) / 4


@sqlite_only
def test_a_tracker_that_stays_dead_keeps_its_alarm_and_its_return_restores_the_model(service, clock):
    for _ in range(3):
        go_on(service, clock, lambda *_: 0)
        clock.advance(hours=4)
    assert "is learnt" in service.alarms()["clicks_collapsed"]
    rates = service.predict()
    assert rates["a7"] < rates["a0"] / 2 < 0.01
    go_on(service, clock)
    assert service.alarms() == {}
    assert service.predict() == pytest.approx(RATES, abs=0.05)


@sqlite_only
def test_a_change_of_taste_is_not_held_back_and_its_forgetting_is_shown(service, clock, url, command_line, monkeypatch):
    reversed_rates = dict(zip(RATES, [0.02, 0.3, 0.02, 0.02, 0.05, 0.02, 0.3, 0.4], strict=True))
    for seed in range(6):
        assert go_on(service, clock, lambda user, item: reversed_rates[item.article_id], seed).impressions >= 600
        assert service.alarms() == {}
    rates = service.predict()
    assert max(rates, key=rates.get) == "a7"
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    assert "of all earlier evidence from 2026-03-14" in command_line("models show")
