"""The routes that rank an event, and that reward or activate it."""

import math
from typing import Annotated, Any

from msgspec import Meta, Struct

from recommender import limits
from recommender.errors import InvalidInput
from recommender.records import Id
from recommender.runtime.pending import Pending
from recommender.serving.personalizer import ONLY_SLOT, MultiSlotRank, Rank
from recommender.web.personalizer.bodies import warn_once
from recommender.web.personalizer.protocol import call_at
from recommender.web.routes import Call


class SlotReward(Struct, rename="camel", forbid_unknown_fields=True):
    """Gives one slot its reward."""

    slot_id: Id
    value: float


class Rewarding(Struct, forbid_unknown_fields=True):
    """Gives an event its reward, or its slots theirs."""

    value: float | None = None
    reward: Annotated[list[SlotReward], Meta(max_length=limits.SLOTS)] | None = None


@call_at("POST", "/rank")
def rank(call: Call, body: Rank) -> Pending[dict[str, Any]]:
    """Rank an event's actions."""
    return call.service.personalizer.prepare_rank(body)


@call_at("POST", "/multislot/rank")
def rank_slots(call: Call, body: MultiSlotRank) -> dict[str, Any]:
    """Fill each of an event's slots with an action."""
    return call.service.personalizer.rank_slots(body)


@call_at("POST", "/events/{id}/reward")
def reward(call: Call, body: Rewarding, id: str) -> None:
    """Record an event's reward, or rewards by slot. Of two for one slot, the first counts."""
    if body.reward is not None and body.value is None:
        values = {one.slot_id: _bounded(one.value) for one in reversed(body.reward)}
    elif body.reward is None and body.value is not None:
        values = {ONLY_SLOT: _bounded(body.value)}
    else:
        raise InvalidInput("is required, or else `reward` with a value for each slot, but not both", "value")
    call.service.personalizer.reward(id, values)


@call_at("POST", "/events/{id}/activate")
def activate(call: Call, id: str) -> None:
    """Make a deferred event count."""
    call.service.personalizer.activate(id)


def _bounded(value: float) -> float:
    """Cut a reward to the range from -1 to 1. Few clients read the answer, so a refusal would make their best a 0."""
    if not math.isfinite(value):
        raise InvalidInput("must be a finite number", "value")
    if abs(value) > 1:
        warn_once("reward out of range", "a reward beyond -1 or 1 counts as that bound; scale yours to keep their size")
    return max(-1.0, min(value, 1.0))
