"""The OpenAPI document, made from the routes and the types that check their bodies."""

import inspect
import re
from importlib.metadata import version
from typing import Any

import msgspec

from recommender.web import examples
from recommender.web.api import ROUTES
from recommender.web.problems import MEDIA_TYPE, Problem
from recommender.web.routes import Redirect, Route

ERRORS = {
    400: "The input is malformed, impossible or past a limit",
    401: "The key or the reader token is missing, wrong, revoked or expired",
    403: "The key's role is too low, the browser's origin is not allowed, or a user id is not the token's",
    404: "There is no such article, impression, campaign or bid",
    409: "The request id was used with another body, there is another outcome already, or a daily budget has no room",
    410: "The impression is older than the attribution horizon",
    413: "The body is too large",
    429: "The reader has made too many calls; wait for `Retry-After` seconds",
    503: "The database is away or the server is overloaded; send the call again after `Retry-After` seconds",
}
CALLER_ERRORS = {"anyone": [], "serve": [401, 503], "admin": [401, 403, 503], "reader": [401, 403, 429, 503]}
INTRODUCTION = """\
This service learns which articles each reader is likeliest to click. A site needs three calls: `PUT /v1/articles` to
store its articles, `POST /v1/recommendations` to pick some for a reader, and `POST /v1/clicks` to report a click.

**To try a call,** press Authorize and paste a key. `recommender keys create --role admin` makes one, and the demo
prints its own. Then open the call and press Execute. Calls under `/v1/reader/` also need the setting `token_secret`.

**The examples are real calls,** but they leave your articles and rules alone. They use ids and a placement that begin
with `example`, and stories that are not published until 2099. The page at `/docs` creates those as they are needed, and
replaces `NEW_IMPRESSION`, `NEW_BID` and `NEW_TOKEN` with real values.
"""


def document() -> dict[str, Any]:
    """Describe every route, in OpenAPI 3.1."""
    kinds = [kind for route in ROUTES for kind in (route.body, route.answer) if kind and kind is not Redirect]
    types = list(dict.fromkeys([Problem, *kinds]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    for name, example in examples.BODIES.items():
        components[name]["examples"] = [example]

    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        summary, _, description = (inspect.getdoc(route.view) or "").partition("\n\n")
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.view.__name__,
            "tags": [route.view.__module__.rpartition(".")[2]],
            "summary": summary,
            "description": f"{description} Role: `{route.caller}`.".strip() if route.needs_key else description,
            "security": [{"key": []}] if route.needs_key else [],
            "parameters": _parameters(route),
            **_messages(route, schemas),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "recommender", "version": version("recommender"), "description": INTRODUCTION},
        "paths": paths,
        "components": {
            "schemas": _portable(components),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _parameters(route: Route) -> list[dict[str, Any]]:
    """Describe the arguments in a route's path, and the optional ones of its query."""
    text = {"type": "string", "minLength": 1}
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": text, **_example(examples.IN_PATHS.get(start))}
        for start, name in re.findall(r"([^{}]*){(\w+)}", route.path)
    ]
    fields = msgspec.json.schema(route.query)["$defs"][route.query.__name__]["properties"] if route.query else {}
    return in_path + [
        {"name": name, "in": "query", "schema": schema, **_example(examples.IN_QUERIES.get(name))}
        for name, schema in fields.items()
    ]


def _example(value: str | None) -> dict[str, str]:
    return {"example": value} if value else {}


def _portable(schema: Any) -> Any:
    """Drop each tuple's `"items": false`, which client generators reject. Its `maxItems` says the same."""
    if isinstance(schema, dict):
        return {key: _portable(value) for key, value in schema.items() if not (key == "items" and value is False)}
    return [_portable(one) for one in schema] if isinstance(schema, list) else schema


def _messages(route: Route, schemas: dict[type, Any]) -> dict[str, Any]:
    def content(kind: type) -> dict[str, Any]:
        media_type = {Problem: MEDIA_TYPE, str: "text/plain"}.get(kind, "application/json")
        return {"content": {media_type: {"schema": schemas[kind]}}}

    errors = {*route.errors, *CALLER_ERRORS[route.caller], *([400, 413] if route.body else [])}
    responses: dict[str, Any]
    if route.answer is Redirect:
        responses = {"302": {"description": "Done", "headers": {"Location": {"schema": {"type": "string"}}}}}
    elif route.answer:
        responses = {"200": {"description": "Done", **content(route.answer)}}
    else:
        responses = {"204": {"description": "Done"}}
    responses |= {str(status): {"description": ERRORS[status], **content(Problem)} for status in sorted(errors)}
    body = {"requestBody": {"required": route.needs_body, **content(route.body)}} if route.body else {}
    return {**body, "responses": responses}
