"""Stores what screening finds as exclusions: robots, and holds on the segments whose click rate has changed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from recommender.bandit.screening.levels import LOWEST, Change
from recommender.runtime.clock import MINUTE
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.log import exclusions, outdated
from recommender.store.log.exclusions import EXPLODED, HOLDS, ROBOT, VANISHED
from recommender.store.log.rules import Rule
from recommender.store.tables import exclusions as table

MARGIN_SECONDS = 30 * MINUTE  # for which a robot stays excluded after its last impression, so that its reads are too

_X = table.c
_MILLISECOND = 1e-3  # to which times are rounded when they are read


class NamedRobot(NamedTuple):
    """Names a robot, with the times of its first and last impression."""

    user_id: str
    first: float
    last: float
    reason: str


class Hold(NamedTuple):
    """Holds a stored change of level. Until it is lifted, its impressions are excluded."""

    id: int
    change: Change
    lifted_at: float | None

    def rule(self) -> Rule:
        """Return the rule for the impressions that have been judged: those held, or those before it was lifted."""
        change = self.change
        return Rule(None, change.since, change.until or self.lifted_at, change.segment)

    def rescales(self) -> bool:
        """Tell whether it is a new level of a segment, at which the segment's earlier impressions are to be read."""
        return self.change.lasting and self.change.until is None and "article_id" not in self.change.segment


def add_robots(database: Database, robots: Sequence[NamedRobot], now: float) -> None:
    """Exclude robots, other than readers whom the operator has included again. Periods that overlap are joined."""
    for start in range(0, len(robots), steps.STATEMENTS):
        some = robots[start : start + steps.STATEMENTS]
        with steps.write(database) as session:
            known = defaultdict(list)
            theirs = _X.user_id.in_([one.user_id for one in some])
            for row in session.run(sa.select(table).where(theirs, _X.cause + "" == ROBOT)):
                known[row.user_id].append(row._asdict())
            for one in some:
                if not any(row["lifted_at"] is not None for row in known[one.user_id]):
                    _add_robot(session, one, known[one.user_id], now)


def _add_robot(session: Session, robot: NamedRobot, known: list[dict[str, Any]], now: float) -> None:
    since, until = robot.first - _MILLISECOND, robot.last + MARGIN_SECONDS
    for row in known:
        if since <= row["until"] and row["since"] <= until:
            gaps = [(start, end) for start, end in ((since, row["since"]), (row["until"], until)) if start < end]
            for start, end in gaps:
                outdated.mark(session, start, end, urgent=False)
                row |= {"since": min(start, row["since"]), "until": max(end, row["until"])}
                session.run(table.update().filter_by(id=row["id"]), since=row["since"], until=row["until"])
            return
    number = exclusions.add(session, Rule(robot.user_id, since, until), robot.reason, now, ROBOT)
    known.append({"id": number, "since": since, "until": until, "lifted_at": None})


def robots_since(session: Session, since: float) -> int:
    """Count the readers who have been excluded as robots at some time since then."""
    readers = sa.select(sa.func.count(_X.user_id.distinct())).filter_by(cause=ROBOT, lifted_at=None)
    return int(session.scalar(readers.where(_X.until > since)))


def holds(session: Session) -> list[Hold]:
    """Return every hold, lifted or not, the oldest first."""
    found = []
    for row in session.run(sa.select(table).where(_X.cause.in_(HOLDS)).order_by("id")):
        change = Change(exclusions.segment_of(row), row.since, row.until, row.usual, row.level)
        found.append(Hold(row.id, change._replace(lasting=row.lifted_at is not None), row.lifted_at))
    return found


def add_hold(session: Session, change: Change, now: float) -> Hold:
    """Hold back a segment's impressions from a change on."""
    change = change._replace(since=change.since - _MILLISECOND)
    rule, cause = Rule(None, change.since, None, change.segment), VANISHED if change.level < 1 else EXPLODED
    number = exclusions.add(session, rule, reason(change), now, cause, usual=change.usual, level=change.level)
    return Hold(number, change, None)


def update_hold(session: Session, hold: Hold, change: Change | None, now: float) -> Hold | None:
    """Store how a hold now stands. Without a change it is deleted, and one that is lasting is lifted."""
    if change is None:
        outdated.revise(session, hold.change.since, hold.change.until)
        session.run(table.delete().filter_by(id=hold.id))
        return None
    if change.until is not None:
        change = change._replace(until=change.until - _MILLISECOND)
    if change.lasting != hold.change.lasting:
        outdated.revise(session, change.since, None)
    elif change.until is not None:
        outdated.revise(session, change.until, None)
    lifted_at = (hold.lifted_at or now) if change.lasting else None
    columns = {"until": change.until, "level": change.level, "lifted_at": lifted_at, "reason": reason(change)}
    session.run(table.update().filter_by(id=hold.id), **columns)
    return Hold(hold.id, change, lifted_at)


def reason(change: Change) -> str:
    """Say how a click rate changed."""
    rate = f"{change.rate:.1%}" if change.level > LOWEST else "nearly nothing"
    return f"the click rate went from {change.usual:.1%} to {rate}"
