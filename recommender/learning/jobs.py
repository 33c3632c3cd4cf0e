"""This module runs a job once, however many processes and hosts want to, and records how it went."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol

from recommender.errors import Conflict, RecommenderError, Unavailable
from recommender.store import runs
from recommender.store.engine.database import Database
from recommender.store.runs import JobRun


class Done(Protocol):
    """A job returns this. As text, it is the run's detail."""

    @property
    def version(self) -> int | None:
        """Return the model version that the job made, if any."""


Work = Callable[[], Done]
NAMES = ("refresh", "refit", "tune", "bidding", "reports", "feeds")
FOLLOWS = {"tune": "refit"}  # within a period


def run(
    database: Database, job: str, policy: str, period: float | None, now: Callable[[], float], work: Work
) -> Done | None:
    """Run a job for a period and return its result, or None if it is not due or is running elsewhere.

    Without a period the run was asked for by hand or by cron: it waits for its turn, and always happens.
    """
    with ExitStack() as held:
        try:
            held.enter_context(database.exclusive(_lock(job, policy), wait=period is None))
        except Conflict:
            return None
        if period is not None:
            with database.read() as session:
                if job in FOLLOWS and not runs.succeeded(session, FOLLOWS[job], policy, period):
                    return None
                if not runs.due(session, job, policy, period, now()):
                    if not runs.comes_again(session, job, policy, period, now()):
                        return None
                    period = None  # Record the rerun without a period, so that the first run's row stays.
        with database.write() as session:
            run_id = runs.start(session, job, policy, period, now())
        try:
            done = work()
        except Exception as error:
            # Only our own messages are known to quote no reader.
            detail = str(error) if isinstance(error, RecommenderError) else type(error).__name__
            with suppress(Unavailable), database.write() as session:
                runs.finish(session, run_id, runs.FAILED, None, detail, now())
            raise
        with database.write() as session:
            runs.finish(session, run_id, runs.SUCCEEDED, done.version, str(done), now())
        return done


def last_runs(database: Database, policy: str) -> list[JobRun]:
    """Return each job's last run of each status, in order. One whose process has died is given as interrupted."""
    with database.read() as session:
        recorded = runs.last_of_each_status(session, policy, NAMES)
    return [replace(one, status=runs.INTERRUPTED) if _has_died(database, policy, one) else one for one in recorded]


def _has_died(database: Database, policy: str, run: JobRun) -> bool:
    """Tell whether a run that is recorded as running has lost its lock, which ends only with it or its process."""
    if run.status != runs.RUNNING:
        return False
    try:
        with database.exclusive(_lock(run.job, policy), wait=False):
            pass
    except Conflict:
        return False
    with database.read() as session:  # it may have just finished
        return runs.is_unfinished(session, run.id)


def _lock(job: str, policy: str) -> str:
    return f"{job} of {policy}"
