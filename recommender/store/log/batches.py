"""Seals and finds batches, the unit in which the log is read.

Lists of batches are bulk reads with shared conditions, so they are raw SQL.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from recommender.bandit.features.counts import runs
from recommender.runtime.clock import DAY, MINUTE
from recommender.store import counters, tables
from recommender.store.archive import archive_index
from recommender.store.engine.database import Database, Session
from recommender.store.tables import batches

LARGEST_MINUTE = 1_000_000  # impressions; an imported log whose times are only dates can have more
_PER_PAGE = 500_000
_SETTLED = "size > 0 AND staged = 0 AND (epoch IS NOT NULL OR settles_at <= :now)"

IN_SPAN = "epoch > :after AND epoch <= :until"


class Span(NamedTuple):
    """Stands for the batches that were sealed after one epoch, up to and including another."""

    after: int
    until: int


@dataclass(frozen=True)
class Batches:
    """Lists batches in order of time. Each array has shape (batches,)."""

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
        """Return how many impressions they have to learn from."""
        return int(self.sizes.sum())

    @property
    def minutes(self) -> np.ndarray:
        """Return the minute of each one's last impression, counted from 1970."""
        return self.seconds // MINUTE

    def joined(self, others: "Batches") -> "Batches":
        """Return these and some others together."""
        both = Batches(*(np.append(getattr(self, one.name), getattr(others, one.name)) for one in fields(self)))
        return both[np.lexsort((both.ids, both.minutes))]

    def index_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the index among these batches of each id, shape (n,). All must be among them."""
        order = np.argsort(self.ids)
        return order[np.searchsorted(self.ids[order], ids)]

    def without(self, arms: Sequence[int]) -> "Batches":
        """Return those that belong to none of these arms."""
        return self[~np.isin(self.arms, arms)] if arms else self

    def pieces(self, size: int, whole_minutes: bool = True) -> list["Batches"]:
        """Split them into pieces of about `size` impressions, the latest first.

        Whole minutes survive archiving, and batches do not. A minute that is too large to hold is split all the same.
        """
        if not len(self):
            return []
        begins = np.diff((self.minutes if whole_minutes else self.ids)[::-1], prepend=-1) != 0
        group = np.cumsum(begins)
        starts = np.flatnonzero(begins | (np.bincount(group, self.sizes[::-1]) > LARGEST_MINUTE)[group])
        edges = len(self) - np.append(starts, len(self))
        return [
            self[edges[run.stop] : edges[run.start]] for run in runs(np.add.reduceat(self.sizes[::-1], starts), size)
        ]


def seal(database: Database, now: float) -> int:
    """Give the batches whose click window has closed the next epoch, and return the latest epoch."""
    with database.write() as session:
        session.lock("epoch")
        latest = last_epoch(session)
        due = sa.update(batches).where(batches.c.epoch.is_(None), batches.c.staged == 0, batches.c.settles_at <= now)
        if not session.run(due.values(epoch=latest + 1)).rowcount:
            return latest
        # SQLAlchemy has no upsert that serves both databases.
        sql = """INSERT INTO days (day, last_shown)
            SELECT day, max(last_shown) FROM batches WHERE epoch = :epoch AND size > 0 GROUP BY day
            ON CONFLICT (day) DO UPDATE SET last_shown = excluded.last_shown
            WHERE excluded.last_shown > days.last_shown"""
        session.run(sql, epoch=latest + 1)
        return latest + 1


def last_epoch(session: Session) -> int:
    """Return the latest epoch, or 0 if nothing has been sealed. Its batches may be gone, with an undone import."""
    return max(session.scalar(sa.select(sa.func.max(batches.c.epoch))) or 0, counters.get(session, counters.SCREENED))


def days(session: Session) -> tuple[np.ndarray, float]:
    """Return the UTC days that have had traffic, from 1970, and the time of the last settled impression in days."""
    rows = session.run(sa.select(tables.days).order_by(tables.days.c.day)).all()
    return np.array([row.day for row in rows], dtype=np.int64), rows[-1].last_shown / DAY if rows else 0.0


def sealed(session: Session, span: Span) -> Batches:
    """Return the batches of a span of epochs."""
    return _find(session, IN_SPAN, **span._asdict())


def shown_since(session: Session, span: Span, since: float) -> Batches:
    """Return a span's batches in the database that may have impressions to learn from, from a time on."""
    return _find(
        session, f"{IN_SPAN} AND file IS NULL AND size > 0 AND last_shown >= :since", since=since, **span._asdict()
    )


