from flask import Blueprint
from msgspec import Struct

from recommender.records import Id, Ids, Reward
from recommender.service import Recommender
from recommender.web.routes import endpoint

blueprint = Blueprint("clicks", __name__, url_prefix="/v1")


class Click(Struct, forbid_unknown_fields=True):
    impression_id: Id


class Activations(Struct, forbid_unknown_fields=True):
    impression_ids: Ids


class Rewarded(Struct, forbid_unknown_fields=True):
    impression_id: Id
    value: Reward


@blueprint.post("/clicks")
@endpoint("serve", Click, errors=[404, 409, 410])
def click(service: Recommender, body: Click) -> None:
    """Record a click

    A repeated click succeeds and counts once. A click on an impression that has another reward is refused.
    """
    service.click(body.impression_id)


@blueprint.post("/activations")
@endpoint("serve", Activations, errors=[404, 410])
def activate(service: Recommender, body: Activations) -> None:
    """Record that deferred impressions were seen

    They count from now on. If one is unknown or too old, none does.
    """
    service.activate(body.impression_ids)


@blueprint.post("/rewards")
@endpoint("serve", Rewarded, errors=[404, 409, 410])
def reward(service: Recommender, body: Rewarded) -> None:
    """Record an outcome that is not a whole click

    An impression has one outcome: the same again counts once, and a different one is refused. Only an article that
    its request brought can have a reward below 0.
    """
    service.reward(body.impression_id, body.value)
