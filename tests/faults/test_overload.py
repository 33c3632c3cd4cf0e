"""More than a server can take. `python -m benchmarks overload` measures its memory meanwhile."""

import asyncio
import http.client
import json
import resource
import selectors
import socket
from collections import Counter
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from recommender.web import admission
from recommender.web.admission import Admission
from recommender.web.fast_path import FLASK_THREADS, FastPath
from tests.faults.rig import RECOMMEND, locked
from tests.helpers import Server, eventually, sqlite_only

FLOOD = 10 * admission.CALLS


@pytest.fixture
def many_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], FLOOD + 1000), before[1]))
    except ValueError:
        pytest.skip("this user may not open enough files")
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def send(server, number):
    body = json.dumps({"user_id": f"u{number}"})
    head = (
        f"POST {RECOMMEND} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {server.key}\r\nContent-Length: {len(body)}"
    )
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


def test_ten_times_what_it_takes_on(url, key, sql, many_files):
    with Server(url, key, "--no-jobs") as server, ExitStack() as stack, selectors.DefaultSelector() as answered:
        with locked(url):  # so that the calls pile up, however quick the machine is
            connections = [stack.enter_context(send(server, number)) for number in range(FLOOD)]
            for connection in connections:
                answered.register(connection, selectors.EVENT_READ)
            eventually(lambda: len(answered.select(0)) >= FLOOD - admission.CALLS)
            assert server.call("GET", "/healthz") == (200, {"status": "ok"})
            assert 'route="refused",status="503"' in server.call("GET", "/metrics")[1]
        shown, details = [], Counter()
        for connection in connections:
            with closing(http.client.HTTPResponse(connection)) as response:
                response.begin()
                body = json.loads(response.read())
            if response.status == 200:
                shown.append(body["items"][0]["impression_id"])
            else:
                assert (response.status, body["status"], response.getheader("Retry-After")) == (503, 503, "1")
                assert response.getheader("Content-Type") == "application/problem+json"
                details[body["detail"]] += 1
        shown.append(server.call("POST", RECOMMEND, {"user_id": "afterwards"})[1]["items"][0]["impression_id"])
    assert "too much in hand" in details.most_common(1)[0][0]
    assert 1 < len(shown) <= admission.CALLS + 1
    assert sorted(row[0] for row in sql("SELECT impression_id FROM impression_log")) == sorted(shown)
    assert len(server.log.read_text().splitlines()) < FLOOD / 10


class Upload:
    """A call whose body comes in two parts, the second when it is let go."""

    def __init__(self, app, key, path, first, last):
        self.parts, self.go, self.waiting, self.sent = [first, last], asyncio.Event(), asyncio.Event(), []
        scope = {"type": "http", "http_version": "1.1", "method": "POST", "path": path, "query_string": b""}
        scope |= {"headers": [(b"authorization", f"Bearer {key}".encode())]}
        self.task = asyncio.create_task(app(scope, self.receive, self.send))

    async def receive(self):
        if len(self.parts) == 1:
            self.waiting.set()
            await self.go.wait()
        return {"type": "http.request", "body": self.parts.pop(0), "more_body": bool(self.parts)}

    async def send(self, message):
        self.sent.append(message)

    async def status(self, finish=True):
        if finish:
            self.go.set()
        await asyncio.wait_for(self.task, 30)
        return self.sent[0]["status"]


@sqlite_only
@pytest.mark.parametrize(
    ("path", "body"), [(RECOMMEND, b'{"user_id": "u"}'), (f"{RECOMMEND}/batch", b'{"requests": [{"user_id": "u"}]}')]
)
def test_bodies_share_a_budget_and_have_a_deadline(url, service, key, sql, monkeypatch, path, body):
    monkeypatch.setattr(admission, "SHARED_BYTES", 2**20)
    large = b" " * 2**20

    async def run():
        app = Admission(FastPath(service))
        holder = Upload(app, key, path, large, body)
        await holder.waiting.wait()
        statuses = [await Upload(app, key, path, first, body).status() for first in (large, b" ")]
        statuses += [await holder.status(), await Upload(app, key, path, large, body).status()]
        monkeypatch.setattr(admission, "BODY_SECONDS", 0.05)
        return [*statuses, await Upload(app, key, path, large, body).status(finish=False)]

    assert asyncio.run(run()) == [503, 200, 200, 200, 408]
    assert sql.count("impression_log") == 3


@sqlite_only
def test_slow_calls_make_neither_others_like_them_wait_for_good_nor_serving_wait_at_all(url, service, key, monkeypatch):
    monkeypatch.setattr(admission, "THREAD_WAIT_SECONDS", 0.05)
    batch = f"{RECOMMEND}/batch", b'{"requests":', b'[{"user_id": "u"}]}'

    async def run():
        app = Admission(FastPath(service))
        holders = [Upload(app, key, *batch) for _ in range(FLASK_THREADS)]
        for holder in holders:
            await holder.waiting.wait()
        calls = [Upload(app, key, *batch), Upload(app, key, RECOMMEND, b'{"user_id":', b'"u"}'), *holders]
        return [await call.status() for call in calls]

    assert asyncio.run(run()) == [503, 200, *[200] * FLASK_THREADS]


def test_a_flood_s_refusals_take_turns_for_a_second_at_most(monkeypatch):
    waits, sent = [], []

    async def sleep(seconds):
        waits.append(seconds)

    async def send(message):
        sent.append(message)

    async def flood():
        app = Admission(None, calls=0)
        for path in [RECOMMEND] * 3 * admission.REFUSALS + ["/personalizer/v1.0/rank"]:
            await app({"path": path}, None, send)

    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: 100.0))
    monkeypatch.setattr(admission, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(flood())
    assert len(waits) == pytest.approx(2 * admission.REFUSALS, abs=2)
    assert waits == sorted(waits)
    assert waits[-1] == admission.REFUSAL_WAIT_SECONDS
    assert {one["status"] for one in sent[::2]} == {503}
    assert json.loads(sent[-1]["body"])["error"]["code"] == "ServiceUnavailable"
