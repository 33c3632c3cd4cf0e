"""What callers send and receive, checked in the same way whether it came by HTTP, from Python or from a file."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from recommender import limits
from recommender.bandit.features.attributes import canonical, check_text
from recommender.errors import InvalidInput, quoted
from recommender.runtime.clock import HOUR
from recommender.runtime.validation import convert

Id = Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)]
Ids = Annotated[list[Id], Meta(max_length=limits.ID_LIST)]
Text = Annotated[str, Meta(max_length=limits.TEXT_LENGTH)]
Time = Annotated[datetime, Meta(tz=True)]
SentAttributes = Annotated[
    dict[str, Any],
    Meta(
        description="Each value is text, a number, a boolean, null or a flat list of those.",
        extra_json_schema={"maxProperties": limits.ATTRIBUTES},
    ),
]
ArticleText = Annotated[str, Meta(max_length=limits.ARTICLE_TEXT_LENGTH, description="A teaser or the whole body.")]
Embedding = Annotated[
    list[float],
    Meta(
        min_length=1,
        max_length=limits.EMBEDDING_LENGTH,
        description="Finite numbers, not all 0. All listed articles' embeddings have one length.",
    ),
]

Count = Annotated[int, Meta(ge=1, le=limits.COUNT)]
EditorsSlate = Annotated[
    list[Id],
    Meta(
        max_length=limits.COUNT,
        description="The site's own choice, in order. Only readers in an experiment's `editors` arm are served it.",
    ),
]
Hours = Annotated[float, Meta(gt=0, le=limits.HOURS)]

Reward = Annotated[float, Meta(ge=-1, le=1)]
OutcomeName = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=limits.OUTCOME_NAME_LENGTH,
        description="Letters, digits, underscores, dots and hyphens. It cannot be `click` or `objective`.",
    ),
]
OutcomeValue = Annotated[float, Meta(ge=0, le=limits.VALUE)]

EARLIEST, LATEST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_FLOAT32 = np.finfo(np.float32)  # the model works with these


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    """One headline of a story. Its `metadata`, such as a picture, is laid over the story's, key by key."""

    id: Id
    title: Text
    metadata: dict[str, Any] = {}


class Article(Struct, frozen=True, forbid_unknown_fields=True):
    """Something to recommend. `attributes` are features; `metadata` only comes back with each answer."""

    id: Id
    title: Text | None = None
    url: Text | None = None
    attributes: SentAttributes = {}
    metadata: dict[str, Any] = {}
    value: Annotated[float, Meta(ge=0, le=limits.VALUE)] = 1.0
    published_at: Time | None = None
    expires_at: Time | None = None
    text: ArticleText | None = None
    embedding: Embedding | None = None
    variants: Annotated[list[Variant], Meta(max_length=limits.VARIANTS)] | None = None


class Request(Struct, frozen=True, forbid_unknown_fields=True):
    """A reader asking for `count` articles: of the catalogue, or of the request's own `articles`."""

    user_id: Id
    user: SentAttributes | None = None
    count: Count = 1
    candidates: Ids | None = None
    exclude: Ids | None = None
    where: SentAttributes | None = None
    request_id: Id | None = None
    learn: bool = True
    defer: bool = False
    articles: Annotated[list[Article], Meta(max_length=limits.OFFERED)] | None = None
    related_to: Id | None = None
    where_not: SentAttributes | None = None
    max_age_hours: Hours | None = None
    editors_slate: EditorsSlate | None = None
    has_url: bool = False


class Module(Struct, frozen=True, forbid_unknown_fields=True):
    """One list of articles on a page. Its `user` attributes are laid over the page's, and its `placement` over both."""

    placement: Id | None = None
    count: Count = 1
    candidates: Ids | None = None
    exclude: Ids | None = None
    where: SentAttributes | None = None
    where_not: SentAttributes | None = None
    max_age_hours: Hours | None = None
    related_to: Id | None = None
    user: SentAttributes | None = None
    defer: bool | None = None  # by default, as the page
    editors_slate: EditorsSlate | None = None
    has_url: bool = False


class PageRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """A reader asking for several modules, which are filled in order with no story twice."""

    user_id: Id
    modules: Annotated[list[Module], Meta(min_length=1, max_length=limits.MODULES)]
    user: SentAttributes | None = None
    exclude: Ids | None = None  # from every module
    related_to: Id | None = None  # for each module that names none
    request_id: Id | None = None
    learn: bool = True
    defer: bool = False


class Read(Struct, frozen=True, forbid_unknown_fields=True):
    """A reader viewed an article's page, however they came to it. Without `read_at`, that was just now."""

    user_id: Id
    article_id: Id
    read_at: Time | None = None


class ReadsRecorded(Struct, frozen=True):
    """Counts the reads of one call. Those of an article that was never in the catalogue are left out."""

    recorded: int  # those that were known already included
    unknown: int
    unknown_articles: list[str]  # the first few of their ids


class Item(Struct, frozen=True):
    """One article of a slate. `propensity` is the probability that it was given this position."""

    article_id: str
    impression_id: str
    position: int
    propensity: float
    title: str | None
    url: str | None
    metadata: dict[str, Any]
    variant_id: str | None = None  # the variant whose title and metadata these are


class Answer(Struct, frozen=True):
    """A slate that is already in the log. `model_version` is 0 until a model has been fitted."""

    request_id: str
    model_version: int
    items: list[Item]


class Page(Struct, frozen=True):
    """A page that is already in the log, with an answer for each module in order."""

    request_id: str
    model_version: int
    modules: list[Answer]


class Pin(Struct, frozen=True, omit_defaults=True):
    """An article has this position in every slate that is so long, or in those of one placement, until a time.

    While no reader can get it, `not_served` says why: blocked, retired, expired or unpublished.
    """

    article_id: Id
    position: Count
    until: Time
    placement: str | None = None
    not_served: str | None = None


