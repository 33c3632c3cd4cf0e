"""Which arm leads, and whether that is settled."""

import json

import numpy as np
import pytest

from recommender.evaluation import sequential
from recommender.evaluation.sequential import Moments
from recommender.evaluation.standings import Contest
from tests.helpers import articles, sqlite_only, traffic
from tests.web.dashboard.visitor import admin


def arms(readers=10_000, **means):
    return {name: Moments(readers, mean, mean) for name, mean in means.items()}


@pytest.mark.parametrize(
    ("contest", "leader", "rivals", "summary"),
    [
        (
            Contest(arms(a=0.1, b=0.3, c=0.2)),
            "b",
            [],
            "The arm b leads on clicks, and that is settled. It is better than c and a.",
        ),
        (
            Contest(arms(a=0.1, b=0.2, c=0.201, d=0.199)),
            "c",
            ["b", "d"],
            "The arm c leads on clicks, but that is not settled against b and d. It is better than a.",
        ),
        (
            Contest(arms(a=0.1, b=0.2) | arms(5, lucky=1)),
            "b",
            ["lucky"],
            "The arm b leads on clicks, but that is not settled against lucky. It is better than a.",
        ),
        (Contest(arms(a=0.1, b=0.2, c=0.2)), None, [], "No arm leads on clicks: b and c are level."),
        (Contest(arms(a=0, b=0)), None, [], "It is too early to name a leader on clicks."),
        (Contest(arms(a=0.1) | arms(29, b=0.9)), None, [], "It is too early to name a leader on clicks."),
        (
            Contest(arms(a=0.1, b=0.3), trusted=False),
            None,
            [],
            "No leader can be named on clicks: readers are not split as planned.",
        ),
    ],
)
def test_the_leader_is_named_with_those_that_it_has_not_beaten(contest, leader, rivals, summary):
    standing = contest.standing()
    assert (standing.leader, standing.unsettled_against, standing.summary) == (leader, rivals, summary)
    assert standing.settled == bool(leader and not rivals)


def test_all_pairs_share_the_error_rate():
    moments = arms(a=0.1, b=0.2, c=0.3, d=0.4)
    pairs = Contest(moments).standing().pairs
    assert [one.arm + one.against for one in pairs] == ["dc", "db", "da", "cb", "ca", "ba"]
    for one in pairs:
        assert (one.difference, one.lift) == sequential.compare(moments[one.arm], moments[one.against], 6)


def looks(rng, rates, days=20, readers=150):
    """Yields each day's standing. Readers differ, and each comes on one day."""
    clicks = rng.poisson(rng.gamma(1, np.array(rates)[:, None], (len(rates), days * readers)))
    for day in range(1, days + 1):
        yield Contest({str(arm): Moments.of(own[: day * readers]) for arm, own in enumerate(clicks)}).standing()


def test_daily_looks_seldom_part_equal_arms_and_do_find_the_best():
    rng = np.random.default_rng(0)
    parted = [
        any(pair.verdict == "better" for one in looks(rng, [1, 1, 1, 1]) for pair in one.pairs) for _ in range(100)
    ]
    assert np.mean(parted) <= 0.05
    found = [next((one.leader for one in looks(rng, [1, 1.25, 1]) if one.settled), None) for _ in range(30)]
    assert found == ["1"] * 30


@sqlite_only
def test_every_interface_names_the_leader_on_each_measure(open_service, clock, url, command_line, monkeypatch):
    service = open_service(objective={"click": 1, "paid": 10})
    service.put_articles(articles(1))
    experiment = service.experiments.start("three", [{"policy": "newest", "name": name} for name in "abc"])
    readers = [f"u{n}" for n in range(2400)]
    shown = [one.items[0].impression_id for one in service.recommend_many({"user_id": one} for one in readers)]
    by_arm = [[one for name, one in zip(readers, shown, strict=True) if experiment.assign(name) == n] for n in range(3)]
    service.click(by_arm[0][::10], by_arm[1][::2], by_arm[2][10::2])
    for impression in by_arm[2][10::8]:
        service.outcome(impression, "paid", 1)
    clock.advance(hours=1)

    standings = service.experiments.report().standings
    assert {name: (one.leader, one.settled, one.unsettled_against) for name, one in standings.items()} == {
        "click": ("b", False, ["c"]),
        "objective": ("c", True, []),
        "paid": ("c", True, []),
    }
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    monkeypatch.setenv("RECOMMENDER_OBJECTIVE", '{"click": 1, "paid": 10}')
    for text in (command_line("experiments report"), admin(service).read("/dashboard/experiments")):
        assert "The arm b leads on clicks, but that is not settled against c. It is better than a." in text
        assert "The arm c leads on the objective, and that is settled." in text
        assert "The arm c leads on paid, and that is settled." in text
        assert text.count("Every pair") == 3
    pair = command_line("experiments report --json")["standings"]["click"]["pairs"][0]
    assert (pair["arm"], pair["against"], pair["verdict"]) == ("b", "c", "no clear difference")


@sqlite_only
def test_a_report_that_was_stored_without_standings_opens(service, clock, sql):
    service.put_articles(articles(2))
    service.experiments.start("old", ["ucb1"], control=0.5)
    traffic(service, clock, lambda *_: 0.3, 100)
    service.experiments.stop()
    clock.advance(days=40)
    made = service.experiments.report()
    stored = json.loads(sql.one("SELECT report FROM experiments"))
    del stored["outcomes"], stored["standings"], stored["warnings"]
    for arm in stored["arms"]:
        del arm["filled_in"]
    sql("UPDATE experiments SET report = :report", report=json.dumps(stored))
    opened = service.overview.report("old")
    assert (opened.arms, opened.standings) == (made.arms, {})
    assert f"{made.arms[1].clicks_per_reader:.4f}" in admin(service).read("/dashboard/experiments")
