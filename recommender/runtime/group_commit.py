"""Commit a process's writes in groups: one thread commits whatever has queued, and only then releases the callers."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from recommender.errors import Unavailable

LARGEST_GROUP = 256
WAIT_SECONDS = 15  # a call that has queued for longer is refused; one that has been taken up is seen through


class _Call(NamedTuple):
    work: object
    queued_at: float
    reply: "SimpleQueue[Any] | asyncio.Future[Any]"


class GroupCommit:
    """This queues work from any thread, and passes it in groups to `commit` on one writer thread.

    A thread that finds nothing queued commits its own work, which saves two switches of thread. Either way, only one
    call of `commit` runs at a time.

    `commit` returns a result or an exception for each piece of work, or raises if it stored nothing.
    """

    def __init__(self, commit: Callable[[Sequence[Any]], list[Any]]) -> None:
        self._commit = commit
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="recommender-writer", daemon=True)
        self._gate, self._closed = threading.Lock(), False
        self._committing, self._in_hand = threading.Lock(), 0  # calls that are queued, or that the writer has taken

    def submit(self, work: object) -> Any:
        """Queue a piece of work, wait for its commit, and return its result or raise its error."""
        if not self._in_hand and self._committing.acquire(blocking=False):
            try:
                if not self._closed:
                    return _unwrapped(self._results([work])[0])
            finally:
                self._committing.release()
        reply: SimpleQueue[Any] = SimpleQueue()
        self._enqueue(_Call(work, time.monotonic(), reply))
        return _unwrapped(reply.get())

    async def submit_async(self, work: object) -> Any:
        """Do as `submit` does, without blocking the event loop."""
        reply = asyncio.get_running_loop().create_future()
        self._enqueue(_Call(work, time.monotonic(), reply))
        return _unwrapped(await reply)

    def close(self) -> None:
        """Commit the work that has queued, and then stop the writer."""
        with self._gate:
            self._closed = True
            self._queue.put(None)
        if self._thread.ident:
            self._thread.join()
        with self._committing:  # a caller may still be at its own work
            pass

    def _enqueue(self, call: _Call) -> None:
        with self._gate:
            if self._closed:
                raise Unavailable("the service has been closed")
            if not self._thread.ident:
                self._thread.start()
            self._in_hand += 1
            self._queue.put(call)

    def _run(self) -> None:
        queued: list[_Call | None] = []
        while not queued or queued[-1] is not None:
            queued = [self._queue.get()]
            with self._committing:
                with suppress(Empty):
                    while len(queued) < LARGEST_GROUP and queued[-1]:
                        queued.append(self._queue.get_nowait())
                calls, limit = [call for call in queued if call], time.monotonic() - WAIT_SECONDS
                late = [call for call in calls if call.queued_at < limit]
                calls = [call for call in calls if call.queued_at >= limit]
                _reply(late, [Unavailable("the database is not keeping up") for _ in late])
                results = self._results([call.work for call in calls])
            with self._gate:
                self._in_hand -= len(calls) + len(late)
            _reply(calls, results)

    def _results(self, group: Sequence[object], alone: bool = False) -> list[Any]:
        """Commit a group, and return a result or an exception for each piece of work."""
        try:
            return self._commit(group) if group else []
        except Unavailable as error:
            return [Unavailable(error.reason) for _ in group]
        except Exception as error:
            # Each now goes alone, so that only the culprit fails. If the cause was another process answering the
            # same request id at that moment, this second try finds its answer.
            return [error] if alone else [self._results([work], alone=True)[0] for work in group]


def _reply(calls: Sequence[_Call], results: Sequence[Any]) -> None:
    """Hand each caller its result."""
    waiting: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any]]] = {}
    for call, result in zip(calls, results, strict=True):
        if isinstance(call.reply, SimpleQueue):
            call.reply.put(result)
        else:
            waiting.setdefault(call.reply.get_loop(), []).append((call.reply, result))
    for loop, futures in waiting.items():  # a loop is woken once for the whole group
        with suppress(RuntimeError):  # it has been closed
            loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: list[tuple["asyncio.Future[Any]", Any]]) -> None:
    for future, result in futures:
        if not future.cancelled():
            future.set_result(result)


def _unwrapped(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result
