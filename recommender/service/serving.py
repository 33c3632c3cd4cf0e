"""The service's methods that answer readers and record what they do."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recommender import limits
from recommender.errors import InvalidInput, NotFound, quoted
from recommender.files.options import FileOptions
from recommender.records import Answer, Module, Page, PageRequest, Read, ReadsRecorded, Request, Reward, check_id
from recommender.runtime.clock import DAY
from recommender.runtime.pending import Pending
from recommender.runtime.validation import convert
from recommender.service.base import Parts, each, silent
from recommender.serving import histories
from recommender.serving.feedback import Feedback
from recommender.serving.reads import CheckedReads, parse_all, parse_read
from recommender.serving.requests import CheckedRequest, profile_of
from recommender.store import catalogue
from recommender.store.log import impression_log
from recommender.store.readers import merging

if TYPE_CHECKING:
    from recommender.files.importing import Progress
    from recommender.files.reads_import import ReadsImported


class ServingCalls(Parts):
    """Chooses slates, and records clicks and reads."""

    def recommend(self, user_id: str, user: Mapping[str, Any] | None = None, count: int = 1, **options: Any) -> Answer:
        """Choose a slate, and return it once it is in the log. The options are the other fields of `Request`."""
        request = convert({"user_id": user_id, "user": user, "count": count, **options}, Request)
        return self.prepare_answer(request).wait()

    def prepare_answer(self, request: Request, raw_metadata: bool = False) -> Pending[Answer]:
        """Check a request that has the right types, and return the work of answering it.

        With `raw_metadata` the items' metadata stays JSON text, which saves work if the answer is only to be encoded.
        """
        return Pending(self._writer, CheckedRequest.of(request), lambda decision: decision.answer(raw_metadata))

    def recommend_page(
        self,
        user_id: str,
        user: Mapping[str, Any] | None = None,
        modules: Iterable[Module | Mapping[str, Any]] = (),
        **options: Any,
    ) -> Page:
        """Fill several modules in order, with no story twice. The options are the other fields of `PageRequest`."""
        page = convert({"user_id": user_id, "user": user, "modules": modules, **options}, PageRequest)
        return self.prepare_page(page).wait()

    def prepare_page(self, page: PageRequest, raw_metadata: bool = False) -> Pending[Page]:
        """Do as `prepare_answer` for a page."""
        checked = CheckedRequest.of_page(page)
        return Pending(self._writer, checked, lambda decision: decision.page(checked.slots, raw_metadata))

    def recommend_many(
        self, requests: Iterable[Request | Mapping[str, Any]], raw_metadata: bool = False
    ) -> list[Answer]:
        """Return an answer for each request. All are logged, or none is."""
        checked = each(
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
        snapshot, visit = (
            self._watcher.snapshot(now := self._now()),
            (reader, CheckedRequest.of(request).slots[0].related_to),
        )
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

    def record_reads(self, reads: Iterable[Read | Mapping[str, Any]]) -> ReadsRecorded:
        """Record page views, however the readers came to them. A repeated one counts once.

        If one is malformed, none is recorded. Those of unknown articles are left out, and counted in the result.
        """
        return self._long_calls.record_reads(_reads(reads), kept=self.settings.reader_history > 0)

    def prepare_reads(self, reads: Iterable[Read | Mapping[str, Any]]) -> Pending[ReadsRecorded]:
        """Return the work of recording a few page views, in one transaction."""
        return Pending(self._writer, CheckedReads(_reads(reads)))

    def import_reads(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, **options: Any
    ) -> "ReadsImported":
        """Record a file's page views. The options are those of `FileOptions`."""
        from recommender.files import reads_import

        return reads_import.import_reads(
            Path(path), convert(options, FileOptions), self.record_reads, progress or silent, self._now
        )

    def merge_users(self, user_id: str, into: str) -> None:
        """Move a reader's history to the id that they have logged in with. Later activity is not forwarded.

        Erasing `into` then erases `user_id` too.
        """
        ids = check_id(user_id, "user_id"), check_id(into, "into")
        merging.merge(self._database, *ids, self.settings.reader_history)


def _reads(sent: Iterable[Any]) -> list[Read]:
    return parse_all(sent) or each(sent, "reads", limits.READS_PER_CALL, parse_read)


def _impression_ids(given: Iterable[Any]) -> list[str]:
    lists = (one if isinstance(one, Iterable) and not isinstance(one, str) else [one] for one in given)
    return [check_id(one, "impression_id") for ids in lists for one in ids]
