"""Several servers and schedulers on one database, with analysts beside them."""

import re
import subprocess
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from recommender import Conflict, InvalidInput, backups
from recommender.cli import recommender
from recommender.store.engine import sqlite
from recommender.store.engine.analysts import VIEWS
from recommender.store.engine.database import Database
from tests.faults.rig import RECOMMEND, Readers
from tests.helpers import COMMAND, ROOT, Server, Sql, environment, eventually, postgresql_only, sqlite_only, traffic


@postgresql_only
def test_two_servers_and_two_schedulers_act_as_one(url, key, sql):
    hour = (datetime.now(UTC).hour + 12) % 24
    settings = {"refresh_seconds": 0.3, "click_window_seconds": 0, "refit_hour": hour, "policy": "ucb1"}
    with ExitStack() as running:
        schedulers = [subprocess.Popen([*COMMAND, "jobs"], env=environment(url, **settings)) for _ in range(2)]
        for scheduler in schedulers:
            running.callback(scheduler.wait)
            running.callback(scheduler.kill)
        servers = [Server(url, key, "--no-jobs", **settings) for _ in range(2)]
        for server in servers:
            running.callback(server.kill)
            eventually(server.ready)

        def newest():
            return sql.one("SELECT coalesce(max(model_version), 0) FROM model_versions")

        # They take the servers in turn, so that clicks reach either. They pause, since the jobs give way to requests.
        with Readers(*servers, pause=0.2) as readers:
            eventually(lambda: newest() > 4)
            schedulers[0].kill()
            last = newest()
            eventually(lambda: newest() > last + 2)
        readers.check(sql)
        assert sql("SELECT reason FROM exclusions") == []
        learnt = [(len(readers.shown), len(readers.clicked))]
        eventually(lambda: sql("SELECT impressions, clicks FROM model_versions WHERE active = 1") == learnt)
        assert sql("SELECT sum(impressions), sum(clicks) FROM daily_ctr") == learnt
        schedulers[1].terminate()
        assert schedulers[1].wait(30) == 0
        for server in servers:
            eventually(lambda: server.call("POST", RECOMMEND, {"user_id": "u"})[1]["model_version"] == newest())  # noqa: B023
    # Only what the killed scheduler had in hand, which is one run of a job at most, was tried again or left.
    for unusual in ("attempts > 1", "status <> 'succeeded'"):
        assert sql(f"SELECT job FROM job_runs WHERE {unusual} GROUP BY job HAVING count(*) > 1") == []
    assert sql.count("job_runs WHERE period IS NULL OR status = 'failed'") == 0


@postgresql_only
def test_an_analyst_reads_the_views_and_nothing_else(url, service, key, cluster, sql, monkeypatch):
    service.recommend("u")
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    password = CliRunner().invoke(recommender, ["analyst", "guarded-analyst"], catch_exceptions=False).stdout.strip()
    assert backups.admit_analyst("guarded-analyst") is None  # again, and the password stays
    relations = sql("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")
    with Sql(cluster.as_role(url, "guarded-analyst", password)) as analyst:
        assert [analyst.count(view) for view in VIEWS] == [sql.count(view) for view in VIEWS]
        hidden = {f"SELECT 1 FROM {name}" for (name,) in relations if name not in VIEWS}
        assert "SELECT 1 FROM api_keys" in hidden
        for statement in [*hidden, "DELETE FROM job_runs", "DROP VIEW bid_log", "LOCK impression_log"]:
            with pytest.raises(sa.exc.ProgrammingError, match=r"permission denied|must be owner"):
                analyst(f"BEGIN; {statement}")
    assert password not in Path(cluster.folder, "log").read_text()

    with pytest.raises(Conflict, match="not be limited"):
        backups.admit_analyst("test")
    for name in ("public", "pg_mine", 'a"; DROP TABLE runs', "", "x" * 64):
        with pytest.raises(InvalidInput):
            backups.admit_analyst(name)


@sqlite_only
def test_the_analysts_views_are_the_documented_ones(url, service, sql):
    views = {row[0] for row in sql("SELECT name FROM sqlite_master WHERE type = 'view'")}
    assert views & set(re.findall(r"`(\w+)`", "".join(page.read_text() for page in ROOT.glob("docs/*.md")))) == set(
        VIEWS
    )
    with pytest.raises(InvalidInput, match="SQLite has no roles"):
        backups.admit_analyst("ada", url)


def test_a_long_query_stalls_neither_serving_nor_jobs(service, key, clock, sql):
    traffic(service, clock, lambda *_: 0.3, requests=50)
    service.run_job("refit")
    with sql.engine.connect() as analyst:
        analyst.exec_driver_sql("BEGIN")
        for view in VIEWS:
            analyst.exec_driver_sql(f"SELECT * FROM {view}").all()
        traffic(service, clock, lambda *_: 0.3, requests=50)
        service.retire_articles(["a0"])
        assert all(service.run_job(job).version for job in ("refresh", "refit"))
        service.run_job("bidding")
    assert sql.one("SELECT impressions FROM model_versions WHERE active = 1") == 100


@sqlite_only
def test_sqlite_leaves_a_pinned_log_alone_and_cuts_it_back_afterwards(url, service, sql, monkeypatch):
    """Trying a checkpoint after every commit would cost in proportion to all that the reader has held up."""
    monkeypatch.setattr(sqlite, "WAL_BYTES", 2**22)
    service.close()
    with closing(Database(url)) as database:

        def write(size):
            with database.write() as session:
                session.create("eligible_sets", id=sql.count("eligible_sets"), definition="x" * size)
                return session.scalar("PRAGMA wal_autocheckpoint")

        with sql.engine.connect() as analyst:
            analyst.exec_driver_sql("BEGIN")
            analyst.exec_driver_sql("SELECT * FROM impression_log").all()
            write(2**23)
            eventually(lambda: write(1) == 0)
        eventually(lambda: write(1) and Path("test.db-wal").stat().st_size <= 2**22)
