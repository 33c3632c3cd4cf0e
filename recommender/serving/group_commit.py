"""One writer for a process: it takes whatever has queued, commits it together, and only then releases the callers."""

import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from recommender.errors import Unavailable

LARGEST_GROUP = 256
WAIT_SECONDS = 15  # for a turn; a call that the writer has taken up is always seen through


class _Call:
    __slots__ = ("claim", "done", "result", "work")

    def __init__(self, work: object) -> None:
        self.work = work
        self.result: Any = None
        self.claim, self.done = threading.Lock(), threading.Lock()
        self.done.acquire()


class GroupCommit:
    """`commit` returns a result or an exception for each piece of work, or raises if it stored nothing."""

    def __init__(self, commit: Callable[[Sequence[Any]], list[Any]]) -> None:
        self._commit = commit
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="recommender-writer", daemon=True)
        self._gate, self._closed = threading.Lock(), False

    def submit(self, work: object) -> Any:
        call = _Call(work)
        with self._gate:
            if self._closed:
                raise Unavailable("the service has been closed")
            if not self._thread.ident:
                self._thread.start()
            self._queue.put(call)
        if not call.done.acquire(timeout=WAIT_SECONDS):
            if call.claim.acquire(blocking=False):
                raise Unavailable("the database is not keeping up")
            call.done.acquire()
        if isinstance(call.result, Exception):
            raise call.result
        return call.result

    def close(self) -> None:
        """Work that has queued is committed first."""
        with self._gate:
            self._closed = True
            self._queue.put(None)
        if self._thread.ident:
            self._thread.join()

    def _run(self) -> None:
        running = True
        while running:
            queued = [self._queue.get()]
            try:
                while len(queued) < LARGEST_GROUP:
                    queued.append(self._queue.get_nowait())
            except Empty:
                pass
            running = None not in queued
            calls = [call for call in queued if call and call.claim.acquire(blocking=False)]
            for call, result in zip(calls, self._results([call.work for call in calls]), strict=True):
                call.result = result
                call.done.release()

    def _results(self, group: Sequence[object], alone: bool = False) -> list[Any]:
        try:
            return self._commit(group) if group else []
        except Unavailable as error:
            return [Unavailable(error.reason) for _ in group]
        except Exception as error:
            # Each now goes alone, so that only the culprit fails. If the cause was another process answering the
            # same request id at that moment, this second try finds its answer.
            return [error] if alone else [self._results([work], alone=True)[0] for work in group]
