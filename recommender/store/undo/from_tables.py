"""Deletes an import's batches from the database, and the exclusions that screening made of them."""

from typing import Any

import numpy as np
import sqlalchemy as sa

from recommender.store.engine import steps
from recommender.store.engine.database import Session
from recommender.store.log import exclusions, outdated
from recommender.store.tables import batches, days, impressions, named_outcomes, outcomes
from recommender.store.tables import exclusions as exclusions_table
from recommender.store.undo.added import Added

_SAME_TIME = 3e-3  # seconds, as screening rounds times and begins an exclusion just before its first impression


def delete_batches(added: Added, only_outcomes: bool = False) -> None:
    """Delete the import's batches one at a time, or only those that have no impression.

    An impression takes its reward and its named outcomes with it, wherever those came from.
    """
    for batch in added.batches.tolist():
        own = sa.select(impressions.c.id).filter_by(batch=batch)
        if only_outcomes:
            with added.database.read() as session:
                if session.scalar(own.limit(1)):
                    continue
        with steps.write(added.database) as session:
            session.lock("epoch")  # no click is between finding its impression and being stored
            session.run(sa.delete(outcomes).filter_by(batch=batch))  # some stay after their batch is archived
            if row := session.run(sa.select(batches).filter_by(id=batch)).first():
                outdated.mark(session, row.last_shown, row.last_shown + 1e-3)
                for table in (outcomes, named_outcomes):
                    session.run(sa.delete(table).where(table.c.impression.in_(own)))
                session.run(sa.delete(impressions).filter_by(batch=batch))
                session.run(sa.delete(batches).filter_by(id=batch))
                shorten_day(session, row.day, row.last_shown)


def shorten_day(session: Session, day: int, last_deleted: float) -> None:
    """Find again when a day's traffic ended, if it was no later than some that has gone. A day without any goes."""
    if session.run(sa.delete(days).where(days.c.day == day, days.c.last_shown <= last_deleted)).rowcount:
        left = sa.select(batches.c.day, sa.func.max(batches.c.last_shown)).group_by(batches.c.day)
        left = left.where(batches.c.day == day, batches.c.epoch.is_not(None), batches.c.size > 0)
        session.run(days.insert().from_select(["day", "last_shown"], left))


def delete_findings(added: Added) -> None:
    """Delete the robots and holds that begin at one of the import's impressions. They would cover a corrected file."""
    database, columns = added.database, exclusions_table.c
    query = sa.select(exclusions_table).where(
        columns.cause != exclusions.OPERATOR,
        columns.created_at >= added.listed.imported_at.timestamp() - _SAME_TIME,
        columns.since.between(*added.period),
    )
    with database.read() as session:
        suspects = session.run(query.order_by("since")).all()
    starts, found = np.array([one.since for one in suspects]), dict[int, Any]()
    for rows in added.impressions() if suspects else ():
        times = np.array([time for _, time in rows])
        lows, highs = starts.searchsorted(times - _SAME_TIME), starts.searchsorted(times + _SAME_TIME)
        for row in np.flatnonzero(highs > lows):
            found |= {one.id: one for one in suspects[lows[row] : highs[row]] if one.user_id in (None, rows[row][0])}
    for one in found.values():
        with database.exclusive(exclusions.LOCK), steps.write(database) as session:
            outdated.mark(session, one.since, one.until)
            session.run(sa.delete(exclusions_table).filter_by(id=one.id))
