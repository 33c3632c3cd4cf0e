"""Applies the editors' frequency caps to a group of requests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from recommender.records import Rules
from recommender.serving.slots import Slot
from recommender.store import editorial
from recommender.store.editorial import Sighting
from recommender.store.engine.database import Session


class FrequencyCaps:
    """Counts how often readers have ignored each article, under the site's cap and those of placements.

    It is false if there is no cap.
    """

    def __init__(self, rules: Rules, now: float) -> None:
        self._caps, self._now = rules.frequency_caps(), now
        self._seen: dict[str | None, defaultdict[str, Counter[str]]] = {}  # by the cap's placement, then by reader

    def __bool__(self) -> bool:
        return bool(self._caps)

    def look_up(self, session: Session, readers: Sequence[str], placements: Iterable[str]) -> None:
        """Read the readers' sightings under each cap that applies to one of these placements."""
        for key in self._caps.keys() & map(self._key, placements) if self._caps else ():
            self._seen[key] = editorial.sightings(session, readers, self._caps[key].since(self._now), key)

    def reached(self, user_id: str, slot: Slot) -> list[str]:
        """List the articles that a reader has ignored too often for a slot."""
        if not self._caps or (key := self._key(slot.placement)) not in self._caps:
            return []
        return [name for name, times in self._seen[key][user_id].items() if times >= self._caps[key].times]

    def count(self, user_id: str, slot: Slot, article_ids: Sequence[str]) -> list[Sighting]:
        """Count a slate for the rest of the group, and return the sightings to store."""
        for key in self._seen.keys() & {None, slot.placement}:
            self._seen[key][user_id].update(article_ids)
        return [Sighting(user_id, name, self._now, slot.placement) for name in article_ids]

    def _key(self, placement: str) -> str | None:
        return placement if placement in self._caps else None
