"""The server's front: the busiest calls wait for their commit on an event loop, and all others go to Flask.

A thread for each waiting request costs more than the request does. A route is served here if its view returns
`Pending` work, except for the calls that may need its `large_view`, and those that have their key in the URL.
"""

import asyncio
import re
import time
from collections.abc import Iterable

import msgspec
from a2wsgi import WSGIMiddleware

from recommender.service import Recommender
from recommender.web import metrics
from recommender.web.admission import Message, Receive, Send, ThreadLimit
from recommender.web.api import ROUTES
from recommender.web.app import create_app
from recommender.web.personalizer.events import rank
from recommender.web.personalizer.protocol import canonical_path
from recommender.web.reader_auth import ReaderAuth
from recommender.web.routes import LARGE_BODY, Call, Route, check_size

FLASK_THREADS = 16

_JSON = [(b"content-type", b"application/json")]
_FAST = [(re.compile(re.sub(r"\{(\w+)}", r"(?P<\1>(?s:.+))", one.path)), one) for one in (*ROUTES, rank) if one.fast]


class FastPath:
    """Serves the whole API as an ASGI application."""

    def __init__(self, service: Recommender) -> None:
        self._service, self._readers = service, ReaderAuth(service.settings)
        app = create_app(service, self._readers)
        self._flask = ThreadLimit(WSGIMiddleware(app, workers=FLASK_THREADS), FLASK_THREADS)  # type: ignore[arg-type]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path = canonical_path(scope["path"])
        for pattern, route in _FAST:
            if (match := pattern.fullmatch(path)) and scope["method"] == route.method:
                sent = dict(scope["headers"])
                if (not route.large_view or _is_small(sent)) and not route.has_key_in_url(sent):
                    return await self._serve(route, match.groupdict(), sent, receive, send)

        async def next_message() -> Message:  # a2wsgi needs a coroutine, and granian gives a future
            return await receive()

        return await self._flask(scope, next_message, send)

    async def _serve(
        self, route: Route, arguments: dict[str, str], sent: dict[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        def header(name: str) -> str | None:
            return None if (value := sent.get(name.encode())) is None else value.decode("latin-1")

        started, service, role = time.perf_counter(), self._service, None
        call = Call(service, self._readers, header)
        try:
            if route.needs_key:
                key = route.key(header)
                role = service.keys.remembered_role(key) or await asyncio.to_thread(service.keys.role, key)
            route.admit(call, role)
            if len(body := await _read(receive, route.most_bytes)) > LARGE_BODY:
                pending = await asyncio.to_thread(route.run, call, body, arguments)
            else:
                pending = route.run(call, body, arguments)
            result = await pending.wait_async()
            status = route.status
            headers, body = (_JSON, msgspec.json.encode(result)) if route.answer else ([], b"")
        except Exception as error:
            problem = route.refusal(error)
            status, headers, body = problem.status_code, _encoded(problem.headers), problem.get_data()
        if route.preflight:
            headers = headers + _encoded(route.cors(call).items())
        metrics.record(route.method, route.path, status, time.perf_counter() - started, service.settings.access_log)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def _is_small(headers: dict[bytes, bytes]) -> bool:
    """Tell whether a call announces a body that is not large. A chunked one may have any size."""
    length = headers.get(b"content-length", b"")
    return length.isdigit() and int(length) <= LARGE_BODY and b"transfer-encoding" not in headers


def _encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers]


async def _read(receive: Receive, most: int) -> bytes:
    parts, size, more = [], 0, True
    while more:
        message = await receive()
        parts.append(message.get("body", b""))
        check_size(size := size + len(parts[-1]), most)
        more = message.get("more_body", False)
    return b"".join(parts)
