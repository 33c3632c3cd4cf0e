"""What every API call has in common: a key, a checked body, a JSON answer, and an entry in the OpenAPI document."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import msgspec
from flask import Response, current_app, request
from werkzeug.exceptions import Forbidden, RequestEntityTooLarge, Unauthorized

from recommender import limits
from recommender.access import ROLES
from recommender.records import decode
from recommender.service import Recommender

View = Callable[..., Any]


@dataclass(frozen=True)
class Contract:
    role: str | None  # the lowest that may call; None needs no key
    body: type | None
    answer: type | None  # None gives 204
    errors: Sequence[int]


def endpoint(
    role: str | None, body: type | None = None, answer: type | None = None, errors: Sequence[int] = ()
) -> Callable[[View], View]:
    """The view gets the service, the decoded body if there is one, and the path's arguments."""
    allowed = ROLES[ROLES.index(role) :] if role else None

    def decorate(view: View) -> View:
        @wraps(view)
        def call(**arguments: str) -> Response:
            service: Recommender = current_app.extensions["recommender"]
            if allowed:
                authorise(service.keys.role(bearer(request.headers.get("Authorization", ""))), allowed)
            result = view(service, decode(_read(), body), **arguments) if body else view(service, **arguments)
            if isinstance(result, Response):
                return result
            if answer is None:
                return Response(status=204)
            return Response(msgspec.json.encode(result), content_type="application/json")

        call.contract = Contract(role, body, answer, errors)  # type: ignore[attr-defined]
        return call

    return decorate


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


def check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise RequestEntityTooLarge(f"the body is larger than {limits.BODY_BYTES // 2**20} MiB")


def _read() -> bytes:
    """Counts for itself, since Flask's own limit cuts a chunked body short and carries on."""
    length = request.content_length
    check_size(length or 0)
    body = request.environ["wsgi.input"].read(limits.BODY_BYTES + 1 if length is None else length)
    check_size(len(body))
    return body
