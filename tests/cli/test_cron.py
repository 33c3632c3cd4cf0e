"""The commands as cron runs them."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from recommender.errors import BrokenModel
from tests.helpers import ROOT, articles, sqlite_only, traffic

NEEDING_A_SITE = [
    "status",
    "refresh",
    "refit",
    "tune",
    "jobs --check",
    "jobs --run bidding",
    "evaluate --policy uniform",
    "experiments list",
    "experiments report",
    "experiments stop",
    "experiments start e --arm thompson --arm uniform",
    "uplift --experiment e",
    "keys list",
    "keys revoke 1",
    "log export out.csv",
    "log exclude --user u",
    "log exclusions",
    "log include 1",
    "archive folder",
    "erase u",
    "backup out.backup",
    "analyst ada",
    "models list",
    "models show",
    "models activate 1",
    "models resume",
]


@pytest.fixture
def run(command_line, url, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    return command_line


def test_a_command_that_needs_a_site_names_the_database_and_creates_nothing(run, url, tmp_path):
    for line in NEEDING_A_SITE:
        error = run(line, fails=True)
        assert "there is no recommender database" in error, line
        assert url.rpartition("/")[2] in error
        assert "p%25ss" not in error
    assert list(tmp_path.iterdir()) == []
    run("keys create --role serve")
    assert "No model versions" in run("models list")


def test_the_documented_crontab_runs_every_job(run, service, clock, sql):
    clock.now = datetime.now(UTC) - timedelta(hours=1)
    service.put_articles(articles(4))
    service.campaigns.put("c", revenue=10, max_bid=10)
    service.campaigns.bid("c")
    service.experiments.start("e", [{"name": "a", "policy": "thompson"}, {"name": "b", "policy": "uniform"}])
    traffic(service, clock, lambda user, item: 0.2, 100)
    [crontab] = re.findall(r"```cron\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)
    for line in re.findall(r"recommender (\w+)", crontab):
        printed = run(line + " --seconds 0.1" * (line == "tune"))
    done = {job for (job,) in sql("SELECT job FROM job_runs WHERE status = 'succeeded'")}
    assert done == {"refresh", "refit", "tune", "bidding", "reports"}
    assert sql.count("experiments WHERE report IS NOT NULL") == 1
    assert re.search(r"4 live.*arm a: thompson, version \d+.*arm b: uniform.*Problems +none", printed, re.DOTALL)


def test_status_names_each_problem_until_it_is_mended(run, open_service, clock):
    service = open_service(tune_seconds=0.2)

    def problems():
        return " | ".join(service.status().problems)

    assert re.search("2 problems: no article is live.*refresh job is late", run("status", fails=True))
    service.put_articles([{"id": "a", "expires_at": clock.now + timedelta(days=2)}])
    traffic(service, clock, lambda user, item: 0.3, 1000)
    service.refresh()
    assert problems() == ""

    traffic(service, clock, lambda user, item: 0, 500)
    assert problems() == "the refresh job is late: it last succeeded at 2026-03-14 09:11 UTC"
    service.run_job("refresh")
    assert service.status().problems == [service.alarms()["clicks_collapsed"]]

    traffic(service, clock, lambda user, item: 0.3, 1000)
    clock.advance(hours=31)
    service.run_job("refresh")
    assert re.fullmatch("the refit job is late.* the tune job is late[^|]*", problems())
    service.refit()  # Python's own calls count too.
    service.tune()
    assert problems() == ""

    clock.advance(days=1)
    service.run_job("refresh")
    assert problems() == "no article is live, so every reader gets an empty slate"


@sqlite_only
def test_a_failed_refresh_is_reported_and_does_not_stop_the_other_jobs(run, service, sql, monkeypatch):
    def fail(*_):
        raise BrokenModel("no good")

    service.campaigns.put("c", revenue=10, max_bid=10)
    monkeypatch.setattr("recommender.learning.Learning.learn", fail)
    assert "no good" in run("refresh", fails=True)
    assert sql("SELECT job FROM job_runs WHERE status = 'succeeded'") == [("bidding",)]
    assert "the last refresh job failed: no good" in run("status", fails=True)


@sqlite_only
def test_a_site_that_only_ranks_its_requests_articles_needs_no_catalogue(service):
    service.recommend("u", articles=[{"id": "own"}])
    service.run_job("refresh")
    assert service.status().problems == []
