"""Finds the period that the log covers, without reading all of it."""

import sqlalchemy as sa

from recommender.store.engine.database import Session
from recommender.store.tables import batches

_SHOWN = (batches.c.staged == 0) & (batches.c.size > 0)


def logged_period(session: Session) -> tuple[float, float] | None:
    """Return the times of the first and last impressions to learn from, archived or not, or None if there are none."""
    days = sa.select(batches.c.day).where(_SHOWN).limit(1)
    ends = [session.scalar(days.order_by(order)) for order in (batches.c.day, batches.c.day.desc())]
    if None in ends:
        return None
    times = sa.select(sa.func.min(batches.c.first_shown), sa.func.max(batches.c.last_shown))
    first, last = session.run(times.where(_SHOWN, batches.c.day.in_(ends))).one()
    return first, last
