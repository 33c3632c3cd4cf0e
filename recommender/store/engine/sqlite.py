"""Takes turns at a SQLite file, and keeps commits quick while someone else reads or holds it."""

import fcntl
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

import filelock

from recommender.errors import Conflict, RecommenderError
from recommender.store.engine.session import Session

FAILURES = (sqlite3.OperationalError, filelock.Timeout)
OLDEST = (3, 32)  # the first that takes 32,766 parameters in a statement
WAL_BYTES = 64 * 2**20  # the write-ahead log is cut back to this whenever it starts over
CHECKPOINT_PAGES = 1000


class File:
    """Coordinates the threads and processes that write to one SQLite file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # SQLite before 3.51.3 can corrupt a file that two connections commit to and checkpoint at once.
        self._commit_lock, self._turn = f"{path}-lock", threading.Lock()
        self._looked_at, self._pinned = 0.0, False

    def lock(self, name: str, wait: bool) -> AbstractContextManager[object]:
        """Take a named lock across processes, for a `with` block. Raise `Conflict` if it is taken, unless `wait`."""
        try:
            return filelock.FileLock(f"{self.path}-{re.sub('[^a-z0-9]+', '-', name)}-lock").acquire(blocking=wait)
        except filelock.Timeout:
            raise Conflict(f"another {name} is running") from None

    @contextmanager
    def turn(self, session: Session, seconds: float) -> Iterator[None]:
        """Be the one writer, waiting about that long for ours and half as long for another program's."""
        if not self._turn.acquire(timeout=seconds):
            raise filelock.Timeout(self._commit_lock)
        try:
            with _locked(self._commit_lock, seconds):
                _set(session, "busy_timeout", int(seconds * 500))
                _set(session, "wal_autocheckpoint", self._checkpoint_pages())
                yield
        finally:
            self._turn.release()

    def _checkpoint_pages(self) -> int:
        """Return the size of the log, in pages, at which this commit should checkpoint, or 0 for never.

        While a long reader pins the log, each try at a checkpoint sorts all of it in vain. So we try once a second.
        """
        if (now := time.monotonic()) < self._looked_at + 1:
            return 0 if self._pinned else CHECKPOINT_PAGES
        self._looked_at, self._pinned = now, False
        with suppress(FileNotFoundError):
            self._pinned = Path(f"{self.path}-wal").stat().st_size > WAL_BYTES
        return CHECKPOINT_PAGES


@contextmanager
def _locked(path: str, seconds: float) -> Iterator[None]:
    """Hold a file's lock. Every commit takes one, and `filelock` takes longer over it than SQLite does to commit."""
    descriptor, deadline = os.open(path, os.O_RDWR | os.O_CREAT, 0o644), time.monotonic() + seconds
    try:
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise filelock.Timeout(path)
            time.sleep(0.0005)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile would otherwise keep it
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def check_version() -> None:
    """Refuse a SQLite library that cannot run our statements."""
    needed = f"SQLite {OLDEST[0]}.{OLDEST[1]} or later is needed, with its JSON functions"
    remedy = "use a Python that has one, or PostgreSQL"
    if sqlite3.sqlite_version_info < OLDEST:
        raise RecommenderError(f"{needed}, and this Python has {sqlite3.sqlite_version}; {remedy}")
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT json('1')")  # they were optional before 3.38
        except sqlite3.OperationalError:
            raise RecommenderError(f"{needed}, and this Python's was built without them; {remedy}") from None


def configure(connection: sqlite3.Connection, _: object) -> None:
    """Set up a new connection, so that its commits are durable."""
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync leaves the data in the drive's cache
    connection.execute("PRAGMA checkpoint_fullfsync = ON")
    connection.execute("PRAGMA secure_delete = ON")  # or an erased person would stay in the file's free space
    connection.execute("PRAGMA cache_size = -16000")
    connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")


def empty_log(session: Session) -> bool:
    """Empty the write-ahead log, or return False if a reader is in the way.

    The caller is the one writer, so this keeps others waiting only briefly.
    """
    _set(session, "busy_timeout", 50)
    return not session.scalar("PRAGMA wal_checkpoint(TRUNCATE)")


def _set(session: Session, pragma: str, value: int) -> None:
    if session.connection.info.get(pragma) != value:
        session.connection.connection.execute(f"PRAGMA {pragma} = {value}").close()
        session.connection.info[pragma] = value
