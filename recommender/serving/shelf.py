"""The active model versions with the articles that are live at one moment. A request sees exactly one shelf."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.features.attributes import Attributes, fingerprint
from recommender.features.pool import Pool, Where
from recommender.features.space import age_step
from recommender.lines import Line
from recommender.models.base import Model
from recommender.policies.base import Policy
from recommender.policies.chooser import Chooser
from recommender.policies.menus import Menu
from recommender.settings import Settings
from recommender.store.catalogue import Version
from recommender.store.experiments import Experiment
from recommender.store.log import EligibleSet

AGE_TICK_SECONDS = 300  # ages move in ticks, so that all workers agree on them and plans stay cached
LARGE = 2000
GRACE_SECONDS = 5
MOST_MENUS = 64
MOST_OWN_RANKERS = 8  # menus over a large pool each hold their own tables


class Listing(NamedTuple):
    number: int
    version: Version
    attributes: Attributes
    live_from: float
    live_until: float

    @classmethod
    def of(cls, number: int, version: Version, max_age_days: float) -> "Listing":
        return cls(number, version, msgspec.json.decode(version.attributes), *version.life(max_age_days))


class Served(NamedTuple):
    """A line, with the model that it serves."""

    line: Line
    wanted: int  # the active version, which is not the one served if it is damaged
    model_version: int
    model: Model
    policy: Policy  # as tuned for that version
    click_windows: Mapping[str, float]  # by placement, as learnt

    @classmethod
    def empty(cls, line: Line) -> "Served":
        return cls(line, 0, 0, line.policy.empty(), line.policy, {})


@dataclass(frozen=True)
class Stock:
    """What a worker has read from the database."""

    revision: int
    listings: Mapping[str, Listing]  # in order of id, so that the order of PUTs changes nothing
    site: Served
    experiment: Experiment | None = None
    arms: Sequence[Served] = ()


class Stall:
    """One line's choices over a shelf's articles."""

    def __init__(self, served: Served, pool: Pool, uniform_share: float) -> None:
        self.served, self._pool = served, pool
        # An arm that does not learn needs no random slates, and as a control it is purer without them.
        share = uniform_share if served.policy.heeds_clicks or not served.line.arm else 0
        self.chooser = Chooser(served.policy, served.model, pool, share)
        self._menus: OrderedDict[bytes, Menu] = OrderedDict()

    def menu(self, candidates: list[str] | None, where: Where) -> Menu:
        if candidates is None and not where:
            return self.chooser.everything
        key = msgspec.msgpack.encode((candidates, where))
        if key not in self._menus:
            menu = self._menus[key] = self.chooser.menu(np.flatnonzero(self._pool.passing(candidates, where)))
            shared = menu.ranker is self.chooser.everything.ranker
            while len(self._menus) > (MOST_MENUS if shared else MOST_OWN_RANKERS):
                self._menus.popitem(last=False)
        self._menus.move_to_end(key)
        return self._menus[key]


class Shelf:
    def __init__(self, stock: Stock, settings: Settings, now: float) -> None:
        self.stock, self._max_age_days = stock, settings.max_article_age_days
        every = list(stock.listings.values())
        starts, ends, born = (
            np.fromiter(map(attrgetter(name), every), float) for name in ("live_from", "live_until", "version.born")
        )
        live = np.flatnonzero((starts <= now) & (now < ends))
        self.listings, self._ends, self._born = [every[index] for index in live.tolist()], ends[live], born[live]
        edges = np.append(starts, ends)
        self._since, self._until = edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)
        self._tick = now // AGE_TICK_SECONDS

        ids = [one.version.article_id for one in self.listings]
        values = np.array([one.version.value for one in self.listings])
        self.pool = Pool(ids, [one.attributes for one in self.listings], values, self._ages(self._tick))
        self.pool.columns_of([""])  # makes its index, so that no request has to
        self._uniform_share = settings.uniform_share
        self.stalls = [Stall(one, self.pool, self._uniform_share) for one in stock.arms or [stock.site]]
        self.unfiltered = self.eligible_set(None, {}, [])

    @cached_property
    def site(self) -> Stall:
        """The site's own line, which during an experiment only predicts."""
        return Stall(self.stock.site, self.pool, self._uniform_share) if self.stock.arms else self.stalls[0]

    def stall(self, user_id: str) -> Stall:
        return self.stalls[self.stock.experiment.assign(user_id) if self.stock.experiment else 0]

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

    def eligible_set(self, candidates: list[str] | None, where: Where, excluded: list[int]) -> tuple[int, str]:
        """Its id, and its definition as JSON."""
        exclude = [self.pool.ids[column] for column in excluded]
        return fingerprint(EligibleSet(self.stock.revision, self._max_age_days, candidates, where, exclude))

    def _ages(self, tick: float) -> np.ndarray:
        return tick * AGE_TICK_SECONDS - self._born
