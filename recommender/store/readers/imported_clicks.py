"""Turns the clicks of imported logs into reads, once their import has succeeded, with raw bulk SQL."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from recommender.bandit.features.counts import runs
from recommender.bandit.readers.history import article_key
from recommender.store import counters
from recommender.store.engine import steps
from recommender.store.engine.database import Database
from recommender.store.log import staging
from recommender.store.log.impression_log import NOT_INLINE
from recommender.store.readers import reads

CLICKS_AT_ONCE = 200_000  # which are sorted by reader, so that a transaction writes few pages

# SQL for the outcomes `o` that count as reads.
READ_CLICKS = f"""FROM outcomes o CROSS JOIN impressions i CROSS JOIN article_versions a
    WHERE o.reward > 0 AND o.user_id || '' IS NOT NULL
        AND i.id = o.impression AND i.learn = 1 AND a.id = i.article_version AND {NOT_INLINE}"""
# Only an import's batches are settled from the start.
_BATCHES = """FROM batches b WHERE id > :low AND id <= :high AND settles_at = 0 AND staged = 0 AND file IS NULL"""
_CLICKS = "(SELECT count(*) FROM outcomes o WHERE o.batch = b.id)"


def add_reads(database: Database, now: float, most: int) -> None:
    """Add the clicks that have been imported since this last ran, so that one run finishes an interrupted one.

    It takes turns with erasures, and reads the names from the log, where an erased reader has none.
    """
    with database.exclusive(staging.LOCK):
        with database.read() as session:
            done = counters.get(session, counters.IMPORTED_CLICKS)
        for bounds in steps.ranges(database, "batches", "id", done):
            with database.read() as session:
                ids, clicks = session.columns(["id", _CLICKS], _BATCHES, **bounds)
            order = np.argsort(ids)
            for run in runs(clicks[order], CLICKS_AT_ONCE) if most and len(ids) else ():
                _add(database, ids[order][run], now, most)
            with steps.write(database) as session:
                counters.put(session, {counters.IMPORTED_CLICKS: bounds["high"]})


def record(database: Database, clicks: Iterable[Sequence[Any]], now: float | None, most: int) -> None:
    """Store clicks, each a reader, an article and a time, as reads. Without `now` each was recorded at its own time."""
    rows = [(reader, article_key(name), name, min(time, now or time), now or time, 1) for reader, name, time in clicks]
    rows.sort(key=itemgetter(0, 3))
    for start in range(0, len(rows), steps.WRITTEN):
        with steps.write(database) as session:
            reads.add(session, rows[start : start + steps.WRITTEN], most)


def _add(database: Database, batches: np.ndarray, now: float, most: int) -> None:
    with database.read() as session:
        which, parameters = session.among("o.batch", batches)
        clicks = session.run(
            f"SELECT o.user_id, o.article_id, o.shown_at {READ_CLICKS} AND {which}", **parameters
        ).all()
    record(database, clicks, now, most)
