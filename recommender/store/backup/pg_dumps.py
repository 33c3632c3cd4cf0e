"""Backs up and restores a PostgreSQL database, which the service may share with extensions and with other roles.

A backup holds all that its maker may read. A restore must bring back the service's own objects, and brings back as
many of the others as its role may create. It skips what the target has already. The queries read PostgreSQL's
catalogues, so they are raw SQL.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from recommender.errors import Conflict, InvalidInput, Unavailable
from recommender.store.backup import pg_programs
from recommender.store.engine import locks
from recommender.store.engine.database import Database, Session, check_schema, run_migrations

_RELATIONS = """pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND n.nspname !~ '^(pg_|information_schema$)'"""
_EXCLUSIONS = f"""
    SELECT format('--exclude-schema=%I', nspname) FROM pg_namespace WHERE NOT has_schema_privilege(oid, 'USAGE')
    UNION ALL SELECT format('--exclude-table=%I.%I', n.nspname, c.relname) FROM {_RELATIONS}
        AND has_schema_privilege(n.oid, 'USAGE')
        AND (NOT has_table_privilege(c.oid, 'SELECT') OR row_security_active(c.oid))
    UNION ALL SELECT '--no-blobs'
        WHERE EXISTS (SELECT FROM pg_largeobject_metadata WHERE NOT pg_has_role(lomowner, 'USAGE'))
"""
# The kinds of entry that make up a table or a view. Each is listed as `KIND schema name ... owner`.
_PARTS = "TABLE|TABLE DATA|VIEW|INDEX|CONSTRAINT|DEFAULT|SEQUENCE|SEQUENCE OWNED BY|SEQUENCE SET"
_PORTABLE = ("--no-owner", "--no-privileges", "--no-tablespaces")


class _Contents(NamedTuple):
    entries: list[str]  # the lines of `pg_restore --list`
    schema: str  # in which the service's tables are
    revision: str


def dump(database: Database, path: Path) -> None:
    """Write all that the role may read to a file, in pg_dump's custom format."""
    pg_programs.check_direct(database)
    with database.read() as session:
        excluded = session.run(_EXCLUSIONS).scalars().all()
    pg_programs.run("pg_dump", "--format=custom", f"--file={path}", *excluded, database=database)


def verify(database: Database, path: Path) -> str:
    """Read a backup to its end, and check that it has each of the service's tables. Returns its schema's revision."""
    _read(path, f"--file={os.devnull}")
    entries, schema, revision = _contents(database, path)
    with suppress(Conflict):  # only a newer release knows the tables of its schema
        check_schema(revision)
        tables = {name for name, kind in _objects(revision).items() if kind == "table"}
        if missing := tables - _tables(entries).get(schema, set()):
            raise InvalidInput(f"the backup lacks the table {min(missing)}; the role that makes it must read them all")
    return revision


def load(database: Database, path: Path) -> list[str]:
    """Restore a verified backup. Returns a line for each object, never one of the service's, that was left out."""
    pg_programs.check_direct(database)
    entries, schema, revision = _contents(database, path)
    _check_reachable(database, schema)
    with database.read() as session:
        present = set(_present(session, entries, schema))
        sql = f"SELECT min(c.relname) FROM {_RELATIONS} AND n.nspname = :schema AND c.relname IN :names"
        if clash := session.scalar(sql, schema=schema, names=list(_objects(revision))):
            raise Conflict(f"the database is not empty; it has a {schema}.{clash} already")
    taken = re.findall(r" TABLE DATA (\S+) (\S+) ", "\n".join(sorted(present)))
    left_out = [f"the table {place}.{name}, because the database has tables of its own there" for place, name in taken]
    entries = [entry for entry in entries if entry not in present]
    needed = _needed(entries, schema, revision)
    try:
        with _listing(entries) as chosen:
            pg_programs.restore_in_one_transaction(database, *_PORTABLE, chosen, str(path))
    except Unavailable:
        if not (others := [entry for entry in entries if entry not in needed]):
            raise
        with _listing(needed) as chosen:
            pg_programs.restore_in_one_transaction(database, *_PORTABLE, chosen, str(path))
        left_out += _restore_what_can_be(database, path, others)
    with database.write() as session:
        session.run(locks.NO_TIMEOUTS)
        session.run("ANALYZE")  # a dump has no statistics, without which the first refit is planned for empty tables
    return left_out


def has_tables(session: Session) -> bool:
    """Tell whether the current schema holds a site, or any table or view of the role's own but an extension's."""
    sql = f"""SELECT 1 FROM {_RELATIONS} AND n.nspname = current_schema()
        AND (pg_get_userbyid(c.relowner) = current_user OR c.relname = 'alembic_version')
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')"""
    return bool(session.scalar(sql))


