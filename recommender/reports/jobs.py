"""Judge each job by its runs: whether it has failed, has been killed or is late."""

import math
from dataclasses import dataclass
from datetime import datetime

from recommender.learning import jobs
from recommender.runtime.clock import DAY, HOUR
from recommender.settings import Settings
from recommender.store import dashboard, experiments, runs
from recommender.store.engine.database import Database, Session
from recommender.store.runs import FAILED, INTERRUPTED, RUNNING, SUCCEEDED, JobRun

OK, LATE = "ok", "late"


@dataclass(frozen=True)
class JobStatus:
    """A job's `state` is ok, late, failed or interrupted. In all but the first it has a `problem`."""

    job: str
    state: str
    problem: str | None
    last_run: JobRun | None
    last_ended: dict[str, datetime]  # by status: succeeded or failed


def statuses(database: Database, settings: Settings, now: float) -> list[JobStatus]:
    """Judge each job that has work to do, or has ever run."""
    recorded = jobs.last_runs(database, settings.policy)
    with database.read() as session:
        expected = _expected(session, settings)
    return [
        _judge(job, own, expected.get(job), now)
        for job in jobs.NAMES
        if (own := [run for run in recorded if run.job == job]) or job in expected
    ]


def failures(database: Database, policy: str, since: float, most: int) -> list[JobRun]:
    """Return the runs since a time that failed or were interrupted, latest first."""
    last = jobs.last_runs(database, policy)  # these include a killed run that nothing has yet marked
    with database.read() as session:
        found = {*runs.failures(session, policy, since, most), *(run for run in last if run.status == INTERRUPTED)}
    return sorted((run for run in found if run.started_at.timestamp() >= since), key=lambda run: -run.id)[:most]


def _expected(session: Session, settings: Settings) -> dict[str, tuple[float, float]]:
    """Return, for each job that has work, since when it has, and how many seconds it may go without success."""
    first_run, experiment = runs.first_started(session, settings.policy), experiments.running(session)
    began = math.inf if first_run is None else first_run  # until any job has run, the late refresh says it all
    every = {
        "refresh": (-math.inf, settings.late_seconds),
        "refit": (began, 30 * HOUR),
        "tune": (began, 30 * HOUR),
        "bidding": (dashboard.first_bid(session), settings.late_seconds),
        "reports": (experiment.started_at.timestamp() if experiment and experiment.started_at else None, 3 * HOUR),
        "feeds": (began if settings.feeds else None, max(5 * settings.feed_seconds, 300)),
    }
    return {job: (since, seconds) for job, (since, seconds) in every.items() if since is not None}


def _judge(job: str, recorded: list[JobRun], expected: tuple[float, float] | None, now: float) -> JobStatus:
    """Judge a job by the last run that has ended, so that starting again does not hide how that went."""
    last_ended = {run.status: run.finished_at for run in recorded if run.finished_at}
    ended = next((run for run in reversed(recorded) if run.status != RUNNING), None)
    state, problem = OK, None
    # A job that has no more work may never run again, so its failure lapses.
    if ended and ended.status in (FAILED, INTERRUPTED) and (expected or now - ended.started_at.timestamp() < DAY):
        how = f"failed: {ended.detail}" if ended.status == FAILED else "was killed before it finished"
        state, problem = ended.status, f"the last {job} job {how}"
    elif expected:
        (since, seconds), success = expected, last_ended.get(SUCCEEDED)
        if now - max(success.timestamp() if success else since, since) > seconds:
            last = f"last succeeded at {success:%Y-%m-%d %H:%M} UTC" if success else "has not succeeded yet"
            state, problem = LATE, f"the {job} job is late: it {last}"
    return JobStatus(job, state, problem, recorded[-1] if recorded else None, last_ended)
