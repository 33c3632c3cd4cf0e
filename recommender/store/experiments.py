"""Stores experiments and their arms. At most one experiment runs at a time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from recommender.errors import Conflict, NotFound, quoted
from recommender.runtime.clock import moment
from recommender.store import tables, versions
from recommender.store.engine.database import Session
from recommender.store.tables import experiments

EDITORS = "editors"  # in place of a policy, for an arm that serves the slates that the site sends

# These are built once, because the watcher polls for the running experiment.
_ALL = sa.select(*experiments.c["id", "name", "learn_from", "started_at", "stopped_at"]).order_by(sa.desc("id"))
_STARTED = _ALL.where(experiments.c.started_at.is_not(None))
_RUNNING = _STARTED.filter_by(stopped_at=None)
_ARMS = tables.arms.select().filter_by(experiment=sa.bindparam("experiment")).order_by("id")


@dataclass(frozen=True)
class Arm:
    """Describes one arm of an experiment: a policy, its options, and its share of the readers."""

    name: str
    policy: str
    options: dict[str, Any]
    share: float
    id: int = 0


@dataclass(frozen=True)
class Experiment:
    """Describes an experiment. The first arm is the one that the others are compared with."""

    id: int
    name: str
    learn_from: str
    started_at: datetime | None
    stopped_at: datetime | None
    arms: list[Arm]

    def lineage(self, arm: Arm) -> str:
        """Return the name of the lineage that holds an arm's model versions."""
        return _lineage(self.name, arm)

    def assign(self, user_id: str) -> int:
        """Return the index of a reader's arm. It depends on the experiment's name, so each one splits readers anew."""
        return bisect_right(self._edges, xxh3_64_intdigest(f"{self.name}\0{user_id}".encode()) / 2**64)

    @cached_property
    def _edges(self) -> list[float]:
        return list(accumulate(arm.share for arm in self.arms[:-1]))


def create(session: Session, name: str, learn_from: str, arms: Sequence[Arm]) -> Experiment:
    """Store an experiment, which does not run until `start`. One of that name that was never started is replaced."""
    _require_none_running(session)
    for old in _read(session, _ALL.filter_by(name=name)):
        if old.started_at:
            raise Conflict(f"there has been an experiment named {quoted(name)}", "name")
        versions.delete_lineages(session, [old.lineage(arm) for arm in old.arms])
        session.run(tables.arms.delete().filter_by(experiment=old.id))
        session.run(experiments.delete().filter_by(id=old.id))
    experiment = session.create("experiments", name=name, learn_from=learn_from)
    for arm in arms:
        facts = {"name": arm.name, "line": _lineage(name, arm), "policy": arm.policy, "share": arm.share}
        session.create("arms", experiment=experiment, options=msgspec.json.encode(arm.options).decode(), **facts)
    return _read(session, _ALL.filter_by(id=experiment))[0]


def start(session: Session, experiment: Experiment, now: float) -> Experiment:
    """Start an experiment, or raise `Conflict` if another is running."""
    _require_none_running(session)
    session.run(experiments.update().filter_by(id=experiment.id), started_at=now)
    return get(session, experiment.name)


def stop(session: Session, now: float) -> Experiment:
    """End the running experiment, and delete its arms' versions."""
    session.lock("experiments")
    if not (experiment := running(session)):
        raise NotFound("no experiment is running")
    session.run(experiments.update().filter_by(id=experiment.id), stopped_at=now)
    versions.delete_lineages(session, [experiment.lineage(arm) for arm in experiment.arms])
    return get(session, experiment.name)


def running(session: Session) -> Experiment | None:
    """Return the experiment that is running, if any."""
    return next(iter(_read(session, _RUNNING)), None)


def every(session: Session) -> list[Experiment]:
    """Return the experiments that have been started, latest first."""
    return _read(session, _STARTED)


def get(session: Session, name: str | None) -> Experiment:
    """Return the started experiment with this name, or the latest if there is no name. Raise `NotFound` if none."""
    for experiment in every(session):
        if name in (None, experiment.name):
            return experiment
    raise NotFound(f"there is no experiment {quoted(name)}" if name else "there has been no experiment")


def keep_report(session: Session, experiment: Experiment, report: str) -> None:
    """Store an experiment's report, in place of any earlier one."""
    session.run(experiments.update().filter_by(id=experiment.id), report=report)


def last_report(session: Session, experiment: Experiment) -> str | None:
    """Return the report that was last stored for an experiment, if any."""
    return session.scalar(sa.select(experiments.c.report).filter_by(id=experiment.id))


def _lineage(experiment: str, arm: Arm) -> str:
    return f"{experiment}/{arm.name}"


def _require_none_running(session: Session) -> None:
    session.lock("experiments")
    if other := running(session):
        raise Conflict(f"the experiment {quoted(other.name)} is running; stop it first")


def _read(session: Session, query: sa.Executable) -> list[Experiment]:
    return [_experiment(session, row) for row in session.run(query).all()]


def _experiment(session: Session, row: Any) -> Experiment:
    stored = session.run(_ARMS, experiment=row.id)
    arms = [Arm(arm.name, arm.policy, msgspec.json.decode(arm.options), arm.share, arm.id) for arm in stored]
    return Experiment(row.id, row.name, row.learn_from, moment(row.started_at), moment(row.stopped_at), arms)
