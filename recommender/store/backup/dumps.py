"""Writes, checks and loads a whole database as one file, in SQLite's own format or in pg_dump's."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import exc

from recommender.errors import Conflict, InvalidInput, Unavailable
from recommender.store.backup import pg_dumps
from recommender.store.engine.database import Database, check_schema

_SIGNATURES = {"SQLite": b"SQLite format 3\0", "PostgreSQL": b"PGDMP"}


def dump(database: Database, path: Path) -> None:
    """Write one moment of the database to an empty file, while others go on using it."""
    if not database.path:
        pg_dumps.dump(database, path)
        return
    with database.read() as session:
        try:
            # Unlike the backup API, it leaves out free pages, where erased rows may linger.
            session.run("VACUUM INTO :path", path=str(path))
        except exc.OperationalError as error:  # more likely the backup's disk than the database's
            raise Unavailable(f"the backup could not be written: {error.orig}") from None


def verify(database: Database, path: Path) -> str:
    """Read a backup of this kind of database to its end. Returns its schema's revision."""
    kind = "SQLite" if database.path else "PostgreSQL"
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[kind]):
            raise InvalidInput(f"the file is not a backup of a {kind} database")
    if not database.path:
        return pg_dumps.verify(database, path)
    try:
        with _opened(path) as copy:
            if copy.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("it fails SQLite's integrity check")
            revisions = [str(row[0]) for row in copy.execute("SELECT version_num FROM alembic_version")]
    except sqlite3.DatabaseError as error:
        raise InvalidInput(f"the backup is damaged, or is not ours: {error}") from None
    if len(revisions) != 1:
        raise InvalidInput("the file is not a backup of a recommender database")
    return revisions[0]


def load(database: Database, path: Path) -> list[str]:
    """Fill an empty database from a backup, whole or not at all. Returns what `pg_dumps.load` left out, if anything."""
    is_new = database.path and not database.path.exists()  # and is made only once the backup is known to be good
    if not is_new:
        _check_empty(database)  # before the long read of the backup, and again after it
    check_schema(verify(database, path))
    _check_empty(database)
    if not database.path:
        return pg_dumps.load(database, path)
    try:
        with database.read() as session, _opened(path) as copy:
            copy.backup(session.connection.connection.driver_connection)  # type: ignore[arg-type]
    finally:
        if is_new and not database.path.stat().st_size:
            database.path.unlink()
    return []


def _check_empty(database: Database) -> None:
    with database.read() as session:
        if pg_dumps.has_tables(session) if session.postgresql else session.scalar("SELECT 1 FROM sqlite_master"):
            raise Conflict("the database is not empty; set database_url to a new one, which no command has opened yet")


def _opened(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))
