"""The routes that report on impressions: clicks, activations and rewards."""

from msgspec import Struct

from recommender.records import Id, Ids, Reward
from recommender.runtime.pending import Pending
from recommender.web.routes import Call, route


class Click(Struct, forbid_unknown_fields=True):
    """This impression was clicked."""

    impression_id: Id


class Activations(Struct, forbid_unknown_fields=True):
    """These deferred impressions were seen."""

    impression_ids: Ids


class Rewarded(Struct, forbid_unknown_fields=True):
    """This impression had an outcome other than a whole click."""

    impression_id: Id
    value: Reward


@route("POST", "/v1/clicks", "serve", errors=[404, 409, 410])
def click(call: Call, body: Click) -> Pending[None]:
    """Record a click

    A repeated click succeeds and counts once. A click on an impression that has another reward is refused.
    """
    return call.service.prepare_click(body.impression_id)


@route("POST", "/v1/activations", "serve", errors=[404, 410])
def activate(call: Call, body: Activations) -> None:
    """Record that deferred impressions were seen

    They count from now on. If one is unknown or too old, none does.
    """
    call.service.activate(body.impression_ids)


@route("POST", "/v1/rewards", "serve", errors=[404, 409, 410])
def reward(call: Call, body: Rewarded) -> None:
    """Record an outcome that is not a whole click

    An impression has one outcome: the same again counts once, and a different one is refused. Only an inline
    article can have a reward below 0.
    """
    call.service.reward(body.impression_id, body.value)
