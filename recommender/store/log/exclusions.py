"""Keeps what is taken out of learning and reports, by the operator or by screening. The events stay in the log.

An exclusion that screening has made is lifted rather than deleted, so that it is not made again.
"""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from recommender.bandit.features.attributes import VISITOR_COLUMNS, fingerprint
from recommender.errors import NotFound
from recommender.runtime.clock import moment
from recommender.store import counters
from recommender.store.engine.database import Session
from recommender.store.erasure import terms
from recommender.store.erasure.terms import Term
from recommender.store.log import outdated
from recommender.store.log.rules import Rule
from recommender.store.tables import exclusions

OPERATOR, ROBOT, VANISHED, EXPLODED = CAUSES = "operator", "robot", "clicks vanished", "clicks exploded"
NOT_HOLDS, HOLDS = (OPERATOR, ROBOT), (VANISHED, EXPLODED)
SEGMENT = (*VISITOR_COLUMNS, "article_id")  # the columns by which a hold says what it covers
LOCK = "screening"  # held to screen, and by an erasure while it takes names out of exclusions

_X = exclusions.c
_ERASED = "a reader who was erased"
_RULE = """EXISTS (SELECT 1 FROM exclusions x WHERE {which} AND x.lifted_at IS NULL
    AND (x.since IS NULL OR {time} >= x.since) AND (x.until IS NULL OR {time} < x.until) {last})"""
_LABELS = {name: f"SELECT {name} FROM profiles WHERE id = i.profile" for name in VISITOR_COLUMNS}
_LABELS["article_id"] = "SELECT article_id FROM article_versions WHERE id = i.article_version"
_IN_SEGMENT = " ".join(f"AND (x.{name} IS NULL OR x.{name} = coalesce(({sql}), ''))" for name, sql in _LABELS.items())


@dataclass(frozen=True)
class Exclusion:
    """Takes a reader, a period, or a reader's or a segment's period out of learning."""

    id: int
    user_id: str | None
    since: datetime | None
    until: datetime | None
    reason: str | None
    cause: str = OPERATOR
    segment: dict[str, str] = field(default_factory=dict)


def add(session: Session, rule: Rule, reason: str | None, now: float, cause: str = OPERATOR, **more: float) -> int:
    """Store an exclusion, and return its id. `more` are other columns."""
    if cause in HOLDS:
        outdated.revise(session, rule.since, rule.until)
    else:
        outdated.mark(session, rule.since, rule.until, urgent=cause != ROBOT)
    row = {"user_id": rule.user_id, "since": rule.since, "until": rule.until, **rule.segment, **more}
    return session.create("exclusions", **row, cause=cause, reason=reason, created_at=now)


def remove(session: Session, exclusion: int, now: float) -> None:
    """Have an exclusion's events learnt from again. Raises `NotFound` if none with this id is in force."""
    query = sa.select(exclusions).filter_by(id=exclusion, lifted_at=None)
    if not isinstance(exclusion, int) or abs(exclusion) >= 2**63 or not (row := session.run(query).first()):
        raise NotFound(f"there is no exclusion {exclusion}")
    outdated.mark(session, row.since, row.until)
    if row.cause == OPERATOR:
        session.run(sa.delete(exclusions).filter_by(id=exclusion))
    else:
        session.run(sa.update(exclusions).filter_by(id=exclusion).values(lifted_at=now))
        counters.add(session, counters.REVISIONS)


def every(session: Session) -> list[Exclusion]:
    """Return the exclusions that are in force, the oldest first."""
    return [
        Exclusion(row.id, row.user_id, moment(row.since), moment(row.until), row.reason, row.cause, segment_of(row))
        for row in session.run(sa.select(exclusions).filter_by(lifted_at=None).order_by("id"))
    ]


def rules(
    session: Session, since: float = -np.inf, until: float = np.inf, causes: Sequence[str] = CAUSES
) -> list[Rule]:
    """Return as rules the exclusions in force that reach into a period."""
    query = sa.select(exclusions).where(_X.cause.in_(causes), _X.lifted_at.is_(None))
    query = query.where(_X.until.is_(None) | (_X.until > since), _X.since.is_(None) | (_X.since <= until))
    return [Rule(row.user_id, row.since, row.until, segment_of(row)) for row in session.run(query)]


