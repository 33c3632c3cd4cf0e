"""Moves one id's history to another when a reader logs in, and remembers that the two were one person."""

from collections.abc import Sequence

import sqlalchemy as sa

from recommender.store import tables, variants
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import exclusions
from recommender.store.readers import ignores, reads

MOST_CLICKS = 1000  # which is as many as `recent_clicks` can withhold

# An inline article's id is the reader's own, so such a click stays where an erasure of the old id finds it.
_MOVE_CLICKS = f"""UPDATE outcomes SET user_id = :into WHERE user_id = :reader AND impression IN (
    SELECT impression FROM outcomes o WHERE user_id = :reader AND reward > 0
        AND EXISTS (SELECT 1 FROM article_versions a WHERE a.article_id = o.article_id AND a.id > 0)
    ORDER BY shown_at DESC LIMIT {MOST_CLICKS})"""
_MOVABLE = f"""SELECT {", ".join(reads.COLUMNS[1:])} FROM reads r
    WHERE user_id = :reader AND NOT {exclusions.of_reader("r.user_id", "r.read_at")}"""


def merge(database: Database, user_id: str, into: str, most: int) -> None:
    """Move a reader's reads, ignores, sightings, variants and recent clicks to another id, which keeps `most` reads.

    Reads that a rule excludes for the old id's sake stay with it, since under the new id they would be learnt from.
    """
    if user_id == into:
        return
    with database.write() as session:
        ignores.move(session, user_id, into, keep=most > 0)
        session.insert("merged_users", ("merged_into", "user_id"), [(into, user_id)], if_new=True)
        session.run(_MOVE_CLICKS, reader=user_id, into=into)
        session.run(sa.update(tables.sightings).filter_by(user_id=user_id).values(user_id=into))
        variants.move(session, user_id, into)
        if moved := session.run(_MOVABLE, reader=user_id).all():
            sql = "DELETE FROM reads WHERE user_id = :reader AND article IN :ids"
            session.change_ids(sql, [row.article for row in moved], reader=user_id)
            reads.add(
                session, [(into, key, name, at, recorded, click) for key, name, at, recorded, click in moved], most
            )


def with_merged(session: Session, user_ids: Sequence[str]) -> set[str]:
    """Return these ids, and all that were merged into them directly or through others."""
    found, new = set[str](), set(user_ids)
    while new:
        found |= new
        rows = session.for_ids("SELECT user_id FROM merged_users WHERE merged_into IN :ids", sorted(new))
        new = {row.user_id for row in rows} - found
    return found


def heirs(session: Session, user_ids: set[str]) -> dict[str, set[str]]:
    """Return for each of these ids that was merged all the ids that its history may have passed to."""
    sql = "SELECT user_id, merged_into FROM merged_users WHERE user_id IN :ids"
    found: dict[str, set[str]] = {}
    origins = {one: {one} for one in user_ids}  # by each id that has just been reached
    while origins:
        links, earlier, origins = list(session.for_ids(sql, sorted(origins))), origins, {}
        for user_id, into in links:
            for origin in earlier[user_id]:
                if into not in found.setdefault(origin, set()):
                    found[origin].add(into)
                    origins.setdefault(into, set()).add(origin)
    return found


def forget(database: Database, user_ids: Sequence[str]) -> None:
    """Delete the links from these ids, all at once, so that a repeated erasure finds all of them or needs none."""
    with steps.write(database) as session:
        session.change_ids("DELETE FROM merged_users WHERE user_id IN :ids", user_ids)
