"""Report what a site serves at the moment, and what is wrong with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from recommender.runtime.clock import DAY, moment
from recommender.serving.snapshot import Snapshot
from recommender.settings import Settings
from recommender.store import dashboard, experiments, runs, versions
from recommender.store.engine.database import Database, Session
from recommender.store.log import findings

HOUR = 3600


@dataclass(frozen=True)
class Serving:
    """This names a policy that readers get, and its model version, which is 0 before the first fit."""

    policy: str
    arm: str | None
    model_version: int
    fitted_at: datetime | None
    held: bool  # by a rollback


@dataclass(frozen=True)
class SiteStatus:
    """The site is healthy if it has no `problems`."""

    live_articles: int
    experiment: str | None
    serving: list[Serving]
    last_succeeded: dict[str, datetime]  # by job
    problems: list[str]
    robots: int = 0  # readers that have been excluded as such in the last day


def status(
    database: Database, settings: Settings, snapshot: Snapshot, alarms: Mapping[str, str], now: float
) -> SiteStatus:
    """Describe the site as a server that holds this snapshot serves it."""
    state, problems, serving = snapshot.state, list(alarms.values()), []
    arms = [arm.name for arm in state.experiment.arms] if state.experiment else [None]
    with database.read() as session:
        stored = {one.version: one for one in versions.every(session)}
        for arm, served in zip(arms, state.arms or [state.site], strict=True):
            version = stored.get(served.model_version)
            fitted_at, held = (version.created_at, version.held) if version else (None, False)
            serving.append(Serving(served.lineage.policy_name, arm, served.model_version, fitted_at, held))
            if served.wanted != served.model_version:
                problems.append(f"model version {served.wanted} is damaged, and is not served")
        if not len(snapshot.pool) and dashboard.needs_catalogue(session):
            problems.append("no article is live, so every reader gets an empty slate")
        succeeded, robots = runs.last_succeeded(session, settings.policy), findings.robots_since(session, now - DAY)
        problems += late_jobs(session, settings, now).values()
        for run in dashboard.last_runs(session, settings.policy, now - 2 * DAY):
            if run.status == "failed":
                problems.append(f"the last {run.job} job failed: {run.detail}")
    last = {job: moment(seconds) for job, seconds in succeeded.items()}
    experiment = state.experiment.name if state.experiment else None
    return SiteStatus(len(snapshot.pool), experiment, serving, last, problems, robots)


def late_jobs(session: Session, settings: Settings, now: float) -> dict[str, str]:
    """Say why each job that is late is so. A job with nothing to work on is never late."""
    first_run, experiment = runs.first_started(session, settings.policy), experiments.running(session)
    # For each job: since when it has had work, and how many seconds it may go without success.
    expected = {
        "refresh": (-math.inf, settings.late_seconds),
        "refit": (first_run, 30 * HOUR),
        "tune": (first_run, 30 * HOUR),
        "bidding": (dashboard.first_bid(session), settings.late_seconds),
        "feeds": (first_run if settings.feeds else None, max(5 * settings.feed_seconds, 300)),
        "reports": (experiment.started_at.timestamp() if experiment and experiment.started_at else None, 3 * HOUR),
    }
    succeeded, late = runs.last_succeeded(session, settings.policy), {}
    for job, (since, seconds) in expected.items():
        if since is not None and now - max(succeeded.get(job, since), since) > seconds:
            last = f"last succeeded at {moment(succeeded[job]):%Y-%m-%d %H:%M} UTC" if job in succeeded else None
            late[job] = f"the {job} job is late: it {last or 'has not succeeded yet'}"
    return late
