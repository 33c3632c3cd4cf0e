"""Opens a site's database, and hides how SQLite and PostgreSQL differ in transactions and locks."""

import os
import pkgutil
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import exc

from recommender.errors import Conflict, InvalidInput, NotFound, RecommenderError, Unavailable
from recommender.migrations import versions as migrations
from recommender.store.engine import analysts, locks, sqlite, urls
from recommender.store.engine.session import Session

if TYPE_CHECKING:
    from recommender.store.engine.postgresql import Link

__all__ = ["SCHEMA", "Database", "Session", "check_schema", "schema_of"]

SCHEMA = max(one.name[:4] for one in pkgutil.iter_modules(migrations.__path__))  # the newest revision
LOCK_SECONDS = 10.0
HURRIED_SECONDS = 1.0  # the wait for a lock just after a write has failed, so that callers do not pile up behind it
ABANDONED_SECONDS = 30  # after which PostgreSQL frees the locks of a host that went quiet within a transaction
MIGRATION_SECONDS = 60.0  # for which an upgrade tries to get its locks
SCRUB_TRIES = 10
VACUUM_BYTES = 64 * 2**20  # a SQLite file up to this size is rebuilt so quickly that writers can wait for it


class Database:
    """Gives transactions and locks on a site's database. Opening it creates or migrates the schema.

    A failure of the database itself is raised as `Unavailable`, and a statement that no retry can help as a plain
    `RecommenderError`. Without `create`, opening raises `NotFound` where no site has been begun, and leaves nothing
    behind. It pickles as its URL, password included, so that a task for another process can carry it.
    """

    def __init__(self, url: str, migrate: bool = True, create: bool = True) -> None:
        self._resources = ExitStack()
        address = urls.parse(url)
        self.path: Path | None = None  # of a SQLite file
        self._file: sqlite.File | None = None
        self._link: Link | None = None
        self._locks = locks.Locks()
        self._write_failed_at: float | None = None
        self._failures: tuple[type[Exception], ...] = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
        options: dict[str, Any]
        if address.get_backend_name() == "sqlite":
            sqlite.check_version()
            if address.database in (None, "", ":memory:"):  # threads must see one database, so it is a file after all
                address = address.set(database=f"{self._resources.enter_context(tempfile.TemporaryDirectory())}/db")
                create = True
            self.path = Path(str(address.database)).resolve()
            if not create and not self.path.exists():
                raise _missing(self.path)
            if not self.path.parent.is_dir():
                raise InvalidInput(f"the folder {self.path.parent} does not exist", urls.FIELD)
            address, self._file = address.set(database=str(self.path)), sqlite.File(self.path)
            options = {"timeout": LOCK_SECONDS / 2, "cached_statements": 128}
            self._failures += sqlite.FAILURES
        else:
            from recommender.store.engine import postgresql  # its driver is slow to import

            self._link = postgresql.Link(address)
            self._resources.callback(self._link.close)
            options = self._link.options
            self._failures += postgresql.FAILURES
        self.url = address.set(drivername=address.get_backend_name()).render_as_string(hide_password=False)
        self.engine = sa.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            max_overflow=25,  # more than a server's threads for slow calls, so that they cannot starve its writer
            pool_timeout=5,
            pool_use_lifo=bool(self._file),  # SQLite drops a connection's cache whenever another has written
            connect_args=options,
        )
        self._resources.callback(self.engine.dispose)
        if self._link:
            sa.event.listen(self.engine, "do_connect", self._link.connect)
            sa.event.listen(self.engine, "checkout", postgresql.replace_if_closed)
        else:
            sa.event.listen(self.engine, "connect", sqlite.configure)
        try:
            if not create and not self._has_site():
                raise _missing(self.path or urls.describe(address))
            if migrate:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def __reduce__(self) -> tuple[Callable[[str], "Database"], tuple[str]]:
        return _reopen, (self.url,)

    def close(self) -> None:
        """Close the connections, and delete the database if it was a temporary one."""
        self._resources.close()

    @contextmanager
    def read(self, held: Session | None = None) -> Iterator[Session]:
        """Give a session whose every statement sees the latest commit, and which holds up no checkpoint or vacuum.

        If the caller has `held` one since just before, that is given again, which is quicker than the pool.
        """
        try:
            if self._link:
                self._link.check()
                self._locks.stop_if_lost()
            with nullcontext(held.connection) if held else self.engine.connect() as connection:
                yield Session(connection)
        except self._failures as error:
            raise _failure(error) from None
        except exc.DatabaseError as error:
            if type(error) in (exc.DatabaseError, exc.InternalError):  # a damaged file; a read-only standby
                raise _failure(error) from None
            raise

    @contextmanager
    def write(self, held: Session | None = None) -> Iterator[Session]:
        """Give a transaction that is on disk when the block ends. It is refused to a holder that has lost its lock."""
        failed_at = self._write_failed_at
        wait = HURRIED_SECONDS if failed_at and time.monotonic() < failed_at + LOCK_SECONDS else LOCK_SECONDS
        begin = "BEGIN IMMEDIATE" if self._file else f"BEGIN; SET LOCAL lock_timeout = {wait * 1000:.0f}; {_idling()}"
        try:
            with self.read(held) as session, self._file.turn(session, wait) if self._file else nullcontext():
                driver = session.connection.connection.cursor()
                try:
                    driver.execute(begin)
                    self._locks.confirm(session)
                    yield session
                    driver.execute("COMMIT")
                except BaseException:
                    session.roll_back()
                    raise
        except Unavailable:
            self._write_failed_at = time.monotonic()
            raise
        self._write_failed_at = None

    def scrub(self) -> None:
        """Remove old copies of rows from SQLite's write-ahead log and, in a small file, from its pages' unused space.

        A long reader can keep the log from being emptied.
        """
        if not self._file:
            return
        if self._file.path.stat().st_size <= VACUUM_BYTES:
            with self.read() as session, self._file.turn(session, LOCK_SECONDS):
                session.run("VACUUM")
        for _ in range(SCRUB_TRIES):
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
        """Hold a lock across all processes and hosts, which ends with its holder.

        If another has it, wait, or without `wait` raise `Conflict`.
        """
        with ExitStack() as held:
            if self._file:
                held.enter_context(self._file.lock(name, wait))
            else:
                held.enter_context(self._locks.hold(held.enter_context(self.read()), name, wait))
            yield

    def _has_site(self) -> bool:
        try:
            with self.read() as session:
                return schema_of(session) is not None
        except Unavailable as error:
            if re.search('database ".*" does not exist|no such database', str(error)):  # libpq gives no code for it
                return False
            raise

    def _migrate(self) -> None:
        """Bring the schema up to date, trying again for a while if its tables are in use."""
        with self.read() as session:
            check_schema(schema := schema_of(session))
            if self._file and session.scalar("PRAGMA journal_mode") != "wal":
                with self._file.turn(session, LOCK_SECONDS):
                    session.run("PRAGMA journal_mode = WAL")
        deadline = time.monotonic() + MIGRATION_SECONDS
        while schema != SCHEMA and not self._upgrade():
            if time.monotonic() > deadline:
                raise Unavailable(
                    "a long query or a backup holds up the database's upgrade; try again when it has ended"
                )
            time.sleep(1)

    def _upgrade(self) -> bool:
        """Run the migrations, or return False if a table is in use.

        Waiting for the table would make all that serves queue behind the upgrade.
        """
        from alembic import util  # slow to import, and seldom needed

        with self.write() as session:
            try:
                if not session.connection.in_transaction():
                    session.connection.begin()  # or Alembic would commit for itself
                if session.postgresql:
                    session.run(locks.NO_TIMEOUTS)  # an index on a large log would never be built within one
                    session.run(_idling())
                    session.lock("migration")
                    session.run("SET LOCAL lock_timeout = 100")
                else:  # or an older SQLite would miss the tables that another process has just made
                    session.scalar("SELECT count(*) FROM sqlite_master")
                with analysts.kept(session):
                    run_migrations(session.connection, "head")
            except util.CommandError:
                raise _newer() from None
            except exc.ProgrammingError as error:
                raise _failure(error) from None
            except exc.OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != "55P03":  # lock_not_available; the commit then rolls back
                    raise
                return False
        return True


