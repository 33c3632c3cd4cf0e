import itertools
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from recommender import Conflict, InvalidInput, NotFound, Recommender, Unavailable, backups
from recommender.cli import recommender
from recommender.store.engine.analysts import VIEWS
from tests.faults.rig import InProcess, Readers
from tests.helpers import Sql, articles, free_port, postgresql_only, sqlite_only, traffic

_numbers = itertools.count()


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
        clicks = copy("SELECT user_id, article_id FROM impression_log WHERE clicked = 1")
        assert set(copy("SELECT user_id, article_id FROM read_log")) == set(clicks)
        for view in set(VIEWS) - {"impression_log", "counted_log", "daily_ctr", "read_log"}:
            assert sorted(copy(f"SELECT * FROM {view}")) == sorted(sql(f"SELECT * FROM {view}"))
        assert (restored.ready(), restored.keys.role(key)) == (version, "serve")
        assert restored.predict() == service.predict()

        restored.click(restored.recommend("next").items[0].impression_id)
        clock.advance(minutes=11)
        assert restored.refresh().version > version
        assert copy.one("SELECT impressions FROM model_versions WHERE active = 1") == len(logged) + 1


def test_nothing_is_overwritten_and_no_bad_backup_is_restored(url, empty, service, key, sql):
    with pytest.raises(NotFound, match="no recommender database at"):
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
    commands, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **more: commands.append(command) or real(command, **more))
    backups.backup("kept", cluster.as_role(url, "guarded", "se cr@t/%"))
    backups.restore("kept", f"{cluster.as_role(empty, 'guarded')}?password=se%20cr%40t%2F%25")
    with pytest.raises(Unavailable, match="authentication failed") as error:
        backups.backup("other", cluster.as_role(url, "guarded", "se cr@t wrong"))
    assert {Path(command[0]).name for command in commands} == {"pg_dump", "pg_restore", "psql"}
    assert "cr@t" not in f"{commands} {error.value}"
    assert "cr%40t" not in f"{commands} {error.value}"

    monkeypatch.setenv("PATH", "")
    with pytest.raises(NotFound, match="pg_dump is not on the PATH"):
        backups.backup("other", url)


def test_backup_and_analyst_name_a_missing_database_and_make_none(url):
    absent = url.replace("test.db", "absent.db") if "sqlite" in url else f"{url}absent"
    for address in (url, absent, *([f"{url}?password=p%25ss"] * ("sqlite" not in url))):
        name = address.partition("?")[0].rpartition("/")[2]
        for command in (backups.backup, backups.admit_analyst):
            with pytest.raises(NotFound, match=f"no recommender database at .*{name}") as error:
                command("ada", address)
            assert not re.search("p%(25)?ss", str(error.value))
    assert os.listdir() == []


@sqlite_only
def test_a_restore_that_fails_while_writing_leaves_no_database(url, empty, service):
    backups.backup("kept", url)

    def limit(connection, *_):
        connection.execute("PRAGMA max_page_count = 5")

    sa.event.listen(sa.pool.QueuePool, "checkout", limit)
    try:
        with pytest.raises(Unavailable, match="full"):
            backups.restore("kept", empty)
    finally:
        sa.event.remove(sa.pool.QueuePool, "checkout", limit)
    assert not list(Path().glob("new.db*"))


@pytest.fixture
def owner(sql):
    """A role that is no superuser. Beside it there is one whose name ends in `_neighbour`."""
    name = f"owner{next(_numbers)}"
    sql(f"CREATE ROLE {name} LOGIN; CREATE ROLE {name}_neighbour")
    return name


