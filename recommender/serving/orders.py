"""Requests that have been checked, in the caller's own thread, before they join a commit."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from recommender import limits
from recommender.errors import InvalidInput, quoted
from recommender.features.attributes import Profile, attribute_name, canonical, check_text, fingerprint, values_of
from recommender.records import Article, Request, check_id, parse_article
from recommender.serving.stall import Listing
from recommender.store import catalogue

_CACHED_BYTES = 4096


class Offer(NamedTuple):
    """The articles that a request brought, in order of id."""

    listings: list[Listing]
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, articles: Sequence[Article], field: str) -> "Offer":
        listings: dict[str, Listing] = {}
        for index, article in enumerate(articles):
            try:
                if article.id in listings:
                    raise InvalidInput(f"{quoted(article.id)} is given twice", "id")
                listings[article.id] = _listing(article)
            except InvalidInput as error:
                raise error.within(f"{field}[{index}]") from None
        ordered = [listings[name] for name in sorted(listings)]
        return cls(ordered, tuple(one.number for one in ordered))


class Order(NamedTuple):
    request: Request
    profile: Profile
    candidates: list[str] | None  # sorted and distinct
    where: dict[str, list[str]]
    offer: Offer | None = None
    more: Sequence[object] = ()  # whatever else makes it another request

    @classmethod
    def of(cls, request: Request) -> "Order":
        """`request` has the right types already."""
        check_id(request.user_id, "user_id")
        if request.request_id is not None:
            check_id(request.request_id, "request_id")
        for field, ids in (("candidates", request.candidates), ("exclude", request.exclude)):
            if ids:
                check_text("".join(ids), limits.ID_LIST * limits.ID_LENGTH, field)
        candidates = None if request.candidates is None else sorted(set(request.candidates))
        offer = None if request.articles is None else Offer.of(request.articles, "articles")
        where = _filter(request.where) if request.where else {}
        return cls(request, profile_of(request.user), candidates, where, offer)

    @property
    def reply_key(self) -> str | None:
        return self.request.request_id and reply_key(self.request.user_id, self.request.request_id)

    @property
    def digest(self) -> int:
        """Equal for two requests that ask the same."""
        exclude = sorted(set(self.request.exclude or ()))
        asked: list[object] = [
            self.profile.id,
            self.request.count,
            self.candidates,
            exclude,
            self.where,
            self.request.learn,
        ]
        if self.request.defer or self.offer:
            asked += [self.request.defer, self.offer and self.offer.numbers, self.more]
        return fingerprint(asked)[0]


def reply_key(user_id: str, request_id: str) -> str:
    """Request ids are each reader's own."""
    return hashlib.blake2b(msgspec.json.encode((user_id, request_id)), digest_size=16).hexdigest()


def profile_of(user: Mapping[str, Any] | None) -> Profile:
    try:
        return Profile.of(user or {})
    except InvalidInput as error:
        raise error.within("user") from None


def _listing(article: Article) -> Listing:
    """Most callers bring the same articles again and again."""
    try:
        packed = msgspec.msgpack.encode(article)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return _checked(article)  # which names the fault
    return _remembered(packed) if len(packed) < _CACHED_BYTES else _checked(article)


@lru_cache(maxsize=4096)
def _remembered(packed: bytes) -> Listing:
    return _checked(msgspec.msgpack.decode(packed, type=Article))


def _checked(article: Article) -> Listing:
    for field in ("published_at", "expires_at"):
        if getattr(article, field):
            raise InvalidInput("has no meaning for an article that lives for one request", field)
    return Listing.of(*catalogue.offered(parse_article(article)), 0)


def _filter(where: Mapping[str, Any]) -> dict[str, list[str]]:
    try:
        wanted = canonical(where)
    except InvalidInput as error:
        raise error.within("where") from None
    # An empty list allows nothing; null puts no condition on the attribute.
    names = sorted({attribute_name(name) for name, value in where.items() if value is not None})
    return {name: sorted(map(str, values_of(wanted.get(name, [])))) for name in names}
