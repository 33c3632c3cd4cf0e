"""Connections, transactions and locks, with the differences between SQLite and PostgreSQL."""

import os
import re
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa
from sqlalchemy import exc

from recommender.errors import Conflict, InvalidInput, Unavailable
from recommender.store.session import Session, lock_key

__all__ = ["SCHEMA", "Database", "Session"]

SCHEMA = "0006"  # the newest migration
LOCK_SECONDS = 10


class Database:
    """Opening creates or migrates the schema. Any failure of the database itself is raised as `Unavailable`.

    It pickles as its URL, password included, so that a task for another process can carry it.
    """

    def __init__(self, url: str, migrate: bool = True) -> None:
        self._resources = ExitStack()
        address = _parse(url)
        self._path: Path | None = None
        self._failures: tuple[type[Exception], ...] = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
        options: dict[str, Any]
        if address.get_backend_name() == "sqlite":
            if address.database in (None, "", ":memory:"):  # threads must see one database, so it is a file after all
                address = address.set(database=f"{self._resources.enter_context(tempfile.TemporaryDirectory())}/db")
            self._path = Path(str(address.database)).resolve()
            if not self._path.parent.is_dir():
                raise InvalidInput(f"the folder {self._path.parent} does not exist", "setting database_url")
            address = address.set(database=str(self._path))
            # SQLite before 3.51.3 can corrupt a file that two connections commit to and checkpoint at once.
            self._commit_lock, self._turn = (
                filelock.FileLock(f"{self._path}-lock", thread_local=False),
                threading.Lock(),
            )
            options = {"timeout": LOCK_SECONDS / 2, "cached_statements": 128}
            self._failures += (sqlite3.OperationalError, filelock.Timeout)
        else:
            import psycopg

            options = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
            options = {name: value for name, value in options.items() if name not in address.query}
            self._failures += (psycopg.OperationalError, psycopg.InterfaceError)
        self.url = address.set(drivername=address.get_backend_name()).render_as_string(hide_password=False)
        self.engine = sa.create_engine(
            address, isolation_level="AUTOCOMMIT", hide_parameters=True, pool_timeout=5, connect_args=options
        )
        self._resources.callback(self.engine.dispose)
        if self._path:
            sa.event.listen(self.engine, "connect", _configure_sqlite)
        try:
            if migrate:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def __reduce__(self) -> tuple[Callable[[str], "Database"], tuple[str]]:
        return _reopen, (self.url,)

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Each statement sees the latest commit, and nothing stays open to hold up a checkpoint or a vacuum."""
        try:
            with self.engine.connect() as connection:
                yield Session(connection)
        except self._failures as error:
            raise _unavailable(error) from None
        except exc.DatabaseError as error:
            if type(error) in (exc.DatabaseError, exc.InternalError):  # a damaged file; a read-only standby
                raise _unavailable(error) from None
            raise

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that is on disk when the block ends."""
        with self.read() as session, self._writing():
            driver = session.connection.connection.cursor()
            try:
                driver.execute("BEGIN" if session.postgresql else "BEGIN IMMEDIATE")
                yield session
                driver.execute("COMMIT")
            except BaseException:
                try:
                    driver.execute("ROLLBACK")
                except Exception:
                    session.connection.invalidate()
                raise

    @contextmanager
    def exclusive(self, name: str, wait: bool = True) -> Iterator[None]:
        """A lock across all processes and hosts, which ends with its holder. Raises `Conflict` unless it may wait."""
        busy = Conflict(f"another {name} is running")
        if self._path:
            lock = filelock.FileLock(f"{self._path}-{re.sub('[^a-z0-9]+', '-', name)}-lock")
            try:
                lock.acquire(blocking=wait)
            except filelock.Timeout:
                raise busy from None
            try:
                yield
            finally:
                lock.release()
            return
        with self.read() as session:
            try:
                session.run("SET tcp_keepalives_idle = 20")  # so that the server notices a host that has vanished
                session.run("SET tcp_keepalives_interval = 5")
                if (
                    session.scalar(f"SELECT pg_{'' if wait else 'try_'}advisory_lock(:key)", key=lock_key(name))
                    is False
                ):
                    raise busy
                yield
            finally:
                with suppress(exc.SQLAlchemyError):
                    session.run("SELECT pg_advisory_unlock_all()")
                session.connection.invalidate()

    def _writing(self) -> AbstractContextManager[Any]:
        stack = ExitStack()
        if self._path:
            if not self._turn.acquire(timeout=LOCK_SECONDS):
                raise filelock.Timeout(self._commit_lock.lock_file)
            with stack:
                stack.callback(self._turn.release)
                self._commit_lock.acquire(LOCK_SECONDS, poll_interval=0.0005)
                stack.callback(self._commit_lock.release)
                return stack.pop_all()
        return stack

    def _migrate(self) -> None:
        with self.read() as session:
            if self._path and session.scalar("PRAGMA journal_mode") != "wal":
                with self._writing():
                    session.run("PRAGMA journal_mode = WAL")
            if sa.inspect(session.connection).has_table("alembic_version") and (
                session.scalar("SELECT version_num FROM alembic_version") == SCHEMA
            ):
                return
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "recommender.migrations:")
        try:
            with self.write() as session:
                session.connection.begin()  # or Alembic would commit for itself
                session.lock("migration")
                settings.attributes["connection"] = session.connection
                command.upgrade(settings, "head")
        except util.CommandError:
            raise Conflict("the database was written by a newer release, or by another program") from None
        except exc.ProgrammingError as error:
            raise _unavailable(error) from None


def _reopen(url: str) -> Database:
    return _opened(url, os.getpid())  # a forked child must not share its parent's connections


@cache
def _opened(url: str, _process: int) -> Database:
    return Database(url, migrate=False)


def _parse(url: str) -> sa.URL:
    with suppress(exc.ArgumentError, ValueError):
        address = sa.make_url(url)
        if address.get_backend_name() in ("postgres", "postgresql"):
            return address.set(drivername="postgresql+psycopg")
        if address.get_backend_name() == "sqlite" and not address.host:
            return address.set(drivername="sqlite")
    raise InvalidInput("must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME", "setting database_url")


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA cache_size = -16000")
    connection.execute("PRAGMA journal_size_limit = 67108864")


def _unavailable(error: Exception) -> Unavailable:
    # Only the first line: later ones can quote a row, and with it a user id.
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return Unavailable(f"the database cannot be used: {cause}")
