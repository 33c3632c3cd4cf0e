"""Provide what the dashboard shows. No call's cost grows with the log, and none logs anything."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from recommender import limits
from recommender.bandit.features.attributes import VISITOR_COLUMNS, check_text
from recommender.errors import InvalidInput, quoted
from recommender.evaluation.experiment_analysis import ExperimentReport
from recommender.records import check_id
from recommender.reports import audiences, experiment_reports, headlines, jobs, traffic, why, winners
from recommender.reports.audiences import HeatMap
from recommender.reports.sign_ins import SignIns
from recommender.reports.traffic import Traffic
from recommender.reports.winners import ArticleRankings, Heading
from recommender.runtime.clock import DAY, moment
from recommender.serving.requests import profile_of
from recommender.serving.snapshot import Snapshot
from recommender.settings import Settings
from recommender.store import dashboard, experiments
from recommender.store.engine.database import Database
from recommender.store.log.figures import Period
from recommender.store.runs import JobRun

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
        """Return what each value of a visitor attribute likes, over that many UTC days or, for 1, the last 24 hours."""
        if attribute not in VISITOR_COLUMNS:
            raise InvalidInput(f"{quoted(attribute)} is not one of {', '.join(VISITOR_COLUMNS)}", "attribute")
        return audiences.heat_map(self._database, Period.last(days, self._now()), attribute)

    def articles(self, days: int) -> ArticleRankings:
        """Return the most clicked articles and the newest, over the same period as `heat_map`."""
        now = self._now()
        return winners.articles(self._database, Period.last(days, now), now, self._settings.max_article_age_days)

    def headline_tests(self) -> list[headlines.HeadlineTest]:
        """Return the latest tests between stories' variants: the running ones first, and the busiest of those first."""
        return headlines.tests(self._database)

    def headings(self, article_ids: Sequence[str]) -> dict[str, Heading]:
        """Return a heading for each id, in order. That of an unknown article has only the id."""
        return winners.headings(self._database, article_ids)

    def find_articles(self, text: str, most: int = 10, skip: int = 0) -> list[Heading]:
        """Find articles by id, or by a part of the title, and return those after the first `skip`."""
        check_text(text, limits.ID_LENGTH, "find")
        with self._database.read() as session:
            return list(map(Heading.of, dashboard.find_articles(session, text, most, skip)))

    def live_categories(self, names: list[str]) -> list[str]:
        """Return those of these categories that a live article has."""
        return self._snapshot(self._now()).pool.known_values({"category": names})["category"]

    def model(self, arm: str | None = None) -> why.ServedSummary:
        """Describe the model that is served, or during an experiment that of one arm."""
        return why.model(self._snapshot(self._now()), arm)

    def explain(
        self,
        user: Mapping[str, Any] | None = None,
        article_id: str | None = None,
        arm: str | None = None,
        user_id: str | None = None,
    ) -> why.Explanation:
        """Say why a reader got an article or would get it, by default their first, or why they do not.

        With `user_id` it is that reader, who has the attributes of their last request unless `user` gives some.
        """
        for name, field in ((user_id, "user_id"), (article_id, "article")):
            if name is not None:
                check_id(name, field)
        profile, snapshot = profile_of(user) if user else None, self._snapshot(now := self._now())
        with self._database.read() as session:
            return why.Explainer(session, self._settings, snapshot, now, arm, user_id).explain(profile, article_id)

    def failed_runs(self, days: int, most: int) -> list[JobRun]:
        """Return the latest runs of jobs, within that many days, that failed or were interrupted."""
        return jobs.failures(self._database, self._settings.policy, self._now() - days * DAY, most)

    def report(self, name: str) -> ExperimentReport | None:
        """Return a small experiment's report as it stands, or a large one's as it was last made, if it has been."""
        with self._database.read() as session:
            experiment = experiments.get(session, name)
        return experiment_reports.latest(self._database, self._settings, experiment, self._now())

    def renew_reports(self, report: Callable[[str], object]) -> experiment_reports.Renewed:
        """Run the reports job, which calls `report` (`Experiments.report`) wherever the stored report is behind."""
        return experiment_reports.renew(self._database, self._settings, self._now(), report)
