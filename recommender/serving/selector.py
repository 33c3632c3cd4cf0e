"""One line's choices over one set of articles: the live catalogue, or those that a request brought."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.bandit.features.attributes import Attributes, fingerprint
from recommender.bandit.features.pool import Pool, Where
from recommender.bandit.models.base import Model
from recommender.bandit.policies.base import Policy
from recommender.bandit.slates.candidate_sets import Menu
from recommender.bandit.slates.chooser import Chooser, Slate
from recommender.bandit.slates.layout import Layout, Pins
from recommender.learning.lineages import Line
from recommender.serving.slots import Slot
from recommender.store.catalogue import Version
from recommender.store.log.impression_log import EligibleSet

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


class _Filtered(NamedTuple):
    """The articles that pass a filter, and the part of that filter which matters to them."""

    menu: Menu
    candidates: list[str] | None
    where: Where


class Display:
    """Articles, with the editors' caps on them. `whole` is the eligible set of a request that has no filter."""

    def __init__(
        self, listings: Sequence[Listing], ages: np.ndarray, whole: EligibleSet, category_caps: Mapping[str, int]
    ) -> None:
        ids, values = [one.version.article_id for one in listings], np.array([one.version.value for one in listings])
        self.listings, self.pool = listings, Pool(ids, [one.attributes for one in listings], values, ages)
        self.pool.columns_of([""])  # makes its index, so that no request has to
        self.layout, self._whole, self._unfiltered = Layout(self.pool, category_caps), whole, fingerprint(whole)

    def eligible_set(self, passing: _Filtered, length: int, excluded: list[int], pins: Pins) -> tuple[int, str]:
        """Return the id and the JSON of the set that a slate was chosen from."""
        count = length if pins or self.layout.caps else 0
        if not (excluded or count or passing.where or passing.candidates is not None):
            return self._unfiltered
        exclude = [self.pool.ids[column] for column in excluded]
        filters = {"candidates": passing.candidates, "where": passing.where, "exclude": exclude}
        return fingerprint(msgspec.structs.replace(self._whole, **filters, pins=list(pins), count=count))


class Stall:
    def __init__(self, served: Served, display: Display, uniform_share: float) -> None:
        self.served, self.display = served, display
        # An arm that does not learn needs no random slates, and as a control it is purer without them.
        share = uniform_share if served.policy.heeds_clicks or not served.line.arm else 0
        self.chooser = Chooser(served.policy, served.model, display.pool, share)
        self._unfiltered = _Filtered(self.chooser.everything, None, {})
        self._menus: OrderedDict[bytes, _Filtered] = OrderedDict()

    def choose(
        self, slot: Slot, unwanted: Sequence[str], pins: Pins, rng: np.random.Generator
    ) -> tuple[Slate, tuple[int, str]]:
        """Choose a slate without the `unwanted` articles, and return it with the id and JSON of its eligible set."""
        display, passing = self.display, self._passing(slot.candidates, slot.where)
        excluded = display.pool.columns_of(unwanted) if unwanted else []
        pins = pins and display.layout.applicable(pins, passing.menu, slot.length, excluded)
        visitor = self.chooser.visitor(slot.profile.attributes)
        slate = display.layout.choose(self.chooser, passing.menu, visitor, slot.length, rng, excluded, pins)
        if slot.forced is not None:
            columns = display.pool.columns_of([slot.forced])
            slate = Slate(columns, [1.0], self.chooser.slate_rates(visitor, columns), False, slate.eligible_count)
        return slate, display.eligible_set(passing, slot.length, excluded, pins)

    def chances(self, slot: Slot, chosen: str, propensity: float) -> dict[str, float]:
        """Return each article's chance of filling a slot of one, the likeliest first.

        The chosen one keeps its logged propensity, also when a request is repeated, and the others share the rest as
        they would now.
        """
        pool, chooser = self.display.pool, self.chooser
        visitor, excluded = chooser.visitor(slot.profile.attributes), pool.columns_of(slot.exclude)
        chances, column = chooser.propensities(chooser.everything, visitor, 1, excluded)[0], pool.columns_of([chosen])
        chances[column] = 0
        if not chances.any():
            chances[:] = 1
            chances[excluded + column] = 0
        chances *= (1 - propensity) / (chances.sum() or 1)
        chances[column] = propensity
        # Many have the same small chance. Among those, the likeliest to be rewarded comes first.
        order = np.lexsort((-chooser.scorer.click_rates(visitor), -chances)).tolist()
        return {pool.ids[one]: chances.item(one) for one in order}

    def _passing(self, candidates: list[str] | None, where: Where) -> _Filtered:
        if candidates is None and not where:
            return self._unfiltered
        key = hashlib.blake2b(msgspec.msgpack.encode((candidates, where)), digest_size=16).digest()
        if key not in self._menus:
            # The log keeps only the ids and values that articles have, so a caller cannot fill it with other text.
            pool = self.display.pool
            menu = self.chooser.menu(np.flatnonzero(pool.passing(candidates, where)))
            live = candidates and [pool.ids[column] for column in pool.columns_of(candidates)]
            self._menus[key] = _Filtered(menu, live, pool.known_values(where))
            shared = menu.ranker is self.chooser.everything.ranker
            while len(self._menus) > (MOST_MENUS if shared else MOST_OWN_RANKERS):
                self._menus.popitem(last=False)
        self._menus.move_to_end(key)
        return self._menus[key]
