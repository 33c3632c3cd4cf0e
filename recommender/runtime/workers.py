"""Work on the pieces of a long job, in threads or on a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
    """Workers apply a function to the pieces of a long job."""

    @property
    def remote(self) -> bool:
        """Return whether results travel over a network."""

    def map(self, work: Callable[[A], T], pieces: Iterable[A]) -> Iterator[T]:
        """Yield the results in order, holding only a few at a time."""

    def close(self) -> None:
        """Release whatever the workers hold."""


@dataclass(frozen=True)
class Threads:
    """These `Workers` read the next pieces while the caller uses this one. The drivers do that without the GIL."""

    count: int = 2
    remote = False

    def map(self, work: Callable[[A], T], pieces: Iterable[A]) -> Iterator[T]:
        """Yield the results in order, with one more piece submitted than there are threads."""
        rest, ahead = iter(pieces), deque[Future[T]]()
        with ThreadPoolExecutor(self.count) as threads:
            while True:
                ahead.extend(threads.submit(work, piece) for piece in islice(rest, self.count + 1 - len(ahead)))
                if not ahead:
                    return
                yield ahead.popleft().result()

    def close(self) -> None:
        """Do nothing, because each `map` ends its own threads."""


def workers_for(scheduler_address: str | None) -> Workers:
    """Return the Dask cluster at that address, or local threads if there is no address."""
    return Cluster(scheduler_address) if scheduler_address else Threads()


def one_core() -> AbstractContextManager[object]:
    """Keep BLAS to one thread for a fit, whose matrices are small. More threads lose many times over on busy cores."""
    return _blas().limit(limits=1)


_blas = cache(ThreadpoolController)
