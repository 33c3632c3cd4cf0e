"""What a reader's browser reaches without a key: the widget's calls, and links in e-mails."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

import structlog
from flask import Response, request
from werkzeug.urls import iri_to_uri

from recommender.errors import Conflict, Expired, NotFound, Unavailable
from recommender.files.feeds.links import with_campaign
from recommender.records import Answer, Page, ReadsRecorded
from recommender.runtime.pending import Pending
from recommender.web.reader_auth import ReaderActivations, ReaderClick, ReaderPage, ReaderReads, ReaderRequest
from recommender.web.routes import Call, Redirect, route

log = structlog.get_logger()


@route("POST", "/v1/reader/recommendations", "reader")
def reader_recommend(call: Call, body: ReaderRequest) -> Pending[Answer]:
    """Pick articles for the reader that a token names

    The token is a JWT that your backend signs with HS256 and the setting `token_secret`. Its claims are `sub`, the
    reader's id; `exp`, at most an hour ahead; and optionally `user`, `where`, `where_not`, `max_age_hours` and
    `learn`, as in a request. The body's filters can only narrow the token's.
    """
    return call.service.prepare_answer(call.readers.request(body), raw_metadata=True)


@route("POST", "/v1/reader/pages", "reader")
def reader_page(call: Call, body: ReaderPage) -> Pending[Page]:
    """Fill several modules of a page for the reader that a token names

    A module may have a token of its own, for the same reader, whose attributes and filters then apply to it.
    """
    return call.service.prepare_page(call.readers.page(body), raw_metadata=True)


@route("POST", "/v1/reader/clicks", "reader", errors=[404, 409, 410])
def reader_click(call: Call, body: ReaderClick) -> Pending[None]:
    """Record a click by the reader that a token names

    The token may have expired, up to `attribution_days` ago.
    """
    return call.service.prepare_click(body.impression_id, call.readers.user_id(body))


@route("POST", "/v1/reader/activations", "reader", errors=[404, 410])
def reader_activate(call: Call, body: ReaderActivations) -> Pending[None]:
    """Make deferred impressions count, which the reader that a token names has seen

    The token may have expired, up to `attribution_days` ago.
    """
    return call.service.prepare_activation(body.impression_ids, call.readers.user_id(body))


@route("POST", "/v1/reader/reads", "reader")
def reader_read(call: Call, body: ReaderReads) -> Pending[ReadsRecorded]:
    """Record that the reader whom a token names is viewing these articles

    The token may have expired, up to `attribution_days` ago. If its `learn` is false, nothing is recorded.
    """
    return call.service.prepare_reads(call.readers.reads(body))


@route("GET", "/v1/go/{impression_id}", "anyone", errors=[400, 404, 503], answer=Redirect)
def go(call: Call, impression_id: str) -> Response:
    """Record a click, and redirect to the article

    For links in e-mails. It leads only to the article's stored http or https URL, and passes on campaign parameters
    such as `utm_source`. A HEAD, a prefetch, a click past the attribution horizon and one on an impression that has
    another outcome are redirected, and not counted.
    """
    location = with_campaign(_web_address(call.service.url_of(impression_id) or ""), request.args)
    if request.method == "GET" and "prefetch" not in request.headers.get("Sec-Purpose", ""):
        try:
            call.service.click(impression_id)
        except (Expired, Conflict):
            pass
        except Unavailable as error:  # the reader came for the article, and will not send the call again
            log.error("click not recorded", exc_info=error)
    return Response(status=302, headers={"Location": location, "Cache-Control": "no-store"})


def _web_address(url: str) -> str:
    """Return an http or https URL in ASCII, as a header needs it. Raise `NotFound` for anything else."""
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and not re.search(r"[\x00-\x1f\x7f]", url):
            return iri_to_uri(url)
    raise NotFound("its article has no http or https URL", "impression_id")
