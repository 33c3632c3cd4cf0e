"""Provide what the dashboard shows. No call's cost grows with the log, and none logs anything."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from recommender import limits
from recommender.bandit.features.attributes import VISITOR_COLUMNS, check_text
from recommender.errors import InvalidInput, quoted
from recommender.evaluation.experiment_analysis import ExperimentReport
from recommender.reports import experiment_reports, headlines, health, traffic, why, winners
from recommender.reports.health import Health
from recommender.reports.sign_ins import SignIns
from recommender.reports.traffic import Traffic
from recommender.reports.winners import ArticleRankings, Heading, HeatMap
from recommender.runtime.clock import DAY, moment
from recommender.serving.requests import profile_of
from recommender.serving.snapshot import Snapshot
from recommender.settings import Settings
from recommender.store import dashboard, experiments
from recommender.store.engine.database import Database

__all__ = ["Overview", "SignIns"]


class Overview:
    """`Recommender.overview` answers the dashboard's queries."""

    def __init__(
        self, database: Database, settings: Settings, now: Callable[[], float], snapshot: Callable[[float], Snapshot]
    ) -> None:
        self._database, self._settings, self._now, self._snapshot = database, settings, now, snapshot

    def now(self) -> datetime:
        """Return the time on the service's clock."""
        return moment(self._now())

    def traffic(self, minutes: int) -> Traffic:
        """Return the impressions and clicks of that many minutes, this one included."""
        return traffic.traffic(self._database, self._now(), minutes)

    def heat_map(self, days: int, attribute: str) -> HeatMap:
        """Return click rates by a visitor attribute and by category, over that many UTC days, today included."""
        if attribute not in VISITOR_COLUMNS:
            raise InvalidInput(f"{quoted(attribute)} is not one of {', '.join(VISITOR_COLUMNS)}", "attribute")
        return winners.heat_map(self._database, self._days(days), attribute)

    def articles(self, days: int) -> ArticleRankings:
        """Return the most clicked articles and the newest, over that many UTC days."""
        return winners.articles(self._database, self._days(days), self._now(), self._settings.max_article_age_days)

    def headline_tests(self) -> list[headlines.HeadlineTest]:
        """Return the latest tests between stories' variants: the running ones first, and the busiest of those first."""
        return headlines.tests(self._database)

    def headings(self, article_ids: Sequence[str]) -> dict[str, Heading]:
        """Return a heading for each id, in order. That of an unknown article has only the id."""
        return winners.headings(self._database, article_ids)

    def find_articles(self, text: str) -> list[Heading]:
        """Find articles by id, or by a part of the title."""
        check_text(text, limits.ID_LENGTH, "find")
        with self._database.read() as session:
            return list(map(Heading.of, dashboard.find_articles(session, text, winners.MOST_ARTICLES)))

    def model(self, arm: str | None = None) -> why.ServedSummary:
        """Describe the model that is served, or during an experiment that of one arm."""
        return why.model(self._snapshot(self._now()), arm)

    def explain(
        self, user: Mapping[str, Any] | None = None, article_id: str | None = None, arm: str | None = None
    ) -> why.Explanation:
        """Return the best articles for a reader, and each feature's share in one of them, by default the first."""
        now, visitor = self._now(), profile_of(user).attributes
        return why.explain(self._snapshot(now), now, arm, visitor, article_id)

    def health(self) -> Health:
        """Return the state of the model versions and the jobs."""
        return health.health(self._database, self._settings, self._now())

    def report(self, name: str) -> ExperimentReport | None:
        """Return a small experiment's report as it stands, or a large one's as it was last made, if it has been."""
        with self._database.read() as session:
            experiment = experiments.get(session, name)
        return experiment_reports.latest(self._database, self._settings, experiment, self._now())

    def renew_reports(self, report: Callable[[str], object]) -> experiment_reports.Renewed:
        """Run the reports job, which calls `report` (`Experiments.report`) wherever the stored report is behind."""
        return experiment_reports.renew(self._database, self._settings, self._now(), report)

    def _days(self, count: int) -> list[int]:
        today = int(self._now() // DAY)
        return list(range(today - count + 1, today + 1))
