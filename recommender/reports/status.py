"""Report what a site serves at the moment, and what is wrong with it.

The dashboard, the `status` command and the metrics only present this report, so that they agree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from recommender.reports import jobs
from recommender.reports.jobs import JobStatus
from recommender.runtime.clock import DAY
from recommender.serving.selector import ServedModel
from recommender.serving.snapshot import Snapshot
from recommender.settings import Settings
from recommender.store import dashboard, versions
from recommender.store.engine.database import Database
from recommender.store.log import findings
from recommender.store.versions import ModelVersion


@dataclass(frozen=True)
class Serving:
    """This names a policy that readers get, and its model version, which is 0 before the first fit."""

    policy: str
    arm: str | None
    line: str  # the lineage that the version is from
    model_version: int
    fitted_at: datetime | None
    impressions: int  # that the version has learnt from
    held: bool  # by a rollback
    damaged_version: int | None  # the active version, if it cannot be read
    serves_editors: bool  # the policy fills only the places that the site's own slates leave

    def chooser(self) -> str:
        """Say what chooses the articles."""
        return f"the site's own slates, filled in by {self.policy}" if self.serves_editors else self.policy

    def damage(self) -> str | None:
        """Say which version is damaged, if one is, and what readers get."""
        if self.damaged_version is None:
            return None
        readers = f"the readers of arm {self.arm}" if self.arm else "readers"
        if self.damaged_version == self.model_version:
            return f"model version {self.damaged_version} is damaged, and {readers} get it only until a restart"
        instead = f"version {self.model_version}" if self.model_version else "no model"
        return f"model version {self.damaged_version} is damaged, so {readers} get {instead}"


@dataclass(frozen=True)
class SiteStatus:
    """The site is healthy if it has no `problems`. They include every alarm, damaged version and job's problem."""

    live_articles: int
    experiment: str | None
    serving: list[Serving]  # the site's policy or, during an experiment, each arm's
    rolled_back: bool  # a rollback holds a version that is served, or that will be once the experiment stops
    jobs: list[JobStatus]
    alarms: dict[str, str]
    problems: list[str]
    robots: int  # readers that have been excluded as such in the last day


def status(
    database: Database, settings: Settings, snapshot: Snapshot, alarms: Mapping[str, str], now: float
) -> SiteStatus:
    """Describe the site as a server that holds this snapshot serves it."""
    with database.read() as session:
        stored = {one.version: one for one in versions.every(session)}
        empty = not len(snapshot.pool) and dashboard.needs_catalogue(session)
        robots = findings.robots_since(session, now - DAY)
    site, experiment = _serving(snapshot.state.site, None, stored), snapshot.state.experiment
    arms = zip(snapshot.state.arms, experiment.arms if experiment else [], strict=True)
    serving = [_serving(served, arm.name, stored) for served, arm in arms] or [site]
    judged = jobs.statuses(database, settings, now)
    problems = [
        *alarms.values(),
        *(one.damage() for one in serving),
        "no article is live, so every reader gets an empty slate" if empty else None,
        *(one.problem for one in judged),
    ]
    return SiteStatus(
        live_articles=len(snapshot.pool),
        experiment=experiment.name if experiment else None,
        serving=serving,
        rolled_back=any(one.held for one in (site, *serving)),
        jobs=judged,
        alarms=dict(alarms),
        problems=list(filter(None, problems)),
        robots=robots,
    )


def _serving(served: ServedModel, arm: str | None, stored: Mapping[int, ModelVersion]) -> Serving:
    version, active = stored.get(served.model_version), stored.get(served.wanted)
    return Serving(
        policy=served.lineage.policy_name,
        arm=arm,
        line=active.line if active else served.lineage.name,
        model_version=served.model_version,
        fitted_at=version.created_at if version else None,
        impressions=version.impressions if version else 0,
        held=bool(active and active.held),
        damaged_version=served.wanted if served.damaged else None,
        serves_editors=served.lineage.serves_editors,
    )
