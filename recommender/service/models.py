"""The service's methods that run jobs, and that say what is learnt from and what is served."""

from datetime import datetime
from typing import Any, cast

from recommender import limits
from recommender.bandit.features.attributes import check_text
from recommender.errors import InvalidInput
from recommender.learning import jobs
from recommender.learning.results import Learnt, Tuned
from recommender.records import check_id
from recommender.reports import status
from recommender.reports.status import SiteStatus
from recommender.runtime.clock import period
from recommender.service.base import Parts
from recommender.store import runs, versions
from recommender.store.log import exclusions, hidden
from recommender.store.log.exclusions import Exclusion
from recommender.store.log.rules import Rule
from recommender.store.versions import ModelVersion


class ModelCalls(Parts):
    """Runs the jobs, and manages model versions and exclusions."""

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
        """Report what is served and what is wrong: alarms, late or failed jobs, and an empty catalogue."""
        now = self._now()
        return status.status(self._database, self.settings, self._watcher.snapshot(now), self.alarms(), now)

    def late_jobs(self) -> dict[str, str]:
        """Say why each job that has not succeeded lately is late."""
        with self._database.read() as session:
            return status.late_jobs(session, self.settings, self._now())

    def last_job_runs(self) -> list[tuple[str, str, float]]:
        """List each job and status, with the time at which a run last ended so."""
        with self._database.read() as session:
            return runs.last_finished(session, self.settings.policy)

    def model_versions(self) -> list[ModelVersion]:
        """List the stored versions of all lineages, the latest first."""
        with self._database.read() as session:
            return versions.every(session)

    def describe_model(self, version: int | None = None) -> tuple[ModelVersion, dict[str, Any]]:
        """Return a version, by default the one being served, and facts about its model."""
        return self._learning.describe(version)

    def activate_model(self, version: int) -> ModelVersion:
        """Roll back to a version. It stays active, whatever the jobs fit, until `resume_models`."""
        version = self.describe_model(version)[0].version  # a damaged one is refused
        with self._database.write() as session:
            activated = versions.activate(session, version, held=True)
        self._watcher.changed()
        return activated

    def resume_models(self) -> ModelVersion:
        """End a rollback: the newest version becomes active, and so will those after it."""
        with self._database.write() as session:
            activated = versions.resume(session, self.settings.policy)
        self._watcher.changed()
        return activated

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
