"""What one group of requests is going to add to the log."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from recommender.features.attributes import Profile, column_values
from recommender.policies.chooser import Slate
from recommender.serving.orders import Order
from recommender.serving.stall import Stall
from recommender.store import catalogue, counters, editorial, log
from recommender.store.catalogue import Version
from recommender.store.database import Session
from recommender.store.editorial import Sighting
from recommender.store.log import Impression, Reply

_REMEMBERED = 200_000


class Stored:
    """The ids of profiles, eligible sets and offered articles that need not be inserted again."""

    def __init__(self) -> None:
        self.ids: set[int] = set()
        self._erasures = 0

    def check(self, session: Session) -> None:
        """An erasure may have deleted some. No other does until the transaction ends."""
        session.lock("profiles", shared=True)
        erasures = counters.get(session, counters.ERASURES)
        if erasures != self._erasures or len(self.ids) > _REMEMBERED:
            self.ids, self._erasures = set(), erasures


class Entries:
    def __init__(self, now: float) -> None:
        self.now, self.ids = now, log.new_ids(now)
        self.replies: dict[str, Reply] = {}
        self.sightings: list[Sighting] = []
        self._impressions: defaultdict[tuple[int | None, str], list[Impression]] = defaultdict(list)
        self._profiles: dict[int, Profile] = {}
        self._eligible_sets: dict[int, str] = {}
        self._offered: dict[int, Version] = {}

    def __bool__(self) -> bool:
        return bool(self._impressions or self.replies)

    def add(
        self,
        order: Order,
        request_id: str,
        profile: Profile,
        stall: Stall,
        slate: Slate,
        eligible_set: tuple[int, str],
        policy: str | None = None,
    ) -> list[Impression]:
        if not slate.columns:
            return []
        request, served, now, listings = order.request, stall.served, self.now, stall.display.listings
        user_id, policy, version = request.user_id, policy or served.line.policy_name, served.model_version
        kind = int(slate.is_uniform), slate.eligible_count, eligible_set[0], int(request.learn), int(request.defer)
        impressions = []
        for position, (column, propensity, rate, name) in enumerate(zip(*slate[:3], self.ids, strict=False), 1):
            listing = listings[column]
            age = 0 if order.offer else log.age(now, listing.version.born)
            impression = Impression(
                name, request_id, now, user_id, profile.id, listing.number, position, age, propensity, policy, version,
                rate, *kind,
            )  # fmt: skip
            if column in slate.pinned:
                impression = impression._replace(policy=log.PINNED, is_uniform=0, eligible_count=1)
            impressions.append(impression)
        placement = column_values(profile.attributes, ("placement",))[0] or ""
        self._impressions[served.line.arm, placement] += impressions
        self._profiles[profile.id], self._eligible_sets[eligible_set[0]] = profile, eligible_set[1]
        if order.offer:
            self._offered |= {one.number: one.version for one in listings}
        return impressions

    def write(self, session: Session, stored: Stored, window: Callable[[int | None, str], float]) -> Iterable[int]:
        """Returns the ids that will be stored once this commits."""
        stored.check(session)
        log.add_profiles(session, [one for key, one in self._profiles.items() if key not in stored.ids])
        log.add_eligible_sets(session, {key: one for key, one in self._eligible_sets.items() if key not in stored.ids})
        catalogue.add_offered(session, {key: one for key, one in self._offered.items() if key not in stored.ids})
        log.add_replies(session, self.replies)
        editorial.add_sightings(session, self.sightings)
        for (arm, placement), impressions in self._impressions.items():
            size, now = sum(one.learn > one.deferred for one in impressions), self.now
            batch = log.add_batch(session, (now, now), now + window(arm, placement), size, placement, arm=arm)
            log.add_impressions(session, batch, impressions)
        return [*self._profiles, *self._eligible_sets, *self._offered]
