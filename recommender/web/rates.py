"""A limit on each reader's calls, in one process."""

import math
import threading
import time
from collections.abc import Callable

from cachetools import LRUCache
from werkzeug.exceptions import TooManyRequests

from recommender.runtime.clock import MINUTE

REMEMBERED = 50_000


class RateLimit:
    """Keeps a token bucket for each reader, which holds a minute's calls and fills evenly.

    Past `remembered` readers, the one who has been quiet longest is forgotten, and starts again with a full bucket.
    """

    def __init__(
        self, per_minute: int, remembered: int = REMEMBERED, now: Callable[[], float] = time.monotonic
    ) -> None:
        self._per_minute, self._now = per_minute, now
        self._buckets = LRUCache[int, tuple[float, float]](remembered)  # calls left, and when
        self._lock = threading.Lock()

    def spend(self, user_id: str, calls: int = 1) -> None:
        """Count a call as so many `calls`, or raise `TooManyRequests` if the reader has none left.

        The bucket may go into debt, so that a call which counts for more than it holds can still be made.
        """
        most, key = self._per_minute, hash(user_id)  # of one size, however long the id is
        with self._lock:
            now = self._now()
            left, then = self._buckets.get(key, (most, now))
            left = min(left + (now - then) * most / MINUTE, most)
            self._buckets[key] = (left - calls if left >= 1 else left), now
        if left < 1:
            wait = math.ceil((1 - left) * MINUTE / most)
            reason = f"this reader has made more than {most:,} such calls a minute; a large one counts as several"
            raise TooManyRequests(reason, retry_after=wait)
