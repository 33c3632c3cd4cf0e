"""One model version with the articles that are live at one moment. A request sees exactly one shelf."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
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
    listings: Mapping[str, Listing]
    model_version: int
    model: Model
    policy: Policy  # as tuned for that version


class Shelf:
    def __init__(self, stock: Stock, settings: Settings, now: float) -> None:
        self.stock, self._max_age_days = stock, settings.max_article_age_days
        every = [stock.listings[name] for name in sorted(stock.listings)]  # so that the order of PUTs changes nothing
        self.listings = [one for one in every if one.live_from <= now < one.live_until]
        edges = np.array([edge for one in every for edge in (one.live_from, one.live_until)])
        self._since, self._until = edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)
        self._born = np.array([one.version.born for one in self.listings])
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
