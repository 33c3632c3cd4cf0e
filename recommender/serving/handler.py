"""Does a group of queued work with one transaction. Only one thread at a time comes here."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recommender.serving import feedback
from recommender.serving.decisions import Decider
from recommender.serving.entries import Entries, StoredIds
from recommender.serving.feedback import Feedback
from recommender.serving.reads import CheckedReads
from recommender.serving.requests import CheckedRequest
from recommender.serving.snapshot import Snapshot
from recommender.serving.watcher import Watcher
from recommender.settings import Settings
from recommender.store.engine.database import Database, Session
from recommender.store.readers import reads

TURN_SECONDS = 0.01  # The long calls share this much time in each group.


class Turn(NamedTuple):
    """Asks for some more of a long call's steps to be taken. Its result says whether they all have been."""

    steps: Iterator[object]


Work = CheckedRequest | Feedback | CheckedReads | Turn | Entries


class GroupHandler:
    """Chooses for a group of requests, and commits their impressions together with any feedback and reads."""

    def __init__(
        self,
        database: Database,
        watcher: Watcher,
        settings: Settings,
        now: Callable[[], float],
        rng: np.random.Generator,
    ) -> None:
        self._database, self._watcher, self._settings, self._now, self._rng = database, watcher, settings, now, rng
        self._stored = StoredIds()

    def decider(self, requests: Sequence[CheckedRequest], held: Session | None = None) -> Decider:
        """Prepare to choose for these requests, now. Any thread may call this."""
        decider = Decider(self._watcher.snapshot(now := self._now()), now, self._settings, self._rng)
        with self._database.read(held) as session:
            decider.look_up(session, requests)
        return decider

    def commit(self, group: Sequence[Work]) -> list[Any]:
        """Do each piece of work whole or not at all, and return its result or its error.

        A request gives a `Decision`, feedback gives None, reads give their counts, and entries give their batches' ids.
        """
        requests = {index: work for index, work in enumerate(group) if isinstance(work, CheckedRequest)}
        told = {index: work for index, work in enumerate(group) if isinstance(work, Feedback)}
        entries = {index: work for index, work in enumerate(group) if isinstance(work, Entries)}
        viewed = {index: work for index, work in enumerate(group) if isinstance(work, CheckedReads)}
        results: dict[int, Any] = {}
        try:
            with self._database.read() if requests else nullcontext() as held:
                if requests:
                    decider = self.decider(list(requests.values()), held)
                    results = {index: error for index, one in requests.items() if (error := decider.conflict(one))}
                    sound = {index: one for index, one in requests.items() if index not in results}
                    results.update(zip(sound, filter(None, decider.decide(list(sound.values()))), strict=True))
                    if decider.entries:
                        entries[len(group)] = decider.entries
                if entries or told or viewed:
                    results |= self._write(entries, told, viewed, held)
        except BaseException:
            self._stored.ids.clear()  # the database that comes back may be a restored one
            raise
        deadline = time.monotonic() + TURN_SECONDS
        return [_take(work, deadline) if isinstance(work, Turn) else results[index] for index, work in enumerate(group)]

    def _write(
        self,
        entries: dict[int, Entries],
        told: dict[int, Feedback],
        viewed: dict[int, CheckedReads],
        held: Session | None,
    ) -> dict[int, Any]:
        snapshot = self._watcher.last_snapshot(now := self._now())  # writing needs no articles, so none is built for it
        window, results, stored = partial(self._window, snapshot), dict[int, Any](), list[int]()
        most, rows = self._settings.reader_history, list[reads.Row]()
        with self._database.write(held) as session:
            for index, some in entries.items():
                results[index], ids = some.write(session, self._stored, window)
                stored += ids
            if told:
                capped = bool(snapshot.state.rules.frequency_caps())
                faults, rows = feedback.record(session, told, now, self._settings, window, capped)
                results |= faults
            asked = {name for one in viewed.values() if one.known is None for name in one.article_ids()}
            found = reads.known_articles(session, asked) if asked else set()
            for index, one in viewed.items():
                rows += one.rows(one.known or found, now)
                results[index] = one.result(one.known or found, kept=most > 0)
            if rows:
                reads.add(session, rows, most)
        self._stored.ids.update(stored)
        return results

    def _window(self, snapshot: Snapshot, arm: int | None, placement: str) -> float:
        served = next((one for one in snapshot.state.arms if one.lineage.arm == arm), snapshot.state.site)
        return max(self._settings.click_window_seconds, served.click_windows.get(placement, 0))


def _take(turn: Turn, deadline: float) -> bool | Exception:
    """Take at least one step. An error is returned, since the rest of the group has been committed."""
    try:
        return not any(time.monotonic() > deadline for _ in turn.steps)
    except Exception as error:
        return error
