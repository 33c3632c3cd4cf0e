"""Checked work that either a thread or an event loop can hand to a writer and wait for."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from recommender.runtime.group_commit import GroupCommit

T = TypeVar("T")


class Pending(NamedTuple, Generic[T]):
    """Holds work that has not been queued yet. `finish` turns the writer's result into the caller's."""

    writer: GroupCommit
    work: object
    finish: Callable[[Any], T] = lambda result: result

    def wait(self) -> T:
        """Queue the work, and return its result once it is committed."""
        return self.finish(self.writer.submit(self.work))

    async def wait_async(self) -> T:
        """Do as `wait`, without blocking the event loop."""
        return self.finish(await self.writer.submit_async(self.work))
