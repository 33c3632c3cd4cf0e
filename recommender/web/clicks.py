from flask import Blueprint
from msgspec import Struct

from recommender.records import Id
from recommender.service import Recommender
from recommender.web.endpoint import endpoint

blueprint = Blueprint("clicks", __name__, url_prefix="/v1/clicks")


class Click(Struct, forbid_unknown_fields=True):
    impression_id: Id


@blueprint.post("")
@endpoint("serve", Click, errors=[404, 410])
def click(service: Recommender, body: Click) -> None:
    """Record a click

    A repeated click succeeds and counts once.
    """
    service.click(body.impression_id)
