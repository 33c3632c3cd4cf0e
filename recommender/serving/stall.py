"""One line's choices over one set of articles: the live catalogue, or those that a request brought."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.features.attributes import Attributes, fingerprint
from recommender.features.pool import Pool, Where
from recommender.lines import Line
from recommender.models.base import Model
from recommender.policies.base import Policy
from recommender.policies.chooser import Chooser, Slate
from recommender.policies.layout import Layout, Pins
from recommender.policies.menus import Menu
from recommender.store.catalogue import Version
from recommender.store.log import EligibleSet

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


class Wish(NamedTuple):
    """What one slate must be like."""

    visitor: Attributes
    length: int
    candidates: list[str] | None
    where: Where
    unwanted: Sequence[str]
    pins: Pins


class Display:
    """Articles, with the editors' caps on them. `whole` is the eligible set of a request that has no filter."""

    def __init__(
        self, listings: Sequence[Listing], ages: np.ndarray, whole: EligibleSet, category_caps: Mapping[str, int]
    ) -> None:
        ids, values = [one.version.article_id for one in listings], np.array([one.version.value for one in listings])
        self.listings, self.pool = listings, Pool(ids, [one.attributes for one in listings], values, ages)
        self.pool.columns_of([""])  # makes its index, so that no request has to
        self.layout, self._whole, self._unfiltered = Layout(self.pool, category_caps), whole, fingerprint(whole)

    def eligible_set(self, wish: Wish, excluded: list[int], pins: Pins) -> tuple[int, str]:
        """Its id, and its definition as JSON."""
        count = wish.length if pins or self.layout.caps else 0
        if not (excluded or count or wish.where or wish.candidates is not None):
            return self._unfiltered
        exclude = [self.pool.ids[column] for column in excluded]
        filters = {"candidates": wish.candidates, "where": wish.where, "exclude": exclude}
        return fingerprint(msgspec.structs.replace(self._whole, **filters, pins=list(pins), count=count))


class Stall:
    def __init__(self, served: Served, display: Display, uniform_share: float) -> None:
        self.served, self.display = served, display
        # An arm that does not learn needs no random slates, and as a control it is purer without them.
        share = uniform_share if served.policy.heeds_clicks or not served.line.arm else 0
        self.chooser = Chooser(served.policy, served.model, display.pool, share)
        self._menus: OrderedDict[bytes, Menu] = OrderedDict()

    def choose(self, wish: Wish, rng: np.random.Generator) -> tuple[Slate, tuple[int, str]]:
        """With its eligible set."""
        display, menu = self.display, self._menu(wish.candidates, wish.where)
        excluded = display.pool.columns_of(wish.unwanted) if wish.unwanted else []
        pins = wish.pins and display.layout.applicable(wish.pins, menu, wish.length, excluded)
        visitor = self.chooser.visitor(wish.visitor)
        slate = display.layout.choose(self.chooser, menu, visitor, wish.length, rng, excluded, pins)
        return slate, display.eligible_set(wish, excluded, pins)

    def _menu(self, candidates: list[str] | None, where: Where) -> Menu:
        if candidates is None and not where:
            return self.chooser.everything
        key = msgspec.msgpack.encode((candidates, where))
        if key not in self._menus:
            menu = self._menus[key] = self.chooser.menu(np.flatnonzero(self.display.pool.passing(candidates, where)))
            shared = menu.ranker is self.chooser.everything.ranker
            while len(self._menus) > (MOST_MENUS if shared else MOST_OWN_RANKERS):
                self._menus.popitem(last=False)
        self._menus.move_to_end(key)
        return self._menus[key]
