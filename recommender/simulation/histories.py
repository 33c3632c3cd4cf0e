"""Keeps simulated readers' histories in memory, as the service keeps real ones in its database."""

from collections import defaultdict, deque
from functools import partial

import numpy as np

from recommender.bandit.readers.history import MOST_IGNORED, MOST_READS, History, article_key
from recommender.bandit.readers.readership import Reads


class MemoryHistories:
    """Holds what each reader has read and ignored. Nothing that was read is offered again."""

    def __init__(self) -> None:
        self._reads: defaultdict[int, dict[int, tuple[float, bool]]] = defaultdict(dict)  # when, and whether clicked
        self._ignored: defaultdict[int, deque[int]] = defaultdict(partial(deque, maxlen=MOST_IGNORED))
        self._ids: dict[int, str] = {}

    def read(self, reader: int, article_id: str, seconds: float, clicked: bool) -> None:
        """Record a page view or a click. A repeat changes nothing."""
        self._ids[key := article_key(article_id)], reads = article_id, self._reads[reader]
        reads.setdefault(key, (seconds, clicked))
        if len(reads) > MOST_READS:
            del reads[next(iter(reads))]

    def ignore(self, reader: int, article_id: str) -> None:
        """Record an impression without a click."""
        self._ignored[reader].append(article_key(article_id))

    def of(self, reader: int) -> History | None:
        """Return a reader's history, or None if they are new."""
        reads, ignored = self._reads.get(reader, ()), self._ignored.get(reader, ())
        return History(np.fromiter(reads, np.int64), np.fromiter(ignored, np.int64)) if reads or ignored else None

    def reads(self) -> Reads:
        """Return all readers' reads."""
        each = self._reads.values()
        reader = np.repeat(np.arange(len(each)), list(map(len, each)))
        read_at, clicked = np.array([one for reads in each for one in reads.values()]).reshape(-1, 2).T
        return Reads(reader, np.array([key for reads in each for key in reads], np.int64), read_at, clicked, self._ids)
