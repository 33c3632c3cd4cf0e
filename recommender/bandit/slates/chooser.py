"""Turns any policy's scores into slates with exact propensities.

A slate is one of the policy's rankings or, for a share of requests, a uniform one. A ranking names a group of tied
articles for each position, and a random member fills it. So an article's propensity at a position is

    (1 - share) * (probability of the rankings with its group there) / (size of the group) + share / eligible
"""

from collections.abc import Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FIRST_VISITOR, Visitor
from recommender.bandit.models.base import Model
from recommender.bandit.models.effects import LinearScorer
from recommender.bandit.models.shortlist import SHORTLIST
from recommender.bandit.policies.base import Policy, Ranker
from recommender.bandit.readers.matching import Match
from recommender.bandit.slates.candidate_sets import CandidateSet, TopK, indices_in
from recommender.bandit.slates.caps import Caps, random_classes
from recommender.bandit.slates.personal import Reader, personal_top_ks

WARM_FEATURES = 256
TOGETHER = 32  # orders for one call of `choose_many`; more would be no quicker, and would take more memory

Columns = Sequence[int]  # of the pool
Shift = np.ndarray | None  # what a reader's history adds to each article's utility

_NONE = np.zeros(0, np.int64)


class Slate(NamedTuple):
    """Holds the articles chosen for one request, with an entry in each list for each position."""

    columns: list[int]
    propensities: list[float]
    click_rates: list[float]
    is_uniform: bool
    eligible_count: int
    pinned: Set[int] = frozenset()  # columns


class Order(NamedTuple):
    """Asks for one slate of up to `length` articles."""

    candidate_set: CandidateSet
    visitor: Visitor
    length: int
    exclude: Columns = ()
    caps: Caps | None = None
    shift: Shift = None


@dataclass(slots=True)
class SlateDistribution:
    """Describes all the slates that one order could get."""

    candidate_set: CandidateSet
    excluded: np.ndarray  # of the candidate set's eligible columns
    length: int
    share: float  # of random slates
    places: np.ndarray | None  # under caps: each class's mean places in a random slate
    floors: np.ndarray | None  # and the chance of one of its articles at a position there
    top_k: TopK = field(init=False)


