"""The routes for editors' rules."""

from typing import Annotated

from msgspec import Meta, Struct
from werkzeug.exceptions import Unauthorized

from recommender import limits
from recommender.records import CategoryCap, FrequencyCap, Id, Rules, Time
from recommender.serving.editorial import Change
from recommender.web.routes import Call, bearer, route

AUDITED = 1000


class Scope(Struct, forbid_unknown_fields=True, kw_only=True):
    """A rule is for one placement or, without one, for the whole site."""

    placement: Id | None = None


class Pinning(Scope):
    """The article has this position until a time."""

    until: Time
    position: Annotated[int, Meta(ge=1, le=limits.COUNT)] = 1


class CategoryCapping(CategoryCap, frozen=True):
    """A category may take at most so many places of a slate, in one placement or anywhere."""

    placement: Id | None = None
    force: bool = False


class FrequencyCapping(FrequencyCap, frozen=True):
    """An article that a reader has ignored so often, in one placement or anywhere, is not shown to them there."""

    placement: Id | None = None


class Audit(Struct):
    """These are the latest changes to the rules, and rollbacks."""

    changes: list[Change]


@route("GET", "/v1/rules", "admin")
def get_rules(call: Call) -> Rules:
    """Read the editors' rules that are in force"""
    return call.service.editorial.rules()


@route("GET", "/v1/rules/audit", "admin")
def get_audit(call: Call) -> Audit:
    """Read who changed the rules, or rolled back

    The latest 1,000 changes, the last first. The view `editorial_log` has them all.
    """
    return Audit(call.service.editorial.audit(AUDITED))


@route("PUT", "/v1/rules/pins/{id}", "admin", errors=[404, 409])
def pin(call: Call, body: Pinning, id: str) -> Rules:
    """Pin an article for a time"""
    return call.service.editorial.pin(id, body.until, body.position, _who(call), body.placement)


@route("DELETE", "/v1/rules/pins/{id}", "admin", errors=[400])
def unpin(call: Call, query: Scope, id: str) -> Rules:
    """Unpin an article, in one placement or in all"""
    return call.service.editorial.unpin(id, _who(call), query.placement)


@route("PUT", "/v1/rules/blocks/{id}", "admin", errors=[400, 404, 409])
def block(call: Call, id: str) -> Rules:
    """Block an article

    It is shown to nobody, even if it is pinned or put again.
    """
    return call.service.editorial.block(id, _who(call))


@route("DELETE", "/v1/rules/blocks/{id}", "admin", errors=[400])
def unblock(call: Call, id: str) -> Rules:
    """Unblock an article"""
    return call.service.editorial.unblock(id, _who(call))


@route("PUT", "/v1/rules/category-caps/{category}", "admin", errors=[409])
def cap_category(call: Call, body: CategoryCapping, category: str) -> Rules:
    """Limit a category's places in a slate

    A category that no article has gets 409, with the nearest spellings, unless `force` is true.
    """
    return call.service.editorial.cap_category(category, body.slots, _who(call), body.placement, body.force)


@route("DELETE", "/v1/rules/category-caps/{category}", "admin", errors=[400])
def lift_category_cap(call: Call, query: Scope, category: str) -> Rules:
    """Lift a category's cap"""
    return call.service.editorial.cap_category(category, None, _who(call), query.placement)


@route("PUT", "/v1/rules/frequency-cap", "admin")
def cap_frequency(call: Call, body: FrequencyCapping) -> Rules:
    """Limit how often a reader is shown an article that they ignore"""
    return call.service.editorial.cap_frequency(body.times, body.hours, _who(call), body.placement)


@route("DELETE", "/v1/rules/frequency-cap", "admin", errors=[400])
def lift_frequency_cap(call: Call, query: Scope) -> Rules:
    """Lift the frequency cap"""
    return call.service.editorial.cap_frequency(None, who=_who(call), placement=query.placement)


def _who(call: Call) -> str:
    if not (key := call.service.keys.find(bearer(call.header))):
        raise Unauthorized("the key has been revoked")
    return key.label
