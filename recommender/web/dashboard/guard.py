"""Sign people in and out, and give every page its checks and headers.

One cookie holds a random token: before signing in one that the server has never stored, and after it a new one. Each
form carries a digest of that token, which another site can neither read nor work out.
"""

import hmac
import secrets
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from flask import Blueprint, current_app, g, make_response, redirect, render_template, request, url_for
from werkzeug import Response
from werkzeug.exceptions import Forbidden, LengthRequired, NotFound, RequestEntityTooLarge

from recommender.errors import InvalidInput
from recommender.service import Recommender
from recommender.web.problems import Problem, as_problem

COOKIE = "recommender_sign_in"
FORM_BYTES = 64 * 2**10
PAGES = {
    "overview": "Overview",
    "winners": "Winners",
    "headlines": "Headlines",
    "why": "Why",
    "rules": "Rules",
    "experiments": "Experiments",
    "bidding": "Bidding",
    "health": "Health",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none';"
        " frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_OPEN = ("dashboard.sign_in", "dashboard.sign_out")


def add_to(blueprint: Blueprint) -> None:
    """Register the checks, the error page, and the routes for signing in and out."""
    blueprint.before_request(_admit)
    blueprint.after_request(_protect)
    blueprint.context_processor(_context)
    blueprint.register_error_handler(Exception, _error_page)
    blueprint.add_url_rule("/dashboard/sign-in", view_func=sign_in, methods=["GET", "POST"])
    blueprint.add_url_rule("/dashboard/sign-out", view_func=sign_out, methods=["POST"])
    for path in ("/dashboard", "/dashboard/"):
        blueprint.add_url_rule(path, view_func=home)
    blueprint.add_url_rule("/dashboard/<page>", view_func=missing)


def service() -> Recommender:
    """Return the service of the app that is handling this request."""
    return current_app.extensions["recommender"]


def go_to(page: str, **arguments: Any) -> Response:
    """Redirect to a page of the dashboard."""
    return redirect(url_for(f"dashboard.{page}", **arguments), HTTPStatus.SEE_OTHER)


def problem(error: Exception) -> Problem:
    """Return the status and the words that the API would give for an error."""
    return msgspec.json.decode(as_problem(error).get_data(), type=Problem)


def sign_in() -> Response:
    """Show the sign-in form, or exchange the admin key that it sent for a cookie."""
    if g.key and (request.method != "POST" or _is_repeated()):
        return _onward()
    if request.method != "POST":
        return _sign_in_page()
    try:
        token = service().sign_ins.start(_sent_key())
    except InvalidInput as error:
        return _sign_in_page(f"That key {error.reason}.", HTTPStatus.FORBIDDEN)
    if g.key:
        service().sign_ins.end(g.token)
    return _with_cookie(_onward(), token)


def sign_out() -> Response:
    """End the sign-in, and replace its cookie."""
    if _is_repeated():
        return go_to("sign_in")
    service().sign_ins.end(g.token)
    return _with_cookie(go_to("sign_in"), secrets.token_urlsafe(32))


def home() -> Response:
    """Redirect to the overview."""
    return go_to("overview")


def missing(page: str) -> Response:
    """Answer an unknown page with the dashboard's own 404."""
    raise NotFound("there is no such page")


def _sent_key() -> str:
    return request.form.get("key", "").strip()


def _is_repeated() -> bool:
    """Return whether this is a sign-in or a sign-out that has nothing left to do, as after a double click.

    The first click has replaced the cookie, so the form's digest is out of date. It needs none, as it changes nothing.
    """
    if request.endpoint == "dashboard.sign_out":
        return not g.key
    return request.endpoint == "dashboard.sign_in" and bool(g.key) and service().keys.find(_sent_key()) == g.key


def _asked_page() -> str | None:
    """Return the name and the query of the page that this request is for, such as `winners?days=30`."""
    page = request.path.removeprefix("/dashboard/").partition("/")[0] or "overview"
    asked = _with_query(page, request.query_string.decode(errors="replace"))
    return asked if page in PAGES and asked != "overview" else None


def _onward() -> Response:
    """Redirect to the page that `next` names. Only a page's name and a query are taken, so it leads nowhere else."""
    page, _, query = request.args.get("next", "").partition("?")
    if page not in PAGES:
        return go_to("overview")
    return redirect(_with_query(url_for(f"dashboard.{page}"), query), HTTPStatus.SEE_OTHER)


def _with_query(path: str, query: str) -> str:
    encoded = urlencode(parse_qsl(query, keep_blank_values=True))
    return f"{path}?{encoded}" if encoded else path


def _sign_in_page(error: str | None = None, status: int = HTTPStatus.OK) -> Response:
    known, g.token = g.token, g.token or secrets.token_urlsafe(32)
    response = make_response(render_template("sign_in.html", error=error), status)
    return response if known else _with_cookie(response, g.token)


def _with_cookie(response: Response, token: str) -> Response:
    response.set_cookie(COOKIE, token, secure=_https(), httponly=True, samesite="Lax")
    return response


def _https() -> bool:
    """Return whether the browser uses HTTPS. A false claim only makes the cookie stricter, so any proxy is believed."""
    told = (request.headers.get(name, "").lower() for name in ("X-Forwarded-Proto", "Origin"))
    return request.is_secure or any(one.startswith("https") for one in told)


def _admit() -> Response | None:
    """Send anyone who is not signed in to the sign-in page, and check any form that is posted."""
    g.token, g.key = request.cookies.get(COOKIE, ""), None
    if request.endpoint == "dashboard.static":
        return None
    if g.token:
        g.key = service().sign_ins.find(g.token)
    if not g.key and request.endpoint not in _OPEN:
        return go_to("sign_in", next=_asked_page())
    if request.method == "POST":
        _check_form()
    return None


def _check_form() -> None:
    """Refuse a form that is too large, or that did not come from one of our pages."""
    if "Transfer-Encoding" in request.headers:  # Flask's own limit would cut such a body short, and carry on
        raise LengthRequired("a form must be sent with its length")
    if (request.content_length or 0) > FORM_BYTES:
        raise RequestEntityTooLarge(f"the form is larger than {FORM_BYTES // 2**10} KiB")
    # A neighbouring host or port can plant a cookie whose digest it knows, but the browser tells where a form was.
    ours = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    current = g.token and hmac.compare_digest(request.form.get("csrf", "").encode(), _csrf().encode())
    if not (ours and (current or _is_repeated())):
        raise Forbidden("the form is out of date, came from another site, or cookies are off; reload it and try again")


def _csrf() -> str:
    return hmac.new(g.token.encode(), b"csrf", "sha256").hexdigest()


def _context() -> dict[str, Any]:
    origin = f"{'https' if _https() else 'http'}://{request.host}"
    return {"csrf": _csrf(), "pages": PAGES, "origin": origin, "now": service().overview.now()}


def _protect(response: Response) -> Response:
    response.headers.update(HEADERS)
    if request.endpoint != "dashboard.static":
        response.headers["Cache-Control"] = "no-store"
    return response


def _error_page(error: Exception) -> tuple[str, int]:
    found = problem(error)
    return render_template("error.html", problem=found), found.status