def after(session: Session, epoch: int) -> Batches:
    """Return the batches that were sealed after an epoch, and those that are not sealed yet."""
    return _find(session, "(epoch > :epoch AND file IS NULL OR epoch IS NULL AND staged = 0)", epoch=epoch)


def before(session: Session, piece: Batches, most: int, seconds: float) -> Batches:
    """Return the other batches in the database from some seconds before a piece to its end, within `most` ids."""
    which = """id BETWEEN :start AND :end AND staged = 0 AND file IS NULL AND size > 0
        AND last_shown >= :since AND last_shown < :until"""
    ids = {"start": int(piece.ids.max()) - len(piece) - most, "end": int(piece.ids.max())}
    found = _find(session, which, since=int(piece.seconds.min() - seconds), until=int(piece.seconds.max()) + 1, **ids)
    return found[~np.isin(found.ids, piece.ids)]


def settled(session: Session, now: float, until: float) -> Batches:
    """Return the batches whose click window has closed, up to the last minute with impressions from before `until`."""
    sql = f"SELECT max(last_shown) FROM batches WHERE {_SETTLED} AND first_shown < :until"
    if (last := session.scalar(sql, now=now, until=until)) is None:
        last = -MINUTE
    return _find(session, f"{_SETTLED} AND last_shown < :end", now=now, end=(last // MINUTE + 1) * MINUTE)


def of_arms(session: Session, now: float, arms: Sequence[int]) -> Batches:
    """Return these arms' batches that have impressions, and whose click window has closed."""
    return _find(session, f"{_SETTLED} AND arm IN :arms", now=now, arms=arms)


def touching(session: Session, since: float, until: float) -> Batches:
    """Return the batches in the database that may have impressions of a period, settled and learnt from or not."""
    which = "staged = 0 AND file IS NULL AND last_shown >= :since - 1 AND first_shown < :until + 1"
    return _find(session, which, since=since, until=until)


def of_day(session: Session, day: int, epoch: int, archived: bool = False) -> Batches:
    """Return a day's batches that were sealed by an epoch: those in the database, or with `archived` all."""
    return _find(session, "day = :day AND epoch <= :epoch" + " AND file IS NULL" * (not archived), day=day, epoch=epoch)


def still_there(session: Session, ids: np.ndarray) -> np.ndarray:
    """Tell for each batch id, shape (n,), whether it has not been moved to the archive."""
    which, parameters = session.among("id", ids)
    if session.scalar(f"SELECT count(*) FROM batches WHERE {which}", **parameters) == len(ids):
        return np.ones(len(ids), bool)
    return np.isin(ids, session.columns(["id"], f"FROM batches WHERE {which}", **parameters)[0])


def truncated(session: Session, number: str) -> str:
    """Return SQL for a number's whole part. A cast alone rounds on PostgreSQL."""
    return f"CAST({'trunc' * session.postgresql}({number}) AS bigint)"


def _find(session: Session, which: str, **parameters: Any) -> Batches:
    while True:  # a list that took several statements is only whole if nothing moved to the archive meanwhile
        latest, found = archive_index.latest(session), _list(session, which, **parameters)
        if archive_index.latest(session) == latest:
            return found


def _list(session: Session, which: str, **parameters: Any) -> Batches:
    optional = (f"coalesce({name}, 0)" for name in ("epoch", "arm", "file"))
    columns = ("id", "size", truncated(session, "last_shown"), *optional)
    sql = f"SELECT count(*), min(id + 0), max(id + 0) FROM batches WHERE {which}"  # `+ 0` keeps the index of `which`
    count, first, last = session.run(sql, **parameters).one()
    if count <= _PER_PAGE:
        pages = [session.columns(columns, f"FROM batches WHERE {which}", **parameters)]
    else:
        source = f"FROM batches WHERE id >= :low AND id < :low + {_PER_PAGE} AND {which}"
        pages = [session.columns(columns, source, low=low, **parameters) for low in range(first, last + 1, _PER_PAGE)]
    found = Batches(*map(np.concatenate, zip(*pages, strict=True)))
    return found[np.lexsort((found.ids, found.minutes))]
