"""What chosen slates add to the log, and writing it there."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recommender.bandit.features.attributes import Profile
from recommender.serving.requests import InlineArticles
from recommender.store import catalogue, counters, editorial, variants
from recommender.store.editorial import Sighting
from recommender.store.engine.database import Session
from recommender.store.log import hidden, impression_log, logged_histories
from recommender.store.log.impression_log import Impression, Reply
from recommender.store.variants import Assignment

_REMEMBERED = 200_000
_BYTES_PER_ROW = 1000  # writing so many bytes takes about as long as writing an impression


class StoredIds:
    """Remembers the profiles, eligible sets and inline articles that need not be inserted again."""

    def __init__(self) -> None:
        self.ids: set[int] = set()
        self._erasures = 0

    def check(self, session: Session) -> None:
        """Forget them if an erasure has deleted any. No erasure deletes more until the transaction ends."""
        session.lock("profiles", shared=True)
        erasures = counters.get(session, counters.ERASURES)
        if erasures != self._erasures or len(self.ids) > _REMEMBERED:
            self.ids, self._erasures = set(), erasures


class Entry(NamedTuple):
    """Holds one slate's impressions, with the rows that they point at."""

    arm: int | None
    placement: str
    impressions: list[Impression]
    profile: Profile
    eligible_set: tuple[int, str]  # its id and its JSON
    inline: InlineArticles | None
    history: bytes | None = None  # the reader's, packed
    assignments: Sequence[Assignment] = ()  # the variants that the reader has just been given

    def shared_rows(self) -> dict[object, int]:
        """Return the size in bytes of each thing that it points at, under a key that names that thing."""
        sizes: dict[object, int] = {self.profile.id: len(self.profile.json)}
        sizes[self.eligible_set[0]] = len(self.eligible_set[1])
        if self.inline:
            sizes[hash(self.inline.numbers)] = self.inline.size
        return sizes


@dataclass
class Entries:
    """Holds the rows for one transaction."""

    now: float
    slates: list[Entry] = field(default_factory=list)
    replies: dict[str, Reply] = field(default_factory=dict)
    sightings: list[Sighting] = field(default_factory=list)
    hide: bool = False  # write the slates out of sight
    reveal: Sequence[int] = ()  # batches that were written so

    def __bool__(self) -> bool:
        return bool(self.slates or self.replies or self.sightings or self.reveal)

    def pieces(self, rows: int) -> Iterator[list[Entry]]:
        """Cut the slates into runs that each take about as long to write as that many impressions."""
        piece, weight, shared = list[Entry](), 0.0, set[object]()
        for entry in self.slates:
            if weight >= rows:
                yield piece
                piece, weight, shared = [], 0.0, set()
            sizes = {key: size for key, size in entry.shared_rows().items() if key not in shared}
            inline = len(entry.inline.numbers) if entry.inline and hash(entry.inline.numbers) in sizes else 0
            piece.append(entry)
            shared.update(sizes)
            weight += (
                len(entry.impressions)
                + len(entry.assignments)
                + inline
                + len(sizes)
                + sum(sizes.values()) / _BYTES_PER_ROW
            )
            if entry.history:
                weight += 1 + len(entry.history) / _BYTES_PER_ROW
        yield piece

    def write(
        self, session: Session, stored: StoredIds, window: Callable[[int | None, str], float]
    ) -> tuple[list[int], list[int]]:
        """Insert the rows. Return the ids of the new batches, and the ids to add to `stored` once this commits."""
        stored.check(session)
        profiles = {one.profile.id: one.profile for one in self.slates if one.profile.id not in stored.ids}
        eligible_sets = dict(one.eligible_set for one in self.slates if one.eligible_set[0] not in stored.ids)
        inlines = {one.inline.numbers: one.inline.articles for one in self.slates if one.inline}
        offered = {one.number: one.version for some in inlines.values() for one in some if one.number not in stored.ids}
        impression_log.add_profiles(session, profiles.values())
        impression_log.add_eligible_sets(session, eligible_sets)
        catalogue.add_offered(session, offered)
        impression_log.add_replies(session, self.replies)
        editorial.add_sightings(session, self.sightings)
        variants.assign(session, [one for entry in self.slates for one in entry.assignments])
        hidden.reveal(session, self.reveal)

        together: defaultdict[tuple[int | None, str], list[Entry]] = defaultdict(list)
        for entry in self.slates:
            together[entry.arm, entry.placement].append(entry)
        batches, now, staged = [], self.now, hidden.HIDDEN if self.hide else 0
        for (arm, placement), slates in together.items():
            size = sum([one.learn > one.deferred for entry in slates for one in entry.impressions])
            batches.append(
                impression_log.add_batch(
                    session, (now, now), now + window(arm, placement), size, placement, staged, arm
                )
            )
            _add_slates(session, batches[-1], slates)
        return batches, [*profiles, *eligible_sets, *offered]


def _add_slates(session: Session, batch: int, slates: Sequence[Entry]) -> None:
    """Store the slates' impressions, and once for each slate the history that they point at."""
    impressions, histories = list[Impression](), dict[int, bytes]()
    for number, entry in enumerate(slates, logged_histories.first_id(batch)):
        if entry.history and entry.impressions:
            histories[number] = entry.history
            impressions += impression_log.with_history(entry.impressions, number)
        else:
            impressions += entry.impressions
    if histories:
        logged_histories.add(session, histories)
    impression_log.add_impressions(session, batch, impressions)
