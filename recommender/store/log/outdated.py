"""Lists the days whose tallies must be counted again, because what counts on them has changed."""

import sqlalchemy as sa

from recommender.runtime.clock import DAY
from recommender.store import counters
from recommender.store.engine.database import Session
from recommender.store.tables import batches, outdated_days


def mark(session: Session, since: float | None, until: float | None, urgent: bool = True) -> bool:
    """List the days on which a period has batches that may have been tallied and learnt from. Tell if there are any.

    A busy day that is not `urgent` waits for the next refit.
    """
    query = sa.select(batches.c.day).distinct().where(batches.c.epoch + 0 <= counters.get(session, counters.SCREENED))
    if since is not None:
        query = query.where(batches.c.day >= int(since // DAY), batches.c.last_shown >= since)
    if until is not None:
        query = query.where(batches.c.day <= int(until // DAY), batches.c.first_shown < until)
    days = session.run(query).scalars().all()
    session.insert("outdated_days", ("day", "urgent"), [(day, int(urgent)) for day in days])
    return bool(days)


def revise(session: Session, since: float | None, until: float | None) -> None:
    """Have the tallies and also the models made again, if they have been through a period."""
    if mark(session, since, until):
        counters.add(session, counters.REVISIONS)


def days(session: Session) -> list[tuple[int, bool, list[int]]]:
    """Return each listed day, whether it is urgent, and the entries to `clear` once it has been counted."""
    entries: dict[int, list[tuple[int, int]]] = {}
    for day, number, urgent in session.run(sa.select(*outdated_days.c["day", "id", "urgent"]).order_by("day")):
        entries.setdefault(day, []).append((number, urgent))
    return [(day, any(one[1] for one in own), [one[0] for one in own]) for day, own in entries.items()]


def clear(session: Session, entries: list[int]) -> None:
    """Take entries off the list."""
    session.change_ids("DELETE FROM outdated_days WHERE id IN :ids", entries)
