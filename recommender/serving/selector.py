"""Chooses slates with one lineage's model from one pool: the live catalogue, or a request's inline articles."""

import hashlib
import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache

from recommender.bandit.features.attributes import Attributes, fingerprint
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.swing import Swing
from recommender.bandit.models.base import Model
from recommender.bandit.outcomes.model import OutcomeModel, valued
from recommender.bandit.policies.base import Policy
from recommender.bandit.readers.matching import Match, Matcher, crowd_signals, logged_signals
from recommender.bandit.readers.readership import Describe, LiveArticles, Readership, with_live_articles
from recommender.bandit.slates.candidate_sets import CandidateSet, indices_in
from recommender.bandit.slates.chooser import Chooser, Order, Slate
from recommender.bandit.slates.layout import Layout, Pinned, Pins, with_pins
from recommender.learning.lineages import Lineage
from recommender.records import Rules
from recommender.runtime.clock import HOUR
from recommender.serving.slots import Filters, Slot, SlotPlan
from recommender.store.catalogue import ArticleVersion
from recommender.store.log.impression_log import EligibleSet

FILTER_CACHE = 64  # filters whose candidate sets are kept
USES_UNRANKED = 16  # of a filter, before a shortlist of its own is worth making
OWN_RANKER_SIZE = 8  # a candidate set over a large pool holds tables of its own, and counts as so many

Choice = tuple[Slate, tuple[int, str], list[int]]  # with the id and JSON of its eligible set, and its signals' codes


class LiveArticle(NamedTuple):
    """Holds a version of an article, with its decoded attributes and the times between which it may be shown."""

    number: int
    version: ArticleVersion
    attributes: Attributes
    live_from: float
    live_until: float

    @classmethod
    def of(cls, number: int, version: ArticleVersion, max_age_days: float) -> "LiveArticle":
        """Prepare a stored version for serving."""
        return cls(number, version, msgspec.json.decode(version.attributes), *version.life(max_age_days))


def pool_of(articles: Sequence[LiveArticle], ages: np.ndarray, ranked_whole: bool = False) -> Pool:
    """Return the pool of some articles, which have these (articles,) ages."""
    ids, values = [one.version.article_id for one in articles], np.array([one.version.value for one in articles])
    return Pool(ids, [one.attributes for one in articles], values, ages, ranked_whole=ranked_whole)


class ServedModel(NamedTuple):
    """Holds a lineage with the model version that it serves."""

    lineage: Lineage
    wanted: int  # the active version, which is not the one served if it is damaged
    model_version: int
    model: Model
    policy: Policy  # as tuned for that version
    click_windows: Mapping[str, float]  # by placement, as learnt
    readership: Readership | None = None
    swing: Swing = Swing()
    outcome_model: OutcomeModel | None = None
    damaged: bool = False  # the active version cannot be read

    @classmethod
    def empty(cls, lineage: Lineage) -> "ServedModel":
        """Return what a lineage serves before its first fit."""
        return cls(lineage, 0, 0, lineage.policy.empty(), lineage.policy, {})


def random_share(served: ServedModel, uniform_share: float) -> float:
    """Return a lineage's share of random slates. An arm that does not learn is a purer control without any."""
    return uniform_share if served.policy.heeds_clicks or not served.lineage.arm else 0


class _Filtered(NamedTuple):
    """The articles that pass a filter, and the part of that filter which matters to them."""

    candidate_set: CandidateSet
    logged: dict[str, Any]  # fields of `EligibleSet`
    uses: Iterator[int]  # counts up


def _layouts(pool: Pool, rules: Rules) -> dict[str, Layout]:
    own = (name for name, caps in rules.placements.items() if caps.category_caps)
    return {name: Layout(pool, rules.category_caps_in(name)) for name in ("", *own)}


