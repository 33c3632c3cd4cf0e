from typing import Annotated

from flask import Blueprint
from flask.blueprints import BlueprintSetupState
from msgspec import Meta, Struct
from werkzeug.routing import PathConverter

from recommender import limits
from recommender.records import Article
from recommender.service import Recommender
from recommender.web.routes import endpoint

blueprint = Blueprint("articles", __name__, url_prefix="/v1/articles")


class AnyText(PathConverter):
    """Flask's `path` does not match an id that starts with a slash or holds a line break."""

    regex = "(?s:.+)"
    part_isolating = False


@blueprint.record_once
def add_converter(state: BlueprintSetupState) -> None:
    state.app.url_map.converters["text"] = AnyText


class Articles(Struct, forbid_unknown_fields=True):
    articles: Annotated[list[Article], Meta(max_length=limits.ARTICLES_PER_CALL)]


class Stored(Struct):
    stored: int


@blueprint.put("")
@endpoint("admin", Articles, Stored)
def put_articles(service: Recommender, body: Articles) -> Stored:
    """Add or replace articles

    Each is replaced whole, and keeps what was learnt about it. If one is bad, none is stored.
    """
    service.put_articles(body.articles)
    return Stored(len({article.id for article in body.articles}))


@blueprint.get("/<text:id>")
@endpoint("serve", answer=Article, errors=[400, 404])
def get_article(service: Recommender, id: str) -> Article:
    """Read an article, as it was put"""
    return service.get_article(id)


@blueprint.delete("/<text:id>")
@endpoint("admin", errors=[400, 404])
def retire_article(service: Recommender, id: str) -> None:
    """Retire an article

    It is no longer shown. Its impressions stay in the log, and a PUT brings it back.
    """
    service.retire_articles([id])
