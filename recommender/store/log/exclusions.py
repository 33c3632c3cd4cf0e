"""Keeps the readers and periods that are taken out of learning. Their events stay in the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from recommender.bandit.features.attributes import fingerprint
from recommender.errors import NotFound
from recommender.runtime.clock import moment
from recommender.store.engine.database import Session
from recommender.store.tables import exclusions

_ERASED = "a reader who was erased"
_RULE = """EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id {whose}
    AND (x.since IS NULL OR {time} >= x.since) AND (x.until IS NULL OR {time} < x.until))"""


@dataclass(frozen=True)
class Exclusion:
    """Takes a reader, a period or a reader's period out of learning."""

    id: int
    user_id: str | None
    since: datetime | None
    until: datetime | None
    reason: str | None


class Rule(NamedTuple):
    """Applies an exclusion to impressions that are not in the database."""

    user_id: str | None
    since: float | None
    until: float | None

    def within(self, times: np.ndarray) -> np.ndarray:
        """Tell for each time, shape (n,), whether it is in the rule's period."""
        since, until = -np.inf if self.since is None else self.since, np.inf if self.until is None else self.until
        return (times >= since) & (times < until)


def add(
    session: Session, user_id: str | None, since: float | None, until: float | None, reason: str | None, now: float
) -> int:
    """Store an exclusion, and return its id."""
    return session.create("exclusions", user_id=user_id, since=since, until=until, reason=reason, created_at=now)


def remove(session: Session, exclusion: int) -> None:
    """Delete an exclusion. Raises `NotFound` if there is none with this id."""
    if exclusion not in [one.id for one in every(session)]:
        raise NotFound(f"there is no exclusion {exclusion}")
    session.run(sa.delete(exclusions).filter_by(id=exclusion))


def every(session: Session) -> list[Exclusion]:
    """Return all exclusions, the oldest first."""
    rows = session.run(sa.select(exclusions).order_by("id"))
    return [Exclusion(row.id, row.user_id, moment(row.since), moment(row.until), row.reason) for row in rows]


def rules(session: Session) -> list[Rule]:
    """Return all exclusions as rules."""
    return [Rule(*row) for row in session.run(sa.select(*exclusions.c[Rule._fields]))]


def forget_readers(session: Session, user_ids: Sequence[str]) -> None:
    """Take readers out of their own rules, and out of the reasons of other rules.

    Their rules stay, naming nobody and covering no time, so that `digest` still calls for a refit that is due.
    """
    theirs = sa.update(exclusions).where(exclusions.c.user_id.in_(user_ids))
    session.run(theirs.values(user_id=None, since=0, until=0, reason=_ERASED))
    longest_first = "|".join(map(re.escape, sorted(user_ids, key=len, reverse=True)))
    mention = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
    for rule in every(session):
        if rule.reason and rule.reason != _ERASED and mention.search(rule.reason):
            session.run(sa.update(exclusions).filter_by(id=rule.id).values(reason=mention.sub("(erased)", rule.reason)))


def digest(session: Session) -> int:
    """Return a number that changes whenever an exclusion is added or removed."""
    return fingerprint(session.run(sa.select(exclusions.c.id).order_by("id")).scalars().all())[0]


def condition(session: Session) -> str:
    """Return SQL, beginning with AND, that holds if the impression `i` is not excluded. Bulk reads share it."""
    if not session.scalar(sa.select(sa.func.count(exclusions.c.id))):
        return ""
    return f" AND NOT {covers('i.user_id', 'i.shown_at')}"


def covers(user_id: str, time: str) -> str:
    """Return SQL that holds if any rule covers an event, given SQL for its reader and its time."""
    return f"({of_reader(user_id, time)} OR {_RULE.format(whose='IS NULL', time=time)})"


def of_reader(user_id: str, time: str) -> str:
    """Return SQL that holds if a rule that names an event's reader covers it."""
    return _RULE.format(whose=f"= {user_id}", time=time)
