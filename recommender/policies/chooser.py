"""Turns any policy's scores into slates with exact propensities.

A slate is one of the policy's rankings or, for a share of requests, a uniform one. A ranking names a group of tied
articles for each position, and a random member fills it. So an article's propensity at a position is

    (1 - share) * (probability of the rankings with its group there) / (size of the group) + share / eligible
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from recommender.features.attributes import Attributes
from recommender.features.pool import Pool
from recommender.features.space import FIRST_VISITOR, Visitor
from recommender.models.base import Model
from recommender.policies.base import Policy, Ranker

PLAN_BYTES = 48 * 2**20  # for each menu
WARM_FEATURES = 256


class Slate(NamedTuple):
    columns: list[int]
    propensities: list[float]
    click_rates: list[float]
    is_uniform: bool
    eligible_count: int


class Plan:
    """Every ranking's first positions for one visitor, as groups of tied columns."""

    __slots__ = ("groups", "members", "size")

    def __init__(self, scores: np.ndarray, columns: np.ndarray, twins: "Twins | None", count: int) -> None:
        top = scores.argmax(axis=1)[:, None] if count == 1 else _top(scores, count)
        self.size = 400 + 4 * top.size
        if twins is None:
            tied = np.flatnonzero(scores[0] >= scores[0, top[0, -1]])
            twins = Twins(columns[tied], scores[0, tied])
            top = np.searchsorted(tied, top)
            self.size += 1000 + 16 * len(tied)
        self.groups = twins.leaders[top]  # (rankings, positions); a group goes by its first column
        self.members = twins.members


