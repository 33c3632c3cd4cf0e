"""This module learns from the stored log what a click on each article is worth under the site's objective."""

from contextlib import suppress

from recommender.bandit.features.swing import Swing
from recommender.bandit.outcomes.model import OutcomeModel
from recommender.bandit.outcomes.objective import names_in
from recommender.bandit.outcomes.sums import OutcomeSums, Rises
from recommender.bandit.training.forgetting import Forgetting
from recommender.bandit.training.learning_step import CHUNK
from recommender.errors import BrokenModel
from recommender.learning.history import StoredHistory
from recommender.learning.lineages import Lineage
from recommender.runtime.clock import DAY, HOUR
from recommender.settings import Settings
from recommender.store import outcome_sums, versions
from recommender.store.engine.database import Database
from recommender.store.log import outcome_evidence
from recommender.store.log.batches import Batches
from recommender.store.log.evidence import StoredLookups
from recommender.store.outcome_sums import StoredSums


class NextOutcomeModel:
    """This makes the outcome model of a lineage's next version. There is none if the objective weighs only clicks."""

    def __init__(self, database: Database, settings: Settings, lineage: Lineage, history: StoredHistory) -> None:
        self._database, self._lineage, self._history, self._objective = database, lineage, history, settings.objective
        self._names = names_in(settings.objective) if lineage.policy.heeds_clicks else []

    def is_due(self) -> bool:
        """Tell whether the newest version, if there is one, has another objective or lacks settled outcomes."""
        if not self._history.previous:
            return False
        with suppress(BrokenModel):
            with self._database.read() as session:
                known = versions.outcome_model_of(session, self._history.previous)
            if not (known and self._names):
                return bool(known or self._names)
            stored = self._stored()
            return known.objective != self._objective or not stored or bool(self._history.sealed(stored.epoch))
        return True

    def learn(self, refit: bool) -> tuple[OutcomeModel | None, StoredSums | None]:
        """Return the model, and the sums for the next refresh to add to. A refit makes those anew."""
        if not self._names:
            return None, None
        calendar, stored = self._history.calendar(Forgetting(), Swing()), None if refit else self._stored()
        first_hour = int(calendar.first_day * DAY // HOUR)
        sums = ((stored and self._extended(stored)) or self._whole(first_hour)).since(first_hour)
        model = OutcomeModel.fitted(self._objective, sums, StoredLookups(self._database).articles, calendar.weight)
        return model, StoredSums(sums, self._history.epoch, self._history.basis)

    def _stored(self) -> StoredSums | None:
        """Return the lineage's sums, if they can be added to."""
        with self._database.read() as session:
            stored = outcome_sums.load(session, self._lineage.name)
        alike = stored and (stored.sums.names, stored.basis) == (self._names, self._history.basis)
        return stored if stored and alike and stored.epoch <= self._history.epoch else None

    def _extended(self, stored: StoredSums) -> OutcomeSums | None:
        """Return the sums with what has settled since, or None if they must be made anew."""
        sums, new = stored.sums, self._history.sealed(stored.epoch)
        if new.files.any():  # An archived batch has merged several, of which the sums may have some.
            return None
        for piece in new.pieces(CHUNK):
            rises = self._rises(piece)
            sums = sums.sampling(rises).added(outcome_evidence.impressions(self._database, piece), rises)
        return sums if sums.caps_hold() else None

    def _whole(self, first_hour: int) -> OutcomeSums:
        """Sum the log from an hour on, or as far back as there is room for. A first pass finds the caps."""
        sums, log = OutcomeSums.empty(self._names).since(first_hour), self._history.sealed(0)
        pieces = log[log.seconds >= first_hour * HOUR].pieces(CHUNK)
        for piece in pieces:
            sums = sums.sampling(self._rises(piece))
            if all(sample.is_full() for sample in sums.samples):
                break
        sums = sums.recapped()
        for piece in pieces:
            if piece.seconds.max() >= sums.first_hour * HOUR:
                sums = sums.added(outcome_evidence.impressions(self._database, piece), self._rises(piece))
        return sums

    def _rises(self, piece: Batches) -> list[Rises]:
        return [outcome_evidence.rises(self._database, piece, name) for name in self._names]
