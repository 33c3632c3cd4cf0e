"""Run work on a Dask cluster. Dask is imported, and the scheduler contacted, only when there is work to do."""

import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

from recommender.errors import InvalidInput, Unavailable

A = TypeVar("A")
T = TypeVar("T")

CONNECT_SECONDS = 10.0
IDLE_SECONDS = 60.0  # for which the cluster may be without a worker
MOST_AHEAD = 64  # pieces that are worked on, or wait to be fetched


@dataclass(frozen=True)
class Cluster:
    """These `Workers` are on a Dask cluster.

    Dask does a piece again elsewhere if its worker dies. Each result is still used once, and in order.
    """

    address: str
    remote = True

    def map(self, work: Callable[[A], T], pieces: Iterable[A]) -> Iterator[T]:
        """Yield the results in order, keeping about two pieces in flight for each of the cluster's threads."""

        # A local function travels by value, and its arguments as bytes, so the scheduler needs none of our code.
        def run(function: bytes, piece: bytes) -> bytes:
            return pickle.dumps(pickle.loads(function)(pickle.loads(piece)))

        rest, function, ahead = iter(pieces), pickle.dumps(work), deque[Any]()
        if not (first := list(islice(rest, 1))):
            return
        rest = chain(first, rest)
        with self._connected() as client:
            while True:
                room = min(2 * sum(client.nthreads().values()) + 1, MOST_AHEAD) - len(ahead)
                with warnings.catch_warnings():
                    # Scattered data would be smaller to send, and lost with its worker.
                    warnings.filterwarnings("ignore", "Sending large graph")
                    for piece in islice(rest, max(room, 0)):
                        ahead.append(client.submit(run, function, pickle.dumps(piece), pure=False))
                if not ahead:
                    return
                yield pickle.loads(self._result(client, ahead.popleft()))

    def close(self) -> None:
        """Do nothing, because each `map` closes its own connection."""

    def _result(self, client: Any, future: Any) -> bytes:
        """Wait for a result, but give up once the cluster has had no worker for `IDLE_SECONDS`."""
        staffed = time.monotonic()
        while time.monotonic() - staffed < IDLE_SECONDS:
            with suppress(TimeoutError):
                return future.result(timeout=1)
            if client.nthreads():
                staffed = time.monotonic()
        raise Unavailable(f"the Dask scheduler at {self.address} has no workers")

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """Yield a Dask client, and turn its failures into our errors."""
        try:
            import distributed
            from distributed.comm.addressing import get_address_host_port
        except ImportError:
            raise InvalidInput("needs Dask: run pip install '.[cluster]'", "setting scheduler_address") from None
        try:
            get_address_host_port(self.address)  # a client with a bad address hangs as it closes
            client = distributed.Client(self.address, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError:
            raise Unavailable(f"the Dask scheduler at {self.address} does not answer") from None
        except (ValueError, TypeError, RuntimeError) as error:
            raise InvalidInput(str(error).partition("\n")[0], "setting scheduler_address") from None
        try:
            yield client
        except distributed.KilledWorker:
            raise Unavailable("each Dask worker that tried a piece of the log died; give them more memory") from None
        except ImportError as error:
            raise Unavailable(f"a Dask worker lacks this release of recommender: {error}") from None
        except (OSError, CancelledError, distributed.client.ClosedClientError):
            raise Unavailable(f"the Dask scheduler at {self.address} was lost") from None
        finally:
            with suppress(OSError):
                client.close(timeout=CONNECT_SECONDS)
