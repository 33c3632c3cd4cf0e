"""Keeps simulated readers' histories in memory, as the service keeps real ones in its database."""

from collections import defaultdict, deque
from functools import partial

import numpy as np

from recommender.bandit.readers.history import MOST_IGNORED, MOST_READS, History, article_key
from recommender.bandit.readers.readership import Reads

RECENT_CLICKS = 500  # as many as a site withholds by default


class MemoryHistories:
    """Holds each reader's latest `most_reads` reads, and what they have ignored.

    With 0 it holds neither. Like the service, it then still knows their latest clicks, so as not to offer them again.
    """

    def __init__(self, most_reads: int = MOST_READS) -> None:
        self._most_reads = most_reads
        self._clicked: defaultdict[int, deque[int]] = defaultdict(partial(deque, maxlen=RECENT_CLICKS))
        self._reads: defaultdict[int, dict[int, tuple[float, bool]]] = defaultdict(dict)  # when, and whether clicked
        self._ignored: defaultdict[int, deque[int]] = defaultdict(partial(deque, maxlen=MOST_IGNORED))
        self._ids: dict[int, str] = {}

    def read(self, reader: int, article_id: str, seconds: float, clicked: bool) -> None:
        """Record a page view or a click. A repeat changes nothing."""
        self._ids[key := article_key(article_id)], reads = article_id, self._reads[reader]
        reads.setdefault(key, (seconds, clicked))
        if len(reads) > self._most_reads:
            del reads[next(iter(reads))]
        if clicked:
            self._clicked[reader].append(key)

    def ignore(self, reader: int, article_id: str) -> None:
        """Record an impression without a click."""
        if self._most_reads:
            self._ignored[reader].append(article_key(article_id))

    def clicked(self, reader: int) -> np.ndarray:
        """Return the keys of the articles that a reader has clicked lately."""
        return np.fromiter(self._clicked.get(reader, ()), np.int64)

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
