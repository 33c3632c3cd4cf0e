"""Gives back their age to the articles that an import made older, by showing them before the catalogue had them."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from recommender.bandit.training.learning_step import CHUNK
from recommender.runtime.clock import DAY
from recommender.store import catalogue
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, rows
from recommender.store.log.batches import Span
from recommender.store.log.labels import labeller
from recommender.store.tables import current_articles

_ROUNDING = 2e-3  # seconds, in a time that is read from the log


def restore(database: Database, since: float, until: float, now: float) -> None:
    """Have each article that was first seen in a period be first seen when it was put or, if earlier, shown."""
    with database.read() as session:
        query = sa.select(current_articles.c.article_id).where(current_articles.c.first_seen.between(since, until))
        times = _first_put(session, session.run(query).scalars().all())
        sealed = batches.sealed(session, Span(0, batches.last_epoch(session)))
    wanted = (sealed.seconds >= since - 1) & (sealed.seconds - DAY < max(times.values(), default=-np.inf))
    for piece in sealed[wanted].pieces(CHUNK):
        shown = rows.impressions(database, piece, ("article_version", "shown_at"), every=True)
        names, index = labeller(database, "article_versions", shown["article_version"])("article_id")
        np.minimum.at(earliest := np.full(len(names), np.inf), index, shown["shown_at"])
        times |= {
            name: min(times[name], time) for name, time in zip(names, earliest.tolist(), strict=True) if name in times
        }
    ids = [name for name, time in times.items() if time < np.inf]  # the others were only the import's
    for start in range(0, len(ids), steps.WRITTEN):
        with steps.write(database) as session:
            session.lock("catalogue")
            stored = catalogue.current(session, ids[start : start + steps.WRITTEN]).items()
            older = {name: one for name, (_, one) in stored if one.first_seen < times[name] - _ROUNDING}
            catalogue.append(session, [one._replace(first_seen=times[name]) for name, one in older.items()], now)


def _first_put(session: Session, article_ids: Sequence[str]) -> dict[str, float]:
    """Return when each article was first put in the catalogue, which is infinity if it never was."""
    sql = """SELECT a.article_id, a.status, a.first_seen, c.stored_at
        FROM article_versions a JOIN catalogue_changes c ON c.id = a.change
        WHERE a.article_id IN :ids AND c.revision IS NOT NULL ORDER BY a.id"""
    times: dict[str, float] = {}
    for name, status, first_seen, stored_at in session.for_ids(sql, article_ids):
        if status == catalogue.UNLISTED:
            times.setdefault(name, np.inf)
        elif name not in times:
            times[name] = first_seen
        elif times[name] == np.inf:  # it took over the time at which a log had shown it
            times[name] = stored_at
    return times
