"""Reads who has read what, for learning, with raw bulk SQL in short statements."""

from collections.abc import Iterator

import numpy as np

from recommender.bandit.readers.history import CLICKED, FLAGS
from recommender.bandit.readers.readership import Reads
from recommender.store.engine.database import Database, Session
from recommender.store.log import exclusions
from recommender.store.log.batches import truncated

READERS_AT_ONCE = 1000


def matrix(database: Database, most: int, until: float | None = None) -> Reads:
    """Return the whole histories of the most recently active readers, up to the one that makes `most` reads in all.

    Readers are numbered from 0 without gaps, the latest first. Keys have no flags, and times are seconds, rounded to
    the millisecond as `rows` rounds `shown_at`. Excluded reads are left out, and so are those from `until` on.
    """
    parts = [(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))]
    ids, readers, left = dict[int, str](), 0, most
    for user_ids in _latest_readers(database) if most > 0 else ():
        with database.read() as session:
            place, flagged, milliseconds, names = _reads(session, user_ids, until)
        order = np.argsort(place, kind="stable")
        if len(order) > left:
            order = order[: place[order].searchsorted(place[order[left - 1]], "right")]
        present, reader = np.unique(place[order], return_inverse=True)
        keys, clicked = flagged[order] & ~FLAGS, flagged[order] & CLICKED > 0
        parts.append(((reader + readers).astype(np.int32), keys, milliseconds[order] / 1000, clicked))
        ids.update(zip(keys.tolist(), map(names.__getitem__, order.tolist()), strict=True))
        readers, left = readers + len(present), left - len(order)
        if left <= 0:
            break
    reader, article, read_at, clicked = map(np.concatenate, zip(*parts, strict=True))
    return Reads(reader, article, read_at, clicked, ids)


def _latest_readers(database: Database) -> Iterator[list[str]]:
    """Yield each reader once, a few at a time, by when their last read was recorded and the latest first."""
    sql = f"""SELECT DISTINCT recorded_at, user_id FROM reads WHERE {{}}
        ORDER BY recorded_at DESC, user_id DESC LIMIT {READERS_AT_ONCE}"""
    seen, which, edge = set[str](), "true", dict[str, object]()
    while True:
        with database.read() as session:
            rows = session.fetch(sql.format(which), **edge)
        if not rows:
            return
        if new := list(dict.fromkeys(reader for _, reader in rows if reader not in seen)):
            seen.update(new)
            yield new
        which, edge = "(recorded_at, user_id) < (:time, :reader)", {"time": rows[-1][0], "reader": rows[-1][1]}


def _reads(
    session: Session, user_ids: list[str], until: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """Return for each read its reader's place in the list, its key and flag, its time, and its article's id."""
    which = "r.user_id = u.value" + " AND r.read_at < :until" * (until is not None)
    if exclusions.condition(session):
        which += f" AND NOT {exclusions.covers('r.user_id', 'r.read_at')}"
    # The OFFSET keeps PostgreSQL to the index, where it might scan the whole table for a join.
    mine = f"LATERAL (SELECT * FROM reads r WHERE {which} OFFSET 0) r" if session.postgresql else f"reads r ON {which}"
    columns = ("u.key", "r.article + r.clicked", truncated(session, "r.read_at * 1000 + 0.5"))
    source = f"FROM {session.each('users')} CROSS JOIN {mine}"
    place, flagged, milliseconds, names = session.columns(
        columns, source, "r.article_id", users=session.listed(user_ids), until=until
    )
    return place, flagged, milliseconds, names
