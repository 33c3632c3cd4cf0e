import os
import stat
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from recommender import Conflict, InvalidInput, NotFound, Recommender, Unavailable, backups
from recommender.cli import recommender
from recommender.store.analysts import VIEWS
from tests.faults.rig import InProcess, Readers
from tests.helpers import Sql, postgresql_only, sqlite_only, traffic


@pytest.fixture
def empty(url, request, tmp_path):
    """Another database of the same kind."""
    return f"sqlite:///{tmp_path}/new.db" if "sqlite" in url else request.getfixturevalue("cluster").new_database()


def run(url, *arguments):
    variables = {"RECOMMENDER_DATABASE_URL": url}
    return CliRunner().invoke(recommender, arguments, env=variables, catch_exceptions=False).output


def test_a_live_database_is_backed_up_at_one_moment_and_restored_whole(url, empty, service, key, clock, sql):
    traffic(service, clock, lambda *_: 0.3, requests=200)
    version = service.refit().version
    with Readers(InProcess(service, key)) as readers:
        readers.go_on()
        shown, clicked = set(readers.shown), set(readers.clicked)
        assert "verified" in run(url, "backup", "night?'s 100%")
        readers.go_on()
    assert stat.S_IMODE(Path("night?'s 100%").stat().st_mode) == 0o600
    assert not list(Path().glob(".backup*"))

    run(empty, "restore", "night?'s 100%")
    with Recommender(empty, clock=clock) as restored, Sql(empty) as copy:
        logged = dict(copy("SELECT impression_id, clicked FROM impression_log"))
        assert shown <= logged.keys() < {row[0] for row in sql("SELECT impression_id FROM impression_log")}
        assert all(logged[name] for name in clicked)
        assert copy.one("SELECT sum(size) FROM batches") == len(logged) == 200 + 2 * copy.count("replies")
        assert copy.count("outcomes") == sum(logged.values())
        for view in set(VIEWS) - {"impression_log", "daily_ctr"}:
            assert sorted(copy(f"SELECT * FROM {view}")) == sorted(sql(f"SELECT * FROM {view}"))
        assert (restored.ready(), restored.keys.role(key)) == (version, "serve")
        assert restored.predict() == service.predict()

        restored.click(restored.recommend("next").items[0].impression_id)
        clock.advance(minutes=11)
        assert restored.refresh().version > version
        assert copy.one("SELECT impressions FROM model_versions WHERE active = 1") == len(logged) + 1


def test_nothing_is_overwritten_and_no_bad_backup_is_restored(url, empty, service, key, sql):
    with pytest.raises(NotFound, match="nothing to back up"):
        backups.backup("none", empty)
    (file := Path("kept")).write_text("last night's")
    with pytest.raises(Conflict, match="exists"):
        backups.backup(file, url)
    with pytest.raises(InvalidInput, match="not a backup"):
        backups.restore(file, empty)
    assert file.read_text() == "last night's"
    for target in (".", "no/folder", *(["test.db", "test.db-wal"] if "sqlite" in url else [])):
        with pytest.raises(InvalidInput):
            backups.backup(target, url, replace=True)

    size = backups.backup(file, url, replace=True)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(Conflict, match="not empty"):
        backups.restore(file, url)
    os.truncate(file, size - 5000)
    with pytest.raises(InvalidInput, match="damaged"):
        backups.restore(file, empty)

    sql("UPDATE alembic_version SET version_num = '9999'")
    backups.backup(file, url, replace=True)
    with pytest.raises(Conflict, match="newer"):
        backups.restore(file, empty)
    assert not {"none", "new.db"} & set(os.listdir())
    with Recommender(empty) as untouched:
        assert untouched.keys.every() == []


@sqlite_only
def test_a_damaged_database_does_not_replace_a_good_backup(url, service, key):
    backups.backup("kept", url)
    good = Path("kept").read_bytes()
    service.close()
    with open("test.db", "r+b") as file:
        file.seek(4096 * 3)
        file.write(b"\xff" * 4096 * 4)
    with pytest.raises((Unavailable, InvalidInput)):
        backups.backup("kept", url, replace=True)
    assert Path("kept").read_bytes() == good


@postgresql_only
def test_the_password_is_on_no_command_line_and_in_no_message(url, empty, service, cluster, sql, monkeypatch):
    sql("CREATE ROLE guarded LOGIN SUPERUSER PASSWORD 'se cr@t/%'")
    commands, real = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda command, **more: commands.append(command) or real(command, **more))
    backups.backup("kept", cluster.as_role(url, "guarded", "se cr@t/%"))
    backups.restore("kept", f"{cluster.as_role(empty, 'guarded')}?password=se%20cr%40t%2F%25")
    with pytest.raises(Unavailable, match="authentication failed") as error:
        backups.backup("other", cluster.as_role(url, "guarded", "se cr@t wrong"))
    assert {Path(command[0]).name for command in commands} == {"pg_dump", "pg_restore"}
    assert "cr@t" not in f"{commands} {error.value}"
    assert "cr%40t" not in f"{commands} {error.value}"

    monkeypatch.setenv("PATH", "")
    with pytest.raises(NotFound, match="pg_dump is not on the PATH"):
        backups.backup("other", url)
