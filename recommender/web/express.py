"""The server's front: the busiest calls wait for their commit on an event loop, and all others go to Flask.

A thread for each waiting request costs more than the request does. The checks, errors and metrics here are the same
functions that the Flask views use.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

import msgspec
from a2wsgi import WSGIMiddleware

from recommender.access import ROLES
from recommender.campaigns.records import Outcome
from recommender.records import Request, decode
from recommender.service import Recommender
from recommender.web import endpoint, metrics, problems
from recommender.web.admission import Message, Receive, Send, Turns
from recommender.web.app import create_app
from recommender.web.bidding import bid_request
from recommender.web.clicks import Click

FLASK_THREADS = 16

Call = Callable[..., Awaitable[bytes]]  # of the body, and the ids in the path

_JSON = [(b"content-type", b"application/json")]


class Express:
    """An ASGI application."""

    def __init__(self, service: Recommender) -> None:
        self._service = service
        self._flask = Turns(WSGIMiddleware(create_app(service), workers=FLASK_THREADS), FLASK_THREADS)  # type: ignore[arg-type]
        calls: dict[str, Call] = {
            "/v1/recommendations": self._recommend,
            "/v1/clicks": self._click,
            "/v1/campaigns/{id}/bids": self._bid,
            "/v1/bids/{id}/outcome": self._outcome,
        }
        self._routes = [(re.compile(route.replace("{id}", "(?s:(.+))")), route, call) for route, call in calls.items()]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        found = self._match(scope["path"]) if scope.get("method") == "POST" else None
        if found is None:

            async def next_message() -> Message:  # a2wsgi needs a coroutine, and granian gives a future
                return await receive()

            return await self._flask(scope, next_message, send)
        route, call, ids = found
        started, service = time.perf_counter(), self._service
        try:
            key = endpoint.bearer(dict(scope["headers"]).get(b"authorization", b"").decode("latin-1"))
            endpoint.authorise(
                service.keys.remembered_role(key) or await asyncio.to_thread(service.keys.role, key), ROLES
            )
            body = await call(await _read(receive), *ids)
            status, headers = (200, _JSON) if body else (204, [])
        except Exception as error:
            problem = problems.as_problem(error)
            status, body = problem.status_code, problem.get_data()
            headers = [(name.encode(), value.encode()) for name, value in problem.headers]
        metrics.record("POST", route, status, time.perf_counter() - started, service.settings.access_log)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": body})

    def _match(self, path: str) -> tuple[str, Call, tuple[str, ...]] | None:
        for pattern, route, call in self._routes:
            if match := pattern.fullmatch(path):
                return route, call, match.groups()
        return None

    async def _recommend(self, body: bytes) -> bytes:
        return msgspec.json.encode(await self._service.answer_async(decode(body, Request)))

    async def _click(self, body: bytes) -> bytes:
        await self._service.click_async(decode(body, Click).impression_id)
        return b""

    async def _bid(self, body: bytes, campaign_id: str) -> bytes:
        return msgspec.json.encode(await self._service.campaigns.bid_async(campaign_id, bid_request(body)))

    async def _outcome(self, body: bytes, bid_id: str) -> bytes:
        await self._service.campaigns.outcome_async(bid_id, decode(body, Outcome))
        return b""


async def _read(receive: Receive) -> bytes:
    parts, size, more = [], 0, True
    while more:
        message = await receive()
        parts.append(message.get("body", b""))
        endpoint.check_size(size := size + len(parts[-1]))
        more = message.get("more_body", False)
    return b"".join(parts)
