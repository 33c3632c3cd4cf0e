"""Report on the served model, the versions that are kept, and the jobs."""

from dataclasses import dataclass

from recommender.learning import lineages
from recommender.runtime.clock import DAY
from recommender.settings import Settings
from recommender.store import dashboard, experiments, versions
from recommender.store.dashboard import JobRun
from recommender.store.engine.database import Database
from recommender.store.experiments import Experiment
from recommender.store.versions import ModelVersion

RUN_DAYS = 7
MOST_FAILURES = 20


@dataclass(frozen=True)
class Health:
    """This is what the health page shows, and what the other pages warn of."""

    serving: ModelVersion | None
    versions: list[ModelVersion]  # of the site's lineage, the latest first
    experiment: Experiment | None  # while it runs, its arms serve instead
    last_runs: list[JobRun]
    failures: list[JobRun]
    late: bool  # no refresh has begun lately
    has_articles: bool

    @property
    def failing(self) -> list[JobRun]:
        """Return the last runs that failed or were interrupted."""
        return [one for one in self.last_runs if one.status in ("failed", "interrupted")]


def health(database: Database, settings: Settings, now: float) -> Health:
    """Read the model versions of the site's lineage, and its job runs of the last `RUN_DAYS` days."""
    lineage, since = lineages.of_site(settings), now - RUN_DAYS * DAY
    with database.read() as session:
        serving, every = versions.serving(session, lineage.name, lineage.policy.recipe_key()), versions.every(session)
        runs = dashboard.last_runs(session, lineage.name, since)
        lately = now - settings.late_seconds
        return Health(
            next((one for one in every if one.version == serving), None),
            [one for one in every if one.line == lineage.name],
            experiments.running(session),
            runs,
            dashboard.failed_runs(session, lineage.name, since, MOST_FAILURES),
            not any(one.job == "refresh" and one.started_at.timestamp() > lately for one in runs),
            dashboard.has_articles(session),
        )
