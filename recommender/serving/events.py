"""Personalizer's unit of work: named slots, each filled with one of the articles that the call brought.

Slots are filled in order, each as a slate of one, so a propensity is exact given the slots before it.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import structural_rank

from recommender.features.attributes import Profile
from recommender.policies.chooser import Slate
from recommender.serving.entries import Entries
from recommender.serving.orders import Order
from recommender.serving.stall import Stall, Wish
from recommender.store import log
from recommender.store.log import Reply


class Slot(NamedTuple):
    name: str
    profile: Profile
    exclude: frozenset[str]  # of the offered ids
    baseline: str  # not excluded here, and no other slot's


class Event(NamedTuple):
    order: Order
    slots: Sequence[Slot]
    apprentice: bool  # give each slot its baseline


class Ranked(NamedTuple):
    choices: list[str]
    chances: dict[str, float]  # of each article in the first slot, if that is the only one


def decide(event: Event, stall: Stall, entries: Entries, rng: np.random.Generator) -> Reply:
    """Its items end in their slot's name."""
    order, display, taken = event.order, stall.display, set[str]()
    reply = Reply(order.digest, stall.served.model_version, order.request.user_id, [])
    for index, slot in enumerate(event.slots):
        unwanted = [*slot.exclude, *taken, *_needed(event.slots[index + 1 :], display.pool.ids, taken)]
        slate, eligible_set = stall.choose(Wish(slot.profile.attributes, 1, None, {}, unwanted, ()), rng)
        if event.apprentice:
            columns, visitor = display.pool.columns_of([slot.baseline]), stall.chooser.visitor(slot.profile.attributes)
            slate = Slate(columns, [1.0], stall.chooser.slate_rates(visitor, columns), False, slate.eligible_count)
        policy = log.APPRENTICE if event.apprentice else None
        [one] = entries.add(order, order.request.user_id, slot.profile, stall, slate, eligible_set, policy)
        reply.items.append((one.id, one.article_version, one.propensity, slot.name))
        taken.add(display.pool.ids[slate.columns[0]])
    return reply


def ranked(event: Event, stall: Stall, reply: Reply) -> Ranked:
    """For a repeated event the choice keeps its logged chance, and the others share the rest as they would now."""
    pool, chooser = stall.display.pool, stall.chooser
    columns = {one.number: column for column, one in enumerate(stall.display.listings)}
    chosen = [columns[item[1]] for item in reply.items]
    if len(event.slots) > 1:
        return Ranked([pool.ids[one] for one in chosen], {})
    [slot], logged = event.slots, reply.items[0][2]
    visitor = chooser.visitor(slot.profile.attributes)
    chances = chooser.propensities(chooser.everything, visitor, 1, pool.columns_of(slot.exclude))[0]
    chances[chosen] = 0
    if not chances.any():
        chances[:] = [name not in slot.exclude and column not in chosen for column, name in enumerate(pool.ids)]
    chances *= (1 - logged) / (chances.sum() or 1)
    chances[chosen] = logged
    # Many have the same small chance. Among those, the likeliest to be rewarded comes first.
    order = np.lexsort((-chooser.scorer.click_rates(visitor), -chances)).tolist()
    return Ranked([pool.ids[chosen[0]]], {pool.ids[one]: chances.item(one) for one in order})


def _needed(later: Sequence[Slot], ids: Sequence[str], taken: Set[str]) -> list[str]:
    """The articles without which some later slot could not be filled."""
    # A slot with more choices than there are slots always finds one.
    tight = [slot for slot in later if len(ids) - len(taken | slot.exclude) <= len(later)]
    if not tight:
        return []
    allowed = np.array([[name not in taken and name not in slot.exclude for name in ids] for slot in tight])
    wanted = np.flatnonzero(allowed.any(axis=0))
    graph = sp.csc_array(allowed[:, wanted].astype(np.int8))
    return [
        ids[column]
        for index, column in enumerate(wanted.tolist())
        if len(wanted) == len(tight) or structural_rank(graph[:, np.arange(len(wanted)) != index]) < len(tight)
    ]
