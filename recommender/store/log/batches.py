"""Batches, the unit in which the log is sealed and read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from recommender.bandit.features.counts import runs
from recommender.runtime.clock import DAY, MINUTE
from recommender.store.archive import archive_index
from recommender.store.engine.database import Database, Session

_PER_PAGE = 500_000
_SETTLED = "size > 0 AND staged = 0 AND (epoch IS NOT NULL OR settles_at <= :now)"

IN_SPAN = "epoch > :after AND epoch <= :until"


class Span(NamedTuple):
    """The batches that were sealed after one epoch, up to and including another."""

    after: int
    until: int


@dataclass(frozen=True)
class Batches:
    """In order of time."""

    ids: np.ndarray
    sizes: np.ndarray  # impressions to learn from
    seconds: np.ndarray  # of the last impression
    epochs: np.ndarray  # 0 until it is sealed
    arms: np.ndarray  # 0 outside an experiment
    files: np.ndarray  # of the archive; 0 in the database

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: np.ndarray | slice) -> "Batches":
        return Batches(*(getattr(self, one.name)[which] for one in fields(self)))

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    @property
    def minutes(self) -> np.ndarray:
        return self.seconds // MINUTE

    def without(self, arms: Sequence[int]) -> "Batches":
        return self[~np.isin(self.arms, arms)] if arms else self

    def pieces(self, size: int, whole_minutes: bool = True) -> list["Batches"]:
        """Of about that many impressions each, the latest first. Whole minutes survive archiving; batches do not."""
        if not len(self):
            return []
        labels = (self.minutes if whole_minutes else self.ids)[::-1]
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        edges = len(self) - np.append(starts, len(self))
        return [
            self[edges[run.stop] : edges[run.start]] for run in runs(np.add.reduceat(self.sizes[::-1], starts), size)
        ]


def seal(database: Database, now: float) -> int:
    """Give the batches whose click window has closed the next epoch. Returns the latest epoch."""
    with database.write() as session:
        session.lock("epoch")
        latest = last_epoch(session)
        sql = "UPDATE batches SET epoch = :epoch WHERE epoch IS NULL AND staged = 0 AND settles_at <= :now"
        if not session.run(sql, epoch=latest + 1, now=now).rowcount:
            return latest
        sql = """INSERT INTO days (day, last_shown)
            SELECT day, max(last_shown) FROM batches WHERE epoch = :epoch AND size > 0 GROUP BY day
            ON CONFLICT (day) DO UPDATE SET last_shown = excluded.last_shown
            WHERE excluded.last_shown > days.last_shown"""
        session.run(sql, epoch=latest + 1)
        return latest + 1


def last_epoch(session: Session) -> int:
    return session.scalar("SELECT max(epoch) FROM batches") or 0


def days(session: Session) -> tuple[np.ndarray, float]:
    """The UTC days that have had traffic, counted from 1970, and the time of the last settled impression in days."""
    rows = session.run("SELECT day, last_shown FROM days ORDER BY day").all()
    return np.array([row.day for row in rows], dtype=np.int64), rows[-1].last_shown / DAY if rows else 0.0


def sealed(session: Session, span: Span) -> Batches:
    return _find(session, IN_SPAN, **span._asdict())


def after(session: Session, epoch: int) -> Batches:
    """Those sealed later, and those not sealed yet."""
    return _find(session, "(epoch > :epoch AND file IS NULL OR epoch IS NULL AND staged = 0)", epoch=epoch)


def settled(session: Session, now: float, until: float) -> Batches:
    """Those whose click window has closed, up to the last minute that has impressions from before `until`."""
    sql = f"SELECT max(last_shown) FROM batches WHERE {_SETTLED} AND first_shown < :until"
    if (last := session.scalar(sql, now=now, until=until)) is None:
        last = -MINUTE
    return _find(session, f"{_SETTLED} AND last_shown < :end", now=now, end=(last // MINUTE + 1) * MINUTE)


def of_arms(session: Session, now: float, arms: Sequence[int]) -> Batches:
    """Those with impressions whose click window has closed."""
    return _find(session, f"{_SETTLED} AND arm IN :arms", now=now, arms=arms)


def touching(session: Session, since: float, until: float) -> Batches:
    """Those in the database that may have impressions of a period, settled or not, and learnt from or not."""
    which = "staged = 0 AND file IS NULL AND last_shown >= :since - 1 AND first_shown < :until + 1"
    return _find(session, which, since=since, until=until)


def of_day(session: Session, day: int, epoch: int) -> Batches:
    """Those in the database that were sealed by an epoch."""
    return _find(session, "day = :day AND epoch <= :epoch AND file IS NULL", day=day, epoch=epoch)


def still_there(session: Session, ids: np.ndarray) -> np.ndarray:
    """For each, has it not been moved to the archive?"""
    which, parameters = session.among("id", ids)
    if session.scalar(f"SELECT count(*) FROM batches WHERE {which}", **parameters) == len(ids):
        return np.ones(len(ids), bool)
    return np.isin(ids, session.columns(["id"], f"FROM batches WHERE {which}", **parameters)[0])


def truncated(session: Session, number: str) -> str:
    """SQL for its whole part. A cast alone rounds on PostgreSQL."""
    return f"CAST({'trunc' * session.postgresql}({number}) AS bigint)"


def _find(session: Session, which: str, **parameters: Any) -> Batches:
    while True:  # a list that took several statements is only whole if nothing moved to the archive meanwhile
        latest, found = archive_index.latest(session), _list(session, which, **parameters)
        if archive_index.latest(session) == latest:
            return found


def _list(session: Session, which: str, **parameters: Any) -> Batches:
    optional = (f"coalesce({name}, 0)" for name in ("epoch", "arm", "file"))
    columns = ("id", "size", truncated(session, "last_shown"), *optional)
    count, first, last = session.run(
        f"SELECT count(*), min(id + 0), max(id + 0) FROM batches WHERE {which}", **parameters
    ).one()
    if count <= _PER_PAGE:
        pages = [session.columns(columns, f"FROM batches WHERE {which}", **parameters)]
    else:
        source = f"FROM batches WHERE id >= :low AND id < :low + {_PER_PAGE} AND {which}"
        pages = [session.columns(columns, source, low=low, **parameters) for low in range(first, last + 1, _PER_PAGE)]
    found = Batches(*map(np.concatenate, zip(*pages, strict=True)))
    return found[np.lexsort((found.ids, found.minutes))]
