"""Where Personalizer's routes differ from ours: in their paths, their key, their errors and their CORS headers."""

import re
from collections.abc import Callable, Container
from typing import Any, ClassVar

import msgspec
from flask import Response, request
from werkzeug.exceptions import Unauthorized

from recommender.errors import RecommenderError
from recommender.web import problems
from recommender.web.personalizer import bodies
from recommender.web.reader_auth import Header
from recommender.web.routes import PREFLIGHT_SECONDS, Call, Route, route

PREFIX = "/personalizer"
KEY_HEADER, KEY_PARAMETER = "ocp-apim-subscription-key", "subscription-key"
CODES = {400: "BadRequest", 403: "OperationNotAllowed", 404: "ResourceNotFound"}  # any other status goes by its name

_OUR_FIELDS = {"request_id": "eventId", "impression_id": "eventId"}
_CALL = re.compile(r"/+personalizer(?:/+v1\.\d+(?:-preview(?:\.\d+)?)?)?/(.*)", re.IGNORECASE | re.DOTALL)
_OF_EVENT = re.compile(r"/*(?:multislot/+)?events/(.+)/(reward|activate)/*", re.IGNORECASE | re.DOTALL)


class PersonalizerRoute(Route):
    """Describes one of Personalizer's calls. A POST that has an answer creates an event, and so gives 201."""

    preflight: ClassVar[dict[str, str]] = {
        "access-control-allow-methods": "*",
        "access-control-allow-headers": "*",
        "access-control-max-age": str(PREFLIGHT_SECONDS),
    }

    @property
    def status(self) -> int:
        """The status of a call that succeeds."""
        return 201 if self.method == "POST" and self.answer else super().status

    def key(self, header: Header) -> str:
        """Return the key from the header or, failing that, from the URL of Flask's request."""
        if (key := header(KEY_HEADER)) is None:
            key = next((value for name, value in request.args.items() if name.lower() == KEY_PARAMETER), None)
        if key is None:
            raise Unauthorized("send a key as Ocp-Apim-Subscription-Key; `recommender keys create` makes one")
        return key.strip()

    def has_key_in_url(self, headers: Container[bytes]) -> bool:
        """Tell whether a call lacks the key's header."""
        return KEY_HEADER.encode() not in headers

    def decode(self, body: bytes, kind: type) -> Any:
        """Read a body as leniently as Personalizer did."""
        return bodies.read(body, kind)

    def cors(self, call: Call) -> dict[str, str]:
        """Let any page read the answer. No cookie counts here, so a page can do only what its own key allows."""
        return {"access-control-allow-origin": "*", "access-control-expose-headers": "Retry-After"}

    def refusal(self, error: Exception) -> Response:
        """Return the response for an error, in Personalizer's shape."""
        response = super().refusal(_in_their_words(error) if isinstance(error, RecommenderError) else error)
        problem = msgspec.json.decode(response.get_data(), type=problems.Problem)
        code = CODES.get(problem.status, problem.title.replace(" ", ""))
        fault = {"code": code, "message": problem.detail, "target": problem.field}
        response.set_data(msgspec.json.encode({"error": fault}))
        response.content_type = "application/json"
        response.headers.remove("WWW-Authenticate")
        return response


def call_at(method: str, path: str) -> Callable[[Callable[..., Any]], Route]:
    """Make a route of a view, at a path below Personalizer's prefix."""
    return route(method, PREFIX + path, "serve", kind=PersonalizerRoute)


def is_personalizers(path: str) -> bool:
    """Tell whether a path lies below Personalizer's prefix, in any of its spellings."""
    return bool(_CALL.fullmatch(path))


def canonical_path(path: str) -> str:
    """Return a path of Personalizer's as its route has it: in lower case, with no version and no spare slashes.

    An event's id stays as it is, and so does any path that is not Personalizer's.
    """
    if not (call := _CALL.fullmatch(path)):
        return path
    if event := _OF_EVENT.fullmatch(call[1]):
        return f"{PREFIX}/events/{event[1]}/{event[2].lower()}"
    return "/".join([PREFIX, *filter(None, call[1].lower().split("/"))])


def _in_their_words(error: RecommenderError) -> RecommenderError:
    """Give the field in an error the name that Personalizer's clients know."""
    if not error.field:
        return error
    return type(error)(error.reason, _OUR_FIELDS.get(error.field, error.field.replace("].attributes", "].features")))
