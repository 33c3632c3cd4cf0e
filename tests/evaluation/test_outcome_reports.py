"""Named outcomes and the objective in `evaluate` and in experiments' reports."""

import numpy as np
import pytest

from benchmarks.outcomes import READING, TAILS, coverage, false_alarms
from recommender import InvalidInput
from tests.helpers import sqlite_only
from tests.web.dashboard.visitor import admin

RATES, SECONDS = {"bait": 0.4, "read": 0.2}, {"bait": 4, "read": 80}


def traffic(service, clock, readers):
    rng = np.random.default_rng(readers)
    for answer in service.recommend_many([{"user_id": f"{clock():%H%M}-{n}"} for n in range(readers)]):
        if rng.random() < RATES[(item := answer.items[0]).article_id]:
            service.outcome(item.impression_id, "read_seconds", SECONDS[item.article_id] * rng.gamma(4, 0.25))
            service.click(item.impression_id)
    clock.advance(minutes=11)


@sqlite_only
def test_evaluate_ranks_by_the_objective_and_estimates_any_outcome(open_service, clock, sql):
    logging = open_service(policy="uniform")
    logging.put_articles([{"id": name} for name in RATES])
    traffic(logging, clock, 1200)
    reading = open_service(objective=READING)
    for service, chosen in ((logging, "bait"), (reading, "read")):
        clicks, seconds = RATES[chosen], RATES[chosen] * SECONDS[chosen]
        objective = clicks + 0.1 * seconds * (service is reading)
        for outcome, truth in {"click": clicks, "read_seconds": seconds, "objective": objective}.items():
            found = service.evaluate("exploit", outcome=outcome, periods=2)
            assert found.estimates["dr"].low < truth < found.estimates["dr"].high
            assert truth / 2 < found.estimates["dm"].value < truth * 2
    found = reading.evaluate("uniform", outcome="read_seconds", periods=1)
    assert found.logged == pytest.approx(sql.one("SELECT sum(value) FROM outcome_log") / 1200)
    with pytest.raises(InvalidInput, match="outcome: 'paid' is not one of click, objective, read_seconds"):
        reading.evaluate("uniform", outcome="paid")


@sqlite_only
def test_an_experiment_reports_each_outcome_and_the_objective(open_service, clock, sql):
    service = open_service(objective=READING)
    service.put_articles([{"id": "read"}])
    clock.advance(hours=1)
    service.put_articles([{"id": "bait"}])
    traffic(service, clock, 200)
    service.experiments.start("trial", ["exploit"], control=0.5)
    traffic(service, clock, 1500)

    report = service.experiments.report()
    assert report.arms[1].verdict == "worse"
    assert {name: arms[1].verdict for name, arms in report.outcomes.items()} == {
        "objective": "better",
        "read_seconds": "better",
    }
    totals = dict(sql("SELECT arm, sum(value) FROM outcome_log JOIN impression_log USING (impression_id) GROUP BY arm"))
    for arm, seconds, objective in zip(
        report.arms, *map(report.outcomes.get, ("read_seconds", "objective")), strict=True
    ):
        assert (seconds.total, seconds.per_reader * arm.readers) == pytest.approx([totals[arm.name]] * 2)
        assert objective.total == pytest.approx(arm.clicks + 0.1 * seconds.total)


@sqlite_only
def test_the_commands_and_the_dashboard_show_outcomes(open_service, clock, url, command_line, monkeypatch):
    service = open_service(objective=READING)
    service.put_articles([{"id": name} for name in RATES])
    service.experiments.start("trial", ["uniform", "uniform"])
    traffic(service, clock, 200)
    service.refresh()
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    assert "read_seconds, for each reader" in command_line("experiments report")
    assert "in read_seconds for each impression" in command_line(
        "evaluate --policy uniform --outcome read_seconds --periods 1"
    )
    assert "click=1, read_seconds=0.1" in command_line("models show")
    page = admin(service).get("/dashboard/experiments").text
    seconds = service.experiments.report().outcomes["read_seconds"][0].per_reader
    assert "The objective" in page
    assert f"{seconds:.4f}" in page


@pytest.mark.parametrize("amounts", TAILS.values())
def test_intervals_hold_for_heavy_tails(amounts):
    rng = np.random.default_rng(0)
    ours, students = coverage(amounts, rng, 200)
    assert ours > max(0.9, students)
    assert false_alarms(amounts, rng, 60, looks=8) < 0.05
