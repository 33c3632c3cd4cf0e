"""What a worker takes on. The rest gets a 503, so that overload costs neither memory nor an endless wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from flask import Response
from werkzeug.exceptions import RequestTimeout, ServiceUnavailable

from recommender import limits
from recommender.web import metrics, problems
from recommender.web.personalizer.events import rank
from recommender.web.personalizer.protocol import is_personalizers

CALLS = 1024
SMALL_BYTES = 64 * 2**10  # Each call may bring this much body without counting against SHARED_BYTES.
SHARED_BYTES = 2 * limits.BODY_BYTES  # for the rest of all bodies
BODY_SECONDS = 30.0  # that a call may keep us waiting for its body
THREAD_WAIT_SECONDS = 5.0  # that a call may wait for a thread
REFUSALS, REFUSAL_WAIT_SECONDS = 500, 1.0  # sent at once in each second, and the longest that a further one waits

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


def _busy() -> ServiceUnavailable:
    return ServiceUnavailable("the server has too much in hand; send the call again", retry_after=1)


def reply(response: Response) -> App:
    """Return an application that always gives this answer."""
    headers = [(name.lower().encode(), value.encode()) for name, value in response.headers]
    start = {"type": "http.response.start", "status": response.status_code, "headers": headers}
    body = {"type": "http.response.body", "body": response.get_data()}

    async def answer(_scope: Message, _receive: Receive, send: Send) -> None:
        await send(start)
        await send(body)

    return answer


def refusal(error: ServiceUnavailable) -> App:
    """Return an application that refuses every call with this error, and counts it.

    Refusing takes time too, and many clients call again at once. So in a flood the refusals take turns, which leaves
    the worker's time to the calls that it has taken on.
    """
    ours, theirs, turn = reply(problems.as_problem(error)), reply(rank.refusal(error)), 0.0

    async def refuse(scope: Message, receive: Receive, send: Send) -> None:
        nonlocal turn
        metrics.count("other", "refused", 503)
        now = time.monotonic()
        if (turn := min(max(turn + 1 / REFUSALS, now - 1), now + REFUSAL_WAIT_SECONDS)) > now:
            await asyncio.sleep(turn - now)
        await (theirs if is_personalizers(scope["path"]) else ours)(scope, receive, send)

    return refuse


class Admission:
    """Bounds the calls that are within an application, and the bytes that they have read."""

    def __init__(self, app: App, calls: int = CALLS) -> None:
        self._app, self._refuse = app, refusal(_busy())
        self._calls = self._places = calls
        self._room = SHARED_BYTES
        self._deadlines: dict[asyncio.Task[Any], float] = {}  # of those that wait for some of a body
        self._sweeper: asyncio.TimerHandle | None = None

    def idle(self) -> bool:
        """Say whether every call that was admitted has ended."""
        return self._places == self._calls

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if not self._places:
            return await self._refuse(scope, receive, send)
        size, taken, patience = 0, 0, BODY_SECONDS

        # Bytes count as they are read, and not as they are announced, so a call without a key takes no room.
        async def counted() -> Message:
            nonlocal size, taken, patience
            started, task = time.monotonic(), asyncio.current_task()
            assert task
            self._deadlines[task] = started + patience
            self._sweeper = self._sweeper or task.get_loop().call_later(BODY_SECONDS / 30, self._sweep)
            try:
                message = await receive()
            except asyncio.CancelledError:
                if task in self._deadlines or task.uncancel():  # someone else's doing
                    raise
                raise RequestTimeout(f"the body did not arrive within {BODY_SECONDS:g} seconds") from None
            finally:
                self._deadlines.pop(task, None)
            patience -= time.monotonic() - started
            size += len(message.get("body", b""))
            if (more := size - SMALL_BYTES - taken) > 0:
                if more > self._room:
                    raise _busy()
                self._room, taken = self._room - more, taken + more
            return message

        self._places -= 1
        try:
            return await self._app(scope, counted, send)
        finally:
            self._places, self._room = self._places + 1, self._room + taken

    def _sweep(self) -> None:
        """Cancel the calls whose body is late. A timer for each would cost a twentieth of a recommendation."""
        now = time.monotonic()
        for task in [task for task, deadline in self._deadlines.items() if deadline < now]:
            del self._deadlines[task]
            task.cancel()
        self._sweeper = (
            asyncio.get_running_loop().call_later(BODY_SECONDS / 30, self._sweep) if self._deadlines else None
        )


class ThreadLimit:
    """Limits the wait for one of a WSGI adapter's threads, since its own queue has no time limit."""

    def __init__(self, app: Any, threads: int) -> None:
        self._app, self._refuse, self._threads = app, refusal(_busy()), asyncio.Semaphore(threads)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            async with asyncio.timeout(THREAD_WAIT_SECONDS):
                await self._threads.acquire()
        except TimeoutError:
            return await self._refuse(scope, receive, send)
        try:
            return await self._app(scope, receive, send)
        finally:
            self._threads.release()
