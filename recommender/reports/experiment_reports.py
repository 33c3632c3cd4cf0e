"""Provide experiments' reports for pages. A report reads the log, so a job makes that of a large experiment."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from recommender.evaluation import experiment_analysis
from recommender.evaluation.experiment_analysis import ExperimentReport
from recommender.runtime.clock import DAY
from recommender.runtime.workers import Threads
from recommender.settings import Settings
from recommender.store import dashboard, experiments
from recommender.store.engine.database import Database, Session
from recommender.store.experiments import Experiment

MOST_LIVE = 50_000  # impressions


@dataclass(frozen=True)
class Renewed:
    """The reports job returns the experiments whose reports it renewed. It makes no model version."""

    names: list[str]
    version: None = None

    def __str__(self) -> str:
        return f"Renewed the report of {', '.join(self.names)}." if self.names else "No report was due."


def latest(database: Database, settings: Settings, experiment: Experiment, now: float) -> ExperimentReport | None:
    """Return the stored report if it is final or the experiment is large, and otherwise make one now."""
    with database.read() as session:
        stored = _stored(session, experiment)
        arms = [arm.id for arm in experiment.arms]
        if _final(stored, settings) or not dashboard.arms_within(session, arms, MOST_LIVE):
            return stored
    return experiment_analysis.report(database, Threads(), experiment, settings.objective, now)


def renew(database: Database, settings: Settings, now: float, report: Callable[[str], object]) -> Renewed:
    """Call `report` with the name of each experiment whose report is due."""
    with database.read() as session:
        due = [one.name for one in experiments.every(session) if _due(one, _stored(session, one), settings, now)]
    for name in due:
        report(name)
    return Renewed(due)


def _due(experiment: Experiment, stored: ExperimentReport | None, settings: Settings, now: float) -> bool:
    """Return whether a report is due: always until the last impression settles, then daily while clicks may come."""
    if not stored or not experiment.stopped_at:
        return True
    made, settled = stored.as_of.timestamp(), experiment.stopped_at.timestamp() + settings.click_window_seconds
    return not _final(stored, settings) and (made <= settled or made <= now - DAY)


def _final(report: ExperimentReport | None, settings: Settings) -> bool:
    """Return whether the report was made so long after the stop that no click can change it."""
    if not report or not report.stopped_at:
        return False
    wait = max(settings.attribution_days * DAY, settings.click_window_seconds)
    return (report.as_of - report.stopped_at).total_seconds() > wait


def _stored(session: Session, experiment: Experiment) -> ExperimentReport | None:
    stored = experiments.last_report(session, experiment)
    return msgspec.json.decode(stored, type=ExperimentReport) if stored else None