def _contents(database: Database, path: Path) -> _Contents:
    """List a backup's entries, and find the schema and the revision of the site in it."""
    entries = [line for line in _read(path, "--list").splitlines() if line[:1].isdigit()]
    # Other programs have an `alembic_version` too, and one database can hold several sites.
    sites = [schema for schema, tables in _tables(entries).items() if {"alembic_version", "eligible_sets"} <= tables]
    if len(sites) > 1:
        with database.read() as session:
            sites = [schema for schema in session.scalar("SELECT current_schemas(false)") if schema in sites][:1]
        if not sites:
            raise InvalidInput("the backup holds several sites; put the schema of one on the role's search_path")
    for schema in sites:
        rows = _read(path, "--data-only", f"--schema={schema}", "--table=alembic_version", "--file=-")
        if found := re.search(r"FROM stdin;\n(.+)\n\\\.", rows):
            return _Contents(entries, schema, found[1])
    raise InvalidInput("the file is not a backup of a recommender database")


def _tables(entries: Sequence[str]) -> dict[str, set[str]]:
    """Return the tables that have their rows in the backup, for each schema with an `alembic_version`."""
    listed = "\n".join(entries)
    schemas = re.findall(r" TABLE DATA (.+) alembic_version ", listed)
    return {one: set(re.findall(rf" TABLE DATA {re.escape(one)} (\w+) ", listed)) for one in schemas}


@cache
def _objects(revision: str) -> dict[str, str]:
    """Return the kind of each table, view and index of a revision, by running the migrations in memory."""
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
        run_migrations(connection, revision)
        sql = "SELECT name, type FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
        return dict(connection.exec_driver_sql(sql).all())


def _needed(entries: Sequence[str], schema: str, revision: str) -> list[str]:
    """Return the entries that make the service's own schema, tables, views and indexes."""
    names, place = "|".join(_objects(revision)), re.escape(schema)
    pattern = re.compile(rf"[\d; ]+(SCHEMA - {place}|({_PARTS}) {place} ({names})(_id_seq)?) ")
    return [entry for entry in entries if pattern.match(entry)]


def _present(session: Session, entries: Sequence[str], schema: str) -> list[str]:
    """Return the entries for what the target has already, and for all else in its other schemas that are in use."""
    sql = f"""SELECT '(SCHEMA -|COMMENT - SCHEMA) ', nspname FROM pg_namespace
        UNION SELECT '(EXTENSION -|COMMENT - EXTENSION) ', extname FROM pg_extension
        UNION SELECT '[A-Z ]+ ', n.nspname FROM {_RELATIONS} AND n.nspname <> :schema
        UNION SELECT '[A-Z ]+ ', n.nspname || ' ' || c.relname FROM {_RELATIONS} AND n.nspname = :schema"""
    there = "|".join(kind + re.escape(name) for kind, name in session.run(sql, schema=schema))
    return [entry for entry in entries if re.match(rf"[\d; ]+({there}) ", entry)]


def _check_reachable(database: Database, schema: str) -> None:
    """Refuse a target in which the service would not find the restored tables, and would begin an empty site."""
    with database.read() as session:
        search_path, role = session.run("SELECT current_setting('search_path'), current_user").one()
    searched = [
        one[1:-1].replace('""', '"') if one.startswith('"') else one.lower()
        for one in re.findall(r'"(?:[^"]|"")*"|[^\s,]+', search_path)
    ]
    if schema not in [role if one == "$user" else one for one in searched]:
        raise InvalidInput(f"the backup's tables are in the schema {schema}; put that on the role's search_path first")


def _restore_what_can_be(database: Database, path: Path, entries: Sequence[str]) -> list[str]:
    """Restore entries without stopping at errors, and return the cause of each failure."""
    with _listing(entries) as chosen:
        options = (*_PORTABLE, "--no-data-for-failed-tables", chosen, str(path))
        errors = pg_programs.attempt("pg_restore", *options, database=database).stderr
    causes = re.findall(r"^pg_restore: error: (?:could not execute query: ERROR: +)?(.*)", errors, re.MULTILINE)
    return [cause for cause in dict.fromkeys(causes) if "transaction_timeout" not in cause]


@contextmanager
def _listing(entries: Sequence[str]) -> Iterator[str]:
    """Give the option with which pg_restore takes only these entries."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write("".join(f"{entry}\n" for entry in entries))
        file.flush()
        yield f"--use-list={file.name}"


def _read(path: Path, *options: str) -> str:
    try:
        return pg_programs.run("pg_restore", *options, str(path))
    except Unavailable as error:
        raise InvalidInput(f"the backup is damaged, or is not ours: {error}") from None
