"""`Recommender`, through which the web app, the commands and the jobs all reach the rest."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from recommender import limits
from recommender.bandit.features.attributes import check_text
from recommender.bandit.policies import make_policy
from recommender.bidding.campaigns import Campaigns
from recommender.errors import InvalidInput, NotFound, quoted
from recommender.evaluation import off_policy
from recommender.evaluation.experiments import Experiments
from recommender.evaluation.off_policy import Evaluation
from recommender.files.exporting import Exports
from recommender.files.options import FileOptions
from recommender.learning import Learning, jobs
from recommender.learning.results import Learnt, Tuned
from recommender.records import LATEST, Answer, Article, Read, ReadsRecorded, Request, Reward, check_id, parse_article
from recommender.reports import Overview, SignIns, status
from recommender.reports.status import SiteStatus
from recommender.runtime import logs
from recommender.runtime.clock import DAY, Clock, period, seconds
from recommender.runtime.group_commit import GroupCommit
from recommender.runtime.pending import Pending
from recommender.runtime.validation import convert
from recommender.runtime.workers import one_core, workers_for
from recommender.serving import histories
from recommender.serving.editorial import Editorial
from recommender.serving.feedback import Feedback
from recommender.serving.handler import GroupHandler
from recommender.serving.keys import Keys
from recommender.serving.long_calls import LongCalls
from recommender.serving.personalizer import Personalizer
from recommender.serving.reads import CheckedReads, parse_all, parse_read
from recommender.serving.requests import CheckedRequest, profile_of
from recommender.serving.watcher import Watcher
from recommender.settings import load_settings
from recommender.store import catalogue, runs, versions
from recommender.store.archive.manager import Archive
from recommender.store.engine.database import Database
from recommender.store.log import exclusions, hidden, imports, impression_log, staging
from recommender.store.log.exclusions import Exclusion
from recommender.store.log.imports import Import
from recommender.store.log.rules import Rule
from recommender.store.readers import imported_clicks, merging
from recommender.store.versions import ModelVersion

if TYPE_CHECKING:
    from recommender.files.importing import ArticlesImported, LogImported, Progress
    from recommender.files.reads_import import ReadsImported

T = TypeVar("T")


class Recommender:
    """Picks articles, logs what it showed and what was clicked, and learns from that log. Safe to share among threads.

    Opening migrates the database, and creates it unless `create` is false. `clock` returns an aware datetime. Any
    setting is a keyword.
    """

    def __init__(
        self, database_url: str | None = None, *, clock: Clock | None = None, create: bool = True, **settings: Any
    ) -> None:
        self.settings = load_settings(**settings, **({} if database_url is None else {"database_url": database_url}))
        self._now: Callable[[], float] = (lambda: seconds(clock(), "clock")) if clock else time.time
        make_policy(self.settings.policy, self.settings.policy_options)  # fails before a database is made
        logs.configure_ours()
        self._resources = ExitStack()
        self._database = Database(self.settings.database_url, create=create)
        self.keys = Keys(self._database, self._now)
        self._workers = workers_for(self.settings.scheduler_address)
        self._learning = Learning(self._database, self.settings, self._workers, self._now)
        self._watcher = Watcher(self._database, self.settings, self._learning.site, real_time=clock is None)
        self.experiments = Experiments(
            self._database, self._workers, self._now, self._learning.prepare, self._watcher.changed
        )
        rng = np.random.default_rng(self.settings.seed)
        handler = GroupHandler(self._database, self._watcher, self.settings, self._now, rng)
        self._writer = GroupCommit(handler.commit)
        self._long_calls = LongCalls(self._database, handler, self._writer)
        self.editorial = Editorial(self._database, self.settings.max_article_age_days, self._now, self._watcher.changed)
        self.personalizer = Personalizer(self._database, self._writer, self._long_calls, self.settings.apprentice_mode)
        self.campaigns = Campaigns(self._database, self.settings, self._now)
        self.archive = Archive(self._database, self.settings, self._now, self._learning.settle)
        self.exports = Exports(self._database, self.settings, self._now)
        self.overview = Overview(self._database, self.settings, self._now, self._watcher.snapshot)
        self.sign_ins = SignIns(self._database, self.keys, self._now)
        for part in (self._database, self._workers, self._watcher, self._writer, self.campaigns):
            self._resources.callback(part.close)

    def close(self) -> None:
        """Commit the work that has queued, and release the database."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The catalogue

    def put_articles(self, articles: Iterable[Article | Mapping[str, Any]]) -> None:
        """Add articles or replace them whole, keeping what was learnt. If one is bad, none is stored."""
        now = self._now()
        checked = _each(
            articles, "articles", limits.ARTICLES_PER_CALL, lambda one: catalogue.version_of(parse_article(one), now)
        )
        staging.put_articles(self._database, checked, self._now)
        self._watcher.changed()

    def get_article(self, article_id: str) -> Article:
        """Return an article as it was put. Raise `NotFound` if it is unknown or retired."""
        with self._database.read() as session:
            return catalogue.get(session, check_id(article_id, "id"))

    def retire_articles(self, article_ids: Iterable[str]) -> None:
        """Stop showing articles until they are put again. If one is unknown, none is retired."""
        checked = _each(article_ids, "article_ids", limits.ARTICLES_PER_CALL, lambda one: check_id(one, ""))
        with self._database.write() as session:
            catalogue.retire(session, checked, self._now())
        self._watcher.changed()

    # Serving

    def recommend(self, user_id: str, user: Mapping[str, Any] | None = None, count: int = 1, **options: Any) -> Answer:
        """Choose a slate, and return it once it is in the log. The options are the other fields of `Request`."""
        request = convert({"user_id": user_id, "user": user, "count": count, **options}, Request)
        return self.prepare_answer(request).wait()

    def prepare_answer(self, request: Request, raw_metadata: bool = False) -> Pending[Answer]:
        """Check a request that has the right types, and return the work of answering it.

        With `raw_metadata` the items' metadata stays JSON text, which saves work if the answer is only to be encoded.
        """
        return Pending(self._writer, CheckedRequest.of(request), lambda decision: decision.answer(raw_metadata))

    def recommend_many(
        self, requests: Iterable[Request | Mapping[str, Any]], raw_metadata: bool = False
    ) -> list[Answer]:
        """Return an answer for each request. All are logged, or none is."""
        checked = _each(
            requests, "requests", limits.IMPRESSIONS_PER_BATCH, lambda one: CheckedRequest.of(convert(one, Request))
        )
        if sum(slot.length for request in checked for slot in request.slots) > limits.IMPRESSIONS_PER_BATCH:
            raise InvalidInput(f"ask for more than {limits.IMPRESSIONS_PER_BATCH:,} articles in all", "requests")
        return [one.answer(raw_metadata) for one in self._long_calls.decide(checked, "requests")] if checked else []

    def click(self, *impression_ids: str | Iterable[str], user_id: str | None = None) -> None:
        """Record clicks. A repeated one counts once.

        If any id is unknown, too old or not `user_id`'s, no click is recorded.
        """
        self._long_calls.record_feedback(Feedback.clicks(_impression_ids(impression_ids), user_id))

    def prepare_click(self, impression_id: str, user_id: str | None = None) -> Pending[None]:
        """Return the work of recording one click."""
        return Pending(self._writer, Feedback.clicks(_impression_ids([impression_id]), user_id))

    def activate(self, *impression_ids: str | Iterable[str], user_id: str | None = None) -> None:
        """Make deferred impressions count, as they have been seen. If an id is unknown or too old, none does."""
        self._long_calls.record_feedback(Feedback(set(_impression_ids(impression_ids)), {}, user_id))

    def prepare_activation(self, impression_ids: Iterable[str], user_id: str | None = None) -> Pending[None]:
        """Return the work of activating a few impressions."""
        return Pending(self._writer, Feedback(set(_impression_ids([impression_ids])), {}, user_id))

    def reward(self, impression_id: str, value: float) -> None:
        """Record an outcome of up to 1, which is a click. Raises `Conflict` if the impression has a different one."""
        try:
            checked: float = convert(value, Reward)
        except InvalidInput as error:
            raise error.within("value") from None
        self._long_calls.record_feedback(Feedback(set(), {check_id(impression_id, "impression_id"): checked}))

    def url_of(self, impression_id: str) -> str | None:
        """Return the stored URL of an impression's article."""
        with self._database.read() as session:
            version = impression_log.article_version(session, check_id(impression_id, "impression_id"))
        if not (version := version or self.archive.article_version(impression_id)):
            raise NotFound(f"{quoted(impression_id)} was never issued", "impression_id")
        with self._database.read() as session:
            return impression_log.url_of(session, version)

    def predict(
        self,
        user: Mapping[str, Any] | None = None,
        candidates: Iterable[str] | None = None,
        user_id: str | None = None,
        related_to: str | None = None,
    ) -> dict[str, float]:
        """Return each live article's click probability at position 1. Nothing is logged.

        With `user_id` it is for that reader's history, and otherwise for a first-time reader.
        """
        reader = "" if user_id is None else check_id(user_id, "user_id")  # no reader has a blank id
        request = convert({"user_id": "-", "user": user, "candidates": candidates, "related_to": related_to}, Request)
        snapshot, visit = self._watcher.snapshot(now := self._now()), (reader, CheckedRequest.of(request).related_to)
        expired, ids, chooser = set(snapshot.expired(now)), snapshot.pool.ids, snapshot.site.chooser
        match, visitor = None, chooser.visitor(profile_of(request.user).attributes)
        if any(visit):
            with self._database.read() as session:
                match = histories.matches(session, self.settings, lambda _: snapshot.site, [visit]).get(visit)
        rates = chooser.click_rates(visitor, chooser.shift(visitor, match)).tolist()
        rates = snapshot.state.site.swing.rates(rates, now / DAY)
        columns = range(len(rates)) if request.candidates is None else snapshot.pool.columns_of(request.candidates)
        return {ids[column]: rates[column] for column in columns if ids[column] not in expired}

    def ready(self) -> int:
        """Return the model version that this process serves. Raise `Unavailable` if the database does not answer."""
        self._database.check_writable()
        with self._database.read() as session:
            catalogue.revision(session)
        return self._watcher.snapshot(self._now()).state.site.model_version

    # Readers

    def record_reads(self, reads: Iterable[Read | Mapping[str, Any]]) -> ReadsRecorded:
        """Record page views, however the readers came to them. A repeated one counts once.

        If one is malformed, none is recorded. Those of unknown articles are left out, and counted in the result.
        """
        return self._long_calls.record_reads(_reads(reads), kept=self.settings.reader_history > 0)

    def prepare_reads(self, reads: Iterable[Read | Mapping[str, Any]]) -> Pending[ReadsRecorded]:
        """Return the work of recording a few page views, in one transaction."""
        return Pending(self._writer, CheckedReads(_reads(reads)))

    def merge_users(self, user_id: str, into: str) -> None:
        """Move a reader's history to the id that they have logged in with. Later activity is not forwarded.

        Erasing `into` then erases `user_id` too.
        """
        ids = check_id(user_id, "user_id"), check_id(into, "into")
        merging.merge(self._database, *ids, self.settings.reader_history)

    # Learning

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

    def _tune(self, seconds: float) -> Tuned:
        tuned = self._learning.tune(seconds)
        self._watcher.changed()
        return tuned

    # Analysis

    def evaluate(
        self,
        policy: str,
        options: Mapping[str, Any] | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        by: str | None = None,
        periods: int | None = None,
        progress: "Progress | None" = None,
    ) -> Evaluation:
        """Estimate from the log how many clicks for each impression a policy would have earned."""
        start, end = period(since, until)
        if periods is not None and convert(periods, int) < 1:
            raise InvalidInput("must be at least 1", "periods")
        times = start or 0, LATEST.timestamp() if end is None else end, self._now()
        database, workers, report = self._database, self._workers, progress or _silent
        with one_core():
            return off_policy.evaluate(
                database, self.settings, workers, policy, options or {}, times, by, periods, report
            )

    # Files. DuckDB is loaded only when one is read.

    def import_articles(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, **options: Any
    ) -> "ArticlesImported":
        """Put a file's articles, all or none. The options are those of `FileOptions`."""
        from recommender.files import importing

        days, report = self.settings.max_article_age_days, progress or _silent
        imported = importing.import_articles(
            self._database, Path(path), convert(options, FileOptions), self._now, days, report
        )
        self._watcher.changed()
        return imported

    def import_log(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, force: bool = False, **options: Any
    ) -> "LogImported":
        """Add a file's impressions and clicks, all or none. Rows that are in the log already are skipped.

        Without `force`, raises `Conflict` for a file that plainly contradicts the log.
        """
        from recommender.files import log_import

        checked, force = convert(options, FileOptions), convert(force, bool)
        self._learning.settle()
        imported = log_import.import_log(self._database, Path(path), checked, force, self._now, progress or _silent)
        imported_clicks.add_reads(self._database, self._now(), self.settings.reader_history)
        self._learning.settle()
        self._watcher.changed()
        return imported

    def imports(self) -> list[Import]:
        """List the imports of logs that can be undone, the oldest first."""
        with self._database.read() as session:
            return imports.every(session)

    def undo_import(self, number: int) -> Import:
        """Delete what an import of a log added. The next refresh is a refit. If it fails, call it again."""
        from recommender.store.undo import undo

        self._learning.settle()
        undone = undo.undo(self._database, number, self._now(), self.settings.reader_history)
        self._learning.settle()
        self._watcher.changed()
        return undone

    def import_reads(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, **options: Any
    ) -> "ReadsImported":
        """Record a file's page views. The options are those of `FileOptions`."""
        from recommender.files import reads_import

        return reads_import.import_reads(
            Path(path), convert(options, FileOptions), self.record_reads, progress or _silent, self._now
        )


def _each(items: Iterable[Any], field: str, most: int, check: Callable[[Any], T]) -> list[T]:
    """Check each item of a list of at most `most`. An error names the item by its index."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInput("must be a list", field)
    checked = []
    for index, item in enumerate(items):
        if index == most:
            raise InvalidInput(f"has more than {most:,} entries", field)
        try:
            checked.append(check(item))
        except InvalidInput as error:
            raise error.within(f"{field}[{index}]") from None
    return checked


def _reads(sent: Iterable[Any]) -> list[Read]:
    return parse_all(sent) or _each(sent, "reads", limits.READS_PER_CALL, parse_read)


def _impression_ids(given: Iterable[Any]) -> list[str]:
    lists = (one if isinstance(one, Iterable) and not isinstance(one, str) else [one] for one in given)
    return [check_id(one, "impression_id") for ids in lists for one in ids]


def _silent(done: int, total: int) -> None:
    pass
