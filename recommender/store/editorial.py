"""Editors' rules, as a history of changes, and the sightings that the frequency cap counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from recommender.records import Rules
from recommender.runtime.clock import moment
from recommender.store.engine.database import Session

_FORGOTTEN_AT_ONCE = 20_000


class Change(Struct, frozen=True):
    id: int
    made_at: datetime
    who: str
    action: str


class Sighting(NamedTuple):
    user_id: str
    article_id: str
    shown_at: float


def latest(session: Session) -> int:
    return session.scalar("SELECT max(id) FROM editorial_changes") or 0


def rules(session: Session, change: int) -> Rules:
    """Those in force after a change. 0 is before any."""
    stored = session.scalar("SELECT rules FROM editorial_changes WHERE id = :change", change=change)
    return msgspec.json.decode(stored or "{}", type=Rules)


def add(session: Session, rules: Rules, who: str, action: str, now: float) -> None:
    """The caller holds the lock `editorial`."""
    session.create("editorial_changes", made_at=now, who=who, action=action, rules=msgspec.json.encode(rules).decode())


def changes(session: Session, most: int) -> list[Change]:
    sql = "SELECT id, made_at, who, action FROM editorial_changes ORDER BY id DESC LIMIT :most"
    return [Change(row.id, moment(row.made_at), row.who, row.action) for row in session.run(sql, most=most)]


def sightings(session: Session, user_ids: Sequence[str], since: float) -> defaultdict[str, Counter[str]]:
    """How often each reader has seen each article."""
    sql = """SELECT user_id, article_id, count(*) FROM sightings
        WHERE user_id IN :ids AND shown_at + 0 > :since GROUP BY user_id, article_id"""
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for user_id, article_id, times in session.for_ids(sql, user_ids, since=since):
        seen[user_id][article_id] = times
    return seen


def add_sightings(session: Session, seen: Sequence[Sighting]) -> None:
    session.insert("sightings", Sighting._fields, seen)


def clear_sightings(session: Session, clicked: Iterable[tuple[str | None, str]]) -> None:
    for user_id, article_id in sorted(set(clicked)):
        session.run("DELETE FROM sightings WHERE user_id = :one AND article_id = :other", one=user_id, other=article_id)


def has_sightings(session: Session, until: float) -> bool:
    return bool(session.scalar("SELECT 1 FROM sightings WHERE shown_at <= :until LIMIT 1", until=until))


def forget_sightings(session: Session, until: float) -> bool:
    """The oldest of those up to a time. Are there more?"""
    sql = "SELECT shown_at FROM sightings WHERE shown_at <= :until ORDER BY shown_at LIMIT 1 OFFSET :most"
    edge = session.scalar(sql, until=until, most=_FORGOTTEN_AT_ONCE)
    session.run("DELETE FROM sightings WHERE shown_at <= :until", until=until if edge is None else edge)
    return edge is not None