def hand_over(url, cluster, owner, crowded):
    """Returns the URL for a database's new owner. A crowded one has what administrators and other programs add."""
    with Sql(url) as sql:
        sql(f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO {owner}")
        if crowded:
            sql(f"""CREATE EXTENSION pg_stat_statements; GRANT CREATE ON SCHEMA public TO {owner}_neighbour;
                CREATE SCHEMA "Their Own" AUTHORIZATION {owner}_neighbour;
                CREATE SCHEMA open AUTHORIZATION {owner}_neighbour;
                SET ROLE {owner}_neighbour; SELECT lo_create(0);
                CREATE TABLE "Their Own".secrets (id serial); CREATE TABLE public."Private*" (id serial);
                CREATE TABLE open.alembic_version AS SELECT 'theirs' AS version_num;
                CREATE TABLE public.visits (id serial); INSERT INTO public.visits DEFAULT VALUES;
                GRANT USAGE ON SCHEMA open TO PUBLIC;
                GRANT ALL ON open.alembic_version, public.visits, public.visits_id_seq TO PUBLIC""")
    return cluster.as_role(url, owner)


def small_site(url):
    with Recommender(url) as service:
        service.put_articles(articles(3))
        service.recommend("u", count=2)


def definitions(url):
    """Of the role's own relations, with their columns, defaults and constraints."""
    with Sql(url) as sql:
        return sql("""SELECT relname, relkind, relnatts, (SELECT count(*) FROM pg_attrdef WHERE adrelid = c.oid),
                (SELECT count(*) FROM pg_constraint WHERE conrelid = c.oid)
            FROM pg_class c WHERE pg_get_userbyid(relowner) = current_user AND relname !~ 'pg_toast|visits|slow'
                AND relnamespace = current_schema()::regnamespace ORDER BY 1""")


@postgresql_only
@pytest.mark.parametrize(("in_source", "in_target"), [(True, False), (False, True), (True, True)])
def test_a_plain_owner_backs_up_and_restores_beside_others(url, empty, cluster, owner, in_source, in_target):
    source, target = hand_over(url, cluster, owner, in_source), hand_over(empty, cluster, owner, in_target)
    small_site(source)
    with Sql(source) as sql:
        sql("CREATE TABLE notes AS SELECT 'mine' AS note; CREATE VIEW shown AS SELECT user_id FROM impression_log")
        if in_source:
            sql("CREATE VIEW slow AS SELECT query FROM pg_stat_statements")
    backups.backup("kept", source)
    left_out = " ".join(backups.restore("kept", target))
    assert definitions(target) == definitions(source)
    assert ("pg_stat_statements" in left_out) == (in_source and not in_target)
    with Sql(target) as sql, Recommender(target) as restored:
        restored.recommend("next")
        assert (sql.count("shown"), sql("SELECT note FROM notes")) == (3, [("mine",)])
        if in_target:
            assert (sql.count("visits"), sql.count("open.alembic_version")) == (1, 1)


@postgresql_only
def test_a_plain_owner_restores_a_superusers_dump_of_everything(url, empty, cluster, owner, sql):
    """Earlier releases made their backups so."""
    small_site(source := hand_over(url, cluster, owner, crowded=True))
    subprocess.run(["pg_dump", "--format=custom", "--file=kept", url], check=True)
    printed = run(target := hand_over(empty, cluster, owner, crowded=False), "restore", "kept")
    assert 'Left out, and not needed by the service: permission denied to create extension "pg_stat' in printed
    assert set(definitions(source)) <= set(definitions(target))

    sql("ALTER TABLE outcomes OWNER TO test")
    with pytest.raises(InvalidInput, match="lacks the table outcomes"):
        backups.backup("partial", source)


@postgresql_only
def test_a_site_in_a_schema_of_its_own_is_restored_only_where_it_will_be_found(url, empty, sql):
    path = "?options=-csearch_path%3Dnews"
    sql("CREATE SCHEMA news")
    small_site(url + path)
    backups.backup("kept", url + path)
    with pytest.raises(InvalidInput, match="in the schema news"):
        backups.restore("kept", empty)
    assert backups.restore("kept", empty + path) == []
    assert definitions(empty + path) == definitions(url + path)


@postgresql_only
def test_a_restore_whose_script_is_cut_short_changes_nothing(url, empty, service, monkeypatch):
    backups.backup("kept", url)
    Path("pg_restore").write_text(f"""#!/bin/sh
        case "$1" in --single-transaction) {shutil.which("pg_restore")} "$@" | sed '/^COPY /,$d'; exit 1;; esac
        exec {shutil.which("pg_restore")} "$@"
    """)
    Path("pg_restore").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    with pytest.raises(Unavailable, match="pg_restore ended"):
        backups.restore("kept", empty)
    with pytest.raises(NotFound):
        backups.backup("other", empty)


@postgresql_only
def test_a_list_of_hosts_serves_backs_up_and_restores(url, empty, cluster):
    source, target = (one.replace("@", f"@127.0.0.1:{free_port()},") for one in (url, empty))
    small_site(source)
    backups.backup("kept", source)
    backups.restore("kept", target)
    with Sql(empty) as sql:
        assert sql.count("impression_log") == 2
