"""The Flask app: the route table, Personalizer's calls, the dashboard, the widget's script and the API's own docs."""

from functools import partial

import msgspec
from flask import Flask, Response, request, send_from_directory
from werkzeug.routing import PathConverter

from recommender.runtime.pending import Pending
from recommender.service import Recommender
from recommender.web import dashboard, metrics, openapi, personalizer, problems
from recommender.web.api import ROUTES
from recommender.web.reader_auth import ReaderAuth
from recommender.web.routes import Call, Route, bearer, read_body

SCRIPT_SECONDS = 3600
PREFLIGHT = {
    "access-control-allow-methods": "POST",
    "access-control-allow-headers": "Content-Type",
    "access-control-max-age": "7200",
}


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
    for route in ROUTES:
        rule, view = route.path.replace("{", "<text:").replace("}", ">"), partial(_view, route, service, readers)
        methods = [route.method, "OPTIONS"] if route.caller == "reader" else [route.method]
        app.add_url_rule(rule, route.view.__name__, view, methods=methods)
    app.add_url_rule("/widget.js", view_func=_widget)
    app.register_blueprint(personalizer.blueprint)
    app.register_blueprint(dashboard.blueprint)
    openapi.add_docs(app)
    app.register_error_handler(Exception, problems.as_problem)
    metrics.observe(app, service.settings.access_log)
    return app


def _view(route: Route, service: Recommender, readers: ReaderAuth, /, **arguments: str) -> Response:
    call = Call(service, readers, request.headers.get)
    try:
        route.admit(call, service.keys.role(bearer(call.header)) if route.needs_key else None)
        response = Response(headers=PREFLIGHT) if request.method == "OPTIONS" else _answer(route, call, arguments)
    except Exception as error:
        response = problems.as_problem(error)
    if route.caller == "reader":
        response.headers.update(readers.cors(call.header))
    return response


def _answer(route: Route, call: Call, arguments: dict[str, str]) -> Response:
    result = route.run(call, read_body(route.most_bytes) if route.body else b"", arguments)
    result = result.wait() if isinstance(result, Pending) else result
    if isinstance(result, Response):
        return result
    if route.answer:
        return Response(msgspec.json.encode(result), content_type="application/json")
    response = Response(status=204)
    del response.headers["Content-Type"]
    return response


def _widget() -> Response:
    response = send_from_directory("static", "widget.js", mimetype="text/javascript", max_age=SCRIPT_SECONDS)
    response.headers["Cross-Origin-Resource-Policy"] = "cross-origin"
    return response
