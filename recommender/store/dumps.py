"""A whole database as one file: SQLite's own format, or pg_dump's."""

import os
import re
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import exc

from recommender.errors import Conflict, InvalidInput, NotFound, Unavailable
from recommender.store.database import Database, check_schema, schema_of

_SIGNATURES = {"SQLite": b"SQLite format 3\0", "PostgreSQL": b"PGDMP"}


def dump(database: Database, path: Path) -> None:
    """Write one moment of the database to an empty file, while others go on using it."""
    missing = NotFound("there is no recommender database at database_url, and so nothing to back up")
    if database.path and not database.path.exists():  # connecting would make one
        raise missing
    with database.read() as session:
        if schema_of(session) is None:
            raise missing
        if database.path:  # unlike the backup API, it leaves out free pages, where erased rows may linger
            try:
                session.run("VACUUM INTO :path", path=str(path))
            except exc.OperationalError as error:  # more likely the backup's disk than the database's
                raise Unavailable(f"the backup could not be written: {error.orig}") from None
            return
    _connected("pg_dump", database, "--format=custom", f"--file={path}")


def verify(database: Database, path: Path) -> str:
    """Read a backup of this kind of database to its end. Returns its schema's revision."""
    kind = "SQLite" if database.path else "PostgreSQL"
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[kind]):
            raise InvalidInput(f"the file is not a backup of a {kind} database")
    try:
        if database.path:
            with _opened(path) as copy:
                if copy.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                    raise Unavailable("it fails SQLite's integrity check")
                found = [str(row[0]) for row in copy.execute("SELECT version_num FROM alembic_version")]
        else:
            _program("pg_restore", f"--file={os.devnull}", str(path))
            rows = _program("pg_restore", "--data-only", "--table=alembic_version", "--file=-", str(path))
            found = re.findall(r"FROM stdin;\n(.+)\n\\\.", rows)
    except (sqlite3.DatabaseError, Unavailable) as error:
        raise InvalidInput(f"the backup is damaged, or is not ours: {error}") from None
    if len(found) != 1:
        raise InvalidInput("the file is not a backup of a recommender database")
    return found[0]


def load(database: Database, path: Path) -> None:
    """Fill an empty database from a backup, whole or not at all."""
    if not database.path or database.path.exists():
        _check_empty(database)  # before the long read of the backup, and again after it
    check_schema(verify(database, path))
    _check_empty(database)
    if database.path:
        with database.read() as session, _opened(path) as copy:
            copy.backup(session.connection.connection.driver_connection)  # type: ignore[arg-type]
        return
    _connected("pg_restore", database, "--single-transaction", "--no-owner", "--no-privileges", str(path))
    with database.read() as session:
        session.run("ANALYZE")  # a dump has no statistics, without which the first refit is planned for empty tables


def _check_empty(database: Database) -> None:
    with database.read() as session:
        found = sa.inspect(session.connection)
        if found.get_table_names() or found.get_view_names():
            raise Conflict("the database is not empty; set database_url to a new one, which no command has opened yet")


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        yield connection


def _connected(program: str, database: Database, *arguments: str) -> None:
    """Any user of the host can read a command line, so the password goes in the environment."""
    from psycopg.conninfo import make_conninfo

    _, parameters = database.engine.dialect.create_connect_args(database.engine.url)
    parameters.pop("context", None)
    if "sslpassword" in parameters:
        raise InvalidInput(f"{program} can be given sslpassword only in a service file", "setting database_url")
    secret = {"PGPASSWORD": str(parameters.pop("password"))} if "password" in parameters else {}
    _program(program, "--no-password", f"--dbname={make_conninfo(**parameters)}", *arguments, **secret)


def _program(name: str, *arguments: str, **variables: str) -> str:
    if not (program := shutil.which(name)):
        raise NotFound(f"{name} is not on the PATH; install PostgreSQL's client, no older than the server")
    done = subprocess.run(
        [program, *arguments], env=os.environ | variables, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        # Only the first line: later ones can quote a row, and with it a user id.
        raise Unavailable(done.stderr.partition("\n")[0] or f"{name} ended with the status {done.returncode}")
    return done.stdout
