"""The OpenAPI document, made from the routes and the types that check their bodies, and its page."""

import inspect
from importlib.metadata import version
from typing import Any

import msgspec
from flask import Blueprint, Flask, current_app
from flask_swagger_ui import get_swaggerui_blueprint

from recommender.web.problems import MEDIA_TYPE, Problem
from recommender.web.routes import Contract, Redirect, route_of

blueprint = Blueprint("openapi", __name__)

ERRORS = {
    400: "The input is malformed, impossible or past a limit",
    401: "The key or the reader token is missing, wrong, revoked or expired",
    403: "The key's role is too low, or the browser's origin is not allowed",
    404: "There is no such article, impression, campaign or bid",
    409: "The request id was used with another body, there is another outcome already, or a daily budget has no room",
    410: "The impression is older than the attribution horizon",
    413: "The body is too large",
    429: "The reader has made too many calls; wait for `Retry-After` seconds",
    503: "The database is away or the server is overloaded; send the call again after `Retry-After` seconds",
}
EXAMPLES = {
    "Request": {"user_id": "u1", "user": {"gender": "female", "age": 34}, "count": 3},
    "Requests": {"requests": [{"user_id": "u1", "user": {"placement": "newsletter"}, "count": 5}]},
    "Articles": {"articles": [{"id": "a1", "title": "Cup final", "attributes": {"category": "sports"}}]},
    "CampaignOptions": {"revenue": 2.5, "min_bid": 0.05, "max_bid": 2, "daily_budget": 500},
    "BidRequest": {"location": "leeds"},
    "Outcome": {"clicked": True, "revenue": 2.8},
}


@blueprint.get("/openapi.json")
def openapi() -> dict[str, Any]:
    return document(current_app)


def add_docs_page(app: Flask) -> None:
    # Left unset, the first would send the document's address to a public validator, and the second echo the Host.
    config = {"validatorUrl": None, "oauth2RedirectUrl": None, "app_name": "recommender", "layout": "BaseLayout"}
    app.register_blueprint(get_swaggerui_blueprint("/docs", "/openapi.json", config))
    app.add_url_rule("/docs", "swagger_ui.show")  # without a redirect, which a proxy would get wrong


def document(app: Flask) -> dict[str, Any]:
    """Describe every view that has a contract, in OpenAPI 3.1."""
    views = [(rule, app.view_functions[rule.endpoint]) for rule in app.url_map.iter_rules()]
    calls = [(rule, view, view.contract) for rule, view in views if hasattr(view, "contract")]
    kinds = [kind for *_, one in calls for kind in (one.body, one.answer) if kind not in (None, Redirect)]
    types = list(dict.fromkeys([Problem, *kinds]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    for name, example in EXAMPLES.items():
        components[name]["examples"] = [example]

    paths: dict[str, dict[str, Any]] = {}
    for rule, view, contract in calls:
        [method] = (rule.methods or set()) - {"HEAD", "OPTIONS"}
        summary, _, description = (inspect.getdoc(view) or "").partition("\n\n")
        paths.setdefault(route_of(rule.rule), {})[method.lower()] = {
            "operationId": view.__name__,
            "tags": [rule.endpoint.partition(".")[0]],
            "summary": summary,
            "description": f"{description} Role: `{contract.role}`.".strip() if contract.role else description,
            "security": [{"key": []}] if contract.role else [],
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
                for name in rule.arguments
            ],
            **_messages(contract, schemas),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "recommender", "version": version("recommender")},
        "paths": paths,
        "components": {
            "schemas": _portable(components),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _portable(schema: Any) -> Any:
    """Drop each tuple's `"items": false`, which client generators reject. Its `maxItems` says the same."""
    if isinstance(schema, dict):
        return {key: _portable(value) for key, value in schema.items() if not (key == "items" and value is False)}
    return [_portable(one) for one in schema] if isinstance(schema, list) else schema


def _messages(contract: Contract, schemas: dict[type, Any]) -> dict[str, Any]:
    def content(kind: type) -> dict[str, Any]:
        media_type = {Problem: MEDIA_TYPE, str: "text/plain"}.get(kind, "application/json")
        return {"content": {media_type: {"schema": schemas[kind]}}}

    errors = {*contract.errors, *([400, 413] if contract.body else []), *([401, 503] if contract.role else [])}
    errors |= {403} if contract.role == "admin" else set()
    responses: dict[str, Any]
    if contract.answer is Redirect:
        responses = {"302": {"description": "Done", "headers": {"Location": {"schema": {"type": "string"}}}}}
    elif contract.answer:
        responses = {"200": {"description": "Done", **content(contract.answer)}}
    else:
        responses = {"204": {"description": "Done"}}
    responses |= {str(status): {"description": ERRORS[status], **content(Problem)} for status in sorted(errors)}
    required = contract.body and any(field.required for field in msgspec.structs.fields(contract.body))
    body = {"requestBody": {"required": required, **content(contract.body)}} if contract.body else {}
    return {**body, "responses": responses}
