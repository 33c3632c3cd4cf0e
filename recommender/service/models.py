"""The service's methods that run jobs, and that say what is learnt from and what is served."""

from datetime import datetime
from typing import Any, cast

from recommender import limits
from recommender.bandit.features.attributes import check_text
from recommender.errors import InvalidInput
from recommender.learning import jobs, rollback
from recommender.learning.results import Learnt, Tuned
from recommender.records import check_id
from recommender.reports import status
from recommender.reports.jobs import JobStatus, statuses
from recommender.reports.status import SiteStatus
from recommender.runtime.clock import period
from recommender.service.base import Parts
from recommender.serving.editorial import NOBODY
from recommender.store import versions
from recommender.store.log import exclusions, hidden
from recommender.store.log.exclusions import Exclusion
from recommender.store.log.rules import Rule
from recommender.store.versions import ModelVersion


class ModelCalls(Parts):
    """Runs the jobs, and manages model versions and exclusions."""

    JOBS = jobs.NAMES

    def refresh(self) -> Learnt:
        """Fold the events that have settled since the last version into a new one."""
        return cast(Learnt, self.run_job("refresh"))

    def refit(self) -> Learnt:
        """Fit a new version from scratch, prior variances included."""
        return cast(Learnt, self.run_job("refit"))

    def tune(self, seconds: float | None = None) -> Tuned:
        """Choose how much the policy explores, by simulating this site for at most about that long."""
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise InvalidInput("must be a number above 0", "seconds")
        return cast(Tuned, self.run_job("tune", tune_seconds=seconds))

    def run_job(self, job: str, period: float | None = None, tune_seconds: float | None = None) -> jobs.Done | None:
        """Run a job by its name, and record that in `job_runs`.

        With a period, return None if that period is done, is not due, or is being run by another process.
        """
        work: dict[str, jobs.Work] = {
            "refresh": lambda: self._learn(refit=False),
            "refit": lambda: self._learn(refit=True),
            "tune": lambda: self._tune(tune_seconds or self.settings.tune_seconds),
            "bidding": self.campaigns.learn,
            "reports": lambda: self.overview.renew_reports(self.experiments.report),
            "feeds": self._poll_feeds,
        }
        return jobs.run(self._database, job, self.settings.policy, period, self._now, work[job])

    def alarms(self) -> dict[str, str]:
        """Return the reason for each of `refit_rejected`, `clicks_collapsed` and `clicks_exploded` that is raised."""
        return self._learning.alarms()

    def status(self) -> SiteStatus:
        """Report what readers get, and what is wrong: alarms, damaged versions, the jobs, and an empty catalogue."""
        now = self._now()
        return status.status(self._database, self.settings, self._watcher.latest(now), self.alarms(), now)

    def job_statuses(self) -> list[JobStatus]:
        """Return the `jobs` of `status`, without loading the catalogue and the models."""
        return statuses(self._database, self.settings, self._now())

    def model_versions(self) -> list[ModelVersion]:
        """List the stored versions of all lineages, the latest first."""
        with self._database.read() as session:
            return versions.every(session)

    def describe_model(self, version: int | None = None) -> tuple[ModelVersion, dict[str, Any]]:
        """Return a version, by default the one that the site's own policy serves, and facts about its model."""
        if version is None:
            version = self._watcher.latest(self._now()).state.site.model_version or None
        return self._learning.describe(version)

    def activate_model(self, version: int, who: str = NOBODY) -> ModelVersion:
        """Roll back to a version, and take every other lineage that serves back to its time.

        They stay there, whatever the jobs fit, until `resume_models`. `who` is for the audit trail.
        """
        activated = rollback.hold(self._database, self._learning.site, version, who, self._now())
        self._watcher.changed()
        return activated

    def resume_models(self, who: str = NOBODY) -> ModelVersion:
        """End a rollback: each lineage's newest version becomes active, and so will those after it."""
        active = rollback.resume(self._database, self._learning.site, who, self._now())
        self._watcher.changed()
        return active

    def exclude_from_learning(
        self,
        user_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        reason: str | None = None,
    ) -> int:
        """Unlearn a reader, a period, or a reader within a period, from the next refresh on. Returns the rule's id."""
        start, end = period(since, until)
        if user_id is None and since is None and until is None:
            raise InvalidInput("name a user, a period, or both")
        check_text(reason or "", limits.TEXT_LENGTH, "reason")
        user_id = None if user_id is None else check_id(user_id, "user_id")
        with self._database.write() as session:
            return exclusions.add(session, Rule(user_id, start, end), reason, self._now())

    def exclusions(self) -> list[Exclusion]:
        """List what is taken out of learning and reports: by the operator, as a robot, or as a broken measurement."""
        with self._database.read() as session:
            return exclusions.every(session)

    def undo_exclusion(self, exclusion: int) -> None:
        """Remove an exclusion, so that the next refresh learns from its events again."""
        with self._database.write() as session:
            exclusions.remove(session, exclusion, self._now())

    def erase_user(self, user_id: str) -> None:
        """Remove a person from the database, the archive and the models. Counts that name nobody stay."""
        self.archive.erase(check_id(user_id, "user_id"))

    def _learn(self, refit: bool) -> Learnt:
        self.editorial.tidy()
        hidden.discard_abandoned(self._database, self._now())
        learnt = self._learning.learn(refit)
        self._watcher.changed()
        return learnt

    def _poll_feeds(self) -> jobs.Done:
        from recommender.files.feeds import polling

        try:
            return polling.poll(self._database, self.settings, self._now)
        finally:  # some feeds may have been stored although others failed
            self._watcher.changed()

    def _tune(self, seconds: float) -> Tuned:
        tuned = self._learning.tune(seconds)
        self._watcher.changed()
        return tuned
