"""The catalogue's routes."""

from typing import Annotated

from msgspec import Meta, Struct

from recommender import limits
from recommender.records import Article
from recommender.web.routes import Call, route


class Articles(Struct, forbid_unknown_fields=True):
    """These articles are added, or replace those with their ids."""

    articles: Annotated[list[Article], Meta(max_length=limits.ARTICLES_PER_CALL)]


class Stored(Struct):
    """So many distinct articles were stored."""

    stored: int


@route("PUT", "/v1/articles", "admin")
def put_articles(call: Call, body: Articles) -> Stored:
    """Add or replace articles

    Each is replaced whole, and keeps what was learnt about it. If one is bad, none is stored.
    """
    call.service.put_articles(body.articles)
    return Stored(len({article.id for article in body.articles}))


@route("GET", "/v1/articles/{id}", "serve", errors=[400, 404])
def get_article(call: Call, id: str) -> Article:
    """Read an article, as it was put"""
    return call.service.get_article(id)


@route("DELETE", "/v1/articles/{id}", "admin", errors=[400, 404])
def retire_article(call: Call, id: str) -> None:
    """Retire an article

    It is no longer shown. Its impressions stay in the log, and a PUT brings it back.
    """
    call.service.retire_articles([id])
