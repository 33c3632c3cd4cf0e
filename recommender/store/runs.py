"""Records the runs of jobs, with one row for each job, policy and period."""

import sqlalchemy as sa

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Session
from recommender.store.tables import runs

KEPT_DAYS = 90
RETRY_SECONDS = 900


def due(session: Session, job: str, policy: str, period: float, now: float) -> bool:
    """Tell whether a job should run now for this period."""
    run = session.run(runs.select().filter_by(job=job, policy=policy, period=period)).first()
    if run is None:
        return True
    # A run that was cut off is taken over at once. One that fails, or keeps killing its process, waits for a pause.
    at_once = run.status in ("running", "interrupted") and run.attempts < 3
    return run.status != "succeeded" and (at_once or abs(now - run.started_at) >= RETRY_SECONDS)


def comes_again(session: Session, job: str, policy: str, period: float, now: float) -> bool:
    """Tell whether the clock has stepped back to this period, and the job has not run since.

    Hosts whose clocks are one period apart do not count.
    """
    starts = sa.select(runs.c.started_at).filter_by(job=job, policy=policy)
    if len(session.run(starts.where(runs.c.period > period).limit(2)).all()) < 2:
        return False
    return not period <= session.scalar(starts.order_by(runs.c.id.desc()).limit(1)) <= now


def succeeded(session: Session, job: str, policy: str, period: float) -> bool:
    """Tell whether a job has succeeded for this period."""
    return session.scalar(sa.select(runs.c.status).filter_by(job=job, policy=policy, period=period)) == "succeeded"


def start(session: Session, job: str, policy: str, period: float | None, now: float) -> int:
    """Record that a run has begun, and return its id.

    The caller holds the job's lock, so any run that still looks busy is dead, and is marked as interrupted.
    """
    running = sa.and_(runs.c.job == job, runs.c.policy == policy, runs.c.status == "running")
    session.run(runs.update().where(running), status="interrupted")
    session.run(runs.delete().where(runs.c.started_at < now - KEPT_DAYS * DAY))
    begun = {"status": "running", "started_at": now, "finished_at": None, "detail": None, "attempts": 1}
    session.upsert(runs, {"job": job, "policy": policy, "period": period}, begun, attempts=runs.c.attempts + 1)
    return session.scalar(sa.select(sa.func.max(runs.c.id)).where(running))


def finish(session: Session, run: int, status: str, version: int | None, detail: str, now: float) -> None:
    """Record how a run ended, and the model version that it made, if any."""
    session.run(runs.update().filter_by(id=run), status=status, finished_at=now, model_version=version, detail=detail)


def last_finished(session: Session, policy: str) -> list[tuple[str, str, float]]:
    """Return each job and status, with the time at which the job last ended so.

    The last is by the order of runs, which a wrong clock does not upset.
    """
    finished = sa.select(sa.func.max(runs.c.id)).where(runs.c.policy == policy, runs.c.finished_at.is_not(None))
    is_last = runs.c.id.in_(finished.group_by(runs.c.job, runs.c.status))
    return [(row.job, row.status, row.finished_at) for row in session.run(runs.select().where(is_last))]


def last_succeeded(session: Session, policy: str) -> dict[str, float]:
    """Return when each job last succeeded."""
    return {job: at for job, status, at in sorted(last_finished(session, policy)) if status == "succeeded"}


def first_started(session: Session, policy: str) -> float | None:
    """Return when the earliest run that is kept began."""
    return session.scalar(sa.select(sa.func.min(runs.c.started_at)).where(runs.c.policy == policy))
