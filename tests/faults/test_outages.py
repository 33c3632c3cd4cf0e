"""A database that is away, silent, locked or full."""

import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from recommender import Recommender, Unavailable
from recommender.store.engine import database, postgresql
from recommender.store.engine.database import Database
from tests.faults.rig import InProcess, Proxy, Readers, children, locked
from tests.helpers import Server, Sql, articles, eventually, postgresql_only, sqlite_only
from tests.postgresql import Cluster

linux_only = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process's files")


def health(server):
    return server.call("GET", "/healthz")[0], server.call("GET", "/readyz")[0]


@postgresql_only
def test_a_server_sits_out_a_silent_database(url, key, sql):
    with Proxy(url) as proxy, Server(proxy.url, key, "--no-jobs") as server, Readers(server) as readers:
        readers.go_on()
        proxy.cut_after = b"COPY impressions"  # which leaves a transaction open, with the lock on a request's id
        eventually(lambda: not proxy.cut_after)
        proxy.silent = True
        proxy.cut()
        eventually(lambda: readers.refused > 50)  # were each to wait for a timeout of its own, this would take minutes
        assert health(server) == (200, 503)
        assert "recommender_database_up 0.0" in server.call("GET", "/metrics")[1]
        proxy.silent = False
        readers.go_on()
        assert health(server) == (200, 200)
    readers.check(sql)
    assert not readers.dropped


@postgresql_only
def test_a_worker_that_starts_while_the_database_restarts_waits_for_it(url, key, cluster, sql):
    with Server(url, key, "--no-jobs") as server, Readers(server) as readers:
        readers.go_on()
        cluster.stop()
        try:
            eventually(lambda: readers.refused > 4)
            assert health(server) == (200, 503)
            os.kill(*children(server.process), signal.SIGKILL)
            eventually(lambda: "waiting for the database" in server.log.read_text())
            refused = readers.refused
            eventually(lambda: readers.refused > refused + 4)
            assert health(server) == (200, 503)
        finally:
            cluster.start()
        readers.go_on()
        assert health(server) == (200, 200)
    readers.check(sql)


@postgresql_only
def test_a_lost_connection_is_given_up_and_a_slow_query_is_not(url, key, sql, monkeypatch):
    monkeypatch.setattr(postgresql, "QUIET_SECONDS", 0.1)
    with Proxy(url) as proxy, Recommender(proxy.url) as service, closing(Database(proxy.url)) as other:

        def slow():
            with other.read() as session:
                return session.scalar("SELECT 1 FROM pg_sleep(3)")

        with ThreadPoolExecutor(1) as pool:
            query = pool.submit(slow)
            proxy.cut_after = b"COMMIT\0"
            with pytest.raises(Unavailable, match="does not answer"):
                service.recommend("u", request_id="r")
            assert query.result() == 1
        stored = sql("SELECT impression_id FROM impression_log")  # although it was never acknowledged
        assert [(service.recommend("u", request_id="r").items[0].impression_id,)] == stored
    assert sql.count("impression_log") == 1


@postgresql_only
def test_a_host_that_goes_quiet_within_a_transaction_loses_its_locks(url, service, key, monkeypatch):
    impression = service.recommend("u").items[0].impression_id

    def stall(frozen):
        with frozen.write() as session:
            monkeypatch.undo()
            session.lock("epoch")  # as a job does, and clicks wait for it
            service.click(impression)

    with closing(Database(url)) as frozen:
        monkeypatch.setattr(database, "ABANDONED_SECONDS", 0.5)
        with pytest.raises(Unavailable):
            stall(frozen)
    assert len(service.recommend("u", count=30).items) == 29  # without the one that was clicked


def test_a_locked_database_gives_503_and_is_not_ready(url, key, open_service, sql, monkeypatch, capsys):
    server = InProcess(open_service(), key)
    with Readers(server) as readers:
        monkeypatch.setattr(database, "LOCK_SECONDS", 0.2)
        monkeypatch.setattr(database, "HURRIED_SECONDS", 0.1)
        readers.go_on()
        with locked(url):
            refused = readers.refused
            eventually(lambda: readers.refused > refused + 4)
            assert health(server) == (200, 503)
        monkeypatch.undo()
        readers.go_on()
    assert health(server) == (200, 200)
    readers.check(sql)
    logged = "".join(capsys.readouterr())  # by the Flask app alone, as on another WSGI server
    assert '"reason": "the database cannot be used' in logged
    assert "reader " not in logged


@sqlite_only
def test_sqlite_out_of_pages(url, key, open_service, sql):
    most = [sql.one("PRAGMA page_count") + 20]

    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {most[0]}")

    sa.event.listen(sa.pool.QueuePool, "checkout", limit)
    try:
        with Readers(InProcess(open_service(), key), count=20) as readers:
            eventually(lambda: readers.refused > 8)
            most[0] = 2**20
            readers.go_on()
    finally:
        sa.event.remove(sa.pool.QueuePool, "checkout", limit)
    readers.check(sql)
    assert sql.one("PRAGMA integrity_check") == "ok"


@linux_only
@sqlite_only
def test_a_server_whose_database_and_log_cannot_grow(url, key, sql):
    with Server(url, key, "--no-jobs") as server, Readers(server) as readers:
        readers.go_on()
        [worker] = children(server.process)
        before = resource.prlimit(worker, resource.RLIMIT_FSIZE, (1, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        eventually(lambda: readers.refused > 8)
        assert health(server) == (200, 503)
        resource.prlimit(worker, resource.RLIMIT_FSIZE, before)
        eventually(server.ready)
        readers.go_on()
    readers.check(sql)
    assert (readers.dropped, sql.one("PRAGMA integrity_check")) == (0, "ok")


@linux_only
def test_postgresql_whose_tables_cannot_grow(cluster):
    with Cluster(cluster.programs, "--wal-segsize=1") as small:  # so that its own log fits within the limit
        url = small.new_database()

        def limit(size):
            first = Path(small.folder, "data", "postmaster.pid").read_text().split()[0]
            for process in [first, *(row[0] for row in sql("SELECT pid FROM pg_stat_activity"))]:
                subprocess.run(
                    ["prlimit", f"--pid={process}", f"--fsize={size}:"], user=small.user, capture_output=True
                )

        with Recommender(url) as service, Sql(url) as sql:
            service.put_articles(articles(100))
            limit(2**20)
            with Readers(InProcess(service, service.keys.create("serve")), count=100) as readers:
                eventually(lambda: readers.refused > 8)
                assert "could not extend file" in Path(small.folder, "log").read_text()
                limit("unlimited")
                readers.go_on(8)
            readers.check(sql)
