"""What every API call has in common: a key, a checked body, a JSON answer, and an entry in the OpenAPI document."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import msgspec
from flask import Response, current_app, request
from werkzeug.exceptions import Forbidden, RequestEntityTooLarge, Unauthorized

from recommender import limits
from recommender.runtime.validation import decode
from recommender.service import Recommender
from recommender.serving.keys import ROLES

View = Callable[..., Any]


class Redirect:
    """The `answer` of a view that returns a 302."""


@dataclass(frozen=True)
class Contract:
    role: str | None  # the lowest that may call; None needs no key
    body: type | None
    answer: type | None  # None gives 204
    errors: Sequence[int]


def endpoint(
    role: str | None,
    body: type | None = None,
    answer: type | None = None,
    errors: Sequence[int] = (),
    most_bytes: int = limits.BODY_BYTES,
) -> Callable[[View], View]:
    """The view gets the service, the decoded body if there is one, and the path's arguments."""
    allowed = ROLES[ROLES.index(role) :] if role else None

    def decorate(view: View) -> View:
        @wraps(view)
        def call(**arguments: str) -> Response:
            service: Recommender = current_app.extensions["recommender"]
            if allowed:
                authorise(service.keys.role(bearer(request.headers.get("Authorization", ""))), allowed)
            sent: list[Any] = [decode(read_body(most_bytes), body)] if body else []
            result = view(service, *sent, **arguments)
            if isinstance(result, Response):
                return result
            if answer is None:
                return no_content()
            return Response(msgspec.json.encode(result), content_type="application/json")

        call.contract = Contract(role, body, answer, errors)  # type: ignore[attr-defined]
        return call

    return decorate


def route_of(rule: str) -> str:
    """A Flask rule as the docs, the metrics and the OpenAPI document write it."""
    return re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule)


def no_content() -> Response:
    response = Response(status=204)
    del response.headers["Content-Type"]
    return response


def bearer(authorization: str) -> str:
    scheme, _, key = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a key as `Authorization: Bearer KEY`; `recommender keys create` makes one")
    return key.strip()


def authorise(role: str | None, allowed: Sequence[str]) -> None:
    if role is None:
        raise Unauthorized("the key is wrong, or has been revoked")
    if role not in allowed:
        raise Forbidden(f"this call needs a key with the role {allowed[0]}")


def check_size(size: int, most: int = limits.BODY_BYTES) -> None:
    if size > most:
        limit = f"{most // 2**20} MiB" if most >= 2**20 else f"{most // 2**10} KiB"
        raise RequestEntityTooLarge(f"the body is larger than {limit}")


def read_body(most: int = limits.BODY_BYTES) -> bytes:
    """Counts for itself, since Flask's own limit cuts a chunked body short and carries on."""
    length = request.content_length
    check_size(length or 0, most)
    body = request.environ["wsgi.input"].read(most + 1 if length is None else length)
    check_size(len(body), most)
    return body
