"""Holds PostgreSQL locks that last as long as a job, and that stop the job's writes if they are lost.

A lock belongs to a transaction that stays open on a connection of its own. A pooler keeps a transaction on one server
connection, and the server frees the lock however that ends. The transaction holds no snapshot, so vacuum goes on.

If that connection breaks, another process can take the lock while the first is still working. Two more advisory locks
keep their writes apart. The holder also locks a random token, and each write first checks that the token is still
locked. Each write shares a gate until it ends, and a new holder passes through the gate before it begins.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from recommender.errors import Conflict, Unavailable
from recommender.store.engine.session import Session, lock_key

# For the rest of the transaction. Older servers lack some of these settings.
NO_TIMEOUTS = """SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')"""

# The keepalives let the server notice a host that has vanished.
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {NO_TIMEOUTS};
    SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 5"""


@dataclass
class _Lock:
    name: str
    thread: int = field(default_factory=threading.get_ident)
    token: int = field(default_factory=lambda: secrets.randbits(62))
    lost: bool = False

    @property
    def gate(self) -> int:
        return lock_key(f"writes under {self.name}")

    def failure(self) -> Unavailable:
        return Unavailable(f"the {self.name} was stopped, because the connection that held its lock was lost")


class Locks:
    """Keeps track of the locks that one `Database` holds."""

    def __init__(self) -> None:
        self._held: dict[int, _Lock] = {}  # by token

    @contextmanager
    def hold(self, session: Session, name: str, wait: bool) -> Iterator[None]:
        """Hold a lock on a session that does nothing else meanwhile. Raise `Conflict` if it is taken, unless `wait`."""
        lock = _Lock(name)
        try:
            session.run(_BEGIN)
            function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
            if session.scalar(f"SELECT {function}(:key)", key=lock_key(name)) is False:
                raise Conflict(f"another {name} is running")
            # This has no parameters, because a statement with them keeps its snapshot until the next one.
            session.connection.exec_driver_sql(
                f"""SELECT pg_advisory_xact_lock({lock.token});
                SAVEPOINT gate; SELECT pg_advisory_xact_lock({lock.gate}); ROLLBACK TO gate; RELEASE gate"""
            )
            self._held[lock.token] = lock
            yield
        finally:
            self._held.pop(lock.token, None)
            session.roll_back()

    def confirm(self, session: Session) -> None:
        """Begin a write by checking the locks that it may rely on. Raise `Unavailable` if one has been lost.

        A thread that holds no lock of its own may be working for any holder, so all of them are checked for it.
        """
        for lock in self._of_this_thread() or self._held.copy().values():
            sql = "SELECT pg_advisory_xact_lock_shared(:gate), pg_try_advisory_xact_lock_shared(:token)"
            _, token_is_free = session.run(sql, gate=lock.gate, token=lock.token).one()
            if token_is_free and lock.token in self._held:  # or its holder has just finished
                lock.lost = True
                raise lock.failure()

    def stop_if_lost(self) -> None:
        """Raise `Unavailable` in a holder whose lock is known to be lost, so that it ends before its next write."""
        for lock in self._of_this_thread():
            if lock.lost:
                raise lock.failure()

    def _of_this_thread(self) -> list[_Lock]:
        return [lock for lock in self._held.copy().values() if lock.thread == threading.get_ident()]
