"""The dashboard, the commands and the metrics say the same, and it is what readers get."""

import re
import threading
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from recommender.errors import BrokenModel
from recommender.learning import Learning
from tests.helpers import articles, eventually, sqlite_only, traffic
from tests.web.dashboard.visitor import admin

HEALTH = "/dashboard/health"
ARMS = [{"name": "a", "policy": "ucb1"}, {"name": "b", "policy": "epsilon_greedy"}]


@pytest.fixture
def service(open_service, clock, monkeypatch, url):
    """A site on the real date, as the commands are, whose jobs are late only after some hours."""
    for name, value in {"DATABASE_URL": url, "REFRESH_SECONDS": "3600", "POLICY": "ucb1"}.items():
        monkeypatch.setenv(f"RECOMMENDER_{name}", value)
    clock.now = datetime.now(UTC)
    (service := open_service()).put_articles(articles(3))
    return service


def learn(service, clock):
    traffic(service, clock, lambda *_: 0.3, 40)
    return service.refresh().version


def served(service):
    return sorted({one.model_version for one in service.recommend_many([{"user_id": f"u{n}"} for n in range(16)])})


def agree(service, run, versions, problems=(), jobs=()):
    """Check that every place names these versions, these problems, and these jobs as being in trouble."""
    status, visitor = service.status(), admin(service)
    assert served(service) == [one.model_version for one in status.serving] == versions
    assert len(status.problems) == len(problems)
    assert all(part in whole for part, whole in zip(problems, status.problems, strict=True))

    page, overview = visitor.read(HEALTH), visitor.read("/")
    assert f"served {', '.join(map(str, versions))} " in page
    assert re.findall(r", version (\d+)", overview) == list(map(str, versions))
    assert ("Yes: no problems" in page, "Keeping up" in page) == (not problems, not jobs)
    printed = run("status", fails=bool(problems))
    assert all(one.lower() in text.lower() for one in status.problems for text in (page, overview, printed))
    if not problems:
        assert re.findall(r"version (\d+)", printed) == list(map(str, versions))
    assert sorted(one["version"] for one in run("models list --json") if one["served"]) == versions
    assert re.findall(r"the (?:last )?(\w+) job", run("jobs --check", fails=bool(jobs))) == list(jobs)

    scraped = visitor.get("/metrics", headers={"Authorization": f"Bearer {service.keys.create('serve')}"}).text
    gauges = {family.name: family.samples for family in text_string_to_metric_families(scraped)}
    by_arm = {one.labels.get("arm"): one.value for one in gauges["recommender_model_version"]}
    assert by_arm == {one.arm: one.model_version for one in status.serving}
    assert gauges["recommender_healthy"][0].value == (not problems)
    assert [one.labels["job_name"] for one in gauges["recommender_job_healthy"] if not one.value] == list(jobs)
    assert visitor.get("/readyz").status_code == 200
    return page


@sqlite_only
def test_each_arms_version_is_named_through_a_rollback(service, clock, command_line):
    learn(service, clock)
    service.experiments.start("e", ARMS)
    then = learn(service, clock)
    before = served(service)
    learn(service, clock)
    agree(service, command_line, newest := served(service))
    service.activate_model(then)
    assert f"Versions {before[0]}, {before[1]} are held" in agree(service, command_line, before)
    service.resume_models()
    assert "held" not in agree(service, command_line, newest)


@sqlite_only
def test_all_processes_give_up_a_version_once_one_finds_it_damaged(service, open_service, clock, sql, command_line):
    good, bad = learn(service, clock), learn(service, clock)
    other = open_service()
    assert served(service) == served(other) == [bad]
    sql("UPDATE models SET payload = :junk WHERE id = :id", junk=b"junk junk", id=bad)
    command_line("status", fails=True)
    eventually(lambda: other.ready() == good)
    page = agree(service, command_line, [good], [f"version {bad} is damaged, so readers get version {good}"])
    assert re.search(rf"{bad} \w+ Damaged .* {good} \w+ Served", page)
    agree(service, command_line, [service.refit().version])


@sqlite_only
def test_a_worker_keeps_a_damaged_version_that_has_no_substitute_and_says_so(service, open_service, clock, sql):
    only = learn(service, clock)
    assert served(service) == [only]
    sql("UPDATE models SET format = 0")
    with open_service() as restarted:
        assert restarted.status().problems == [f"model version {only} is damaged, so readers get no model"]
    assert service.status().problems == [f"model version {only} is damaged, and readers get it only until a restart"]
    assert served(service) == [only]


@pytest.mark.parametrize(("url", "job"), [("sqlite", "refresh"), ("postgresql", "refit")], indirect=["url"])
def test_a_killed_job_is_red_until_it_succeeds_and_leaves_a_trace(service, clock, command_line, monkeypatch, job):
    version, begun, go_on = learn(service, clock), threading.Event(), threading.Event()

    def die(*_):
        raise SystemExit  # as with a signal, the lock is freed and nothing is recorded

    def wait(*_):
        begun.set()
        go_on.wait(60)
        return real(service._learning, False)

    real = Learning.learn
    monkeypatch.setattr(Learning, "learn", die)
    with pytest.raises(SystemExit):
        service.run_job(job, 100)
    assert f"Latest failures Job Status Started Seconds Result {job} Interrupted" in agree(
        service, command_line, [version], [f"the last {job} job was killed"], [job]
    )
    monkeypatch.setattr(Learning, "learn", wait)
    for period, states in ((100, {"ok", "interrupted"}), (200, {"ok"})):  # the retry, and then an ordinary run
        (running := threading.Thread(target=service.run_job, args=(job, period))).start()
        begun.wait(60)
        during = {one.state for one in service.status().jobs}
        go_on.set()
        running.join()
        begun.clear()
        go_on.clear()
        assert during == states
    assert f"{job} Interrupted" in admin(service).read(HEALTH)
    assert service.status().problems == []


@sqlite_only
def test_a_job_that_never_runs_is_red_once_it_is_due(service, clock, command_line):
    clock.advance(hours=-31)
    learn(service, clock)
    assert "refit Waiting Never" in admin(service).read(HEALTH)
    clock.advance(hours=31)
    late = ["refit job is late: it has not succeeded yet", "tune job is late"]
    assert "refit Late Never" in agree(service, command_line, [learn(service, clock)], late, ["refit", "tune"])


@sqlite_only
def test_a_failure_lapses_only_if_the_job_has_no_more_work(service, clock, monkeypatch):
    def fail(*_):
        raise BrokenModel("no good")

    monkeypatch.setattr(Learning, "learn", fail)
    monkeypatch.setattr(service.campaigns, "learn", fail)
    for job in ("refresh", "bidding"):
        with pytest.raises(BrokenModel):
            service.run_job(job)
    for days, failed in ((0, ["refresh", "bidding"]), (30, ["refresh"])):
        clock.advance(days=days)
        assert [one.job for one in service.job_statuses() if one.state == "failed"] == failed
