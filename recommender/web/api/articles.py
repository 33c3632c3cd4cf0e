"""The catalogue's routes."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from recommender import limits
from recommender.errors import InvalidInput
from recommender.records import Article, ArticleText, Embedding, Id, SentAttributes, Text, Time, Variant
from recommender.service.articles import MOST_LISTED, ArticlePage
from recommender.web.routes import Call, route


class Articles(Struct, forbid_unknown_fields=True):
    """These articles are added, or replace those with their ids."""

    articles: Annotated[list[Article], Meta(max_length=limits.ARTICLES_PER_CALL)]


class ArticleChange(Struct, forbid_unknown_fields=True):
    """These fields change, and the others stay. Null clears a field, or removes a key of `attributes` or `metadata`."""

    id: Annotated[Id, Meta(description="It is not needed. If it is given, it must be the path's.")] | UnsetType = UNSET
    title: Text | UnsetType | None = UNSET
    url: Text | UnsetType | None = UNSET
    attributes: SentAttributes | UnsetType | None = UNSET
    metadata: dict[str, Any] | UnsetType | None = UNSET
    value: Annotated[float, Meta(ge=0, le=limits.VALUE)] | UnsetType | None = UNSET
    published_at: Time | UnsetType | None = UNSET
    expires_at: Time | UnsetType | None = UNSET
    text: ArticleText | UnsetType | None = UNSET
    embedding: Embedding | UnsetType | None = UNSET
    variants: Annotated[list[Variant], Meta(max_length=limits.VARIANTS)] | UnsetType | None = UNSET


class Paging(Struct, forbid_unknown_fields=True):
    """These parameters choose a page of the catalogue."""

    after: Annotated[str, Meta(max_length=limits.ID_LENGTH, description="The `next` of the page before.")] = ""
    limit: Annotated[int, Meta(ge=1, le=MOST_LISTED)] = 100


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


@route("GET", "/v1/articles", "serve", errors=[400])
def list_articles(call: Call, query: Paging) -> ArticlePage:
    """List the articles that are not retired, in order of id

    Send each page's `next` as `after`, until it is null. A page of large articles holds fewer than `limit`.
    """
    return call.service.article_page(query.after, query.limit)


@route("GET", "/v1/articles/{id}", "serve", errors=[400, 404])
def get_article(call: Call, id: str) -> Article:
    """Read an article, as it was put"""
    return call.service.get_article(id)


@route("PATCH", "/v1/articles/{id}", "admin", errors=[404])
def update_article(call: Call, body: ArticleChange, id: str) -> Article:
    """Change some fields of an article

    `attributes` and `metadata` are changed key by key. The answer is the whole article.
    """
    fields = {name: value for name, value in structs.asdict(body).items() if value is not UNSET}
    if fields.pop("id", id) != id:
        raise InvalidInput("is not the id in the path, and cannot be changed", "id")
    return call.service.update_article(id, **fields)


@route("DELETE", "/v1/articles/{id}", "admin", errors=[400, 404])
def retire_article(call: Call, id: str) -> None:
    """Retire an article

    It is no longer shown. Its impressions stay in the log, and a PUT brings it back.
    """
    call.service.retire_articles([id])
