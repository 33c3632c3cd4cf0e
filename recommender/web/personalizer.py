"""Azure Personalizer's routes, key header and errors. Its own OpenAPI files describe them, so ours does not."""

from collections.abc import Callable
from typing import Any

import msgspec
from flask import Blueprint, Response, current_app, request
from werkzeug.exceptions import Unauthorized
from werkzeug.routing import BaseConverter

from recommender.runtime.validation import decode
from recommender.serving import personalizer
from recommender.serving.personalizer import Personalizer
from recommender.web import problems, routes

blueprint = Blueprint("personalizer", __name__)

KEY_HEADER = "Ocp-Apim-Subscription-Key"
CODES = {400: "BadRequest", 404: "ResourceNotFound"}  # any other status goes by its name


class ApiVersion(BaseConverter):
    """Matches the version in a path, such as `v1.1-preview.3`."""

    regex = r"v1\.\d+(?:-preview\.\d+)?"


blueprint.record_once(lambda state: state.app.url_map.converters.update(version=ApiVersion))


def call(*paths: str) -> Callable[[Callable[..., Any]], None]:
    """Register a view under each of Personalizer's prefixes. It returns a rank call's answer, or None for 204."""

    def register(view: Callable[..., Any]) -> None:
        def answer(version: str = "", **arguments: str) -> Response:
            service = current_app.extensions["recommender"]
            if KEY_HEADER not in request.headers:
                raise Unauthorized(f"send a key as {KEY_HEADER}; `recommender keys create` makes one")
            routes.authorise(service.keys.role(request.headers[KEY_HEADER].strip()), "serve")
            if result := view(service.personalizer, routes.read_body(), **arguments):
                return Response(msgspec.json.encode(result), 201, content_type="application/json")
            return Response(status=204)

        for prefix in ("/personalizer", "/personalizer/<version:version>"):
            for path in paths:
                blueprint.add_url_rule(prefix + path, view.__name__, answer, methods=["POST"])

    return register


@call("/rank")
def rank(service: Personalizer, body: bytes) -> dict[str, Any]:
    """Rank an event's actions."""
    return service.rank(decode(body, personalizer.Rank))


@call("/multislot/rank")
def rank_slots(service: Personalizer, body: bytes) -> dict[str, Any]:
    """Fill each of an event's slots with an action."""
    return service.rank_slots(decode(body, personalizer.MultiSlotRank))


@call("/events/<text:id>/reward")
def reward(service: Personalizer, body: bytes, id: str) -> None:
    """Record an event's reward."""
    service.reward(id, {personalizer.ONLY_SLOT: decode(body, personalizer.Rewarding).value})


@call("/multislot/events/<text:id>/reward")
def reward_slots(service: Personalizer, body: bytes, id: str) -> None:
    """Record rewards by slot. Of two for one slot, the first counts."""
    rewards = decode(body, personalizer.MultiSlotRewarding).reward
    service.reward(id, {one.slot_id: one.value for one in reversed(rewards)})


@call("/events/<text:id>/activate", "/multislot/events/<text:id>/activate")
def activate(service: Personalizer, body: bytes, id: str) -> None:
    """Make a deferred event count."""
    service.activate(id)


@blueprint.after_app_request
def reword(response: Response) -> Response:
    """Give an error Personalizer's shape. An error handler would miss the paths that have no route."""
    if request.path.startswith("/personalizer/") and response.mimetype == problems.MEDIA_TYPE:
        problem = msgspec.json.decode(response.get_data(), type=problems.Problem)
        code = CODES.get(problem.status, problem.title.replace(" ", ""))
        message = problem.detail if request.url_rule else "only rank, reward and activate are supported, by POST"
        response.set_data(msgspec.json.encode({"error": {"code": code, "message": message, "target": problem.field}}))
        response.content_type = "application/json"
        response.headers.remove("WWW-Authenticate")
    return response
