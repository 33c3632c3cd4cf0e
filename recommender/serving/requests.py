"""Checks requests in the caller's own thread, before they join a commit."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec

from recommender import limits
from recommender.bandit.features.attributes import Profile, check_text, fingerprint, refuse_vectors
from recommender.bandit.features.filters import canonical_filter, canonical_refusal
from recommender.errors import InvalidInput, quoted
from recommender.records import Article, Module, PageRequest, Request, check_id, parse_article
from recommender.serving.selector import LiveArticle
from recommender.serving.slots import Filters, Slot
from recommender.store import catalogue

_CACHED_ARTICLES, _CACHED_BYTES = 4096, 4096

T = TypeVar("T")
CheckedArticle = tuple[LiveArticle, int, int]  # with how many attribute values it was sent with, and its size in bytes


class InlineArticles(NamedTuple):
    """Holds the articles that a request sent with it, in order of id."""

    articles: list[LiveArticle]
    numbers: tuple[int, ...]
    size: int  # about how many bytes they take in the log

    @classmethod
    def of(cls, sent: Sequence[T], check: Callable[[T], CheckedArticle], field: str) -> "InlineArticles":
        """Check a request's inline articles. An error names the article within `field`."""
        by_id, values, size = dict[str, LiveArticle](), 0, 0
        for index, one in enumerate(sent):
            try:
                article, own_values, own_size = check(one)
                if (name := article.version.article_id) in by_id:
                    raise InvalidInput(f"{quoted(name)} is given twice", "id")
            except InvalidInput as error:
                raise error.within(f"{field}[{index}]") from None
            by_id[name], values, size = article, values + own_values, size + own_size
            if values > limits.INLINE_VALUES:
                raise InvalidInput(f"have more than {limits.INLINE_VALUES:,} attribute values in all", field)
        if size > limits.BODY_BYTES:
            raise InvalidInput(f"are larger than {limits.BODY_BYTES // 2**20} MiB in all", field)
        ordered = [by_id[name] for name in sorted(by_id)]
        return cls(ordered, tuple([one.number for one in ordered]), size)


class CheckedRequest(NamedTuple):
    """Holds a reader, and the slots to fill for them in order. No article fills two."""

    user_id: str
    request_id: str | None
    slots: Sequence[Slot]
    inline: InlineArticles | None
    learn: bool
    reply_key: str | None = None  # under which its answer is kept for a retry
    digest: int = 0  # equal for two requests that ask the same
    with_chances: bool = False  # also tell each article's chance of filling the one slot

    @classmethod
    def of(cls, request: Request) -> "CheckedRequest":
        """Check a request for one slate. It has the right types already."""
        check_id(request.user_id, "user_id")
        inline = None if request.articles is None else InlineArticles.of(request.articles, _check_sent, "articles")
        slot = _slot(request, profile_of(request.user), request.defer)
        if inline and slot.filters.max_age_hours:
            raise InvalidInput("has no meaning for inline articles, which have no age", "max_age_hours")
        if inline and slot.related_to:  # Inline articles have no signals, so it can only be left out.
            slot = slot._replace(exclude=[*slot.exclude, slot.related_to], related_to=None)
        checked = cls(request.user_id, None, [slot], inline, request.learn)
        return checked if request.request_id is None else checked.repeatable(request.request_id)

    @classmethod
    def of_page(cls, page: PageRequest) -> "CheckedRequest":
        """Check a request for a page, whose slots are named by their modules' indexes."""
        check_id(page.user_id, "user_id")
        _check_size(page)
        shared, slots = profile_of(page.user), []
        related_to, exclude = _checked_related_to(page), _checked_ids(page.exclude, "exclude") or []
        for index, module in enumerate(page.modules):
            try:
                defer = page.defer if module.defer is None else module.defer
                slots.append(_slot(module, _module_profile(shared, module), defer, str(index)))
            except InvalidInput as error:
                raise error.within(f"modules[{index}]") from None
        on_screen = {one for one in (related_to, *(slot.related_to for slot in slots)) if one}
        slots = [
            slot._replace(exclude=[*slot.exclude, *exclude, *on_screen], related_to=slot.related_to or related_to)
            for slot in slots
        ]
        checked = cls(page.user_id, None, slots, None, page.learn)
        return checked if page.request_id is None else checked.repeatable(page.request_id)

    def repeatable(self, request_id: str) -> "CheckedRequest":
        """Return the request with an id, under which a retry gets the first answer again."""
        key = reply_key(self.user_id, check_id(request_id, "request_id"))
        return self._replace(request_id=request_id, reply_key=key, digest=fingerprint(self._asked())[0])

    def _asked(self) -> list[object]:
        """List what a retry must repeat. Digests are stored, so what goes into one must not change."""
        first, named = self.slots[0], [slot for slot in self.slots if slot.name is not None]
        candidates, where, where_not, max_age_hours, has_url = first.filters
        exclude = [] if named else sorted(set(first.exclude))
        asked: list[object] = [first.profile.id, first.length, candidates, exclude, where, self.learn]
        if first.defer or self.inline:
            slots = [(slot.name, slot.profile.id, sorted(slot.exclude)) for slot in named]
            asked += [first.defer, self.inline and self.inline.numbers, slots]
        if first.related_to:
            asked.append(first.related_to)
        if where_not or max_age_hours:
            asked += [where_not, max_age_hours]
        if has_url:
            asked.append("has_url")
        if not self.inline:
            asked += [
                (one.profile.id, one.length, one.filters, sorted(set(one.exclude)), one.defer, one.related_to)
                for one in named
            ]
        is_event = self.inline and named  # Personalizer's baselines are in no digest.
        if not is_event and any(slot.editors_slate for slot in self.slots):
            asked.append({"editors_slates": [slot.editors_slate for slot in self.slots]})
        return asked


