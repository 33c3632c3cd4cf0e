import fcntl
import os
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory
from psycopg.conninfo import conninfo_to_dict

from recommender import Conflict, InvalidInput, Recommender, Unavailable
from recommender.errors import RecommenderError
from recommender.runtime import disk
from recommender.store import tables
from recommender.store.engine import urls
from recommender.store.engine.database import SCHEMA, Database
from tests.faults.rig import RECOMMEND, InProcess
from tests.helpers import ROOT, articles, free_port, postgresql_only, sqlite_only


def test_the_schema_constant_is_the_newest_migration():
    assert ScriptDirectory(ROOT / "migrations").get_current_head() == SCHEMA


@pytest.mark.no_schema
def test_many_can_open_a_new_database_at_once(open_service, sql):
    with ThreadPoolExecutor(4) as pool:
        services = list(pool.map(lambda _: open_service(), range(4)))
    assert [service.ready() for service in services] == [0] * 4
    assert sql.count("alembic_version") == 1


def test_a_newer_database_is_refused_and_left_as_it_is(service, url, open_service, sql):
    service.close()
    sql("UPDATE alembic_version SET version_num = '9999'")
    if url.startswith("sqlite"):
        sql("PRAGMA journal_mode = DELETE")  # as a backup is
    files = {file: file.read_bytes() for file in Path().glob("*.db")}
    with pytest.raises(Conflict, match="newer"):
        open_service()
    assert sql.one("SELECT version_num FROM alembic_version") == "9999"
    assert {file: file.read_bytes() for file in files} == files


def test_a_failed_transaction_leaves_nothing(service, url, sql):
    database = Database(url)

    def fail():
        with database.write() as session:
            session.insert("imported_files", ["digest"], [("a",), ("b",)])
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with database.write() as session:
        session.insert("imported_files", ["digest"], [("c",)])
    database.close()
    assert sql("SELECT digest FROM imported_files") == [("c",)]


def test_a_lock_has_one_holder(url):
    one, other = Database(url), Database(url)
    with (
        one.exclusive("job"),
        other.exclusive("other job", wait=False),
        pytest.raises(Conflict),
        other.exclusive("job", wait=False),
    ):
        pass
    with other.exclusive("job", wait=False):
        one.close()
    other.close()


@sqlite_only
def test_sqlite_commits_reach_the_disk(url):
    database = Database(url)
    with database.read() as session:
        assert (session.scalar("PRAGMA journal_mode"), session.scalar("PRAGMA synchronous")) == ("wal", 2)
        assert session.scalar("PRAGMA fullfsync") == session.scalar("PRAGMA checkpoint_fullfsync") == 1
    database.close()


@pytest.mark.parametrize("supported", [True, False])
def test_a_file_gets_the_full_sync_of_macos_or_else_the_plain_one(monkeypatch, supported):
    calls = []

    def control(_descriptor, command):
        calls.append(command)
        if not supported:
            raise OSError

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    disk.sync(".")
    assert calls == ([51] if supported else [51, "fsync"])


def test_a_sqlite_that_is_too_old_is_refused_with_the_version_needed(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(RecommenderError, match=r"SQLite 3\.32 or later") as error:
        Recommender()
    assert not isinstance(error.value, Unavailable)
    assert os.listdir() == []


def test_a_statement_that_can_never_succeed_invites_no_retry(service, sql):
    service.put_articles(articles(2))
    server = InProcess(service, service.keys.create("serve"))
    sql("ALTER TABLE batches RENAME COLUMN size TO other")
    assert server.call("POST", RECOMMEND, {"user_id": "u"})[0] == 500


@postgresql_only
def test_a_statement_past_a_limit_of_postgresql_invites_no_retry(url):
    with closing(Database(url, migrate=False)) as database, pytest.raises(RecommenderError, match="refused") as error:  # noqa: SIM117
        with database.read() as session:
            session.run(f"SELECT {', '.join('1' * 2000)}")
    assert not isinstance(error.value, Unavailable)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("news.db", "must be"),
        ("mysql://u:secret@127.0.0.1/db", "must be"),
        ("sqlite:///no/such/folder/x.db", "folder"),
        ("sqlite://u:secret@/x.db", "must be"),
        ("sqlite:///x.db?mode=ro", "'mode'"),
        ("postgresql://u:secret@127.0.0.1:port/db", "must be"),
        ("postgresql://u:my@secret@127.0.0.1:PORT/db", "%40"),
        ("postgresql://u:secret@127.0.0.1:PORT/db?pool_size=5", "'pool_size'"),
        ("postgresql://u:secret@127.0.0.1:PORT/db?connect_timeout=soon", "connect_timeout"),
        ("postgresql://u:secret@127.0.0.1:PORT/db?sslmode=maybe", "sslmode"),
        ("postgresql://u:secret@127.0.0.1:PORT/db?sslmode=allow&sslmode=require", "more than once"),
        ("postgresql://u:secret@/db?host=127.0.0.1&port=PORT,PORT", "one for each host"),
    ],
)
def test_a_bad_url_is_named_without_its_password(address, cause):
    with pytest.raises(InvalidInput, match=f"database_url.*{cause}") as error:
        Recommender(address.replace("PORT", str(free_port())))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://a:1,b:2/name",
        "postgres://u:p,q%40@a,b/name?sslmode=require",
        "postgresql://u@[::1]:1,b,%2Frun%2Fpg:3/name?target_session_attrs=any",
        "postgresql://u:p,q@a:1/name",
    ],
)
def test_a_list_of_hosts_is_read_as_libpq_reads_it(url):
    expected = conninfo_to_dict(url)
    if "," in expected["host"]:
        expected.setdefault("target_session_attrs", "read-write")
    assert {name: str(value) for name, value in urls.parameters(urls.parse(url)).items()} == expected


def test_a_file_that_is_no_database_is_left_alone():
    Path("notes.db").write_text("my notes " * 100)
    with pytest.raises(Unavailable, match="not a database"):
        Recommender("sqlite:///notes.db")
    assert Path("notes.db").read_text() == "my notes " * 100


@sqlite_only
def test_a_pickled_database_opens_once_and_from_any_folder(url, monkeypatch):
    database = Database("sqlite:///test.db")
    assert database.url == url
    monkeypatch.chdir("/")
    copy, again = (pickle.loads(pickle.dumps(database)) for _ in range(2))
    with copy.read() as session:
        assert session.scalar("SELECT version_num FROM alembic_version") == SCHEMA
    assert copy is again
    copy.close()
    database.close()


def test_the_table_metadata_matches_the_migrations(service, sql):
    def kinds(columns):
        return {name: kind.python_type for name, kind in columns}

    found = sa.inspect(sql.engine)
    assert set(found.get_table_names()) == {*tables.metadata.tables, "alembic_version"}
    for name, table in tables.metadata.tables.items():
        migrated = kinds((one["name"], one["type"]) for one in found.get_columns(name))
        assert kinds((one.name, one.type) for one in table.c) == migrated
