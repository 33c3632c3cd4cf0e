"""Batches, the unit in which the log is sealed and read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from recommender.clock import DAY, MINUTE
from recommender.policies.training import runs
from recommender.store.database import Database, Session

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
    return _find(session, "(epoch > :epoch OR epoch IS NULL AND staged = 0)", epoch=epoch)


def settled(session: Session, now: float, until: float) -> Batches:
    """Those with impressions from before `until` whose click window has closed."""
    return _find(session, f"{_SETTLED} AND first_shown < :until", now=now, until=until)


def of_arms(session: Session, now: float, arms: Sequence[int]) -> Batches:
    """Those with impressions whose click window has closed."""
    return _find(session, f"{_SETTLED} AND arm IN :arms", now=now, arms=arms)


def _find(session: Session, which: str, **parameters: Any) -> Batches:
    whole = "floor(last_shown)" if session.postgresql else "last_shown"  # one rounds, and the other cuts
    columns = ("id", "size", f"CAST({whole} AS bigint)", "coalesce(epoch, 0)", "coalesce(arm, 0)")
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
