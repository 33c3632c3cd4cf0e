"""Hides a large call's impressions while several transactions write them, and reveals them in one."""

from collections.abc import Sequence

import sqlalchemy as sa

from recommender.errors import Unavailable
from recommender.store import tables
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import logged_histories

HIDDEN = 2  # in `batches.staged`
ABANDONED_SECONDS = 3600  # after which hidden batches are taken to be those of a process that died

_BATCH = tables.batches.c
_HIDDEN = _BATCH.epoch.is_(None) & (_BATCH.staged == HIDDEN)
# It is built once, because every commit of impressions calls `reveal`.
_REVEAL = sa.update(tables.batches).where(_BATCH.id == sa.bindparam("batch"), _HIDDEN).values(staged=0)


def reveal(session: Session, batches: Sequence[int]) -> None:
    """Make hidden batches part of the log."""
    if not all(session.run(_REVEAL, batch=batch).rowcount for batch in batches):
        raise Unavailable("the call took so long that its impressions were cleared away")


def discard(database: Database, batches: Sequence[int]) -> None:
    """Delete those of the batches that are still hidden, with their impressions and histories."""
    for batch in batches:
        with steps.write(database) as session:
            if session.run(sa.delete(tables.batches).where(_BATCH.id == batch, _HIDDEN)).rowcount:
                session.run(sa.delete(tables.impressions).filter_by(batch=batch))
                logged_histories.delete(session, [batch])


def discard_abandoned(database: Database, now: float) -> None:
    """Delete what calls that never finished have left hidden."""
    with database.read() as session:
        query = sa.select(_BATCH.id).where(_HIDDEN, _BATCH.last_shown < now - ABANDONED_SECONDS)
        batches = session.run(query).scalars().all()
    discard(database, batches)
