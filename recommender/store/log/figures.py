"""Sums a period for the dashboard: the tallies, and the batches that are not in them yet while those are few."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from recommender.runtime.clock import MINUTE, moment
from recommender.store import counters, tables
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, tallies
from recommender.store.log.batches import Batches
from recommender.store.log.tallies import Sums

T = TypeVar("T")
R = TypeVar("R")

MOST_UNTALLIED = 50_000  # impressions; more would take a page most of a second to count
_ATTEMPTS = 3
_TALLY = tables.tallies.c
_SUMS = _TALLY.impressions, _TALLY.clicks, _TALLY.losses


class PeriodTotals(Generic[T]):
    """Holds impressions, clicks and losses by label. A label that it lacks has zeros."""

    def __init__(self, *rows: Iterable[Sequence[Any]]) -> None:
        """Add up rows of (label, impressions, clicks, losses). Labels may repeat."""
        self.sums: dict[T, tuple[int, float, float]] = {}
        for label, impressions, clicks, losses in chain(*rows):
            before = self[label]
            self.sums[label] = before[0] + int(impressions), before[1] + clicks, before[2] + losses

    def __getitem__(self, label: T) -> tuple[int, float, float]:
        return self.sums.get(label, (0, 0.0, 0.0))


class Reach(NamedTuple):
    """Says how far the sums go."""

    live: bool  # to the last commit; otherwise to the end of the tallies
    tallied_until: datetime | None


def timeline(database: Database, first_minute: int, last_minute: int) -> tuple[PeriodTotals[tuple[int, str]], Reach]:
    """Return the sums by minute and kind."""

    def read(session: Session, recent: Sums) -> PeriodTotals[tuple[int, str]]:
        query = sa.select(_TALLY.period, _TALLY.first, *_SUMS).filter_by(report="timeline")
        tallied = session.run(query.where(_TALLY.period.between(first_minute, last_minute))).all()
        return PeriodTotals(
            (((minute, kind), *sums) for minute, kind, *sums in tallied),
            (((k.period, k.first), *sums) for k, sums in recent.items() if first_minute <= k.period <= last_minute),
        )

    return _with_recent(database, "timeline", read)


def segments(database: Database, days: Sequence[int], attribute: str) -> tuple[PeriodTotals[tuple[str, str]], Reach]:
    """Return the sums by a visitor attribute's value and the article's category."""

    def read(session: Session, recent: Sums) -> PeriodTotals[tuple[str, str]]:
        query = sa.select(_TALLY.second, _TALLY.third, *map(sa.func.sum, _SUMS)).where(_TALLY.period.in_(days))
        tallied = session.run(query.filter_by(report="segment", first=attribute).group_by("second", "third"))
        return PeriodTotals(
            (((value, category), *sums) for value, category, *sums in tallied),
            (((k.second, k.third), *sums) for k, sums in recent.items() if k.period in days and k.first == attribute),
        )

    return _with_recent(database, "segment", read)


def articles(
    database: Database, days: Sequence[int], most: int, also: Sequence[str]
) -> tuple[PeriodTotals[str], Reach]:
    """Return the sums of the `most` articles with the most clicks, and of those in `also`. Its reads are bulk SQL."""

    def read(session: Session, recent: Sums) -> PeriodTotals[str]:
        late = [(key.first, *sums) for key, sums in recent.items() if key.period in days]
        # Most rows have no click, and leaving them out spares most of the sorting.
        sql = """SELECT first AS article, sum(clicks) AS clicks FROM tallies
            WHERE report = 'article' AND period BETWEEN :first AND :last AND clicks > 0 GROUP BY first"""
        counts, ids = session.columns(
            ["CAST(1000 * clicks AS bigint)"], f"FROM ({sql}) sums", "article", first=days[0], last=days[-1]
        )
        clicks = +Counter({name: int(1000 * one[1]) for name, one in PeriodTotals[str](late).sums.items()})
        clicks.update(dict(zip(ids, counts.tolist(), strict=True)))
        wanted = {*heapq.nsmallest(most, clicks, key=lambda one: (-clicks[one], one)), *also}
        sql = """SELECT first, impressions, clicks, losses FROM tallies
            WHERE report = 'article' AND period IN :days AND first IN :ids"""
        return PeriodTotals(session.for_ids(sql, list(wanted), days=days), (one for one in late if one[0] in wanted))

    return _with_recent(database, "article", read)


def _with_recent(database: Database, report: str, read: Callable[[Session, Sums], R]) -> tuple[R, Reach]:
    """Call `read` with the sums of the batches that are not tallied yet, or with none if those are too many."""
    for _ in range(_ATTEMPTS):
        with database.read() as session:
            epoch = counters.get(session, counters.TALLIED)
            untallied = _untallied(session, epoch)
        if untallied is None:
            break
        recent = tallies.count(database, untallied, [report])
        with database.read() as session:
            found = read(session, recent)
            if counters.get(session, counters.TALLIED) == epoch:  # or some were tallied meanwhile, and count twice
                return found, Reach(True, _tallied_until(session))
    with database.read() as session:
        return read(session, {}), Reach(False, _tallied_until(session))


def _untallied(session: Session, epoch: int) -> Batches | None:
    """Return the batches after an epoch, or None if they hold too much. Finding out costs no more than the limit."""

    def few(query: str, **parameters: Any) -> bool:
        count = session.scalar(f"SELECT count(*) FROM ({query} LIMIT {MOST_UNTALLIED + 1}) head", **parameters)
        return bool(count <= MOST_UNTALLIED)

    later = "SELECT 1 FROM batches WHERE epoch > :epoch"
    if not few(f"{later} UNION ALL SELECT 1 FROM batches WHERE epoch IS NULL AND staged = 0", epoch=epoch):
        return None
    untallied = batches.after(session, epoch)
    which, parameters = session.among("batch", untallied.ids)
    # A batch's size leaves out the impressions that are not learnt from, which have to be read too.
    if untallied.size > MOST_UNTALLIED or not few(f"SELECT 1 FROM impressions WHERE {which}", **parameters):
        return None
    return untallied


def _tallied_until(session: Session) -> datetime | None:
    return None if (minute := tallies.last_minute(session)) is None else moment(minute * MINUTE)
