"""One model version with the articles that are live at one moment. A request sees exactly one shelf."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.features.attributes import Attributes, fingerprint, values_of
from recommender.features.pool import Pool
from recommender.features.space import age_step
from recommender.models.base import Model
from recommender.policies.base import Policy
from recommender.policies.chooser import Chooser, Menu
from recommender.settings import Settings
from recommender.store.catalogue import Version

AGE_TICK_SECONDS = 300  # ages move in ticks, so that all workers agree on them and plans stay cached
LARGE = 2000
GRACE_SECONDS = 5
MOST_MENUS = 64
MOST_OWN_RANKERS = 8  # menus over a large pool each hold their own tables

Where = Mapping[str, list[str]]


class Listing(NamedTuple):
    number: int
    version: Version
    attributes: Attributes
    live_from: float
    live_until: float

    @classmethod
    def of(cls, number: int, version: Version, max_age_days: float) -> "Listing":
        return cls(number, version, msgspec.json.decode(version.attributes), *version.life(max_age_days))


@dataclass(frozen=True)
class Stock:
    """What a worker has read from the database."""

    revision: int
    listings: Mapping[str, Listing]  # in order of id, so that the order of PUTs changes nothing
    model_version: int
    model: Model
    policy: Policy  # as tuned for that version
    click_windows: Mapping[str, float]  # by placement, as learnt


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
        self.columns = {name: column for column, name in enumerate(ids)}
        values = np.array([one.version.value for one in self.listings])
        self.pool = Pool(ids, [one.attributes for one in self.listings], values, self._ages(self._tick))
        self.chooser = Chooser(stock.policy, stock.model, self.pool, settings.uniform_share)
        self._menus: OrderedDict[bytes, Menu] = OrderedDict()
        self.unfiltered = self.eligible_set(None, {}, [])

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

    def columns_of(self, article_ids: Iterable[str]) -> list[int]:
        """Those that are not live have none."""
        return sorted({column for name in article_ids if (column := self.columns.get(name)) is not None})

    def menu(self, candidates: list[str] | None, where: Where) -> Menu:
        if candidates is None and not where:
            return self.chooser.everything
        key = msgspec.msgpack.encode((candidates, where))
        if key not in self._menus:
            menu = self._menus[key] = self.chooser.menu(self._passing(candidates, where))
            shared = menu.ranker is self.chooser.everything.ranker
            while len(self._menus) > (MOST_MENUS if shared else MOST_OWN_RANKERS):
                self._menus.popitem(last=False)
        self._menus.move_to_end(key)
        return self._menus[key]

    def eligible_set(self, candidates: list[str] | None, where: Where, excluded: list[int]) -> tuple[int, str]:
        """An id and a definition from which, with the catalogue's history and the time, the set can be rebuilt."""
        return fingerprint(
            {
                "revision": self.stock.revision,
                "max_article_age_days": self._max_age_days,
                "candidates": candidates,
                "where": where,
                "exclude": [self.pool.ids[column] for column in excluded],
            }
        )

    def _passing(self, candidates: list[str] | None, where: Where) -> np.ndarray:
        passing = np.full(len(self.pool), candidates is None)
        passing[self.columns_of(candidates or ())] = True
        for name, wanted in where.items():
            matching = np.zeros(len(self.pool), bool)
            for value in wanted:
                matching[self._by_value.get((name, value), [])] = True
            passing &= matching
        return np.flatnonzero(passing)

    @cached_property
    def _by_value(self) -> Mapping[tuple[str, str], list[int]]:
        columns = defaultdict(list)
        for column, attributes in enumerate(self.pool.attributes):
            for name, value in attributes.items():
                for one in values_of(value):
                    columns[name, str(one)].append(column)
        return columns

    def _ages(self, tick: float) -> np.ndarray:
        return tick * AGE_TICK_SECONDS - self._born