class CandidatePool:
    """Holds the articles to choose from, and the editors' caps on them.

    `whole` is the eligible set of a request that has no filter.
    """

    def __init__(self, articles: Sequence[LiveArticle], ages: np.ndarray, whole: EligibleSet, rules: Rules) -> None:
        self.articles, self.pool = articles, pool_of(articles, ages)
        self.is_inline = whole.offered is not None
        self._layouts = _layouts(self.pool, rules)
        self._whole, self._unfiltered = whole, fingerprint(whole)

    def aged(self, ages: np.ndarray) -> "CandidatePool":
        """Return the same articles at other ages, with the indexes that have been made of them."""
        aged = copy(self)
        aged.pool = self.pool.aged(ages)
        return aged

    def with_own_layouts(self, rules: Rules) -> "CandidatePool":
        """Return a copy for another thread to choose from. A layout's cache is not safe to share."""
        own = copy(self)
        own._layouts = _layouts(self.pool, rules)
        return own

    def layout(self, placement: str) -> Layout:
        """Return the layout that applies a placement's caps."""
        return self._layouts.get(placement) or self._layouts[""]

    def born_since(self, time: float) -> float:
        """Return the first birth at or after a time. Unlike that time, it stays the same from request to request."""
        return self._births[bisect_left(self._births, time)]

    def eligible_set(self, passing: _Filtered, slot: Slot, excluded: list[int], pins: Pins) -> tuple[int, str]:
        """Return the id and the JSON of the set that a slate was chosen from."""
        placement = slot.placement if len(self._layouts) > 1 and slot.placement in self._layouts else ""
        count = slot.length if pins or self._layouts[placement].caps else 0
        if not (excluded or count or passing.logged):
            return self._unfiltered
        own = {"exclude": [self.pool.ids[column] for column in excluded], "pins": list(pins), "count": count}
        return fingerprint(msgspec.structs.replace(self._whole, **passing.logged, **own, placement=placement))

    @cached_property
    def born(self) -> np.ndarray:
        """The (articles,) times at which they were published or first seen."""
        return np.array([one.version.born for one in self.articles])

    @cached_property
    def numbers(self) -> np.ndarray:
        """The (articles,) numbers of their versions."""
        return np.array([one.number for one in self.articles], np.int64)

    @cached_property
    def without_url(self) -> np.ndarray:
        """The columns of the articles that no page can link to."""
        return np.flatnonzero([not one.version.has_url for one in self.articles])

    @cached_property
    def _births(self) -> list[float]:
        return [*np.sort(self.born).tolist(), math.inf]


