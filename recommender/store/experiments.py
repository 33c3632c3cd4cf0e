"""Experiments and their arms. At most one runs at a time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from recommender.errors import Conflict, NotFound, quoted
from recommender.runtime.clock import moment
from recommender.store import versions
from recommender.store.engine.database import Session


@dataclass(frozen=True)
class Arm:
    name: str
    policy: str
    options: dict[str, Any]
    share: float
    id: int = 0


@dataclass(frozen=True)
class Experiment:
    """The first arm is the one that the others are compared with."""

    id: int
    name: str
    learn_from: str
    started_at: datetime | None
    stopped_at: datetime | None
    arms: list[Arm]

    def lineage(self, arm: Arm) -> str:
        return _line(self.name, arm)

    def assign(self, user_id: str) -> int:
        """The index of a reader's arm. It depends on the experiment's name, so each experiment splits them anew."""
        return bisect_right(self._edges, xxh3_64_intdigest(f"{self.name}\0{user_id}".encode()) / 2**64)

    @cached_property
    def _edges(self) -> list[float]:
        return list(accumulate(arm.share for arm in self.arms[:-1]))


def create(session: Session, name: str, learn_from: str, arms: Sequence[Arm]) -> Experiment:
    """It does not run until `start`. One of that name that was never started is replaced."""
    _require_none_running(session)
    for old in _where(session, "name = :name", name=name):
        if old.started_at:
            raise Conflict(f"there has been an experiment named {quoted(name)}", "name")
        versions.delete_lineages(session, [old.lineage(arm) for arm in old.arms])
        session.run("DELETE FROM arms WHERE experiment = :id", id=old.id)
        session.run("DELETE FROM experiments WHERE id = :id", id=old.id)
    experiment = session.create("experiments", name=name, learn_from=learn_from)
    for arm in arms:
        facts = {"name": arm.name, "line": _line(name, arm), "policy": arm.policy, "share": arm.share}
        session.create("arms", experiment=experiment, options=msgspec.json.encode(arm.options).decode(), **facts)
    return _where(session, "id = :id", id=experiment)[0]


def start(session: Session, experiment: Experiment, now: float) -> Experiment:
    _require_none_running(session)
    session.run("UPDATE experiments SET started_at = :now WHERE id = :id", now=now, id=experiment.id)
    return get(session, experiment.name)


def stop(session: Session, now: float) -> Experiment:
    """End the running experiment, and delete its arms' versions."""
    session.lock("experiments")
    if not (experiment := running(session)):
        raise NotFound("no experiment is running")
    session.run("UPDATE experiments SET stopped_at = :now WHERE id = :id", now=now, id=experiment.id)
    versions.delete_lineages(session, [experiment.lineage(arm) for arm in experiment.arms])
    return get(session, experiment.name)


def running(session: Session) -> Experiment | None:
    return next(iter(_where(session, "started_at IS NOT NULL AND stopped_at IS NULL")), None)


def every(session: Session) -> list[Experiment]:
    """The latest first."""
    return _where(session, "started_at IS NOT NULL")


def get(session: Session, name: str | None) -> Experiment:
    """By default the latest."""
    for experiment in every(session):
        if name in (None, experiment.name):
            return experiment
    raise NotFound(f"there is no experiment {quoted(name)}" if name else "there has been no experiment")


def keep_report(session: Session, experiment: Experiment, report: str) -> None:
    session.run("UPDATE experiments SET report = :report WHERE id = :id", report=report, id=experiment.id)


def last_report(session: Session, experiment: Experiment) -> str | None:
    return session.scalar("SELECT report FROM experiments WHERE id = :id", id=experiment.id)


def _line(experiment: str, arm: Arm) -> str:
    return f"{experiment}/{arm.name}"


def _require_none_running(session: Session) -> None:
    session.lock("experiments")
    if other := running(session):
        raise Conflict(f"the experiment {quoted(other.name)} is running; stop it first")


def _where(session: Session, which: str, **parameters: Any) -> list[Experiment]:
    sql = f"SELECT id, name, learn_from, started_at, stopped_at FROM experiments WHERE {which} ORDER BY id DESC"
    found = []
    for row in session.run(sql, **parameters).all():
        sql = "SELECT name, policy, options, share, id FROM arms WHERE experiment = :id ORDER BY id"
        arms = [
            Arm(one.name, one.policy, msgspec.json.decode(one.options), one.share, one.id)
            for one in session.run(sql, id=row.id)
        ]
        found.append(Experiment(row.id, row.name, row.learn_from, moment(row.started_at), moment(row.stopped_at), arms))
    return found
