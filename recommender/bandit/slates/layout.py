"""Lays editors' pins and caps over a policy's choices, so that propensities stay exact.

The policy fills the positions that pins leave, within what the pins have left of each cap.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from cachetools import LRUCache

from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import Visitor
from recommender.bandit.slates.candidate_sets import MOST_VARIANTS, CandidateSet, indices_in
from recommender.bandit.slates.caps import Caps
from recommender.bandit.slates.chooser import Chooser, Columns, Order, Shift, Slate

Pins = Sequence[tuple[int, str]]  # (position, article id), in order of position
Pinned = list[tuple[int, int]]  # (position, column)


class Layout:
    """Applies pins and category caps to the slates of one pool."""

    def __init__(self, pool: Pool, category_caps: Mapping[str, int]) -> None:
        self._pool, self.caps = pool, Caps.of(pool, category_caps) if category_caps else None
        self._lowered = LRUCache[tuple[int, ...], Caps](MOST_VARIANTS)

    def applicable(self, pins: Pins, candidate_set: CandidateSet, count: int, exclude: Columns) -> Pins:
        """Return the pins that fall within the slate and whose articles this request may be shown."""
        within = ((position, name) for position, name in pins if position <= count)
        return [(at, name) for at, name in within if self._column(name, candidate_set) not in (None, *exclude)]

    def order(self, chooser: Chooser, whole: Order, pins: Pins) -> tuple[Order, Pinned]:
        """Return the part of a whole slate that the policy is to choose, and where its applicable pins go."""
        if not pins:
            return whole._replace(caps=self.caps) if self.caps else whole, []
        if len(pins) == whole.length:
            return whole._replace(length=0), self._pinned(whole.candidate_set, pins)
        pinned, rest, caps = self._left(chooser, whole.candidate_set, pins)
        return whole._replace(candidate_set=rest, length=whole.length - len(pins), caps=caps), pinned

    def propensities(
        self,
        chooser: Chooser,
        candidate_set: CandidateSet,
        visitor: Visitor,
        count: int,
        exclude: Columns,
        pins: Pins,
        shift: Shift = None,
    ) -> np.ndarray:
        """Return the (positions that `choose` would fill, pool) propensities that it would log."""
        if not pins:
            return chooser.propensities(candidate_set, visitor, count, exclude, self.caps, shift)
        pinned, rest, caps = self._left(chooser, candidate_set, pins)
        table = chooser.propensities(rest, visitor, count - len(pins), exclude, caps, shift)
        for position, column in pinned:
            table = np.insert(table, min(position - 1, len(table)), np.arange(len(self._pool)) == column, axis=0)
        return table

    def _left(
        self, chooser: Chooser, candidate_set: CandidateSet, pins: Pins
    ) -> tuple[Pinned, CandidateSet, Caps | None]:
        """Return each pin's position and column, and the candidates and caps that are left for the policy."""
        pinned = self._pinned(candidate_set, pins)
        columns = tuple(column for _, column in pinned)
        if self.caps and columns not in self._lowered:
            self._lowered[columns] = self.caps.after(np.array(columns, int))
        rest = candidate_set.variant(
            columns, lambda: chooser.candidate_set(np.setdiff1d(candidate_set.eligible, columns), like=candidate_set)
        )
        return pinned, rest, self._lowered.get(columns)

    def _pinned(self, candidate_set: CandidateSet, pins: Pins) -> Pinned:
        placed = ((position, self._column(name, candidate_set)) for position, name in pins)
        return [(position, column) for position, column in placed if column is not None]

    def _column(self, article_id: str, candidate_set: CandidateSet) -> int | None:
        index = indices_in(candidate_set.eligible, np.array(self._pool.columns_of([article_id]), int))
        return candidate_set.eligible.item(index[0]) if len(index) else None


def with_pins(chooser: Chooser, order: Order, slate: Slate, pinned: Pinned) -> Slate:
    """Put pins into the slate that was chosen around them. A pin moves up if too few articles reach its position."""
    eligible, count = order.candidate_set.eligible, slate.eligible_count
    for position, column in pinned:
        slate.columns.insert(position - 1, column)
        slate.propensities.insert(position - 1, 1.0)
    if not order.length:  # Nothing was left to choose.
        count = len(eligible) - len(indices_in(eligible, np.setdiff1d(order.exclude, slate.columns)))
    rates = chooser.slate_rates(order.visitor, slate.columns, order.shift)
    return slate._replace(click_rates=rates, eligible_count=count, pinned={column for _, column in pinned})
