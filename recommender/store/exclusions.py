"""Readers and periods that are taken out of learning. Their events stay in the log."""

from dataclasses import dataclass
from datetime import datetime

from recommender.clock import moment
from recommender.errors import NotFound
from recommender.features.attributes import fingerprint
from recommender.store.database import Session


@dataclass(frozen=True)
class Exclusion:
    id: int
    user_id: str | None
    since: datetime | None
    until: datetime | None
    reason: str | None


def add(
    session: Session, user_id: str | None, since: float | None, until: float | None, reason: str | None, now: float
) -> int:
    return session.create("exclusions", user_id=user_id, since=since, until=until, reason=reason, created_at=now)


def remove(session: Session, exclusion: int) -> None:
    if exclusion not in [one.id for one in every(session)]:
        raise NotFound(f"there is no exclusion {exclusion}")
    session.run("DELETE FROM exclusions WHERE id = :id", id=exclusion)


def every(session: Session) -> list[Exclusion]:
    rows = session.run("SELECT id, user_id, since, until, reason FROM exclusions ORDER BY id")
    return [Exclusion(row.id, row.user_id, moment(row.since), moment(row.until), row.reason) for row in rows]


def digest(session: Session) -> int:
    """Changes whenever one is added or removed."""
    return fingerprint(session.run("SELECT id FROM exclusions ORDER BY id").scalars().all())[0]


def condition(session: Session) -> str:
    """SQL, beginning with AND, that the impression `i` is not excluded."""
    if not session.scalar("SELECT count(*) FROM exclusions"):
        return ""
    within = "(x.since IS NULL OR i.shown_at >= x.since) AND (x.until IS NULL OR i.shown_at < x.until)"
    return f"""
        AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id = i.user_id AND {within})
        AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id IS NULL AND {within})"""
