"""The service behind PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from recommender import InvalidInput, Recommender, backups
from recommender.store.engine import postgresql
from recommender.store.engine.database import Database
from tests.faults.rig import InProcess, Readers
from tests.helpers import articles, postgresql_only
from tests.postgresql import pgbouncer
from tests.store.history import old_rows, write_log
from tests.web.dashboard.visitor import PATHS, admin

pytestmark = postgresql_only
STATE = """SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone') -- PgBouncer's own
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""


def left_behind(url, size):
    """What the pooler's next clients would inherit, on each of its connections to the server."""
    clients = [psycopg.connect(url) for _ in range(size)]
    found = [row for client in clients for row in client.execute(STATE)]
    for client in clients:
        client.close()
    return found


def test_a_whole_site_runs_in_transaction_mode_and_leaves_no_state(url, cluster, clock, sql):
    with pgbouncer(cluster, url, default_pool_size=6, server_round_robin=1) as pooled:
        with ThreadPoolExecutor(2) as pool:  # which both migrate
            one, other = pool.map(lambda _: Recommender(pooled, clock=clock), range(2))
        with one, other:
            one.put_articles(articles(6))
            key = one.keys.create("serve")
            with Readers(InProcess(one, key), InProcess(other, key)) as readers:
                readers.go_on()
            readers.check(sql)
            assert readers.refused == 0

            one.campaigns.put("shoes", revenue=3, max_bid=2)
            for _ in range(8):
                other.campaigns.outcome(one.campaigns.bid("shoes").bid_id, True, 3.0)
            assert sql.count("bid_log") == 8
            one.import_log(write_log("old.csv", old_rows(50)))
            clock.advance(days=9)
            assert other.run_job("refit").impressions == len(readers.shown) + 50
            one.run_job("bidding")
            assert all(map(admin(one).read, PATHS))
            assert one.archive.move("archive").impressions == len(readers.shown) + 50
            assert other.archive.erase("u1").impressions == 1
        assert backups.admit_analyst("pooled-analyst", pooled)
        with pytest.raises(InvalidInput, match="need a direct connection"):
            backups.backup("kept", pooled)
        assert left_behind(pooled, 6) == []


def test_backup_and_restore_work_in_session_mode_only(url, service, cluster):
    with pgbouncer(cluster, url, pool_mode="session") as pooled:
        backups.backup("kept", pooled)
    empty = cluster.new_database()
    with pgbouncer(cluster, empty) as pooled, pytest.raises(InvalidInput, match="need a direct connection"):
        backups.restore("kept", pooled)
    with pgbouncer(cluster, empty, pool_mode="session") as pooled:
        assert backups.restore("kept", pooled) == []


def test_a_direct_connection_still_prepares_its_statements(url):
    with closing(Database(url, migrate=False)) as database, database.read() as session:
        assert max(session.scalar("SELECT count(*) FROM pg_prepared_statements") for _ in range(8)) > 0


def test_a_connection_that_was_closed_while_idle_is_replaced(url, cluster, monkeypatch):
    monkeypatch.setattr(postgresql, "RESTED_SECONDS", 0)
    with pgbouncer(cluster, url, admin_users="test") as pooled, closing(Database(pooled, migrate=False)) as database:
        with database.read() as session:
            assert session.scalar("SELECT 1") == 1
        name = url.rpartition("/")[2]
        with psycopg.connect(f"{pooled.removesuffix(name)}pgbouncer", autocommit=True) as console:
            console.execute(f"KILL {name}")
            console.execute(f"RESUME {name}")
        with database.read() as session:
            assert session.scalar("SELECT 2") == 2
