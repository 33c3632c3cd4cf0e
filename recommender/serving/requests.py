"""Checks requests in the caller's own thread, before they join a commit."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from recommender import limits
from recommender.bandit.features.attributes import Profile, check_text, fingerprint
from recommender.bandit.features.filters import canonical_filter
from recommender.errors import InvalidInput, quoted
from recommender.records import Article, Request, check_id, parse_article
from recommender.serving.selector import LiveArticle
from recommender.serving.slots import Slot
from recommender.store import catalogue

_CACHED_BYTES = 4096


class InlineArticles(NamedTuple):
    """Holds the articles that a request sent with it, in order of id."""

    articles: list[LiveArticle]
    numbers: tuple[int, ...]
    size: int  # about how many bytes they take in the log

    @classmethod
    def of(cls, articles: Sequence[Article], field: str) -> "InlineArticles":
        """Check a request's inline articles. An error names the article within `field`."""
        values = sum(
            len(one) if type(one) is list else 1 for article in articles for one in article.attributes.values()
        )
        if values > limits.INLINE_VALUES:
            raise InvalidInput(f"have more than {limits.INLINE_VALUES:,} attribute values in all", field)
        by_id: dict[str, LiveArticle] = {}
        for index, article in enumerate(articles):
            try:
                if article.id in by_id:
                    raise InvalidInput(f"{quoted(article.id)} is given twice", "id")
                by_id[article.id] = _article(article)
            except InvalidInput as error:
                raise error.within(f"{field}[{index}]") from None
        ordered = [by_id[name] for name in sorted(by_id)]
        size = sum(one.version.answer_size + len(one.version.attributes) for one in ordered)
        if size > limits.BODY_BYTES:
            raise InvalidInput(f"are larger than {limits.BODY_BYTES // 2**20} MiB in all", field)
        return cls(ordered, tuple(one.number for one in ordered), size)


class CheckedRequest(NamedTuple):
    """Holds a reader, and the slots to fill for them in order. No article fills two."""

    user_id: str
    request_id: str | None
    slots: Sequence[Slot]
    inline: InlineArticles | None
    learn: bool
    defer: bool
    reply_key: str | None = None  # under which its answer is kept for a retry
    digest: int = 0  # equal for two requests that ask the same
    with_chances: bool = False  # also tell each article's chance of filling the one slot
    related_to: str | None = None  # the article of the catalogue that the reader is looking at

    @classmethod
    def of(cls, request: Request) -> "CheckedRequest":
        """Check a request for one slate. It has the right types already."""
        check_id(request.user_id, "user_id")
        for field, ids in (("candidates", request.candidates), ("exclude", request.exclude)):
            if ids:
                check_text("".join(ids), limits.ID_LIST * limits.ID_LENGTH, field)
        candidates = None if request.candidates is None else sorted(set(request.candidates))
        inline = None if request.articles is None else InlineArticles.of(request.articles, "articles")
        where = canonical_filter(request.where) if request.where else {}
        exclude, related_to = request.exclude or (), request.related_to and check_id(request.related_to, "related_to")
        if inline and related_to:  # Inline articles have no signals, so it can only be left out.
            exclude, related_to = [*exclude, related_to], None
        slot = Slot(profile_of(request.user), request.count, candidates, where, exclude)
        checked = cls(request.user_id, None, [slot], inline, request.learn, request.defer, related_to=related_to)
        return checked if request.request_id is None else checked.repeatable(request.request_id)

    def repeatable(self, request_id: str) -> "CheckedRequest":
        """Return the request with an id, under which a retry gets the first answer again."""
        first, named = self.slots[0], [slot for slot in self.slots if slot.name is not None]
        exclude = [] if named else sorted(set(first.exclude))
        asked: list[object] = [first.profile.id, first.length, first.candidates, exclude, first.where, self.learn]
        if self.defer or self.inline:  # digests are stored, so what goes into one must not change
            slots = [(slot.name, slot.profile.id, sorted(slot.exclude)) for slot in named]
            asked += [self.defer, self.inline and self.inline.numbers, slots]
        if self.related_to:
            asked.append(self.related_to)
        key = reply_key(self.user_id, check_id(request_id, "request_id"))
        return self._replace(request_id=request_id, reply_key=key, digest=fingerprint(asked)[0])


def reply_key(user_id: str, request_id: str) -> str:
    """Return the key under which a request's answer is kept. Request ids are each reader's own."""
    return hashlib.blake2b(msgspec.json.encode((user_id, request_id)), digest_size=16).hexdigest()


def profile_of(user: Mapping[str, Any] | None) -> Profile:
    """Return the canonical profile of a request's `user` attributes."""
    try:
        return Profile.of(user or {})
    except InvalidInput as error:
        raise error.within("user") from None


def _article(article: Article) -> LiveArticle:
    """Check an inline article through a cache, since most callers send the same ones again and again."""
    try:
        packed = msgspec.msgpack.encode(article)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return _checked(article)  # which names the fault
    return _remembered(packed) if len(packed) < _CACHED_BYTES else _checked(article)


@lru_cache(maxsize=4096)
def _remembered(packed: bytes) -> LiveArticle:
    return _checked(msgspec.msgpack.decode(packed, type=Article))


def _checked(article: Article) -> LiveArticle:
    for field in ("published_at", "expires_at", "text", "embedding", "variants"):
        if getattr(article, field) is not None:
            raise InvalidInput("has no meaning for an article that lives for one request", field)
    return LiveArticle.of(*catalogue.offered(parse_article(article)), 0)
