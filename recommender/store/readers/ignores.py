"""Keeps for each reader the articles of their latest impressions that settled without a click.

Serving writes nothing for these. They are folded in from the log once its batches are sealed, with raw bulk SQL.
"""

from collections.abc import Sequence, Set
from contextlib import suppress

import numpy as np
import sqlalchemy as sa

from recommender.bandit.features.attributes import fingerprint
from recommender.bandit.features.counts import runs
from recommender.bandit.readers.history import KEY, MOST_IGNORED, article_key
from recommender.errors import Conflict
from recommender.runtime.clock import DAY
from recommender.store import counters, tables
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, exclusions
from recommender.store.log.batches import Batches, Span
from recommender.store.log.impression_log import NOT_INLINE

LOCK = "ignores"
DAYS = 14  # for which an impression counts
MOST_FOLDED = 200_000  # impressions in one fold, the latest, so that a long import does not wait for it
PIECE = 5000  # impressions in one transaction

_BYTES = MOST_IGNORED * KEY.itemsize
Row = tuple[str, bytes, float]  # a reader, their keys with the oldest first, and when the last was shown


def fold(database: Database, epoch: int, now: float, keep: bool = True) -> None:
    """Add the batches up to an epoch and delete what is too old, unless another process is at it.

    Without `keep`, the batches are passed over for good.
    """
    since = now - DAYS * DAY
    with suppress(Conflict), database.exclusive(LOCK, wait=False):
        delete_until(database, since)
        _start_again_if_periods_changed(database)
        with database.read() as session:
            done, begun = (counters.get(session, name) for name in (counters.FOLDED, counters.FOLDING))
        for until in (begun, epoch):  # the first finishes a fold that was interrupted
            if until > done:
                _fold(database, Span(done, until), since if keep else np.inf)
                done = until


def delete_until(database: Database, time: float) -> None:
    """Delete the rows of the readers whose last ignored impression was before a time."""
    sql = f"SELECT user_id FROM ignored WHERE shown_at < :time ORDER BY shown_at LIMIT {steps.WRITTEN}"
    while True:
        with database.read() as session:
            readers = session.run(sql, time=time).scalars().all()
        if not readers:
            return
        with steps.write(database) as session:
            session.lock("ignored")
            session.change_ids("DELETE FROM ignored WHERE user_id IN :ids AND shown_at + 0 < :time", readers, time=time)


def move(session: Session, user_id: str, into: str, keep: bool) -> None:
    """Give one reader's ignores to another. Those of whoever was shown something last count as the later ones."""
    session.lock("ignored")
    theirs = tables.ignored.c.user_id.in_([user_id, into])
    rows = session.run(sa.select(tables.ignored).where(theirs).order_by("shown_at", "user_id")).all()
    if any(row.user_id == user_id for row in rows):
        session.run(sa.delete(tables.ignored).where(theirs))
        if keep:
            _append(session, [(into, b"".join(row.articles for row in rows)[-_BYTES:], rows[-1].shown_at)])


def forget(database: Database, user_ids: Sequence[str]) -> None:
    """Delete these readers' ignores, once any fold that may have read their names from the log has ended."""
    with database.exclusive(LOCK):
        _delete(database, user_ids)


def fold_again(database: Database, user_ids: Set[str], without: np.ndarray, now: float, keep: bool) -> None:
    """Make some readers' ignores anew, from the folded batches other than `without`. The caller holds `LOCK`."""
    _delete(database, sorted(user_ids))
    since, keys = now - DAYS * DAY, dict[int, int]()
    with database.read() as session:
        found = batches.shown_since(session, Span(0, counters.get(session, counters.FOLDED)), since)
    found = found[~np.isin(found.ids, without)]
    for run in runs(found.sizes, PIECE) if keep else ():
        with database.read() as session:
            rows = [row for row in _ignored(session, found[run], since, keys) if row[0] in user_ids]
        if rows:
            with steps.write(database) as session:
                session.lock("ignored")
                _append(session, rows)


def _delete(database: Database, user_ids: Sequence[str]) -> None:
    for start in range(0, len(user_ids), steps.WRITTEN):
        with steps.write(database) as session:
            session.lock("ignored")
            session.change_ids("DELETE FROM ignored WHERE user_id IN :ids", user_ids[start : start + steps.WRITTEN])


