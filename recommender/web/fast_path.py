"""The server's front: the busiest calls wait for their commit on an event loop, and all others go to Flask.

A thread for each waiting request costs more than the request does. The checks, errors and metrics here are the same
functions that the Flask views use.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import msgspec
from a2wsgi import WSGIMiddleware

from recommender import limits
from recommender.bidding.campaigns.records import Outcome
from recommender.records import Request
from recommender.runtime.validation import decode
from recommender.service import Recommender
from recommender.serving.keys import ROLES
from recommender.web import metrics, problems, reader_auth, routes
from recommender.web.admission import Message, Receive, Send, Turns
from recommender.web.api.bidding import bid_request
from recommender.web.api.clicks import Click
from recommender.web.app import create_app
from recommender.web.reader_auth import ReaderActivations, ReaderAuth, ReaderClick, ReaderRequest

FLASK_THREADS = 16

Call = Callable[..., Awaitable[bytes]]  # of the body, and the ids in the path

_JSON = [(b"content-type", b"application/json")]


class Route(NamedTuple):
    name: str
    call: Call
    by_reader: bool = False  # a browser calls it, with a token in the body and no key


class FastPath:
    """An ASGI application."""

    def __init__(self, service: Recommender) -> None:
        app = create_app(service)
        self._service = service
        self._reader_auth: ReaderAuth = app.extensions["doorman"]
        self._flask = Turns(WSGIMiddleware(app, workers=FLASK_THREADS), FLASK_THREADS)  # type: ignore[arg-type]
        routes = [
            Route("/v1/recommendations", self._recommend),
            Route("/v1/clicks", self._click),
            Route("/v1/reader/recommendations", self._reader_recommend, by_reader=True),
            Route("/v1/reader/clicks", self._reader_click, by_reader=True),
            Route("/v1/reader/activations", self._reader_activate, by_reader=True),
            Route("/v1/campaigns/{id}/bids", self._bid),
            Route("/v1/bids/{id}/outcome", self._outcome),
        ]
        self._routes = [(re.compile(route.name.replace("{id}", "(?s:(.+))")), route) for route in routes]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        found = self._match(scope["path"]) if scope.get("method") == "POST" else None
        if found is None:

            async def next_message() -> Message:  # a2wsgi needs a coroutine, and granian gives a future
                return await receive()

            return await self._flask(scope, next_message, send)
        route, ids = found
        started, service, sent = time.perf_counter(), self._service, dict(scope["headers"])

        def header(name: str) -> str | None:
            return None if (value := sent.get(name.encode())) is None else value.decode("latin-1")

        try:
            if route.by_reader:
                self._reader_auth.check_origin(header)
            else:
                key = routes.bearer(header("authorization") or "")
                role = service.keys.remembered_role(key) or await asyncio.to_thread(service.keys.role, key)
                routes.authorise(role, ROLES)
            most = reader_auth.BODY_BYTES if route.by_reader else limits.BODY_BYTES
            body = await route.call(await _read(receive, most), *ids)
            status, headers = (200, _JSON) if body else (204, [])
        except Exception as error:
            problem = problems.as_problem(error)
            status, body = problem.status_code, problem.get_data()
            headers = _encoded(problem.headers)
        if route.by_reader:
            headers = headers + _encoded(self._reader_auth.cors(header).items())
        metrics.record("POST", route.name, status, time.perf_counter() - started, service.settings.access_log)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": body})

    def _match(self, path: str) -> tuple[Route, tuple[str, ...]] | None:
        for pattern, route in self._routes:
            if match := pattern.fullmatch(path):
                return route, match.groups()
        return None

    async def _recommend(self, body: bytes) -> bytes:
        return msgspec.json.encode(await self._service.answer_async(decode(body, Request), raw_metadata=True))

    async def _click(self, body: bytes) -> bytes:
        await self._service.click_async(decode(body, Click).impression_id)
        return b""

    async def _reader_recommend(self, body: bytes) -> bytes:
        request = self._reader_auth.request(decode(body, ReaderRequest))
        return msgspec.json.encode(await self._service.answer_async(request, raw_metadata=True))

    async def _reader_click(self, body: bytes) -> bytes:
        click = decode(body, ReaderClick)
        await self._service.click_async(click.impression_id, user_id=self._reader_auth.user_id(click))
        return b""

    async def _reader_activate(self, body: bytes) -> bytes:
        seen = decode(body, ReaderActivations)
        await self._service.activate_async(seen.impression_ids, user_id=self._reader_auth.user_id(seen))
        return b""

    async def _bid(self, body: bytes, campaign_id: str) -> bytes:
        return msgspec.json.encode(await self._service.campaigns.bid_async(campaign_id, bid_request(body)))

    async def _outcome(self, body: bytes, bid_id: str) -> bytes:
        await self._service.campaigns.outcome_async(bid_id, decode(body, Outcome))
        return b""


def _encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers]


async def _read(receive: Receive, most: int) -> bytes:
    parts, size, more = [], 0, True
    while more:
        message = await receive()
        parts.append(message.get("body", b""))
        routes.check_size(size := size + len(parts[-1]), most)
        more = message.get("more_body", False)
    return b"".join(parts)
