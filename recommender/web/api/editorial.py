from typing import Annotated

from flask import Blueprint, request
from msgspec import Meta, Struct
from werkzeug.exceptions import Unauthorized

from recommender import limits
from recommender.records import CategoryCap, FrequencyCap, Rules, Time
from recommender.service import Recommender
from recommender.serving.editorial import Change
from recommender.web.routes import bearer, endpoint

blueprint = Blueprint("editorial", __name__, url_prefix="/v1/rules")

AUDITED = 1000


class Pinning(Struct, forbid_unknown_fields=True):
    until: Time
    position: Annotated[int, Meta(ge=1, le=limits.COUNT)] = 1


class Audit(Struct):
    changes: list[Change]


@blueprint.get("")
@endpoint("admin", answer=Rules)
def get_rules(service: Recommender) -> Rules:
    """Read the editors' rules that are in force"""
    return service.editorial.rules()


@blueprint.get("/audit")
@endpoint("admin", answer=Audit)
def get_audit(service: Recommender) -> Audit:
    """Read who changed the rules

    The latest 1,000 changes, the last first. The view `editorial_log` has them all.
    """
    return Audit(service.editorial.audit(AUDITED))


@blueprint.put("/pins/<text:id>")
@endpoint("admin", Pinning, Rules, errors=[404, 409])
def pin(service: Recommender, body: Pinning, id: str) -> Rules:
    """Pin an article for a time"""
    return service.editorial.pin(id, body.until, body.position, _who(service))


@blueprint.delete("/pins/<text:id>")
@endpoint("admin", answer=Rules, errors=[400])
def unpin(service: Recommender, id: str) -> Rules:
    """Unpin an article"""
    return service.editorial.unpin(id, _who(service))


@blueprint.put("/blocks/<text:id>")
@endpoint("admin", answer=Rules, errors=[400, 404, 409])
def block(service: Recommender, id: str) -> Rules:
    """Block an article

    It is shown to nobody, even if it is pinned or put again.
    """
    return service.editorial.block(id, _who(service))


@blueprint.delete("/blocks/<text:id>")
@endpoint("admin", answer=Rules, errors=[400])
def unblock(service: Recommender, id: str) -> Rules:
    """Unblock an article"""
    return service.editorial.unblock(id, _who(service))


@blueprint.put("/category-caps/<text:category>")
@endpoint("admin", CategoryCap, Rules, errors=[409])
def cap_category(service: Recommender, body: CategoryCap, category: str) -> Rules:
    """Limit a category's places in a slate"""
    return service.editorial.cap_category(category, body.slots, _who(service))


@blueprint.delete("/category-caps/<text:category>")
@endpoint("admin", answer=Rules, errors=[400])
def lift_category_cap(service: Recommender, category: str) -> Rules:
    """Lift a category's cap"""
    return service.editorial.cap_category(category, None, _who(service))


@blueprint.put("/frequency-cap")
@endpoint("admin", FrequencyCap, Rules)
def cap_frequency(service: Recommender, body: FrequencyCap) -> Rules:
    """Limit how often a reader is shown an article that they ignore"""
    return service.editorial.cap_frequency(body.times, body.hours, _who(service))


@blueprint.delete("/frequency-cap")
@endpoint("admin", answer=Rules)
def lift_frequency_cap(service: Recommender) -> Rules:
    """Lift the frequency cap"""
    return service.editorial.cap_frequency(None, who=_who(service))


def _who(service: Recommender) -> str:
    if not (key := service.keys.find(bearer(request.headers["Authorization"]))):
        raise Unauthorized("the key has been revoked")
    return key.label
