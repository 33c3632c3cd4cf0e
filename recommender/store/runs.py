"""Records the runs of jobs. Each attempt has a row of its own, so one that is tried again leaves its trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from recommender.runtime.clock import DAY, moment
from recommender.store.engine.database import Session
from recommender.store.tables import runs

KEPT_DAYS = 90
RETRY_SECONDS = 900
RUNNING, SUCCEEDED, FAILED, INTERRUPTED = STATUSES = "running", "succeeded", "failed", "interrupted"


@dataclass(frozen=True)
class JobRun:
    """Describes one run of a job. `finished_at` is None while it runs, and if it was interrupted."""

    id: int
    job: str
    status: str
    started_at: datetime
    finished_at: datetime | None
    detail: str | None


def due(session: Session, job: str, policy: str, period: float, now: float) -> bool:
    """Tell whether a job should run now for this period."""
    if (run := _last_attempt(session, job, policy, period)) is None:
        return True
    # A run that was cut off is taken over at once. One that fails, or keeps killing its process, waits for a pause.
    at_once = run.status in (RUNNING, INTERRUPTED) and run.attempts < 3
    return run.status != SUCCEEDED and (at_once or abs(now - run.started_at) >= RETRY_SECONDS)


def comes_again(session: Session, job: str, policy: str, period: float, now: float) -> bool:
    """Tell whether the clock has stepped back to this period, and the job has not run since.

    Hosts whose clocks are one period apart do not count.
    """
    later = sa.select(runs.c.period).distinct().filter_by(job=job, policy=policy).where(runs.c.period > period)
    if len(session.run(later.limit(2)).all()) < 2:
        return False
    starts = sa.select(runs.c.started_at).filter_by(job=job, policy=policy)
    return not period <= session.scalar(starts.order_by(runs.c.id.desc()).limit(1)) <= now


def succeeded(session: Session, job: str, policy: str, period: float) -> bool:
    """Tell whether a job has succeeded for this period."""
    run = _last_attempt(session, job, policy, period)
    return run is not None and run.status == SUCCEEDED


def start(session: Session, job: str, policy: str, period: float | None, now: float) -> int:
    """Record that a run has begun, and return its id.

    The caller holds the job's lock, so any run that still looks busy is dead, and is marked as interrupted.
    """
    running = sa.and_(runs.c.job == job, runs.c.policy == policy, runs.c.status == RUNNING)
    session.run(runs.update().where(running), status=INTERRUPTED)
    session.run(runs.delete().where(runs.c.started_at < now - KEPT_DAYS * DAY))
    before = None if period is None else _last_attempt(session, job, policy, period)
    begun = {"status": RUNNING, "started_at": now, "attempts": before.attempts + 1 if before else 1}
    return session.create("runs", job=job, policy=policy, period=period, **begun)


def finish(session: Session, run: int, status: str, version: int | None, detail: str, now: float) -> None:
    """Record how a run ended, and the model version that it made, if any."""
    session.run(runs.update().filter_by(id=run), status=status, finished_at=now, model_version=version, detail=detail)


def is_unfinished(session: Session, run: int) -> bool:
    """Tell whether a run has not recorded its end."""
    return session.scalar(sa.select(runs.c.status).filter_by(id=run)) in (RUNNING, INTERRUPTED)


def last_of_each_status(session: Session, policy: str, jobs: Sequence[str]) -> list[JobRun]:
    """Return each job's last run of each status, in the order in which they began, which no wrong clock upsets."""
    last = sa.select(runs.c.id).filter_by(policy=policy).order_by(runs.c.id.desc()).limit(1).correlate(None)
    ids = [last.filter_by(job=job, status=status).scalar_subquery() for job in jobs for status in STATUSES]
    return list(map(_run, session.run(runs.select().where(runs.c.id.in_(ids)).order_by("id"))))


def failures(session: Session, policy: str, since: float, most: int) -> list[JobRun]:
    """Return the runs since a time that failed or were interrupted, latest first."""
    recent = runs.select().where(runs.c.policy == policy, runs.c.started_at >= since).order_by(sa.desc("id"))
    return list(map(_run, session.run(recent.where(runs.c.status.in_([FAILED, INTERRUPTED])).limit(most))))


def first_started(session: Session, policy: str) -> float | None:
    """Return when the earliest run that is kept began."""
    return session.scalar(sa.select(runs.c.started_at).filter_by(policy=policy).order_by("started_at").limit(1))


def last_version_made_with(session: Session, version: int, made_at: float) -> int:
    """Return the last version of the run that made this one, or this one if no run is known to have made it."""
    during = runs.c.started_at.between(made_at - DAY, made_at), runs.c.finished_at >= made_at
    last = sa.select(sa.func.min(runs.c.model_version)).where(*during, runs.c.model_version >= version)
    return session.scalar(last) or version


def _last_attempt(session: Session, job: str, policy: str, period: float) -> Any:
    attempts = runs.select().filter_by(job=job, policy=policy, period=period)
    return session.run(attempts.order_by(sa.desc("attempts")).limit(1)).first()


def _run(row: Any) -> JobRun:
    return JobRun(row.id, row.job, row.status, moment(row.started_at), moment(row.finished_at), row.detail)
