"""Sums a period for the dashboard: the tallies, and the batches that are not in them yet while those are few."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from recommender.runtime.clock import DAY, HOUR, MINUTE, moment
from recommender.store import counters, tables
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, tallies, tally_sums
from recommender.store.log.batches import Batches
from recommender.store.log.tally_sums import BY_SEGMENT, Sums, Totals

T = TypeVar("T")
R = TypeVar("R")

MOST_UNTALLIED = 50_000  # impressions; more would take a page most of a second to count
_ATTEMPTS = 3
_TALLY = tables.tallies.c
_SUMS = _TALLY[Totals._fields]


class Period(NamedTuple):
    """Stands for some whole UTC days, or for whole hours of the last day."""

    length: int  # of each, in seconds
    numbers: range  # counted from 1970

    @classmethod
    def last(cls, days: int, now: float) -> "Period":
        """Return that many UTC days, today included. One day is the last 24 hours, this one included."""
        length, count = (HOUR, 24) if days == 1 else (DAY, days)
        return cls(length, range(int(now // length) - count + 1, int(now // length) + 1))

    @property
    def start(self) -> float:
        """The time at which it begins."""
        return self.numbers[0] * self.length

    def report(self, subject: str) -> str:
        """Return the name of the tallies' report that has periods of this length."""
        return f"hourly {subject}" if self.length == HOUR else subject


class PeriodTotals(Generic[T]):
    """Holds totals by label. A label that it lacks has zeros."""

    def __init__(self, *rows: Iterable[Sequence[Any]]) -> None:
        """Add up rows that each have a label and then its totals. Labels may repeat."""
        self.sums: dict[T, Totals] = {}
        for label, impressions, *others in chain(*rows):
            totals = Totals(int(impressions), *others)
            self.sums[label] = self.sums[label].plus(totals) if label in self.sums else totals

    def __getitem__(self, label: T) -> Totals:
        return self.sums.get(label, Totals())


class Reach(NamedTuple):
    """Says how far the sums go."""

    live: bool  # to the last commit; otherwise to the end of the tallies
    tallied_until: datetime | None
    recounting: bool = False  # some days wait to be counted again


def timeline(database: Database, first_minute: int, last_minute: int) -> tuple[PeriodTotals[tuple[int, str]], Reach]:
    """Return the sums by minute and kind."""

    def read(session: Session, recent: Sums) -> PeriodTotals[tuple[int, str]]:
        query = sa.select(_TALLY.period, _TALLY.first, *_SUMS).filter_by(report="timeline")
        tallied = session.run(query.where(_TALLY.period.between(first_minute, last_minute))).all()
        return PeriodTotals(
            (((minute, kind), *sums) for minute, kind, *sums in tallied),
            (((k.period, k.first), *sums) for k, sums in recent.items() if first_minute <= k.period <= last_minute),
        )

    return _with_recent(database, ["timeline"], read)


def audience(database: Database, period: Period, attribute: str) -> tuple[list[PeriodTotals[tuple[str, str]]], Reach]:
    """Return the sums of recommended slates and of random ones, by a visitor attribute's value and by category."""
    reports, within = [period.report(one) for one in BY_SEGMENT], period.numbers

    def read(session: Session, report: str, recent: Sums) -> PeriodTotals[tuple[str, str]]:
        query = sa.select(_TALLY.second, _TALLY.third, *map(sa.func.sum, _SUMS)).where(_TALLY.period.in_(list(within)))
        tallied = session.run(query.filter_by(report=report, first=attribute).group_by("second", "third"))
        late = (key for key in recent if (key.report, key.first) == (report, attribute) and key.period in within)
        return PeriodTotals(
            (((value, category), *sums) for value, category, *sums in tallied),
            (((key.second, key.third), *recent[key]) for key in late),
        )

    return _with_recent(database, reports, lambda session, recent: [read(session, one, recent) for one in reports])


def articles(database: Database, period: Period, most: int, also: Sequence[str]) -> tuple[PeriodTotals[str], Reach]:
    """Return the sums of the `most` articles with the most clicks, and of those in `also`. Its reads are bulk SQL."""
    report, within = period.report("article"), period.numbers

    def read(session: Session, recent: Sums) -> PeriodTotals[str]:
        late = [(key.first, *sums) for key, sums in recent.items() if key.period in within]
        # Most rows have no click, and leaving them out spares most of the sorting.
        source = """FROM (SELECT first AS article, sum(clicks) AS clicks FROM tallies
            WHERE report = :report AND period BETWEEN :first AND :last AND clicks > 0 GROUP BY first) sums"""
        counts, ids = session.columns(
            ["CAST(1000 * clicks AS bigint)"], source, "article", report=report, first=within[0], last=within[-1]
        )
        clicks = +Counter({name: int(1000 * one.clicks) for name, one in PeriodTotals[str](late).sums.items()})
        clicks.update(dict(zip(ids, counts.tolist(), strict=True)))
        wanted = {*heapq.nsmallest(most, clicks, key=lambda one: (-clicks[one], one)), *also}
        sql = f"""SELECT first, {", ".join(Totals._fields)} FROM tallies
            WHERE report = :report AND period IN :periods AND first IN :ids"""
        tallied = session.for_ids(sql, list(wanted), report=report, periods=list(within))
        return PeriodTotals(tallied, (one for one in late if one[0] in wanted))

    return _with_recent(database, [report], read)


def _with_recent(database: Database, reports: Sequence[str], read: Callable[[Session, Sums], R]) -> tuple[R, Reach]:
    """Call `read` with the sums of the batches that are not tallied yet, or with none if those are too many."""
    for _ in range(_ATTEMPTS):
        with database.read() as session:
            epoch = counters.get(session, counters.TALLIED)
            untallied = _untallied(session, epoch)
        if untallied is None:
            break
        recent = tally_sums.count(database, untallied, reports)
        with database.read() as session:
            found = read(session, recent)
            if counters.get(session, counters.TALLIED) == epoch:  # or some were tallied meanwhile, and count twice
                return found, _reach(session, live=True)
    with database.read() as session:
        return read(session, {}), _reach(session, live=False)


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


def _reach(session: Session, live: bool) -> Reach:
    minute, outdated = tallies.last_minute(session), session.scalar(sa.select(tables.outdated_days.c.id).limit(1))
    return Reach(live, None if minute is None else moment(minute * MINUTE), outdated is not None)
