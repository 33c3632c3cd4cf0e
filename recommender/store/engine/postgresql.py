"""Connects to PostgreSQL, and notices a server that has stopped answering, without limiting how long a query runs.

TCP's own timeouts miss a frozen server, and a proxy that accepts bytes and delivers none. So when a statement has been
quiet for a second, a new connection asks the server what it is working on. If that gets no answer either, every call
fails at once until one does.
"""

import os
import re
import select
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from datetime import datetime
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.errors import ConnectionTimeout
from sqlalchemy import exc

from recommender.errors import InvalidInput
from recommender.store.engine import urls

QUIET_SECONDS = 1
CONNECT_SECONDS = 3
RESTED_SECONDS = 0.5  # after which a connection is checked before it is used again
# An internal error is also what a read-only standby gives.
FAILURES = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError)

_SILENCE = "it does not answer"
_WORKING = """SELECT pid FROM pg_stat_activity
    WHERE wait_event_type IS DISTINCT FROM 'Client' OR state_change > now() - make_interval(secs => %s)"""
_END = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = %s AND backend_start = %s"
_STAY_OPEN = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"  # from 14 on

Backend = tuple[int, datetime]  # the server's process for a connection: its id, and when it started


class _Connection(psycopg.Connection[Any]):
    is_lost: Callable[[float], bool]  # given since when it has been quiet
    taken_at = 0.0  # from the pool

    def wait(self, gen: Generator[Any, Any, Any], *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass on the driver's steps, and give up once the connection is lost.

        The driver resumes this when the socket is ready, and ten times a second while it is not.
        """
        quiet_since = 0.0
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                quiet_since = 0.0 if ready else quiet_since or time.monotonic()
                if quiet_since and self.is_lost(quiet_since):
                    self.pgconn.finish()
                    raise ConnectionTimeout(_SILENCE)
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class Link:
    """Opens and watches the connections to one server. libpq's `connect_timeout` is how long it may stay silent."""

    def __init__(self, address: sa.URL) -> None:
        timeout = os.environ.get("PGCONNECT_TIMEOUT") or CONNECT_SECONDS
        defaults = {"connect_timeout": timeout, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
        self.options = {name: value for name, value in defaults.items() if name not in address.query}
        self._parameters: dict[str, Any] = {}
        self._patience, self._silent = float(CONNECT_SECONDS), False
        self._asked_at, self._working = 0.0, set[int]()
        self._abandoned: list[Backend] = []  # the server may know nothing of that, and hold their locks
        self._probing, self._closed = threading.Lock(), threading.Event()

    def connect(self, _dialect: object, _record: object, _arguments: object, parameters: dict[str, Any]) -> _Connection:
        """Open a connection, for SQLAlchemy's `do_connect`. Through a pooler it keeps no state between transactions."""
        self._parameters = parameters | {"autocommit": True}
        self._patience = psycopg.conninfo.timeout_from_conninfo(parameters)
        try:
            connection = self._open()
            # Behind a pooler there is none: the number that the connection was given is not a process of the server's.
            sql = "SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid() AND pid = %s"
            backend = connection.execute(sql, [connection.info.backend_pid]).fetchone()
            if backend:
                connection.execute(_STAY_OPEN)
            else:
                connection.prepare_threshold = None
        except ConnectionTimeout:
            self._silent = True
            raise
        except psycopg.OperationalError as error:
            if refusal := re.match(r"connection is bad: (invalid .*value.*)", str(error)):  # by libpq, before it tries
                raise InvalidInput(refusal[1], urls.FIELD) from None
            raise
        connection.is_lost = lambda since: self._is_lost(backend, since)
        return connection

    def check(self) -> None:
        """Fail at once if the server is known to be silent, and meanwhile ask it again."""
        if self._silent:
            self._ask()
            raise ConnectionTimeout(_SILENCE)

    def close(self) -> None:
        """Stop probing the server."""
        self._closed.set()

    def _open(self) -> _Connection:
        connection = _Connection.connect(**self._parameters)
        connection.is_lost = lambda since: time.monotonic() > since + self._patience
        return connection

    def _is_lost(self, backend: Backend | None, quiet_since: float) -> bool:
        """Tell whether a quiet connection is lost, because the server is silent or is not working on its statement."""
        if time.monotonic() < quiet_since + QUIET_SECONDS:
            return False
        self._ask()
        forgotten = backend and self._asked_at > quiet_since + self._patience and backend[0] not in self._working
        lost = self._silent or bool(forgotten)
        if lost and backend:
            self._abandoned.append(backend)
        return lost

    def _ask(self) -> None:
        if self._probing.acquire(blocking=False):
            threading.Thread(target=self._probe, name="recommender-probe", daemon=True).start()

    def _probe(self) -> None:
        try:
            while not self._closed.is_set() and not self._answers():
                self._silent = True
            self._silent = False
            self._closed.wait(QUIET_SECONDS)
        finally:
            self._probing.release()

    def _answers(self) -> bool:
        """Tell whether the server answers a new connection. If so, end abandoned backends and note the busy ones."""
        asked_at = time.monotonic()
        with suppress(psycopg.Error):  # a refusal, as for too many connections, is an answer too
            try:
                with self._open() as connection:
                    while self._abandoned:
                        connection.execute(_END, self._abandoned.pop())
                    self._working = {row[0] for row in connection.execute(_WORKING, [self._patience])}
            except ConnectionTimeout:
                return False
            self._asked_at = asked_at
        return True


def replace_if_closed(connection: _Connection, _record: object, _proxy: object) -> None:
    """Have SQLAlchemy's pool replace a connection that the server or a pooler has closed while it was idle."""
    before, connection.taken_at = connection.taken_at, time.monotonic()
    if connection.taken_at > before + RESTED_SECONDS:
        waiting = select.poll()
        waiting.register(connection.fileno(), select.POLLIN)
        if waiting.poll(0):  # an idle connection is sent nothing but the reason for closing it
            raise exc.DisconnectionError
