"""Connections, transactions and locks, with the differences between SQLite and PostgreSQL."""

import os
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import sqlalchemy as sa
from sqlalchemy import exc

from recommender.errors import Conflict, InvalidInput, NotFound, Unavailable
from recommender.migrations import versions as migrations
from recommender.store import analysts, sqlite
from recommender.store.session import Session, lock_key

if TYPE_CHECKING:
    from recommender.store.postgresql import Link

__all__ = ["SCHEMA", "Database", "Session", "check_schema", "schema_of"]

SCHEMA = max(one.name[:4] for one in pkgutil.iter_modules(migrations.__path__))  # the newest revision
LOCK_SECONDS = 10.0
HURRIED_SECONDS = 1.0  # the wait for a lock just after a write has failed, so that callers do not pile up behind it
ABANDONED_SECONDS = 30  # after which PostgreSQL frees the locks of a host that went quiet within a transaction
MIGRATION_SECONDS = 60.0  # for which an upgrade tries to get its locks
SCRUB_TRIES = 10


class Database:
    """Opening creates or migrates the schema. Any failure of the database itself is raised as `Unavailable`.

    Without `create`, opening raises `NotFound` where no site has been begun, and leaves nothing behind.
    It pickles as its URL, password included, so that a task for another process can carry it.
    """

    def __init__(self, url: str, migrate: bool = True, create: bool = True) -> None:
        self._resources = ExitStack()
        address = _parse(url)
        self.path: Path | None = None  # of a SQLite file
        self._file: sqlite.File | None = None
        self._link: Link | None = None
        self._write_failed_at: float | None = None
        self._failures: tuple[type[Exception], ...] = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
        options: dict[str, Any]
        if address.get_backend_name() == "sqlite":
            if address.database in (None, "", ":memory:"):  # threads must see one database, so it is a file after all
                address = address.set(database=f"{self._resources.enter_context(tempfile.TemporaryDirectory())}/db")
                create = True
            self.path = Path(str(address.database)).resolve()
            if not create and not self.path.exists():
                raise _missing(self.path)
            if not self.path.parent.is_dir():
                raise InvalidInput(f"the folder {self.path.parent} does not exist", "setting database_url")
            address, self._file = address.set(database=str(self.path)), sqlite.File(self.path)
            options = {"timeout": LOCK_SECONDS / 2, "cached_statements": 128}
            self._failures += sqlite.FAILURES
        else:
            from recommender.store import postgresql  # its driver is slow to import

            self._link = postgresql.Link(address)
            self._resources.callback(self._link.close)
            options = self._link.options
            self._failures += postgresql.FAILURES
        self.url = address.set(drivername=address.get_backend_name()).render_as_string(hide_password=False)
        self.engine = sa.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            max_overflow=25,  # more than a server has threads for slow calls, which so cannot starve its writer
            pool_timeout=5,
            pool_use_lifo=bool(self._file),  # SQLite drops a connection's cache whenever another has written
            connect_args=options,
        )
        self._resources.callback(self.engine.dispose)
        if self._link:
            sa.event.listen(self.engine, "do_connect", self._link.connect)
        else:
            sa.event.listen(self.engine, "connect", sqlite.configure)
        try:
            if not create:
                with self.read() as session:
                    if schema_of(session) is None:
                        raise _missing(self.path or address.set(drivername="postgresql", query={}))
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
            if self._link:
                self._link.check()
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
        failed_at = self._write_failed_at
        wait = HURRIED_SECONDS if failed_at and time.monotonic() < failed_at + LOCK_SECONDS else LOCK_SECONDS
        begin = (
            "BEGIN IMMEDIATE"
            if self._file
            else f"BEGIN; SET LOCAL lock_timeout = {int(wait * 1000)};"
            f"SET LOCAL idle_in_transaction_session_timeout = {int(ABANDONED_SECONDS * 1000)}"
        )
        try:
            with self.read() as session, self._file.turn(session, wait) if self._file else nullcontext():
                driver = session.connection.connection.cursor()
                try:
                    driver.execute(begin)
                    yield session
                    driver.execute("COMMIT")
                except BaseException:
                    try:
                        driver.execute("ROLLBACK")
                    except Exception:
                        session.connection.invalidate()
                    raise
        except Unavailable:
            self._write_failed_at = time.monotonic()
            raise
        self._write_failed_at = None

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, which holds pages as they were. A long reader can prevent that."""
        for _ in range(SCRUB_TRIES if self._file else 0):
            assert self._file
            with self.read() as session, self._file.turn(session, LOCK_SECONDS):
                if sqlite.empty_log(session):
                    return
            time.sleep(0.2)

    def check_writable(self) -> None:
        """If the last write failed, try one: a database that is full, locked or read-only still answers reads."""
        if self._write_failed_at:
            with self.write() as session:
                session.add_up("counters", ["name"], ["value"], [("recoveries", 1)])

    @contextmanager
    def exclusive(self, name: str, wait: bool = True) -> Iterator[None]:
        """A lock across all processes and hosts, which ends with its holder. Raises `Conflict` unless it may wait."""
        busy = Conflict(f"another {name} is running")
        if self._file:
            lock = self._file.lock(name)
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

    def _migrate(self) -> None:
        with self.read() as session:
            check_schema(found := schema_of(session))
            if self._file and session.scalar("PRAGMA journal_mode") != "wal":
                with self._file.turn(session, LOCK_SECONDS):
                    session.run("PRAGMA journal_mode = WAL")
        deadline = time.monotonic() + MIGRATION_SECONDS
        while found != SCHEMA and not self._upgrade():
            if time.monotonic() > deadline:
                raise Unavailable(
                    "a long query or a backup holds up the database's upgrade; try again when it has ended"
                )
            time.sleep(1)

    def _upgrade(self) -> bool:
        """False if a table was in use. Waiting for it would make all that serves queue behind the upgrade."""
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "recommender.migrations:")
        with self.write() as session:
            try:
                if not session.connection.in_transaction():
                    session.connection.begin()  # or Alembic would commit for itself
                if session.postgresql:
                    session.run("SET LOCAL lock_timeout = 0")
                    session.lock("migration")
                    session.run("SET LOCAL lock_timeout = 100")
                settings.attributes["connection"] = session.connection
                with analysts.kept(session):
                    command.upgrade(settings, "head")
            except util.CommandError:
                raise _newer() from None
            except exc.ProgrammingError as error:
                raise _unavailable(error) from None
            except exc.OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != "55P03":  # lock_not_available; the commit then rolls back
                    raise
                return False
        return True


def schema_of(session: Session) -> str | None:
    """The last migration that it has had, if any."""
    if not sa.inspect(session.connection).has_table("alembic_version"):
        return None
    try:
        return session.scalar("SELECT version_num FROM alembic_version")
    except exc.ProgrammingError as error:  # not allowed, as for an analyst
        raise _unavailable(error) from None


def check_schema(schema: str | None) -> None:
    if schema is not None and not (schema.isdigit() and len(schema) == len(SCHEMA) and schema <= SCHEMA):
        raise _newer()


def _missing(place: Path | sa.URL) -> NotFound:
    return NotFound(
        f"there is no recommender database at {place}; check RECOMMENDER_DATABASE_URL or the working folder"
    )


def _newer() -> Conflict:
    return Conflict("the database was written by a newer release, or by another program")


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


def _unavailable(error: Exception) -> Unavailable:
    # Only the first line: later ones can quote a row, and with it a user id.
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return Unavailable(f"the database cannot be used: {cause}")