class Chooser:
    """Makes one model's choices over one pool. Only one thread at a time may use it."""

    def __init__(self, policy: Policy, model: Model, pool: Pool, uniform_share: float) -> None:
        self._policy, self._vocabulary = policy, model.space.context
        self._uniform_share = 1.0 if policy.always_uniform else uniform_share
        self.scorer, self._signed = policy.scorer(model, pool), model.space.signed_columns(pool)
        columns = np.arange(len(pool))
        self.everything = CandidateSet(columns, policy.ranker(self.scorer, columns))
        self._linear = self.scorer if isinstance(self.scorer, LinearScorer) else None

    def visitor(self, attributes: Attributes) -> Visitor:
        """Return the features that the model knows among some visitor attributes."""
        return self._vocabulary.encode(attributes)

    def shift(self, visitor: Visitor, match: Match | None) -> Shift:
        """Return what a reader's history adds to the utilities, or None if they have none or the model ignores it."""
        return match.shift(self._linear.effects.weights(visitor)) if match and self._linear else None

    def click_rates(self, visitor: Visitor, shift: Shift = None) -> np.ndarray:
        """Return the (pool,) click probabilities at position 1."""
        if shift is None or not self._linear:
            return self.scorer.click_rates(visitor)
        return self._linear.rates(self._linear.effects.utilities(visitor) + shift)

    def slate_rates(self, visitor: Visitor, columns: list[int], shift: Shift = None) -> list[float]:
        """Return the expected reward of each of a slate's articles, at its position."""
        if self._linear:
            rates = self._linear.slate_rates(visitor, columns, shift)
        else:
            rates = self.scorer.slate_rates(visitor, columns)
        if self._signed is None:
            return rates
        return [2 * rate - 1 if self._signed[column] else rate for rate, column in zip(rates, columns, strict=True)]

    def warm(self) -> None:
        """Make the tables of the first-numbered, and so busiest, visitor features before a request needs them."""
        for feature in range(FIRST_VISITOR, min(len(self._vocabulary.owners), FIRST_VISITOR + WARM_FEATURES)):
            self.everything.ranker.scores((feature,))
        if (rule := self.everything.ranker.personal) and self._linear:
            rule.promise((), self._linear.effects.base)

    def among(self, columns: np.ndarray) -> "Chooser | None":
        """Return the chooser that a pool of just these columns, in this order, would have, from this one's tables.

        The pool must be ranked whole. Return None unless the policy ranks by posterior draws.
        """
        ranker, linear = self.everything.ranker, self._linear
        if not (linear and ranker.personal and (rule := ranker.personal.scores)) or ranker.ties is None:
            return None

        def scores(visitor: Visitor) -> np.ndarray:
            return rule([visitor], columns[None], linear.effects.utilities(visitor, columns)[None])[:, 0]

        part, own = copy(self), np.arange(len(columns))
        part.scorer, part._linear = _Part(linear, columns), None
        part._signed = None if self._signed is None else self._signed[columns]
        part.everything = CandidateSet(own, Ranker(own, scores, ranker.ties[columns], ranker.weights))
        return part

    def candidate_set(self, eligible: np.ndarray, like: CandidateSet | None = None, once: bool = False) -> CandidateSet:
        """Return the candidate set of some sorted, distinct columns.

        Where they are nearly those of `like`, its shortlist serves for them too. A shortlist takes milliseconds to
        make, so a set that is for `once` has none, and each slate's contenders are found as a returning reader's are.
        """
        ranker = self.everything.ranker
        if len(ranker.columns) == len(self.everything.eligible):
            return CandidateSet(eligible, ranker, eligible)
        if ranker.personal and (once or (like and like.is_unranked)):
            return CandidateSet(eligible, ranker, _NONE)
        if like:
            ranked, within = like.ranker.columns, indices_in(like.ranker.columns, eligible)
            if len(within) >= 0.9 * len(ranked) and (len(ranked) >= SHORTLIST or len(within) == len(eligible)):
                return CandidateSet(eligible, like.ranker, within)
        return CandidateSet(eligible, self._policy.ranker(self.scorer, eligible))

    def choose(
        self,
        candidate_set: CandidateSet,
        visitor: Visitor,
        count: int,
        rng: np.random.Generator,
        exclude: Columns = (),
        caps: Caps | None = None,
        shift: Shift = None,
    ) -> Slate:
        """Draw a slate of up to `count` articles, with the exact propensity of each at its position."""
        return self.choose_many([Order(candidate_set, visitor, count, exclude, caps, shift)], rng)[0]

    def choose_many(self, orders: Sequence[Order], rng: np.random.Generator) -> list[Slate]:
        """Do as `choose` for each order. For readers with a history, that is much quicker than one by one."""
        return [
            self._draw(order, distribution, rng) if distribution else Slate([], [], [], False, 0)
            for order, distribution in zip(orders, self._distributions(orders), strict=True)
        ]

    def _draw(self, order: Order, distribution: SlateDistribution, rng: np.random.Generator) -> Slate:
        candidate_set, top_k, count, share = (
            distribution.candidate_set, distribution.top_k, distribution.length, distribution.share,
        )  # fmt: skip
        eligible_count = len(candidate_set.eligible) - len(distribution.excluded)
        weights, luck = candidate_set.ranker.weights, rng.random()
        if luck < share:
            columns, groups = _uniform(distribution, rng)
        else:
            columns = groups = top_k.groups[_ranking(len(top_k.groups), weights, rng)].tolist()
            if not top_k.members.keys().isdisjoint(groups):
                columns = []
                for group in groups:
                    members = top_k.members.get(group)
                    columns.append(group if members is None else _pick(members, set(columns), rng))

        if weights is not None:
            wins = (len(top_k.groups) * weights @ (top_k.groups == groups)).tolist()
        elif count == 1:
            wins = [top_k.groups.ravel().tolist().count(groups[0])]
        else:
            wins = np.add.reduce(top_k.groups == groups, dtype=np.int32).tolist()
        weight, members_of = (1 - share) / len(top_k.groups), top_k.members
        if order.caps and distribution.floors is not None:
            floor = (share * distribution.floors[order.caps.classes[columns]]).tolist()
        else:
            floor = [share / eligible_count] * count
        propensities = [
            min(weight * (won / len(members_of[group]) if group in members_of else won) + least, 1.0)
            for group, won, least in zip(groups, wins, floor, strict=True)
        ]
        # The policy's own random slates may be commoner for some visitors, so they are not marked as uniform.
        is_uniform = luck < self._uniform_share
        rates = self.slate_rates(order.visitor, columns, order.shift)
        return Slate(columns, propensities, rates, is_uniform, eligible_count)

    def propensities(
        self,
        candidate_set: CandidateSet,
        visitor: Visitor,
        count: int,
        exclude: Columns = (),
        caps: Caps | None = None,
        shift: Shift = None,
    ) -> np.ndarray:
        """Return the (positions that `choose` would fill, pool) propensities that it would log."""
        size = len(self.everything.eligible)
        [distribution] = self._distributions([Order(candidate_set, visitor, count, exclude, caps, shift)])
        if not distribution:
            return np.zeros((0, size))
        candidate_set, top_k, excluded = distribution.candidate_set, distribution.top_k, distribution.excluded
        count, share, floors = distribution.length, distribution.share, distribution.floors
        table, weights = np.zeros((count, size)), candidate_set.ranker.weights
        if share < 1:
            chances = (1 - share) * (1 / len(top_k.groups) if weights is None else weights[:, None])
            np.add.at(table, (np.arange(count), top_k.groups), chances)
            for group in top_k.members.keys() & set(top_k.groups.ravel().tolist()) if top_k.members else ():
                table[:, top_k.members[group]] = table[:, group, None] / len(top_k.members[group])
        eligible = slice(None) if len(candidate_set.eligible) == size else candidate_set.eligible
        if caps and floors is not None:
            table[:, eligible] += share * floors[caps.classes[eligible]]
        else:
            table[:, eligible] += share * (1 / (len(candidate_set.eligible) - len(excluded)))
        table[:, excluded] = 0
        return table

    def _distributions(self, orders: Sequence[Order]) -> list[SlateDistribution | None]:
        """Return the distribution of each order's slates, or None where nothing can be shown."""
        distributions, rule = list(map(self._without_top_k, orders)), self.everything.ranker.personal
        personal, readers = list[SlateDistribution](), list[Reader]()
        for order, one in zip(orders, distributions, strict=True):
            if not one:
                continue
            candidate_set, visitor, excluded = one.candidate_set, order.visitor, one.excluded
            if rule and self._linear and (order.shift is not None or candidate_set.is_unranked):
                mean = self._linear.effects.utilities(visitor)
                if order.shift is not None:
                    mean += order.shift
                personal.append(one)
                readers.append(Reader(candidate_set, visitor, mean, one.length, excluded))
            else:
                cached = candidate_set.top_k_without(visitor, one.length, excluded)
                one.top_k = cached or self._beyond_the_shortlist(candidate_set, excluded).top_k(visitor, one.length)
        if rule and readers:
            for one, top_k in zip(personal, personal_top_ks(rule, readers), strict=True):
                one.top_k = top_k
        return distributions

    def _without_top_k(self, order: Order) -> SlateDistribution | None:
        candidate_set, visitor, count, exclude, caps, _ = order
        excluded = np.array(sorted(set(exclude))) if exclude else _NONE
        if exclude and candidate_set is not self.everything:
            excluded = candidate_set.eligible[indices_in(candidate_set.eligible, excluded)]
        count, places, floors = min(count, len(candidate_set.eligible) - len(excluded)), None, None
        if caps and count and caps.allowed.min() < count:
            candidate_set = candidate_set.capped(caps)
            count, places, floors = caps.spread(candidate_set.sizes - caps.sizes(excluded), count)
        if not count:
            return None
        share = self._uniform_share
        if epsilon := candidate_set.ranker.epsilon:
            share += (1 - share) * epsilon(visitor)
        return SlateDistribution(candidate_set, excluded, count, share, places, floors)

    def _beyond_the_shortlist(self, candidate_set: CandidateSet, excluded: np.ndarray) -> CandidateSet:
        """Rank afresh for a request whose exclusions or caps leave too few ranked articles."""
        left = np.setdiff1d(candidate_set.eligible, excluded)
        if not (caps := candidate_set.caps):
            return self.candidate_set(left)
        left = left[np.argsort(~np.isin(left, candidate_set.ranked), kind="stable")]
        kept = [left[caps.classes[left] == one][: allowed if one else None] for one, allowed in enumerate(caps.allowed)]
        return self.candidate_set(np.sort(np.concatenate(kept))).capped(caps)