class CategoryCap(Struct, frozen=True, forbid_unknown_fields=True):
    """A category may take at most so many places of a slate."""

    slots: Annotated[int, Meta(ge=0, le=limits.COUNT)]


class FrequencyCap(Struct, frozen=True, forbid_unknown_fields=True):
    """An article that a reader has ignored so many `times` within `hours` is not shown to them."""

    times: Annotated[int, Meta(ge=1, le=1000)]
    hours: Annotated[float, Meta(gt=0, le=720)] = 24

    def since(self, now: float) -> float:
        """Return the time from which sightings count."""
        return now - HOUR * self.hours


class PlacementCaps(Struct, frozen=True):
    """In one placement, these caps replace the site's frequency cap and its caps on the same categories."""

    category_caps: dict[str, int] = {}
    frequency_cap: FrequencyCap | None = None


class Rules(Struct, frozen=True):
    """These are the editors' pins, blocks and caps."""

    pins: list[Pin] = []
    blocks: list[str] = []
    category_caps: dict[str, int] = {}
    frequency_cap: FrequencyCap | None = None
    placements: dict[str, PlacementCaps] = {}

    def at(self, now: float) -> "Rules":
        """Return the rules without the pins that have ended."""
        return msgspec.structs.replace(self, pins=[one for one in self.pins if now < one.until.timestamp()])

    def category_caps_in(self, placement: str) -> dict[str, int]:
        """Return the most places for each capped category in a placement."""
        return self.category_caps | self.placements.get(placement, PlacementCaps()).category_caps

    def category_caps_by_placement(self) -> dict[str | None, dict[str, int]]:
        """Return the category caps that each placement has of its own. The site's are under None."""
        return {None: self.category_caps} | {name: one.category_caps for name, one in self.placements.items()}

    def frequency_caps(self) -> dict[str | None, FrequencyCap]:
        """Return each frequency cap by its placement. The site's is under None."""
        caps = {None: self.frequency_cap} | {name: one.frequency_cap for name, one in self.placements.items()}
        return {placement: cap for placement, cap in caps.items() if cap}


def check_id(sent: object, field: str) -> str:
    """Return an id that is safe to store. Raise `InvalidInput` naming the field."""
    if not isinstance(sent, str) or not sent.strip():
        raise InvalidInput("must be text that is not blank", field)
    check_text(sent, limits.ID_LENGTH, field)
    return str(sent)


def parse_article(sent: Article | Mapping[str, Any]) -> Article:
    """Return an article that is safe to store. Raise `InvalidInput` naming the field."""
    article = convert(sent, Article)
    check_id(article.id, "id")
    for field in ("title", "url"):
        check_text(getattr(article, field) or "", limits.TEXT_LENGTH, field)
    for field in ("published_at", "expires_at"):
        if (moment := getattr(article, field)) and not EARLIEST <= moment <= LATEST:
            raise InvalidInput(f"must be in the years {EARLIEST.year} to {LATEST.year}", field)
    if article.published_at and article.expires_at and article.expires_at <= article.published_at:
        raise InvalidInput("must be later than published_at", "expires_at")
    try:
        canonical(article.attributes)
    except InvalidInput as error:
        raise error.within("attributes") from None
    _check_metadata(article.metadata, depth=1)
    if len(msgspec.json.encode(article.metadata)) > limits.METADATA_BYTES:
        raise InvalidInput(f"is larger than {limits.METADATA_BYTES:,} bytes", "metadata")
    if article.variants:
        _check_variants(article.variants)
    if article.text:
        check_text(article.text, limits.ARTICLE_TEXT_LENGTH, "text")
    if article.embedding:
        _check_embedding(article.embedding)
    return article


def _check_variants(variants: list[Variant]) -> None:
    for index, variant in enumerate(variants):
        try:
            if check_id(variant.id, "id") in (one.id for one in variants[:index]):
                raise InvalidInput(f"{quoted(variant.id)} is given twice", "id")
            if not variant.title.strip():
                raise InvalidInput("must be text that is not blank", "title")
            check_text(variant.title, limits.TEXT_LENGTH, "title")
            _check_metadata(variant.metadata, depth=1)
        except InvalidInput as error:
            raise error.within(f"variants[{index}]") from None
    if len(msgspec.json.encode([one.metadata for one in variants])) > limits.METADATA_BYTES:
        raise InvalidInput(f"have more than {limits.METADATA_BYTES:,} bytes of metadata in all", "variants")


def _check_embedding(embedding: list[float]) -> None:
    largest = np.abs(embedding).max()
    if not np.isfinite(largest):
        raise InvalidInput("holds NaN or an infinite number", "embedding")
    if largest > _FLOAT32.max:
        raise InvalidInput(f"holds a number that is too large for a 32-bit float: {largest:g}", "embedding")
    if largest < _FLOAT32.smallest_normal:
        raise InvalidInput("is all zeros as 32-bit floats; leave it out if the article has none", "embedding")


def _check_metadata(value: object, depth: int) -> None:
    if isinstance(value, dict | list | tuple):
        if depth > limits.METADATA_DEPTH:
            raise InvalidInput(f"is nested more than {limits.METADATA_DEPTH} levels deep", "metadata")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InvalidInput("has a key that is not text", "metadata")
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_metadata(part, depth + 1)
    elif type(value) is str:
        check_text(value, limits.METADATA_BYTES, "metadata")
    elif value is not None and not (type(value) in (bool, int, float) and abs(value) < 1e308):  # type: ignore[arg-type]
        raise InvalidInput("holds something that JSON cannot, such as NaN or an object", "metadata")
