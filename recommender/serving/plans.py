"""Fixes positions of a request's slots before any policy chooses: for the caller's own choice, and for pins."""

from collections.abc import Sequence

from recommender.records import Pin
from recommender.serving.selector import Selector
from recommender.serving.slots import SlotPlan


def place_editors_slates(plans: Sequence[SlotPlan], selector: Selector, expired: Sequence[str], now: float) -> None:
    """Begin each slot with those articles of its `editors_slate` that are live, and that the request itself allows.

    The reader's history, pins and caps have no say, as they have none on a page that editors make.
    """
    taken: list[str] = []
    for plan in plans:
        slot = plan.slot
        allowed = selector.allowed(slot, now, slot.editors_slate).difference(slot.exclude, expired, taken)
        names = [name for name in slot.editors_slate if name in allowed and name != slot.related_to]
        plan.placed = dict(enumerate(names[: slot.length], 1))
        plan.own = len(plan.placed)
        taken += plan.placed.values()


def place_pins(plans: Sequence[SlotPlan], selector: Selector, pins: Sequence[Pin], now: float) -> None:
    """Give each pin to the first slot that can show it. Those for one placement go before those for all."""
    for by_placement in (True, False):
        for plan in plans:
            placement = plan.slot.placement if by_placement else None
            taken = {name for one in plans for name in one.placed.values()}
            free = [
                (pin.position, pin.article_id)
                for pin in pins
                if pin.placement == placement and pin.position not in plan.placed and pin.article_id not in taken
            ]
            if free:
                plan.placed.update(selector.applicable(plan.slot, now, plan.unwanted, free, plan.match))