class _Part(NamedTuple):
    """Predicts for some columns of a scorer's pool, as if they were a pool of their own."""

    whole: LinearScorer
    columns: np.ndarray

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        return self.whole.rates(self.whole.effects.utilities(visitor, self.columns))

    def slate_rates(self, visitor: Visitor, columns: list[int]) -> list[float]:
        return self.whole.slate_rates(visitor, list(map(self.columns.item, columns)))


def _ranking(count: int, weights: np.ndarray | None, rng: np.random.Generator) -> int:
    """Draw the index of one of `count` rankings."""
    if weights is None:
        return int(rng.random() * count)
    return min(int(weights.cumsum().searchsorted(rng.random(), side="right")), count - 1)


def _uniform(distribution: SlateDistribution, rng: np.random.Generator) -> tuple[list[int], list[int]]:
    """Draw a random slate, and return its columns with the tie group of each in the top-k."""
    candidate_set, top_k, excluded = distribution.candidate_set, distribution.top_k, distribution.excluded
    count, places = distribution.length, distribution.places
    eligible, caps, taken = candidate_set.eligible, candidate_set.caps, set(excluded.tolist())
    sources, columns = [eligible] * count, []
    if caps and places is not None:
        sources = [eligible[caps.classes[eligible] == one] for one in random_classes(places, count, rng)]
    for source in sources:
        columns.append(_pick(source, taken, rng))
        taken.add(columns[-1])
    tied = {group: top_k.members[group] for group in set(top_k.groups.ravel().tolist()) & top_k.members.keys()}
    return columns, [next((group for group, members in tied.items() if _holds(members, one)), one) for one in columns]


def _pick(columns: np.ndarray, taken: Set[int], rng: np.random.Generator) -> int:
    """Draw one of the columns that are not yet taken."""
    while (column := columns.item(int(rng.random() * len(columns)))) in taken:
        pass
    return column


def _holds(columns: np.ndarray, column: int) -> bool:
    return columns.item(min(int(columns.searchsorted(column)), len(columns) - 1)) == column
