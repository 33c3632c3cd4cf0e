"""Processes that are killed or told to stop, under load."""

import http.client
import json
import multiprocessing
import os
import re
import signal
import threading
from pathlib import Path
from unittest import mock

import pytest

from recommender import Recommender
from recommender.store import counters, runs, versions
from tests.faults.rig import RECOMMEND, InProcess, Readers, children
from tests.helpers import Server, articles, eventually, sqlite_only, traffic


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


class KeptAlive:
    """Stands in for a `Server`, with one connection for each thread, as a backend's pool has."""

    def __init__(self, server):
        self._server, self.connections = server, {}

    def call(self, method, path, body):
        new = http.client.HTTPConnection("127.0.0.1", self._server.port, timeout=30)
        connection = self.connections.setdefault(threading.get_ident(), new)
        try:
            connection.request(method, path, json.dumps(body), {"Authorization": f"Bearer {self._server.key}"})
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        except (OSError, http.client.HTTPException):
            connection.close()
            raise


@sqlite_only
def test_sighup_reloads_the_settings_and_loses_no_call(url, key, sql):
    settings = Path("recommender.toml")
    with Server(url, key) as server:

        def logged(event):
            return server.log.read_text().count(f'"{event}"')

        with Readers(server, pool := KeptAlive(server)) as readers:
            readers.go_on()
            eventually(lambda: logged("jobs started"))
            settings.write_text("uniform_share = 2")
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: logged("settings not reloaded"))
            readers.go_on()

            body = json.dumps({"user_id": "slow"}).encode()

            def slowly():  # a call that the old settings began, and that outlasts the reload
                yield body[:1]
                settings.write_text('policy = "uniform"')
                os.killpg(server.process.pid, signal.SIGHUP)
                eventually(lambda: logged("settings reloaded") and logged("jobs started") == 2)
                yield body[1:]

            status, answer = server.call("POST", RECOMMEND, slowly())
            assert status == 200
            readers.shown.append(answer["items"][0]["impression_id"])
            readers.go_on()
        for connection in pool.connections.values():
            connection.close()
    assert (readers.dropped, readers.refused) == (0, 0)
    readers.check(sql)
    assert sql.one("SELECT policy FROM impression_log WHERE impression_id = :id", id=readers.shown[-1]) == "uniform"
    assert re.findall(r'"policy": "(\w+)".*"jobs started"', server.log.read_text()) == ["thompson", "uniform"]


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
    context.set_forkserver_preload(["recommender.service", "recommender.store.engine.postgresql", "pytest"])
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
    attempts = sql("SELECT status, attempts FROM job_runs WHERE period IS NOT NULL ORDER BY run_id")
    assert attempts == [("interrupted", 1), ("succeeded", 2)] * len(MOMENTS)
    assert sql.count("model_versions WHERE kind = 'refresh'") == len(MOMENTS)
