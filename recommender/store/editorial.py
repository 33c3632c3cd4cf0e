"""Stores editors' rules as a history of changes, and the sightings that the frequency cap counts.

That history is the audit trail, so rollbacks of the model are noted in it too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from recommender import limits
from recommender.bandit.features.attributes import check_text, values_of
from recommender.records import Rules
from recommender.runtime.clock import moment
from recommender.store import catalogue, tables
from recommender.store.engine.database import Session
from recommender.store.tables import editorial_changes

_FORGOTTEN_AT_ONCE = 20_000
# These are built once: the watcher polls the first, and clicks wait for the second.
_LATEST = sa.select(sa.func.max(editorial_changes.c.id))
_CLEAR = tables.sightings.delete().filter_by(user_id=sa.bindparam("reader"), article_id=sa.bindparam("article"))


class Change(Struct, frozen=True):
    """Says who changed the editors' rules or rolled back, when, and how. A pin or a block names its article."""

    id: int
    made_at: datetime
    who: str
    action: str
    article_id: str | None = None
    title: str | None = None


class Sighting(NamedTuple):
    """Records that a reader was shown an article, which they have not clicked since."""

    user_id: str
    article_id: str
    shown_at: float
    placement: str


def latest(session: Session) -> int:
    """Return the id of the latest change to the rules, or 0 if there has been none."""
    return session.scalar(_LATEST) or 0


def rules(session: Session, change: int) -> Rules:
    """Return the rules in force after a change. Change 0 is the time before any."""
    stored = session.scalar(sa.select(editorial_changes.c.rules).filter_by(id=change))
    return msgspec.json.decode(stored or "{}", type=Rules)


def add(session: Session, rules: Rules, who: str, action: str, now: float, article_id: str | None = None) -> None:
    """Store a change, with all the rules in force after it. The caller holds the lock `editorial`."""
    check_text(who, limits.TEXT_LENGTH, "who")
    stored = msgspec.json.encode(rules).decode()
    session.create("editorial_changes", made_at=now, who=who, action=action, article_id=article_id, rules=stored)


def note(session: Session, who: str, action: str, now: float) -> None:
    """Put something in the audit trail that leaves the rules as they are."""
    session.lock("editorial")
    add(session, rules(session, latest(session)), who, action, now)


def changes(session: Session, most: int) -> list[Change]:
    """Return the most recent changes, latest first, with the titles that their articles have now."""
    query = sa.select(*editorial_changes.c["id", "made_at", "who", "action", "article_id"])
    rows = session.run(query.order_by(sa.desc("id")).limit(most)).all()
    articles = catalogue.current(session, sorted({row.article_id for row in rows} - {None}))
    titles = {article_id: version.title for article_id, (_, version) in articles.items()}
    return [
        Change(row.id, moment(row.made_at), row.who, row.action, row.article_id, titles.get(row.article_id))
        for row in rows
    ]


def categories(session: Session) -> set[str]:
    """Return every category that a listed article has."""
    # The column joins a list with commas, which a name may hold too, so one article of each is read.
    listed = tables.listed_articles.c
    samples = sa.select(sa.func.min(listed.attributes)).where(listed.category.is_not(None)).group_by(listed.category)
    decoded = map(msgspec.json.decode, session.run(samples).scalars())
    return {str(name) for attributes in decoded for name in values_of(attributes["category"])}


def sightings(
    session: Session, user_ids: Sequence[str], since: float, placement: str | None
) -> defaultdict[str, Counter[str]]:
    """Return how often each of these readers has seen each article since a time, in one placement or in any."""
    # This is raw SQL for the `+ 0`, which keeps the planner off the index on times.
    there = "" if placement is None else "AND placement = :placement"
    sql = f"""SELECT user_id, article_id, count(*) FROM sightings
        WHERE user_id IN :ids AND shown_at + 0 > :since {there} GROUP BY user_id, article_id"""
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for user_id, article_id, times in session.for_ids(sql, user_ids, since=since, placement=placement):
        seen[user_id][article_id] = times
    return seen


def add_sightings(session: Session, seen: Sequence[Sighting]) -> None:
    """Store sightings for the frequency cap to count."""
    session.insert("sightings", Sighting._fields, seen)


def clear_sightings(session: Session, clicked: Iterable[tuple[str | None, str]]) -> None:
    """Delete the sightings of each pair of a reader and an article that they have clicked."""
    for user_id, article_id in sorted(set(clicked)):
        session.run(_CLEAR, reader=user_id, article=article_id)


def has_sightings(session: Session, until: float) -> bool:
    """Tell whether any sighting is from this time or earlier."""
    return session.scalar(_oldest_sightings(until).limit(1)) is not None


def forget_sightings(session: Session, until: float) -> bool:
    """Delete the oldest of the sightings up to a time, and tell whether more may be left."""
    edge = session.scalar(_oldest_sightings(until).offset(_FORGOTTEN_AT_ONCE).limit(1))
    session.run(tables.sightings.delete().where(tables.sightings.c.shown_at <= (until if edge is None else edge)))
    return edge is not None


def _oldest_sightings(until: float) -> sa.Select[float]:
    return sa.select(tables.sightings.c.shown_at).where(tables.sightings.c.shown_at <= until).order_by("shown_at")
