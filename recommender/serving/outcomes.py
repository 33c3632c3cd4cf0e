"""Checks named outcomes, and works out which of those in a group of feedback are new."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from recommender import limits
from recommender.bandit.outcomes.objective import check_name
from recommender.errors import InvalidInput, quoted
from recommender.records import OutcomeValue, check_id
from recommender.runtime.validation import convert
from recommender.store.engine.database import Session
from recommender.store.log import named_outcomes
from recommender.store.log.named_outcomes import Rise


class Outcome(NamedTuple):
    """Says that an impression had a named outcome."""

    impression_id: str
    name: str
    value: float

    @classmethod
    def checked(cls, impression_id: object, name: object, value: object) -> "Outcome":
        """Return an outcome that is safe to store. Raise `InvalidInput` naming the field."""
        named = check_id(impression_id, "impression_id"), check_name(name, "name")
        try:
            return cls(*named, convert(value, OutcomeValue))
        except InvalidInput as error:
            raise error.within("value") from None


class NewOutcomes:
    """Collects the outcomes that raise a stored value, within the limits on names.

    The names that are `configured` in the settings are accepted however many others the site has.
    """

    def __init__(self, session: Session, sent: Sequence[Outcome], configured: Set[str]) -> None:
        self._session, self._configured = session, configured
        self._values = named_outcomes.standing(session, list({one.impression_id for one in sent}))
        self._known = named_outcomes.names_to_extend(session, {one.name for one in sent}) if sent else set()
        self._names = set(self._known)
        self._rises: list[tuple[Outcome, float]] = []  # each with the value that it replaces

    def is_new(self, outcome: Outcome) -> bool:
        """Tell whether an outcome is the impression's first of its name, or is larger than the one that it has."""
        return outcome.value > self._values[outcome.impression_id].get(outcome.name, -1)

    def fault(self, outcome: Outcome) -> InvalidInput | None:
        """Return the error of an outcome whose name would be one too many."""
        own, name = self._values[outcome.impression_id], outcome.name
        if name not in own and len(own) >= limits.IMPRESSION_OUTCOMES:
            return InvalidInput(f"{quoted(name)} is one too many, as the impression has {len(own)} outcomes", "name")
        if name not in self._names | self._configured and len(self._names) >= limits.OUTCOME_NAMES:
            reason = f"{quoted(name)} is one too many, as the site's outcomes have {len(self._names)} names"
            return InvalidInput(f"{reason}; to allow it, give it a weight in the setting objective, even 0", "name")
        return None

    def add(self, outcome: Outcome) -> None:
        """Note an outcome that has no fault."""
        if self.is_new(outcome):
            own = self._values[outcome.impression_id]
            self._rises.append((outcome, own.get(outcome.name, 0.0)))
            own[outcome.name] = outcome.value
            self._names.add(outcome.name)

    def ids(self) -> list[str]:
        """Return the impressions that have something to store."""
        return [outcome.impression_id for outcome, _ in self._rises]

    def store(self, batches: Mapping[str, int], now: float) -> None:
        """Store what has been noted, given the batch in which each impression's feedback goes."""
        rows = [Rise(*outcome, previous, now, batches[outcome.impression_id]) for outcome, previous in self._rises]
        named_outcomes.add(self._session, rows)
        named_outcomes.add_names(self._session, self._names - self._known)
