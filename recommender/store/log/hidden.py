"""A large call's impressions are written in several transactions, out of sight, and appear in one."""

from collections.abc import Sequence

from recommender.errors import Unavailable
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session

HIDDEN = 2  # in `batches.staged`
ABANDONED_SECONDS = 3600  # after which hidden batches are taken to be those of a process that died

_HIDDEN = f"epoch IS NULL AND staged = {HIDDEN}"


def reveal(session: Session, batches: Sequence[int]) -> None:
    """Make hidden batches part of the log."""
    sql = f"UPDATE batches SET staged = 0 WHERE id = :batch AND {_HIDDEN}"
    if not all(session.run(sql, batch=batch).rowcount for batch in batches):
        raise Unavailable("the call took so long that its impressions were cleared away")


def discard(database: Database, batches: Sequence[int]) -> None:
    """Delete those of the batches that are still hidden, with their impressions."""
    for batch in batches:
        with steps.write(database) as session:
            if session.run(f"DELETE FROM batches WHERE id = :batch AND {_HIDDEN}", batch=batch).rowcount:
                session.run("DELETE FROM impressions WHERE batch = :batch", batch=batch)


def discard_abandoned(database: Database, now: float) -> None:
    """Delete what calls that never finished have left hidden."""
    with database.read() as session:
        sql = f"SELECT id FROM batches WHERE {_HIDDEN} AND last_shown < :before"
        batches = session.run(sql, before=now - ABANDONED_SECONDS).scalars().all()
    discard(database, batches)
