"""Finds what one reader was shown last, and what they have read.

The log has no index by reader, which every request would have to pay for. But an impression's id begins with its time,
and a reader's clicks and ignores say when they last came. So a bounded stretch of ids is searched.
"""

from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from recommender.bandit.features.attributes import Attributes
from recommender.store import catalogue
from recommender.store.engine.database import Session
from recommender.store.log.impression_log import IMPORTED, Impression, id_prefix
from recommender.store.readers import merging
from recommender.store.tables import batches, ignored, impressions, outcomes, reads

MOST_SEARCHED = 300_000  # impressions in one stretch


class Read(NamedTuple):
    """Describes an article that a reader has read."""

    key: int
    read_at: float
    attributes: Attributes


def latest(session: Session, user_id: str, now: float, most: int) -> list[tuple[Impression, bool]]:
    """Return a reader's latest impressions, each with whether it was clicked. The latest slate comes first."""
    last_seen = [
        session.scalar(sa.select(sa.func.max(table.c.shown_at)).filter_by(user_id=user_id))
        for table in (outcomes, ignored)
    ]
    names = sorted(merging.with_merged(session, [user_id]))
    for until in (now, max(filter(None, last_seen), default=None)):
        if until is not None and (found := _before(session, names, until, most)):
            return sorted(found, key=lambda one: (-one[0].shown_at, one[0].request_id, one[0].profile, one[0].position))
    return []


def reads_of(session: Session, user_id: str) -> list[Read]:
    """Return the reads that are kept for a reader, with the attributes that the articles have now."""
    rows = session.run(sa.select(*reads.c["article", "read_at", "article_id"]).filter_by(user_id=user_id)).all()
    current = catalogue.current(session, [row.article_id for row in rows])
    return [
        Read(key, at, msgspec.json.decode(current[name][1].attributes)) for key, at, name in rows if name in current
    ]


def _before(session: Session, user_ids: list[str], until: float, most: int) -> list[tuple[Impression, bool]]:
    row, end = impressions.c, id_prefix(until + 1)
    start = session.scalar(sa.select(row.id).where(row.id < end).order_by(row.id.desc()).offset(MOST_SEARCHED).limit(1))
    reward = sa.select(outcomes.c.reward).where(outcomes.c.impression == row.id).scalar_subquery()
    staged = sa.select(batches.c.staged).where(batches.c.id == row.batch).scalar_subquery()
    query = sa.select(*row[Impression._fields], reward).where(row.id > (start or ""), row.id < end)
    query = query.where(row.user_id.in_(user_ids), row.deferred == 0, row.policy != IMPORTED, staged == 0)
    rows = session.run(query.order_by(row.id.desc()).limit(most))
    return [(Impression._make(one[:-1]), (one[-1] or 0) > 0) for one in rows]
