"""Keeps running totals of impressions and clicks, so that no report has to read the log. They name nobody.

`tally_sums.py` says what the rows hold.
"""

from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa

from recommender.bandit.training.learning_step import CHUNK
from recommender.errors import Conflict, Unavailable
from recommender.runtime.clock import DAY, HOUR, MINUTE
from recommender.store import counters
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure import terms
from recommender.store.erasure.terms import Term
from recommender.store.log import batches, outdated
from recommender.store.log.batches import Batches, Span
from recommender.store.log.tally_sums import BY_SEGMENT, HOURLY, PERIODS, TallyKey, Totals, count
from recommender.store.tables import tallies

LOCK = "tally"
ERASED_ARTICLE = "erased"  # stands for all inline articles that only erased readers sent

_KEY, _SUMS = TallyKey._fields, Totals._fields


def update(database: Database, epoch: int, thorough: bool = False) -> None:
    """Add the batches up to an epoch and count outdated days again, unless another process is at it.

    Unless it is `thorough`, it counts no more than a chunk of impressions for days that are not urgent.
    """
    with suppress(Conflict), database.exclusive(LOCK, wait=False):
        with database.read() as session:
            done = counters.get(session, counters.TALLIED)
            new = batches.sealed(session, Span(done, epoch))
        if epoch > done:
            first_hour = int(new.seconds.max(initial=0) - DAY) // HOUR
            sums = _rows(database, new, first_hour)
            stale = tallies.c.report.in_(HOURLY), tallies.c.period < first_hour
            with database.write() as session:
                if counters.get(session, counters.TALLIED) == done:  # the lock goes with its connection
                    session.run(sa.delete(tallies).where(*stale))
                    session.add_up("tallies", _KEY, _SUMS, sums)
                    counters.add(session, counters.TALLIED, epoch - done)
        with suppress(Unavailable):  # a day in an archive that cannot be reached stays outdated
            _count_again(database, np.inf if thorough else CHUNK)


def _count_again(database: Database, budget: float) -> None:
    """Replace the tallies of outdated days, the latest first. `budget` is in impressions."""
    with database.read() as session:
        epoch, days = counters.get(session, counters.TALLIED), outdated.days(session)
        first_hour = ((last_minute(session) or 0) * MINUTE - DAY) // HOUR
    for day, urgent, entries in reversed(days):
        with database.read() as session:
            tallied = batches.of_day(session, day, epoch, archived=True)
        if not urgent and (budget := budget - tallied.size) < 0:
            continue
        sums = _rows(database, tallied, first_hour)
        with steps.write(database) as session:
            if counters.get(session, counters.TALLIED) != epoch:
                return
            for report, length in PERIODS.items():
                periods = tallies.c.period.between(day * DAY // length, (day + 1) * DAY // length - 1)
                session.run(sa.delete(tallies).where(tallies.c.report == report, periods))
            session.add_up("tallies", _KEY, _SUMS, sums)
            outdated.clear(session, entries)


def _rows(database: Database, counted: Batches, first_hour: int) -> list[tuple[Any, ...]]:
    return [(*key, *sums) for key, sums in sorted(count(database, counted, first_hour=first_hour).items())]


def last_minute(session: Session) -> int | None:
    """Return the last minute that is in the tallies, if any is."""
    return session.scalar(sa.select(sa.func.max(tallies.c.period)).where(tallies.c.report == "timeline"))


def labels(database: Database) -> Iterator[Term]:
    """Yield the terms that the tallies have as labels."""
    return (term for key, _ in _labelled_rows(database) for term in _terms(key) if term and term[2])


def forget_labels(database: Database, gone: Set[Term]) -> None:
    """Add each row that has one of these terms to the row without it, so that totals stay. The caller holds `LOCK`."""
    moves = []
    for key, counts in _labelled_rows(database) if gone else ():
        blank = ERASED_ARTICLE if key.report.endswith("article") else ""
        if not gone.isdisjoint(found := _terms(key)):
            labelled = zip((key.first, key.second, key.third), found, strict=True)
            new = (key.report, key.period, *(blank if term in gone else label for label, term in labelled))
            moves.append((key, new, counts))
    for start in range(0, len(moves), steps.STATEMENTS):
        with steps.write(database) as session:
            for key, new, counts in moves[start : start + steps.STATEMENTS]:
                session.run(sa.delete(tallies).filter_by(**key._asdict()))
                session.add_up("tallies", _KEY, _SUMS, [(*new, *counts)])


def _labelled_rows(database: Database) -> Iterator[tuple[TallyKey, tuple[float, ...]]]:
    """Yield the key and the sums of each row whose labels come from callers, reading a day at a time."""
    # This is a bulk read, of all the tallies.
    earliest = "SELECT min(period) FROM tallies WHERE report = :report AND period > :period"
    sql = f"SELECT {', '.join(_KEY + _SUMS)} FROM tallies WHERE report = :report AND period = ({earliest})"
    for report in ("daily", "article", *BY_SEGMENT, *HOURLY):
        period = -1
        while True:
            with database.read() as session:
                stored: Any = session.run(sql, report=report, period=period).all()
            if not stored:
                break
            yield from ((TallyKey._make(row[: len(_KEY)]), row[len(_KEY) :]) for row in stored)
            period = stored[0].period


def _terms(key: TallyKey) -> tuple[Term | None, ...]:
    """Return the term of each of a row's three labels, if it is one."""
    report, _, first, second, third = key
    if report == "daily":
        return terms.label("placement", first), terms.label("category", second), terms.label("source", third)
    if report.endswith(BY_SEGMENT):
        return None, terms.label(first, second), terms.label("category", third)
    return None if first == ERASED_ARTICLE else terms.article_id(first), None, None