def segment_of(row: Any) -> dict[str, str]:
    """Return the segment that a row of the table covers, which is empty for the whole site."""
    return {name: value for name in SEGMENT if (value := getattr(row, name)) is not None}


def digest(session: Session) -> int:
    """Return a number that changes whenever the operator adds or removes an exclusion, or undoes an import.

    The models are then refitted with nothing forgotten, as what looked like moving tastes may have been those events.
    """
    ids = session.run(sa.select(_X.id).filter_by(cause=OPERATOR).order_by("id")).scalars().all()
    return fingerprint([*ids, -undone] if (undone := counters.get(session, counters.UNDONE)) else ids)[0]


# Conditions, which bulk reads share


def condition(session: Session, holds: bool = True) -> str:
    """Return SQL, beginning with AND, that holds if the impression `i` is not excluded."""
    exists = "EXISTS (SELECT 1 FROM exclusions WHERE user_id {} AND lifted_at IS NULL)"
    named, unnamed = session.run(f"SELECT {exists.format('IS NOT NULL')}, {exists.format('IS NULL')}").one()
    last = _IN_SEGMENT if holds else f"AND x.cause = '{OPERATOR}'"
    tests = [of_reader("i.user_id", "i.shown_at")] if named else []
    tests += [_RULE.format(which="x.user_id IS NULL", time="i.shown_at", last=last)] if unnamed else []
    # A CASE keeps PostgreSQL from planning a join, which it does badly for a table that it takes to be empty.
    return "".join(f" AND CASE WHEN {test} THEN 0 ELSE 1 END = 1" for test in tests)


def covers(user_id: str, time: str, robots: bool = True) -> str:
    """Return SQL that holds if a read is excluded, given SQL for its reader and its time. No hold covers a read."""
    period = _RULE.format(which="x.user_id IS NULL", time=time, last=f"AND x.cause || '' = '{OPERATOR}'")
    return f"({of_reader(user_id, time, robots)} OR {period})"


def of_reader(user_id: str, time: str, robots: bool = True) -> str:
    """Return SQL that holds if an exclusion that names an event's reader covers it."""
    return _RULE.format(which=f"x.user_id = {user_id}", time=time, last=f"AND x.cause <> '{ROBOT}'" * (not robots))


# For an erasure


def forget_readers(session: Session, user_ids: Sequence[str]) -> None:
    """Take readers out of their own exclusions, and out of the reasons of others. The caller holds `LOCK`.

    The operator's stay, naming nobody and covering no time, so that `digest` still calls for a refit that is due.
    """
    theirs = _X.user_id.in_(user_ids)
    session.run(sa.delete(exclusions).where(theirs, _X.cause == ROBOT))
    session.run(sa.update(exclusions).where(theirs).values(user_id=None, since=0, until=0, reason=_ERASED))
    longest_first = "|".join(map(re.escape, sorted(user_ids, key=len, reverse=True)))
    mention = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
    for rule in session.run(sa.select(_X.id, _X.reason).filter_by(cause=OPERATOR)).all():
        if rule.reason and rule.reason != _ERASED and mention.search(rule.reason):
            session.run(sa.update(exclusions).filter_by(id=rule.id).values(reason=mention.sub("(erased)", rule.reason)))


def labels(session: Session) -> set[Term]:
    """Return the terms by which holds name their segments."""
    return {term for _, named in _labelled(session) for term in named}


def forget_labels(session: Session, gone: Set[Term]) -> None:
    """Delete the holds that name one of these terms, since no impression has it any more."""
    void = [number for number, named in _labelled(session) if not gone.isdisjoint(named)]
    session.run(sa.delete(exclusions).where(_X.id.in_(void)))


def _labelled(session: Session) -> Iterator[tuple[int, list[Term]]]:
    for row in session.run(sa.select(exclusions).where(_X.cause.in_(HOLDS))).all():
        yield row.id, _terms(segment_of(row))


def _terms(segment: Mapping[str, str]) -> list[Term]:
    return [
        terms.article_id(value) if name == "article_id" else terms.label(name, value)
        for name, value in segment.items()
        if value
    ]
