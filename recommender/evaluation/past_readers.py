"""This module rebuilds what was known about articles and their readers at a past time, from earlier reads alone.

A click is a read, so a readership that knew later reads would let a policy pick the articles that were then clicked.
"""

from functools import cached_property, partial

import numpy as np

from recommender.bandit.features.pool import Pool
from recommender.bandit.models.design import find
from recommender.bandit.readers.readership import LiveArticles, Readership, Reads
from recommender.store import descriptions
from recommender.store.engine.database import Database
from recommender.store.readers.matrix import matrix

MOST_READS = 1_000_000  # of the latest readers


class PastReaders:
    """This reads the stored reads once, when a period first needs them."""

    def __init__(self, database: Database, until: float) -> None:
        self._database, self._until = database, until
        self._content: Readership | None = None

    def readership(self, pool: Pool, times: np.ndarray) -> Readership:
        """Return the readership from just before some sorted times, half-way through which a pool has its ages."""
        columns = np.unique(pool.keys, return_index=True)[1]  # an article may be there in several versions
        born = (times[0] + times[-1]) / 2 - pool.age_seconds
        live = LiveArticles.of(pool, np.zeros(len(pool), int), born, times[0]).take(columns)
        describe = partial(descriptions.describe_from, self._database)
        if not self._content:  # What articles say tells nothing of clicks, so it is encoded once for all periods.
            self._content = Readership.fit(live, self._reads, describe)
        new = np.flatnonzero(find(self._content.keys, pool.keys[columns]) < 0)
        readership = self._content.described([live.ids[one] for one in new], describe)
        return readership.learnt(live, self._reads.before(times[0]))

    @cached_property
    def _reads(self) -> Reads:
        return matrix(self._database, MOST_READS, self._until)
