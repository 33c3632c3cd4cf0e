"""This module reads from the database what one learning step of a lineage needs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np

from recommender.bandit.features.delays import Delays
from recommender.bandit.features.swing import Swing
from recommender.bandit.models.base import Model, Pace
from recommender.bandit.training.forgetting import Calendar, Forgetting
from recommender.bandit.training.gate import Ancestor
from recommender.bandit.training.learning_step import LearningState, Log, StepResult, Unsettled
from recommender.errors import BrokenModel
from recommender.learning.lineages import Lineage
from recommender.runtime.clock import DAY
from recommender.runtime.workers import Workers
from recommender.settings import Settings
from recommender.store import counters, versions
from recommender.store.engine.database import Database
from recommender.store.log import batches, evidence, exclusions
from recommender.store.log.batches import Batches, Span
from recommender.store.versions import Provenance

FROZEN_SECONDS = 2 * DAY  # without a new version, after which a rejection no longer holds back the next refit
_STORED = LearningState._fields[1:]  # all but the model, which `Provenance` has under the same names


class BatchLog(evidence.StoredLog):
    """This is the `Log` of some batches in the database or the archive."""

    def sizes(self) -> np.ndarray:
        return self.batches.sizes

    def after(self, ancestor: Ancestor) -> np.ndarray:
        return (self.batches.epochs > ancestor.epoch) & (self.batches.seconds >= int(ancestor.latest * DAY + 1e-3))

    def only(self, which: np.ndarray | slice) -> Log:
        return replace(self, batches=self.batches[which])

    def earliest(self, impressions: int) -> Log:
        return self.only(slice(sum(map(len, self.batches.pieces(impressions)[-2:]))))

    def of_slates(self, uniform: bool) -> Log:
        return replace(self, uniform=uniform)


class StoredHistory:
    """This is a lineage's `History` up to the epoch that was the latest when it was made.

    `reader` reads the unsettled events while the settled ones are fitted.
    """

    complete = True
    _before: Provenance | None
    _new: BatchLog  # listed by `state`, if a refresh is possible

    def __init__(
        self, database: Database, settings: Settings, lineage: Lineage, workers: Workers, reader: Executor, now: float
    ) -> None:
        self._database, self._settings, self._lineage = database, settings, lineage
        self._workers, self._reader, self._now = workers, reader, now
        with database.read() as session:
            self.redactions = counters.get(session, counters.REDACTIONS)
            self.previous, self._before = versions.newest(session, lineage.name) or (0, None)
            self.epoch, (self._days, self.latest) = counters.get(session, counters.SCREENED), batches.days(session)
            self._recipe, self._exclusions = lineage.policy.recipe_key(), exclusions.digest(session)
            self._revisions = counters.get(session, counters.REVISIONS)

    @property
    def exclusions_changed(self) -> bool:
        """Tell whether what is learnt from has changed since the newest version."""
        return bool(self._before and not self._same_events(self._before))

    @property
    def basis(self) -> tuple[int, int]:
        """Return numbers that change whenever settled events come to count, or cease to."""
        return self._exclusions, self._revisions

    def sealed(self, after: int) -> Batches:
        """Return the batches that the lineage learns from, and that were sealed after an epoch."""
        with self._database.read() as session:
            return batches.sealed(session, Span(after, self.epoch)).without(self._lineage.rivals)

    def state(self, nightly: bool) -> LearningState | None:
        """Return the newest version's state, with its model if that can be refreshed, or None if nothing is new."""
        if not (before := self._before):
            return LearningState()
        state = LearningState(**{name: getattr(before, name) for name in _STORED})
        if before.exclusions != self._exclusions:  # what looked like moving tastes may have been a bot
            return state._replace(forgetting=Forgetting())
        if self.exclusions_changed:  # or a broken tracker, which was found too late
            with self._database.read() as session:
                held = [one.period() for one in exclusions.rules(session, causes=exclusions.HOLDS)]
            return state._replace(forgetting=state.forgetting.without([(a / DAY, b / DAY) for a, b in held]))
        if nightly or before.recipe != self._recipe:
            return state
        self._new = self._log(before.epoch)
        with self._database.read() as session:
            if not self._new.batches and not (before.delays.shares and batches.after(session, self.epoch)):
                return None
        # An archived batch has merged several, of which the model may know some.
        return state if self._new.batches.files.any() else state._replace(model=self.model_of(self.previous))

    def provenance(self, result: StepResult) -> Provenance:
        """Return what is stored with a step's model, from which `state` reads it back."""
        parent = self.previous if result.kind == "refresh" else None
        origin = self._lineage.name, result.kind, self._recipe, self.epoch, self._exclusions
        stored = {name: getattr(result.state, name) for name in _STORED}
        return Provenance(*origin, parent=parent, revisions=self._revisions, **stored)

    def calendar(self, forgetting: Forgetting, swing: Swing) -> Calendar:
        return Calendar(self._days, self.latest, self._settings.half_life_days, forgetting, swing)

    def log(self, whole: bool) -> Log:
        return self._log(0) if whole else self._new

    def unsettled(self, refit: bool) -> Unsettled:
        learns, rivals = self._settings.learn_click_delays, self._lineage.rivals
        delays = self._before.delays if self._before and learns else Delays()
        with self._database.read() as session:
            if learns and refit:
                delays = evidence.click_delays(session, self._now, delays)
            uncounted = 0 if delays.shares else batches.after(session, self.epoch).without(rivals).size
        events = self._reader.submit(list, evidence.unsettled(self._database, delays, self._now, self.epoch, rivals))
        return Unsettled(delays, events.result, Pace(self._settings.click_window_seconds * bool(uncounted), uncounted))

    def ancestors(self) -> Sequence[Ancestor]:
        """Leave out those from before a change of recipe or exclusions, as the operator asked for a different model."""
        with self._database.read() as session:
            rows = versions.ancestry(session, name := self._lineage.name)
            if rows and self._now - rows[0].created_at > FROZEN_SECONDS and versions.rejection(session, name):
                return []
        alike = takewhile(lambda row: row.recipe == self._recipe and self._same_events(row), rows)
        return [Ancestor(row.id, row.kind, row.epoch, row.latest, row.impressions, row.clicks) for row in alike]

    def model_of(self, version: int) -> Model | None:
        with suppress(BrokenModel), self._database.read() as session:
            return versions.load(session, version, self._lineage.policy.model_type, settled=True)
        return None

    def _same_events(self, version: Provenance) -> bool:
        return (version.exclusions, version.revisions) == self.basis

    def _log(self, after: int) -> BatchLog:
        return BatchLog(self._database, self.sealed(after), self._workers)