def run_migrations(connection: sa.Connection, revision: str) -> None:
    """Bring the schema up to a revision, in the caller's transaction."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "recommender.migrations:")
    command.upgrade(settings, revision)


def schema_of(session: Session) -> str | None:
    """Return the last migration that the database has had, if any."""
    if not sa.inspect(session.connection).has_table("alembic_version"):
        return None
    try:
        return session.scalar("SELECT version_num FROM alembic_version")
    except exc.ProgrammingError as error:  # not allowed, as for an analyst
        raise _failure(error) from None


def check_schema(schema: str | None) -> None:
    """Raise `Conflict` if a schema's revision is not one that this release knows."""
    if schema is not None and not (schema.isdigit() and len(schema) == len(SCHEMA) and schema <= SCHEMA):
        raise _newer()


def _idling() -> str:
    """Return the statement that limits how long a PostgreSQL transaction may stay idle."""
    return f"SET LOCAL idle_in_transaction_session_timeout = {ABANDONED_SECONDS * 1000:.0f}"


def _missing(place: Path | str) -> NotFound:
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


def _failure(error: Exception) -> RecommenderError:
    """Turn a driver's error into one of ours, which is `Unavailable` if a retry may help."""
    original = getattr(error, "orig", error)
    cause = str(original).partition("\n")[0]  # later lines can quote a row, and with it a user id
    # SQLite's general error is one of syntax or names. PostgreSQL's class 54 is for a statement past a fixed limit.
    code = getattr(original, "sqlite_errorname", None) or getattr(original, "sqlstate", None) or ""
    if code == "SQLITE_ERROR" or code.startswith("54"):
        return RecommenderError(f"the database refused a statement: {cause}")
    return Unavailable(f"the database cannot be used: {cause}")
