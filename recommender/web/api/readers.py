"""What a reader's browser reaches without a key: the widget's script, its three calls, and links in e-mails."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

import structlog
from flask import Blueprint, Response, current_app, request, send_from_directory
from flask.blueprints import BlueprintSetupState
from werkzeug.urls import iri_to_uri

from recommender.errors import Conflict, Expired, NotFound, Unavailable
from recommender.records import Answer
from recommender.service import Recommender
from recommender.web.reader_auth import BODY_BYTES, ReaderActivations, ReaderAuth, ReaderClick, ReaderRequest
from recommender.web.routes import Redirect, endpoint

SCRIPT_SECONDS = 3600
REFUSALS = (401, 403, 429, 503)
PREFLIGHT = {
    "access-control-allow-methods": "POST",
    "access-control-allow-headers": "Content-Type",
    "access-control-max-age": "7200",
}

blueprint = Blueprint("readers", __name__)
calls = Blueprint("calls", __name__, url_prefix="/v1/reader")
blueprint.register_blueprint(calls)
log = structlog.get_logger()


@blueprint.record_once
def add_reader_auth(state: BlueprintSetupState) -> None:
    state.app.extensions["doorman"] = ReaderAuth(state.app.extensions["recommender"].settings)


def _reader_auth() -> ReaderAuth:
    return current_app.extensions["doorman"]


@calls.before_request
def check_origin() -> None:
    _reader_auth().check_origin(request.headers.get)


@calls.after_request
def add_cors(response: Response) -> Response:
    response.headers.update(_reader_auth().cors(request.headers.get))
    if request.method == "OPTIONS" and response.access_control_allow_origin:
        response.headers.update(PREFLIGHT)
    return response


@calls.post("/recommendations")
@endpoint(None, ReaderRequest, Answer, REFUSALS, BODY_BYTES)
def reader_recommend(service: Recommender, body: ReaderRequest) -> Answer:
    """Pick articles for the reader that a token names

    The token is a JWT that your backend signs with HS256 and the setting `token_secret`. Its claims are `sub`, the
    reader's id; `exp`, at most an hour ahead; and optionally `user`, `where` and `learn`, as in a request.
    The body's `where` is intersected with the token's.
    """
    return service.answer(_reader_auth().request(body), raw_metadata=True)


@calls.post("/clicks")
@endpoint(None, ReaderClick, None, [404, 409, 410, *REFUSALS], BODY_BYTES)
def reader_click(service: Recommender, body: ReaderClick) -> None:
    """Record a click by the reader that a token names

    The token may have expired, up to `attribution_days` ago.
    """
    service.click(body.impression_id, user_id=_reader_auth().user_id(body))


@calls.post("/activations")
@endpoint(None, ReaderActivations, None, [404, 410, *REFUSALS], BODY_BYTES)
def reader_activate(service: Recommender, body: ReaderActivations) -> None:
    """Make deferred impressions count, which the reader that a token names has seen

    The token may have expired, up to `attribution_days` ago.
    """
    service.activate(*body.impression_ids, user_id=_reader_auth().user_id(body))


@blueprint.get("/widget.js")
def script() -> Response:
    response = send_from_directory("static", "widget.js", mimetype="text/javascript", max_age=SCRIPT_SECONDS)
    response.headers["Cross-Origin-Resource-Policy"] = "cross-origin"
    return response


@blueprint.get("/v1/go/<text:impression_id>")
@endpoint(None, answer=Redirect, errors=[400, 404, 503])
def go(service: Recommender, impression_id: str) -> Response:
    """Record a click, and redirect to the article

    For links in e-mails. It leads only to the article's stored http or https URL. A HEAD, a prefetch, a click past
    the attribution horizon and one on an impression that has another outcome are redirected, and not counted.
    """
    location = _web_address(service.url_of(impression_id) or "")
    if request.method == "GET" and "prefetch" not in request.headers.get("Sec-Purpose", ""):
        try:
            service.click(impression_id)
        except (Expired, Conflict):
            pass
        except Unavailable as error:  # the reader came for the article, and will not send the call again
            log.error("click not recorded", exc_info=error)
    return Response(status=302, headers={"Location": location, "Cache-Control": "no-store"})


def _web_address(url: str) -> str:
    """In ASCII, as a header needs it."""
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and not re.search(r"[\x00-\x1f\x7f]", url):
            return iri_to_uri(url)
    raise NotFound("its article has no http or https URL", "impression_id")