class Selector:
    """Applies a slot's filters, and has one model's chooser fill it. Only one thread at a time may choose."""

    def __init__(
        self, served: ServedModel, candidate_pool: CandidatePool, uniform_share: float, chooser: Chooser | None = None
    ) -> None:
        """Make a chooser for the pool, unless one is given."""
        self.served, self.candidate_pool, self.pool = served, candidate_pool, candidate_pool.pool
        if not chooser:
            signals = crowd_signals(None if candidate_pool.is_inline else served.readership, self.pool)
            self.pool = replace(valued(self.pool, served.outcome_model), signals=signals)
            chooser = Chooser(served.policy, served.model, self.pool, random_share(served, uniform_share))
        self.chooser = chooser
        self.matcher: Matcher | None = None  # made when a reader with a history first comes
        self._unfiltered = _Filtered(self.chooser.everything, {}, itertools.count())
        shared = self.chooser.everything.ranker
        self._filtered = LRUCache[bytes, _Filtered](
            FILTER_CACHE, lambda one: 1 if one.candidate_set.ranker is shared else OWN_RANKER_SIZE
        )

    def prepare_matcher(self, describe: Describe) -> Matcher:
        """Return the matcher. `describe` reads the articles that have come or changed since the model version."""
        if not self.matcher:
            pool = self.candidate_pool.pool
            live = LiveArticles.of(pool, self.candidate_pool.numbers, self.candidate_pool.born)
            self.matcher = Matcher(with_live_articles(self.served.readership, live, describe), pool)
        return self.matcher

    def allowed(self, slot: Slot, now: float, article_ids: Sequence[str]) -> set[str]:
        """Return those of some articles that are in the pool and pass a slot's filters."""
        eligible = self._passing(slot.filters, now).candidate_set.eligible
        passing = eligible[indices_in(eligible, np.array(self.candidate_pool.pool.columns_of(article_ids), int))]
        return {self.pool.ids[column] for column in passing.tolist()}

    def applicable(self, slot: Slot, now: float, unwanted: Sequence[str], pins: Pins, match: Match | None) -> Pins:
        """Return those of the pins that fall within a slot, and whose articles it may show to this reader."""
        withheld = self.candidate_pool.pool.columns_of(unwanted) + (match.withheld if match else [])
        candidate_set = self._passing(slot.filters, now).candidate_set
        return self.candidate_pool.layout("").applicable(pins, candidate_set, slot.length, withheld)

    def choose(self, plans: Sequence[SlotPlan], now: float, rng: np.random.Generator) -> list[Choice]:
        """Choose a slate for each plan, around the articles that it has placed and without those that are unwanted."""
        candidate_pool, chooser = self.candidate_pool, self.chooser
        orders, pinned, eligible_sets = list[Order](), list[Pinned](), list[tuple[int, str]]()
        for plan in plans:
            slot, match, pins = plan.slot, plan.match, sorted(plan.placed.items())
            passing, visitor = self._passing(slot.filters, now), chooser.visitor(slot.profile.attributes)
            excluded = candidate_pool.pool.columns_of(plan.unwanted) if plan.unwanted else []
            withheld = excluded + match.withheld if match else excluded  # The logged history tells what it withheld.
            whole = Order(passing.candidate_set, visitor, slot.length, withheld, None, chooser.shift(visitor, match))
            order, placed = candidate_pool.layout(slot.placement).order(chooser, whole, pins)
            orders.append(order)
            pinned.append(placed)
            eligible_sets.append(candidate_pool.eligible_set(passing, slot, excluded, pins))
        chosen = zip(orders, chooser.choose_many(orders, rng), pinned, strict=True)
        slates = [with_pins(chooser, order, slate, placed) if placed else slate for order, slate, placed in chosen]
        codes = logged_signals(self.pool, [plan.match for plan in plans], [slate.columns for slate in slates])
        return list(zip(slates, eligible_sets, codes, strict=True))

    def chances(self, slot: Slot, chosen: str, propensity: float) -> dict[str, float]:
        """Return each article's chance of filling a slot of one, the likeliest first.

        The chosen one keeps its logged propensity, also when a request is repeated, and the others share the rest as
        they would now.
        """
        pool, chooser = self.candidate_pool.pool, self.chooser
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

    def _passing(self, filters: Filters, now: float) -> _Filtered:
        candidates, where, where_not, hours, has_url = filters
        has_url = has_url and len(self.candidate_pool.without_url) > 0
        if candidates is None and not (where or where_not or hours or has_url):
            return self._unfiltered
        since = self.candidate_pool.born_since(now - hours * HOUR) if hours else None
        asked = candidates, where, where_not, since, has_url
        key = hashlib.blake2b(msgspec.msgpack.encode(asked), digest_size=16).digest()
        if not (passing := self._filtered.get(key)):
            pool = self.candidate_pool.pool
            wanted = pool.passing(candidates, where, where_not)
            if since is not None:
                wanted &= self.candidate_pool.born >= since
            if has_url:
                wanted[self.candidate_pool.without_url] = False
            # The log keeps only the ids and values that articles have, so a caller cannot fill it with other text.
            logged = {
                "candidates": candidates and [pool.ids[column] for column in pool.columns_of(candidates)],
                "where": pool.known_values(where),
                "where_not": {name: known for name, known in pool.known_values(where_not).items() if known},
                "born_since": since,
                "has_url": has_url,
            }
            candidate_set = self.chooser.candidate_set(np.flatnonzero(wanted), once=True)
            passing = self._filtered[key] = _Filtered(candidate_set, logged, itertools.count(1))
        elif passing.candidate_set.is_unranked and next(passing.uses) >= USES_UNRANKED:
            ranked = self.chooser.candidate_set(passing.candidate_set.eligible)
            passing = self._filtered[key] = passing._replace(candidate_set=ranked)
        return passing