def reply_key(user_id: str, request_id: str) -> str:
    """Return the key under which a request's answer is kept. Request ids are each reader's own."""
    return hashlib.blake2b(msgspec.json.encode((user_id, request_id)), digest_size=16).hexdigest()


def profile_of(user: Mapping[str, Any] | None) -> Profile:
    """Return the canonical profile of a request's `user` attributes."""
    try:
        return Profile.of(user or {})
    except InvalidInput as error:
        raise error.within("user") from None


def _slot(asked: Request | Module, profile: Profile, defer: bool, name: str | None = None) -> Slot:
    candidates = _checked_ids(asked.candidates, "candidates")
    filters = Filters(
        None if candidates is None else sorted(set(candidates)),
        canonical_filter(asked.where) if asked.where else {},
        canonical_refusal(asked.where_not) if asked.where_not else {},
        asked.max_age_hours,
        asked.has_url,
    )
    exclude = _checked_ids(asked.exclude, "exclude") or ()
    own = [*dict.fromkeys(ids)] if (ids := _checked_ids(asked.editors_slate, "editors_slate")) else ()
    return Slot(profile, asked.count, filters, exclude, name, own, defer, _checked_related_to(asked))


def _module_profile(shared: Profile, module: Module) -> Profile:
    own = profile_of(module.user).attributes if module.user else {}
    placement = {} if module.placement is None else {"placement": check_id(module.placement, "placement")}
    return profile_of(shared.attributes | own | placement) if own or placement else shared


def _check_size(page: PageRequest) -> None:
    """Refuse a page that asks for more than one request may."""
    if sum(one.count for one in page.modules) > limits.COUNT:
        raise InvalidInput(f"ask for more than {limits.COUNT} articles in all", "modules")
    lists = [ids for one in page.modules for ids in (one.candidates, one.exclude, page.exclude) if ids]
    if sum(map(len, lists)) > 2 * limits.ID_LIST:
        raise InvalidInput(f"have more than {2 * limits.ID_LIST:,} ids in candidates and exclude in all", "modules")


def _checked_ids(ids: list[str] | None, field: str) -> list[str] | None:
    if ids:
        check_text("".join(ids), limits.ID_LIST * limits.ID_LENGTH, field)
    return ids


def _checked_related_to(asked: Request | Module | PageRequest) -> str | None:
    return asked.related_to and check_id(asked.related_to, "related_to")


def check_article(article: Article) -> CheckedArticle:
    """Check an inline article."""
    for field in ("published_at", "expires_at", "text", "embedding", "variants"):
        if getattr(article, field) is not None:
            raise InvalidInput("has no meaning for an article that lives for one request", field)
    live = LiveArticle.of(*catalogue.offered(parse_article(article)), 0)
    values = sum(len(one) if type(one) is list else 1 for one in article.attributes.values())
    return live, values, live.version.answer_size + len(live.version.attributes)


def remembering(check: Callable[[T], CheckedArticle], kind: type[T]) -> Callable[[T], CheckedArticle]:
    """Return a check that goes through a cache, since most callers send the same articles again and again."""
    encode, decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(kind).decode
    remembered = lru_cache(_CACHED_ARTICLES)(lambda packed: check(decode(packed)))

    def cached(sent: T) -> CheckedArticle:
        try:
            packed = encode(sent)
        except (TypeError, ValueError, OverflowError, RecursionError):
            return check(sent)  # which names the fault
        return remembered(packed) if len(packed) < _CACHED_BYTES else check(sent)

    return cached


def _without_vectors(article: Article) -> CheckedArticle:
    checked = check_article(article)
    refuse_vectors(article.attributes)
    return checked


_check_sent = remembering(_without_vectors, Article)
