"""The Flask app: the route table, Personalizer's calls, the dashboard, the widget's script and the API's own docs."""

from collections.abc import Iterable
from functools import partial
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
from flask import Flask, Response, request, send_from_directory
from werkzeug.routing import PathConverter

from recommender.runtime.pending import Pending
from recommender.service import Recommender
from recommender.web import dashboard, docs_page, metrics, openapi, personalizer, problems
from recommender.web.api import ROUTES
from recommender.web.personalizer.protocol import canonical_path
from recommender.web.reader_auth import ReaderAuth
from recommender.web.routes import Call, Route, read_body

SCRIPT_SECONDS = 3600


class AnyText(PathConverter):
    """Matches any id in a path. Flask's `path` misses one that starts with a slash or holds a line break."""

    regex = "(?s:.+)"
    part_isolating = False


def create_app(service: Recommender, readers: ReaderAuth | None = None) -> Flask:
    """Build a WSGI application for a service. It shares `readers`, and so the rate limits, with a fast path."""
    app, readers = Flask(__name__, static_folder=None), readers or ReaderAuth(service.settings)
    app.url_map.merge_slashes = False  # an article id may be a URL
    app.url_map.converters["text"] = AnyText
    app.extensions["recommender"] = service
    for route in (*ROUTES, *personalizer.ROUTES):
        rule, view = route.path.replace("{", "<text:").replace("}", ">"), partial(_view, route, service, readers)
        methods = [route.method, "OPTIONS"] if route.preflight else [route.method]
        app.add_url_rule(rule, f"{route.method} {route.path}", view, methods=methods)
    app.add_url_rule("/widget.js", view_func=_widget)
    app.register_blueprint(dashboard.blueprint)
    app.add_url_rule("/openapi.json", view_func=_document)
    app.register_blueprint(docs_page.blueprint)
    app.register_error_handler(Exception, problems.as_problem)
    metrics.observe(app, service.settings.access_log)
    app.wsgi_app = partial(_with_canonical_path, app.wsgi_app)  # type: ignore[method-assign]
    return app


def _with_canonical_path(app: WSGIApplication, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    return app(environ | {"PATH_INFO": canonical_path(environ.get("PATH_INFO", ""))}, start)


def _view(route: Route, service: Recommender, readers: ReaderAuth, /, **arguments: str) -> Response:
    call, is_preflight = Call(service, readers, request.headers.get), request.method == "OPTIONS"
    try:
        if not (is_preflight and route.needs_key):  # a browser sends no key with it
            route.admit(call, service.keys.role(route.key(call.header)) if route.needs_key else None)
        response = Response(headers=route.preflight) if is_preflight else _answer(route, call, arguments)
    except Exception as error:
        response = route.refusal(error)
    response.headers.update(route.cors(call))
    return response


def _answer(route: Route, call: Call, arguments: dict[str, str]) -> Response:
    result = route.run(call, read_body(route.most_bytes) if route.body else b"", arguments)
    result = result.wait() if isinstance(result, Pending) else result
    if isinstance(result, Response):
        return result
    if route.answer:
        return Response(msgspec.json.encode(result), route.status, content_type="application/json")
    response = Response(status=204)
    del response.headers["Content-Type"]
    return response


def _document() -> Response:
    """Send the OpenAPI document in the order of the routes, where Flask would sort it."""
    return Response(msgspec.json.encode(openapi.document()), content_type="application/json")


def _widget() -> Response:
    response = send_from_directory("static", "widget.js", mimetype="text/javascript", max_age=SCRIPT_SECONDS)
    response.headers["Cross-Origin-Resource-Policy"] = "cross-origin"
    return response
