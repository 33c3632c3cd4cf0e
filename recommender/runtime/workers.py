"""Where the pieces of a long job are worked on."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from recommender.runtime.cluster import Cluster

A = TypeVar("A")
T = TypeVar("T")


class Workers(Protocol):
    @property
    def remote(self) -> bool:
        """Do results travel over a network?"""

    def map(self, work: Callable[[A], T], pieces: Iterable[A]) -> Iterator[T]:
        """The results in order, with only a few held at a time."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Threads:
    """The next pieces are read while the caller uses this one: the drivers do that without the GIL."""

    count: int = 2
    remote = False

    def map(self, work: Callable[[A], T], pieces: Iterable[A]) -> Iterator[T]:
        with ThreadPoolExecutor(self.count) as threads:
            yield from _in_order(threads, self.count + 1, work, iter(pieces))

    def close(self) -> None:
        pass


def workers_for(scheduler_address: str | None) -> Workers:
    return Cluster(scheduler_address) if scheduler_address else Threads()


def _in_order(executor: Executor, most: int, work: Callable[[A], T], pieces: Iterator[A]) -> Iterator[T]:
    ahead: deque[Future[T]] = deque()
    while True:
        ahead.extend(executor.submit(work, piece) for piece in islice(pieces, most - len(ahead)))
        if not ahead:
            return
        yield ahead.popleft().result()


def one_core() -> AbstractContextManager[object]:
    """For fitting. Its matrices are small, and BLAS's threads lose many times over when the cores are busy."""
    return _blas().limit(limits=1)


_blas = cache(ThreadpoolController)
