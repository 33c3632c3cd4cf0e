"""The locks of jobs and imports on PostgreSQL, directly and through PgBouncer."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from recommender import Conflict, Unavailable
from recommender.store.engine.database import Database
from tests.helpers import eventually, postgresql_only
from tests.postgresql import pgbouncer

pytestmark = postgresql_only
HOLDERS = "pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"


@pytest.fixture(params=["direct", "pooled"])
def connect(request, url, cluster):
    """Opens the database as another process would."""
    with ExitStack() as opened:
        address = opened.enter_context(pgbouncer(cluster, url)) if request.param == "pooled" else url
        yield lambda: opened.enter_context(closing(Database(address)))


def note(database, text):
    with database.write() as session:
        session.insert("imported_files", ["digest"], [[text]])


def notes(sql):
    return sorted(row[0] for row in sql("SELECT digest FROM imported_files"))


def take(database, name, wait=True):
    with database.exclusive(name, wait):
        note(database, f"second {name}")


def end_holder(sql):
    """End the connection that has been in its transaction longest, as an administrator or a network might."""
    pid = sql.one(f"SELECT pid FROM {HOLDERS} ORDER BY xact_start")
    sql("SELECT pg_terminate_backend(:pid)", pid=pid)
    eventually(lambda: not sql.count(f"pg_locks WHERE pid = {pid}"))


def test_a_lock_and_the_wait_for_it_outlast_the_servers_timeouts(url, connect, sql):
    Database(url).close()
    names = ("idle_session", "idle_in_transaction_session", "statement", "lock", "transaction")
    for name in {f"{one}_timeout" for one in names} & {row[0] for row in sql("SELECT name FROM pg_settings")}:
        sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET {name} = 700")
    one, other = connect(), connect()
    with ThreadPoolExecutor(1) as pool:
        with one.exclusive("job"):
            note(one, "before")
            waiting = pool.submit(take, other, "job")
            time.sleep(1)
            with pytest.raises(Conflict):
                take(other, "job", wait=False)
            note(one, "after")
            assert not waiting.done()
        waiting.result()
    assert notes(sql) == ["after", "before", "second job"]


def test_a_lock_holds_up_no_vacuum_and_ends_apart_from_others(url, connect, sql):
    sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = 'repeatable read'")
    one, other = connect(), connect()
    with one.exclusive("outer"):
        with one.exclusive("inner"):
            assert sql(f"SELECT backend_xmin, backend_xid FROM {HOLDERS}") == [(None, None)] * 2
        take(other, "inner", wait=False)
        with pytest.raises(Conflict):
            take(other, "outer", wait=False)
    assert sql.count("pg_locks WHERE locktype = 'advisory'") == 0


def test_a_holder_that_has_lost_its_lock_writes_no_more(connect, sql):
    one, other = connect(), connect()
    with ThreadPoolExecutor(1) as pool, one.exclusive("job"):
        with one.exclusive("step"):
            pool.submit(note, one, "helper").result()
            end_holder(sql)
            take(other, "job", wait=False)
            with pytest.raises(Unavailable, match="lock was lost"):
                pool.submit(note, one, "late helper").result()
        with pytest.raises(Unavailable, match="lock was lost"):
            note(one, "late")
        pool.submit(take, one, "other job").result()
    note(one, "later")
    assert notes(sql) == ["helper", "later", "second job", "second other job"]


def test_the_next_holder_waits_for_a_write_that_was_under_way(connect, sql):
    one, other, began = connect(), connect(), threading.Event()

    def follow():
        with other.exclusive("job", wait=False):
            began.set()
            return notes(sql)

    with ThreadPoolExecutor(1) as pool, one.exclusive("job"):
        with one.write() as session:
            end_holder(sql)
            seen = pool.submit(follow)
            eventually(lambda: began.is_set() or sql.count("pg_locks WHERE NOT granted"))
            session.insert("imported_files", ["digest"], [["last"]])
        assert seen.result() == ["last"]
