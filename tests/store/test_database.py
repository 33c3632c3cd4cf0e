import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

from recommender import Conflict, InvalidInput, Recommender, Unavailable
from recommender.store.database import SCHEMA, Database
from tests.helpers import ROOT, sqlite_only


def test_the_schema_constant_is_the_newest_migration():
    assert ScriptDirectory(ROOT / "migrations").get_current_head() == SCHEMA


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
    database.close()


@pytest.mark.parametrize(
    "address",
    ["news.db", "mysql://u:secret@host/db", "sqlite:///no/such/folder/x.db", "postgresql://u:secret@h:port/db"],
)
def test_a_bad_url_is_named_without_its_password(address):
    with pytest.raises(InvalidInput, match="database_url") as error:
        Recommender(address)
    assert "secret" not in str(error.value)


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
