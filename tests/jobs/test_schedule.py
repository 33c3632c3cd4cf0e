import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest.mock import ANY

import pytest

from recommender.jobs.periods import jobs
from recommender.settings import load_settings
from tests.helpers import COMMAND, environment, eventually


def test_the_nightly_period_begins_at_the_set_hour_in_utc():
    _, refit, *_ = jobs(load_settings(refit_hour=3))
    for day, hour, began in [(25, 2, 24), (25, 3, 25), (25, 23, 25)]:
        assert (
            refit.period(datetime(2026, 10, day, hour, tzinfo=UTC).timestamp())
            == datetime(2026, 10, began, 3, tzinfo=UTC).timestamp()
        )


def test_a_period_runs_once_and_a_run_by_hand_always(open_service, sql):
    services = [open_service() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sum(bool(one) for one in pool.map(lambda service: service.run_job("refit", 100), services * 2)) == 1
        assert all(pool.map(lambda service: service.run_job("refit"), services))
    assert sql("SELECT count(*), count(period) FROM job_runs WHERE status = 'succeeded'") == [(5, 1)]


def test_a_dead_run_is_taken_over_and_a_failed_one_retried_later(service, sql, clock, monkeypatch):
    for error in (SystemExit, KeyError("a reader's id")):

        def fail(*_, error=error):
            raise error

        monkeypatch.setattr("recommender.learning.Learning.learn", fail)
        with pytest.raises((SystemExit, KeyError)):
            service.run_job("refit", 100)
    monkeypatch.undo()
    assert service.run_job("refit", 100) is None
    clock.advance(minutes=15)
    assert service.run_job("refit", 100).version == 1
    assert service.run_job("refit", 100) is None
    attempts = sql("SELECT status, attempts, detail FROM job_runs ORDER BY run_id")
    assert attempts == [("interrupted", 1, None), ("failed", 2, "KeyError"), ("succeeded", 3, ANY)]


def test_two_schedulers_catch_up_and_share_the_work(service, url, sql):
    hour = (datetime.now(UTC).hour + 12) % 24  # last night's refit was missed, and tonight's is far off
    schedulers = [
        subprocess.Popen([*COMMAND, "jobs"], env=environment(url, refresh_seconds=0.3, refit_hour=hour))
        for _ in range(2)
    ]
    try:
        eventually(lambda: sql.count("job_runs WHERE status = 'succeeded'") > 10)
    finally:
        for scheduler in schedulers:
            scheduler.terminate()
        assert [scheduler.wait(30) for scheduler in schedulers] == [0, 0]
    assert sql("SELECT status FROM job_runs WHERE job = 'refit'") == [("succeeded",)]
    assert sql.count("job_runs WHERE job = 'bidding'") > 1
    assert sql.count("job_runs WHERE job = 'reports'") in (1, 2)  # an hour may have begun meanwhile
    assert sql("SELECT DISTINCT status, attempts FROM job_runs") == [("succeeded", 1)]