class Twins:
    """Groups columns by label. `members` lists only the groups of more than one."""

    def __init__(self, columns: np.ndarray, labels: np.ndarray) -> None:
        self.leaders, self.members = columns.astype(np.int32), {}
        if len(columns) > 1:
            _, first, group, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
            self.leaders = self.leaders[first][group]
            ends, in_groups = np.cumsum(sizes), columns[np.argsort(group, kind="stable")]
            for end, size in zip(ends[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
                self.members[in_groups.item(end - size)] = in_groups[end - size : end]


class Menu:
    """The columns that pass a filter, and the plans made for them so far."""

    def __init__(self, eligible: np.ndarray, ranker: Ranker, within: np.ndarray | None = None) -> None:
        """`within` indexes the ranker's columns, where it has more than the eligible ones."""
        self.eligible, self.ranker, self._within = eligible, ranker, within
        self.ranked = ranker.columns if within is None else ranker.columns[within]
        self._twins = self._grouped(within)
        self._plans: dict[tuple[Visitor, int], Plan] = {}
        self.size = 0

    def plan(self, visitor: Visitor, count: int) -> Plan:
        if (plan := self._plans.get((visitor, count))) is None:
            if self.size > PLAN_BYTES:
                self._plans.clear()
                self.size = 0
            plan = self._plans[visitor, count] = self._make(visitor, count, self._within, self._twins)
            self.size += plan.size
        return plan

    def plan_without(self, visitor: Visitor, count: int, excluded: np.ndarray) -> Plan | None:
        """None if too few of the ranked columns are left."""
        left = np.ones(len(self.ranked), bool)
        left[_positions(self.ranked, excluded)] = False
        if left.sum() < count:
            return None
        plan = self.plan(visitor, count)
        groups = set(plan.groups.ravel().tolist())
        tied = (plan.members[group] for group in groups & plan.members.keys())
        if groups.isdisjoint(excluded.tolist()) and not any(len(_positions(one, excluded)) for one in tied):
            return plan
        within = np.flatnonzero(left) if self._within is None else self._within[left]
        return self._make(visitor, count, within, self._grouped(within))

    def _grouped(self, within: np.ndarray | None) -> Twins | None:
        part = slice(None) if within is None else within
        return None if self.ranker.twins is None else Twins(self.ranker.columns[part], self.ranker.twins[part])

    def _make(self, visitor: Visitor, count: int, within: np.ndarray | None, twins: Twins | None) -> Plan:
        scores, columns = self.ranker.scores(visitor), self.ranker.columns
        if within is not None:
            scores, columns = scores.take(within, axis=1), columns[within]
        return Plan(scores, columns, twins, count)


class Chooser:
    """One model's choices over one pool. For use by one thread at a time."""

    def __init__(self, policy: Policy, model: Model, pool: Pool, uniform_share: float) -> None:
        self._policy, self._vocabulary = policy, model.space.context
        self._uniform_share = 1.0 if policy.always_uniform else uniform_share
        self.scorer = policy.scorer(model, pool)
        columns = np.arange(len(pool))
        self.everything = Menu(columns, policy.ranker(self.scorer, columns))

    def visitor(self, attributes: Attributes) -> Visitor:
        return self._vocabulary.encode(attributes)

    def warm(self) -> None:
        """Make the tables of the first-numbered, and so busiest, visitor features before a request needs them."""
        for feature in range(FIRST_VISITOR, min(len(self._vocabulary.owners), FIRST_VISITOR + WARM_FEATURES)):
            self.everything.ranker.scores((feature,))

    def menu(self, eligible: np.ndarray) -> Menu:
        """For sorted, distinct columns."""
        ranker = self.everything.ranker
        if len(ranker.columns) == len(self.everything.eligible):
            return Menu(eligible, ranker, eligible)
        return Menu(eligible, self._policy.ranker(self.scorer, eligible))

    def choose(
        self, menu: Menu, visitor: Visitor, count: int, rng: np.random.Generator, exclude: Sequence[int] = ()
    ) -> Slate:
        excluded = menu.eligible[_positions(menu.eligible, np.unique(exclude))] if exclude else None
        eligible_count = len(menu.eligible) - (0 if excluded is None else len(excluded))
        if not (count := min(count, eligible_count)):
            return Slate([], [], [], False, 0)
        if excluded is None or not len(excluded):
            plan = menu.plan(visitor, count)
        else:
            plan = menu.plan_without(visitor, count, excluded) or (
                self.menu(np.setdiff1d(menu.eligible, excluded)).plan(visitor, count)
            )

        # The policy's own random slates may be commoner for some visitors, so they are not marked as uniform.
        ranker, luck, share = menu.ranker, rng.random(), self._uniform_share
        if ranker.epsilon:
            share += (1 - share) * ranker.epsilon(visitor)
        if luck < share:
            columns, groups = _uniform(plan, menu.eligible, count, set(exclude), rng)
        else:
            groups, columns = plan.groups[_ranking(len(plan.groups), ranker.weights, rng)].tolist(), []
            for group in groups:
                members = plan.members.get(group)
                columns.append(group if members is None else _pick(members, set(columns), rng))

        if ranker.weights is not None:
            wins = (len(plan.groups) * ranker.weights @ (plan.groups == groups)).tolist()
        elif count == 1:
            wins = [plan.groups.ravel().tolist().count(groups[0])]
        else:
            wins = (plan.groups == groups).sum(axis=0).tolist()
        weight, floor = (1 - share) / len(plan.groups), share / eligible_count
        return Slate(
            columns,
            [
                min(weight * won / len(plan.members.get(group, (group,))) + floor, 1.0)
                for group, won in zip(groups, wins, strict=True)
            ],
            self.scorer.slate_rates(visitor, columns),
            luck < self._uniform_share,
            eligible_count,
        )


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    """(rankings, count) indices, the best first. A few likely columns set a bar that rules out nearly all others."""
    likely = np.argsort(scores.max(axis=0))[-3 * count :]
    bar = np.sort(scores[:, likely], axis=1)[:, -count, None]
    contenders = np.flatnonzero((scores >= bar).any(axis=0))
    return contenders[np.argsort(-scores[:, contenders], axis=1)[:, :count]]


def _ranking(count: int, weights: np.ndarray | None, rng: np.random.Generator) -> int:
    if weights is None:
        return int(rng.random() * count)
    return min(int(weights.cumsum().searchsorted(rng.random(), side="right")), count - 1)


def _uniform(
    plan: Plan, eligible: np.ndarray, count: int, taken: set[int], rng: np.random.Generator
) -> tuple[list[int], list[int]]:
    """Random columns, and the group of each in the plan."""
    columns = []
    for _ in range(count):
        columns.append(_pick(eligible, taken, rng))
        taken.add(columns[-1])
    tied = {group: plan.members[group] for group in set(plan.groups.ravel().tolist()) & plan.members.keys()}
    return columns, [next((group for group, members in tied.items() if _holds(members, one)), one) for one in columns]


def _pick(columns: np.ndarray, taken: Set[int], rng: np.random.Generator) -> int:
    while (column := columns.item(int(rng.random() * len(columns)))) in taken:
        pass
    return column


def _holds(columns: np.ndarray, column: int) -> bool:
    return columns.item(min(int(columns.searchsorted(column)), len(columns) - 1)) == column


def _positions(columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where those of the wanted columns that are among the sorted `columns` lie."""
    index = columns.searchsorted(wanted)
    inside = index < len(columns)
    return index[inside][columns[index[inside]] == wanted[inside]]
