"""Every error as an RFC 9457 problem document."""

from http import HTTPStatus

import msgspec
import structlog
from flask import Response
from werkzeug.exceptions import HTTPException

from recommender.errors import Conflict, Expired, InvalidInput, NotFound, RecommenderError, Unavailable

MEDIA_TYPE = "application/problem+json"
UNAVAILABLE = "the service cannot take the call at the moment; send it again"
STATUSES: dict[type, int] = {InvalidInput: 400, NotFound: 404, Conflict: 409, Expired: 410}

log = structlog.get_logger()


class Problem(msgspec.Struct, omit_defaults=True):
    """Every error is described so. `field` is the path of the input at fault, such as `requests[2].user.age`."""

    type: str
    title: str
    status: int
    detail: str
    field: str | None = None


def as_problem(error: Exception) -> Response:
    """Return the response for an error. One that is not the caller's fault is logged, and its cause is not sent."""
    field, headers = None, {}
    if isinstance(error, RecommenderError) and type(error) in STATUSES:
        status, detail, field = STATUSES[type(error)], str(error), error.field
    elif isinstance(error, HTTPException):
        status, detail, headers = error.code or 500, error.description or "", dict(error.get_headers())
        headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    elif isinstance(error, Unavailable):  # the cause names our hosts, so it goes to the log alone
        log.error("unavailable", exc_info=error)
        status, detail, headers = 503, UNAVAILABLE, {"Retry-After": "1"}
    else:
        log.error("unexpected error", exc_info=error)
        status, detail = 500, "an unexpected error, which is in the server's log"
    problem = Problem("about:blank", HTTPStatus(status).phrase, status, detail, field)
    return Response(msgspec.json.encode(problem), status, headers, content_type=MEDIA_TYPE)
