"""Readers and periods that are taken out of learning. Their events stay in the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.attributes import fingerprint
from recommender.errors import NotFound
from recommender.runtime.clock import moment
from recommender.store.engine.database import Session

_ERASED = "a reader who was erased"
_WITHIN = "(x.since IS NULL OR i.shown_at >= x.since) AND (x.until IS NULL OR i.shown_at < x.until)"
OF_READER = f"EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id = i.user_id AND {_WITHIN})"


@dataclass(frozen=True)
class Exclusion:
    id: int
    user_id: str | None
    since: datetime | None
    until: datetime | None
    reason: str | None


class Rule(NamedTuple):
    """An exclusion, for impressions that are not in the database."""

    user_id: str | None
    since: float | None
    until: float | None

    def within(self, times: np.ndarray) -> np.ndarray:
        since, until = -np.inf if self.since is None else self.since, np.inf if self.until is None else self.until
        return (times >= since) & (times < until)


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


def rules(session: Session) -> list[Rule]:
    return [Rule(*row) for row in session.run("SELECT user_id, since, until FROM exclusions")]


def forget_readers(session: Session, user_ids: Sequence[str]) -> None:
    """Take readers out of their own rules, and out of the reasons of other rules.

    Their rules stay, naming nobody and covering no time, so that `digest` still calls for a refit that is due.
    """
    sql = "UPDATE exclusions SET user_id = NULL, since = 0, until = 0, reason = :reason WHERE user_id IN :ids"
    session.run(sql, ids=user_ids, reason=_ERASED)
    longest_first = "|".join(map(re.escape, sorted(user_ids, key=len, reverse=True)))
    mention = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
    for rule in every(session):
        if rule.reason and rule.reason != _ERASED and mention.search(rule.reason):
            sql = "UPDATE exclusions SET reason = :reason WHERE id = :id"
            session.run(sql, id=rule.id, reason=mention.sub("(erased)", rule.reason))


def digest(session: Session) -> int:
    """Changes whenever one is added or removed."""
    return fingerprint(session.run("SELECT id FROM exclusions ORDER BY id").scalars().all())[0]


def condition(session: Session) -> str:
    """SQL, beginning with AND, that the impression `i` is not excluded."""
    if not session.scalar("SELECT count(*) FROM exclusions"):
        return ""
    return f" AND NOT {OF_READER} AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id IS NULL AND {_WITHIN})"
