"""The page at `/docs`, on which Swagger UI shows the OpenAPI document and sends its examples."""

from importlib.resources import files

from flask import Blueprint, Response, current_app, request, send_from_directory

from recommender.web import examples, routes
from recommender.web.tokens import Tokens

blueprint = Blueprint("docs", __name__)

OWN_FILES = ("docs.html", "docs.css", "docs.js")


@blueprint.get("/docs")  # without a redirect, which a proxy would get wrong
@blueprint.get("/docs/")
@blueprint.get("/docs/<name>")
def file(name: str = "docs.html") -> Response:
    """Send the page, or one of the files that it loads."""
    return send_from_directory("static" if name in OWN_FILES else str(files("flask_swagger_ui") / "dist"), name)


@blueprint.post("/docs/token")
def token() -> dict[str, str]:
    """Sign a token for the examples' reader, as a site's backend would. It allows less than the caller's key."""
    service = current_app.extensions["recommender"]
    routes.authorise(service.keys.role(routes.bearer(request.headers.get)), "serve")
    secret = service.settings.token_secret
    return {"token": Tokens(secret and secret.get_secret_value()).sign(examples.READER, {})}
