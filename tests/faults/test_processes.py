"""Processes that are killed or told to stop, under load."""

import multiprocessing
import os
import signal
from unittest import mock

import pytest

from recommender import Recommender
from recommender.store import counters, runs, versions
from tests.faults.rig import InProcess, Readers, children
from tests.helpers import Server, articles, eventually, traffic


def test_a_killed_worker_a_killed_server_and_sigterm_lose_nothing(url, service, key, sql):
    with Server(url, key, "--workers", "2", "--no-jobs") as first, Readers(first) as readers:
        readers.go_on()
        workers = children(first.process)
        os.kill(workers[0], signal.SIGKILL)
        eventually(lambda: len(set(children(first.process)) - set(workers)) == 1)
        readers.go_on()

        first.kill()
        with Server(url, key, "--no-jobs") as second:
            readers.servers = [second]
            readers.go_on()
            second.process.terminate()
            assert second.process.wait(30) == 0
        readers.servers = [InProcess(service, key)]  # where the calls that were cut off are sent again
    assert readers.dropped
    readers.check(sql)


# Each is called within a transaction that has written something, or just after the version's has committed.
MOMENTS = {
    "while tallying": (counters, "add"),
    "while publishing": (versions, "prune"),
    "before saying so": (runs, "finish"),
}


def run_until(moment, url, clock, period):
    with (
        mock.patch.object(*MOMENTS[moment], lambda *_: os.kill(os.getpid(), signal.SIGKILL)),
        Recommender(url, clock=clock) as service,
    ):
        service.run_job("refresh", period)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["recommender.service", "recommender.store.postgresql", "pytest"])
    return context


def test_a_killed_job_is_taken_over_with_nothing_counted_twice_or_missed(url, service, clock, sql, processes):
    service.put_articles(articles(4))
    traffic(service, clock, lambda *_: 0.3, requests=400)
    service.refit()
    for period, moment in enumerate(MOMENTS):
        traffic(service, clock, lambda *_: 0.3, requests=20)
        job = processes.Process(target=run_until, args=(moment, url, clock, period))
        job.start()
        job.join(60)
        assert job.exitcode == -signal.SIGKILL, moment
        eventually(lambda period=period: service.run_job("refresh", period))

        logged = sql("SELECT count(*), sum(clicked) FROM impression_log")
        assert sql("SELECT impressions, clicks FROM model_versions WHERE active = 1") == logged
        assert sql("SELECT sum(impressions), sum(clicks) FROM daily_ctr") == logged
    assert sql("SELECT status, attempts FROM job_runs") == [("succeeded", 2)] * len(MOMENTS)
    assert sql.count("model_versions WHERE kind = 'refresh'") == len(MOMENTS)
