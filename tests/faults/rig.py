"""Readers who remember what was acknowledged, and ways to get in a server's way. All of it stays on loopback."""

import http.client
import itertools
import selectors
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import sqlalchemy as sa

from recommender.web.app import create_app
from tests.helpers import eventually

RECOMMEND, CLICK = "/v1/recommendations", "/v1/clicks"


class Readers:
    """They act as a site's backend should: a call that was not acknowledged is sent again, to any of the servers."""

    def __init__(self, *servers, count=2, pause=0.005):
        self.servers, self.count, self.pause = list(servers), count, pause
        self.shown, self.clicked, self.refused, self.dropped = [], [], 0, 0
        self._numbers, self._turns = itertools.count(), itertools.count()
        self._finish, self._abandon = threading.Event(), threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(4)
        self._running = [self._pool.submit(self._read) for _ in range(4)]
        return self

    def __exit__(self, failed, *_):
        """Each sees its last call through, so that the log must hold exactly what was acknowledged."""
        self._finish.set()
        try:
            eventually(lambda: failed or all(one.done() for one in self._running))
        finally:
            self._abandon.set()
            self._pool.shutdown()
        for one in [] if failed else self._running:
            one.result()

    def go_on(self, clicks=30):
        wanted = len(self.clicked) + clicks
        eventually(lambda: len(self.clicked) >= wanted or any(one.done() and one.result() for one in self._running))

    def check(self, sql):
        """Every acknowledged event is there, none twice, and nothing else."""
        logged = sql("SELECT impression_id, clicked FROM impression_log")
        assert sorted(name for name, _ in logged) == sorted(self.shown) != []
        assert sorted(name for name, clicked in logged if clicked) == sorted(self.clicked)

    def _read(self):
        while not self._finish.wait(self.pause):
            name = f"reader {next(self._numbers)}"
            items = self._send(RECOMMEND, {"user_id": name, "request_id": name, "count": self.count})["items"]
            self.shown.extend(item["impression_id"] for item in items)
            self._send(CLICK, {"impression_id": items[0]["impression_id"]})
            self.clicked.append(items[0]["impression_id"])

    def _send(self, path, body):
        while True:
            try:
                status, answer = self.servers[next(self._turns) % len(self.servers)].call("POST", path, body)
            except (OSError, http.client.HTTPException):
                self.dropped += 1
            else:
                if status in (200, 204):
                    return answer
                assert status == answer["status"] == 503, answer
                self.refused += 1
            assert not self._abandon.wait(0.05), "a call was never acknowledged"


class InProcess:
    """Stands in for a `Server` where starting one would show nothing more."""

    def __init__(self, service, key):
        self._app, self._headers = create_app(service), {"Authorization": f"Bearer {key}"}

    def call(self, method, path, body=None):
        response = self._app.test_client().open(path, method=method, json=body, headers=self._headers)
        return response.status_code, response.get_json(silent=True)


def children(process):
    """The ids of the interpreters that a server has spawned."""
    lines = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], text=True).splitlines()
    rows = [line.split(None, 2) for line in lines]
    return [int(row[0]) for row in rows if int(row[1]) == process.pid and "spawn_main" in row[2]]


@contextmanager
def locked(url):
    """Another program keeps impressions from being written."""
    if url.startswith("sqlite"):
        connection, statement = sqlite3.connect(sa.make_url(url).database), "BEGIN IMMEDIATE"
    else:
        connection, statement = psycopg.connect(url), "LOCK impressions, counters IN SHARE MODE"
    with closing(connection):
        connection.execute(statement)
        yield


class Proxy:
    """In front of the tests' PostgreSQL. It can swallow bytes without closing anything, which TCP never notices."""

    def __init__(self, url):
        self._port, self._listener = sa.make_url(url).port, socket.create_server(("127.0.0.1", 0))
        self.url = f"{url.replace(f':{self._port}/', f':{self._listener.getsockname()[1]}/')}?connect_timeout=2"
        self.silent = False  # to connections that are made from now on
        self.cut_after = None  # bytes that still reach the server, after which that connection's answers do not
        self._peers, self._cut, self._closed = {}, set(), False
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closed = True
        self._thread.join()
        for one in (self._listener, *self._peers):
            one.close()

    def cut(self):
        """The connections that are open never carry anything again."""
        self._cut |= set(self._peers)

    def _run(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._closed:
                for found, _ in selector.select(0.05):
                    if found.fileobj is self._listener:
                        self._accept(selector)
                    elif not self._pass_on(found.fileobj):
                        selector.unregister(found.fileobj)

    def _accept(self, selector):
        client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
        self._peers |= {client: server, server: client}
        for one in (client, server):
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(one, selectors.EVENT_READ)
        if self.silent:
            self._cut |= {client, server}

    def _pass_on(self, source):
        data, target = b"", self._peers[source]
        with suppress(OSError):
            data = source.recv(2**16)
        if source not in self._cut:
            if self.cut_after and self.cut_after in data:
                self._cut, self.cut_after = self._cut | {source, target}, None
            with suppress(OSError):
                target.sendall(data) if data else target.shutdown(socket.SHUT_WR)
        return bool(data)
