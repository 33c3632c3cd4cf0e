"""The active model versions with the articles that are live at one moment. A request sees exactly one shelf."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np

from recommender.bandit.features.space import age_step
from recommender.records import Rules
from recommender.serving.requests import Offer
from recommender.serving.selector import Display, Listing, Served, Stall
from recommender.settings import Settings
from recommender.store.experiments import Experiment
from recommender.store.log.impression_log import EligibleSet

AGE_TICK_SECONDS = 300  # ages move in ticks, so that all workers agree on them and plans stay cached
LARGE = 2000
GRACE_SECONDS = 5
MOST_OFFERS, MOST_OFFERED = 128, 10_000  # the sets of requests' own articles that stay ready, and their articles


@dataclass(frozen=True)
class Stock:
    """What a worker has read from the database."""

    revision: int
    listings: Mapping[str, Listing]  # in order of id, so that the order of PUTs changes nothing
    site: Served
    experiment: Experiment | None = None
    arms: Sequence[Served] = ()
    editorial_change: int = 0
    rules: Rules = field(default_factory=Rules)


class Shelf:
    def __init__(self, stock: Stock, settings: Settings, now: float) -> None:
        self.stock, blocks = stock, set(stock.rules.blocks)
        every = [one for name, one in stock.listings.items() if name not in blocks]
        starts, ends, born = (
            np.fromiter(map(attrgetter(name), every), float) for name in ("live_from", "live_until", "version.born")
        )
        live = np.flatnonzero((starts <= now) & (now < ends))
        self.listings, self._ends, self._born = [every[index] for index in live.tolist()], ends[live], born[live]
        edges = np.append(starts, ends)
        self._since, self._until = edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)
        self._tick = now // AGE_TICK_SECONDS

        whole = EligibleSet(stock.revision, settings.max_article_age_days, None, {}, [], rules=stock.editorial_change)
        self._display = Display(self.listings, self._ages(self._tick), whole, stock.rules.category_caps)
        self.pool, self._uniform_share = self._display.pool, settings.uniform_share
        self.stalls = [Stall(one, self._display, self._uniform_share) for one in stock.arms or [stock.site]]
        self._offers: OrderedDict[tuple[int, tuple[int, ...]], Stall] = OrderedDict()

    @cached_property
    def site(self) -> Stall:
        """The site's own line, which during an experiment only predicts."""
        return Stall(self.stock.site, self._display, self._uniform_share) if self.stock.arms else self.stalls[0]

    def stall(self, user_id: str, offer: Offer | None = None) -> Stall:
        arm = self.stock.experiment.assign(user_id) if self.stock.experiment else 0
        if offer is None:
            return self.stalls[arm]
        if (key := (arm, offer.numbers)) not in self._offers:
            while self._offers and (
                len(self._offers) >= MOST_OFFERS or sum(len(one) for _, one in self._offers) > MOST_OFFERED
            ):
                self._offers.popitem(last=False)
            whole = EligibleSet(0, 0, None, {}, [], offered=list(offer.numbers))
            display = Display(offer.listings, np.zeros(len(offer.listings)), whole, {})
            self._offers[key] = Stall(self.stalls[arm].served, display, self._uniform_share)
        self._offers.move_to_end(key)
        return self._offers[key]

    def holds_at(self, now: float) -> bool:
        if not self._since <= now < self._until:
            return False
        if (tick := now // AGE_TICK_SECONDS) != self._tick:
            if (age_step(self._ages(tick)) != age_step(self.pool.age_seconds)).any():
                return False
            self._tick = tick
        return True

    def expired(self, now: float) -> list[str]:
        """Not empty only while a large shelf waits for the next."""
        return [] if now < self._until else [self.pool.ids[column] for column in np.flatnonzero(self._ends <= now)]

    def will_do(self, now: float) -> bool:
        """A large shelf is slow to build. It serves on for a moment, without what has expired, while the next is."""
        tick_end = (self._tick + 1) * AGE_TICK_SECONDS
        return len(self.pool) > LARGE and self._since <= now < min(self._until, tick_end) + GRACE_SECONDS

    def _ages(self, tick: float) -> np.ndarray:
        return tick * AGE_TICK_SECONDS - self._born
