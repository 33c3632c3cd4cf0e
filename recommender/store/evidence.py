"""Reading the log for learning: each settled event once, in chunks."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.features.attributes import Attributes
from recommender.features.counts import Events
from recommender.store.database import Database, Session

CHUNK = 400_000
_BATCHES_PER_PAGE = 100_000

_BATCH = np.dtype([("id", "i8"), ("size", "i8")])
_EVENT = [("day", "i4"), ("profile", "i8"), ("version", "i8"), ("position", "i4"), ("age", "i4")]
_SELECT = "SELECT b.day, i.profile, i.article_version, i.position, i.age_seconds"
_NOT_EXCLUDED = """
    AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id = i.user_id AND {0})
    AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id IS NULL AND {0})
""".format("(x.since IS NULL OR i.shown_at >= x.since) AND (x.until IS NULL OR i.shown_at < x.until)")


class Span(NamedTuple):
    """The batches that were sealed after one epoch, up to and including another."""

    after: int
    until: int


def seal(database: Database, now: float) -> int:
    """Give the batches whose click window has closed the next epoch. Returns the latest epoch."""
    with database.write() as session:
        session.lock("epoch")
        latest = session.scalar("SELECT max(epoch) FROM batches") or 0
        sql = "UPDATE batches SET epoch = :epoch WHERE epoch IS NULL AND staged = 0 AND settles_at <= :now"
        if not session.run(sql, epoch=latest + 1, now=now).rowcount:
            return latest
        sql = (
            "INSERT INTO days SELECT DISTINCT day FROM batches WHERE epoch = :epoch AND size > 0 ON CONFLICT DO NOTHING"
        )
        session.run(sql, epoch=latest + 1)
        return latest + 1


def days(session: Session) -> np.ndarray:
    """The UTC days that have had traffic, in order, counted from 1970."""
    return np.array(session.run("SELECT day FROM days ORDER BY day").scalars().all(), dtype=np.int64)


def size(session: Session, span: Span) -> int:
    sql = "SELECT sum(size) FROM batches WHERE epoch > :after AND epoch <= :until"
    return int(session.scalar(sql, **span._asdict()) or 0)


def events(session: Session, span: Span, first_day: int) -> Iterator[tuple[Events, np.ndarray]]:
    """Chunks of events with the day of each, the latest first. Excluded events are left out."""
    which = "b.epoch > :after AND b.epoch <= :until AND b.day >= :first_day"
    wanted = f"WHERE b.id BETWEEN :low AND :high AND {which} AND i.learn = 1 AND i.deferred = 0"
    if session.scalar("SELECT count(*) FROM exclusions"):
        wanted += _NOT_EXCLUDED
    shown_sql = f"{_SELECT} FROM batches b CROSS JOIN impressions i {wanted} AND i.batch = b.id"
    shown_sql += " AND i.batch BETWEEN :low AND :high"
    rewarded_sql = f"""{_SELECT}, o.reward FROM batches b CROSS JOIN outcomes o CROSS JOIN impressions i
        {wanted} AND o.batch = b.id AND o.batch BETWEEN :low AND :high AND i.id = o.impression"""
    bounds = {**span._asdict(), "first_day": first_day}
    for low, high in _chunks(session, which, bounds):
        shown = session.array(shown_sql, np.dtype(_EVENT), low=low, high=high, **bounds)
        rewarded = session.array(rewarded_sql, np.dtype([*_EVENT, ("reward", "f8")]), low=low, high=high, **bounds)
        day, *columns = (np.concatenate([shown[name], rewarded[name]]) for name, _ in _EVENT)
        if len(day):
            impressions = np.append(np.ones(len(shown)), np.zeros(len(rewarded)))
            yield Events(*columns, impressions, np.append(np.zeros(len(shown)), rewarded["reward"])), day  # type: ignore[call-arg]


def _chunks(session: Session, which: str, bounds: dict[str, int]) -> Iterator[tuple[int, int]]:
    """Ranges of batch ids that hold about `CHUNK` impressions each."""
    first, last = session.run(f"SELECT min(id + 0), max(id + 0) FROM batches b WHERE {which}", **bounds).one()
    for top in range(last, first - 1, -_BATCHES_PER_PAGE) if last else ():
        sql = f"SELECT id, size FROM batches b WHERE id BETWEEN :low AND :top AND {which} ORDER BY id DESC"
        page = session.array(sql, _BATCH, low=max(first, top - _BATCHES_PER_PAGE + 1), top=top, **bounds)
        chunk = (np.cumsum(page["size"]) - page["size"]) // CHUNK
        for ids in np.split(page["id"], np.flatnonzero(np.diff(chunk)) + 1) if len(page) else ():
            yield int(ids[-1]), int(ids[0])


def profiles(session: Session, ids: list[int]) -> list[Attributes]:
    found = dict(session.for_ids("SELECT id, attributes FROM profiles WHERE id IN :ids", ids))
    return [msgspec.json.decode(found.get(one, "{}")) for one in ids]