def _start_again_if_periods_changed(database: Database) -> None:
    """Delete all ignores, to be folded anew, once a period is excluded or included. They keep no times to pick by."""
    with database.read() as session:
        rules = exclusions.rules(session, causes=[exclusions.OPERATOR])
        periods = [rule.period() for rule in rules if rule.user_id is None and rule.since != rule.until]
        digest = fingerprint(sorted(map(repr, periods)))[0] if periods else 0
        if digest == counters.get(session, counters.FOLDED_PERIODS):
            return
    delete_until(database, np.inf)
    with steps.write(database) as session:
        restart = dict.fromkeys((counters.FOLDED, counters.FOLDING, counters.FOLDED_BATCH), 0)
        counters.put(session, restart | {counters.FOLDED_PERIODS: digest})


def _fold(database: Database, span: Span, since: float) -> None:
    """Add a span's batches in order of id. Each transaction notes how far it got, so that none is added twice."""
    with database.read() as session:
        reached, found = counters.get(session, counters.FOLDED_BATCH), batches.shown_since(session, span, since)
    later = np.cumsum(found.sizes[::-1])[::-1] - found.sizes
    found = found[(later < MOST_FOLDED) & (found.ids > reached)]
    found, keys = found[np.argsort(found.ids)], dict[int, int]()
    for piece in [found[run] for run in runs(found.sizes, PIECE)] if found else [found]:
        with database.read() as session:
            rows = _ignored(session, piece, since, keys) if piece else []
        with steps.write(database) as session:
            session.lock("ignored")
            _append(session, rows)
            if piece and piece.ids[-1] != found.ids[-1]:
                counters.put(session, {counters.FOLDING: span.until, counters.FOLDED_BATCH: int(piece.ids[-1])})
            else:
                counters.put(session, {counters.FOLDED: span.until, counters.FOLDED_BATCH: 0})


def _ignored(session: Session, piece: Batches, since: float, keys: dict[int, int]) -> list[Row]:
    """Return what some batches add for each reader. `keys` remembers each article version's key, or -1 if inline."""
    which, parameters = session.among("i.batch", piece.ids)
    source = f"""FROM impressions i WHERE {which} AND i.deferred = 0 AND i.learn = 1 AND i.user_id IS NOT NULL
        AND i.shown_at >= :since AND coalesce((SELECT reward FROM outcomes WHERE impression = i.id), 0) <= 0
        {exclusions.condition(session)}"""
    columns = ("i.article_version", batches.truncated(session, "i.shown_at * 1000"))
    versions, times, names = session.columns(columns, source, "i.user_id", since=since, **parameters)
    distinct, index = np.unique(versions, return_inverse=True)
    new = [number for number in distinct.tolist() if number not in keys]
    sql = f"SELECT a.id, a.article_id FROM article_versions a WHERE a.id IN :ids AND {NOT_INLINE}"
    keys |= dict.fromkeys(new, -1) | {number: article_key(name) for number, name in session.for_ids(sql, new)}
    articles = np.array([keys[number] for number in distinct.tolist()], KEY)[index]

    readers = sorted(set(names))
    places = {name: place for place, name in enumerate(readers)}
    reader = np.fromiter(map(places.__getitem__, names), np.int64, len(names))
    order = np.lexsort((times, reader))
    order = order[articles[order] >= 0]
    ends = np.flatnonzero(np.diff(reader[order], append=-1)) + 1
    last, packed, edges = order[ends - 1], articles[order].tobytes(), [0, *(ends * KEY.itemsize).tolist()]
    return [
        (readers[place], packed[start:end][-_BYTES:], time)
        for place, start, end, time in zip(
            reader[last].tolist(), edges, edges[1:], (times[last] / 1000).tolist(), strict=False
        )
    ]


def _append(session: Session, rows: Sequence[Row]) -> None:
    both = "ignored.articles || excluded.articles"
    if session.postgresql:
        latest, greatest = f"substr({both}, greatest(length({both}) - {_BYTES - 1}, 1))", "greatest"
    else:
        latest, greatest = f"substr(CAST({both} AS BLOB), -{_BYTES})", "max"
    conflict = f"""ON CONFLICT (user_id) DO UPDATE
        SET articles = {latest}, shown_at = {greatest}(ignored.shown_at, excluded.shown_at)"""
    session.insert_or("ignored", ("user_id", "articles", "shown_at"), rows, conflict)
