"""What a reader's browser may ask, and the checks of its origin, its token and its rate."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from werkzeug.exceptions import Forbidden

from recommender.bandit.features.filters import canonical_filter, canonical_refusal, intersection, union
from recommender.errors import InvalidInput, quoted
from recommender.records import EditorsSlate, Hours, Id, Ids, Module, PageRequest, Read, Request, SentAttributes
from recommender.runtime.clock import DAY
from recommender.serving.requests import profile_of
from recommender.settings import Settings
from recommender.web.anonymous_rates import ReaderLimit
from recommender.web.tokens import Reader, Tokens

BODY_BYTES = 16 * 2**10
COUNT = 50
MODULES = 20
PLACEMENT_LENGTH = 64
READS = 20
FILTER_BYTES = 2**10  # of `where`, `where_not`, `exclude` and `editors_slate`, which count as one call

Header = Callable[[str], str | None]  # of a name in lower case
OwnId = Annotated[Id | None, Meta(description="It is not needed. If it is given, it must be the token's `sub`.")]
Token = Annotated[str, Meta(description="A reader token. It is in the body so that a browser needs no preflight.")]


class Signed(Struct, forbid_unknown_fields=True):
    """A browser's call carries its reader's token. Each kind of call has a rate limit of its own."""

    token: Token


class ReaderModule(Struct, forbid_unknown_fields=True, kw_only=True):
    """A browser asks for one list of articles. A `placement` in the token's `user` overrides the one here."""

    token: Token | None = None
    count: Annotated[int, Meta(ge=1, le=COUNT)] = 1
    exclude: Ids | None = None
    where: SentAttributes | None = None
    where_not: SentAttributes | None = None
    max_age_hours: Hours | None = None
    placement: Annotated[str, Meta(min_length=1, max_length=PLACEMENT_LENGTH)] | None = None
    defer: bool = False
    related_to: Id | None = None
    editors_slate: EditorsSlate | None = None
    has_url: bool = False


class ReaderRequest(ReaderModule):
    """A browser asks for articles for the reader that its token names."""

    token: Token


class ReaderPage(Signed):
    """A browser asks for several modules for the reader that its token names."""

    modules: Annotated[list[ReaderModule], Meta(min_length=1, max_length=MODULES)]


class ReaderClick(Signed):
    """A browser reports its reader's click."""

    impression_id: Id


class ReaderActivations(Signed):
    """A browser reports that its reader has seen deferred impressions."""

    impression_ids: Annotated[list[Id], Meta(max_length=COUNT)]


class ReaderRead(Struct, forbid_unknown_fields=True):
    """The reader is viewing this article's page."""

    article_id: Id
    user_id: OwnId = None


class ReaderReads(Signed):
    """A browser reports its reader's page views."""

    reads: Annotated[list[ReaderRead], Meta(max_length=READS)]
    user_id: OwnId = None


class ReaderAuth:
    """Checks the calls that browsers make with a reader token."""

    def __init__(self, settings: Settings) -> None:
        secret = settings.token_secret.get_secret_value() if settings.token_secret else None
        self._tokens = Tokens(secret, settings.anonymous_where if settings.anonymous_readers else None)
        self._origins = frozenset(settings.cors_origins)
        self._grace = settings.attribution_days * DAY
        self._rates = defaultdict[type, ReaderLimit](lambda: ReaderLimit(settings))

    def cors(self, header: Header) -> dict[str, str]:
        """Return the headers that any answer to a reader's call needs."""
        if (origin := header("origin")) is None or origin not in self._origins:
            return {"vary": "Origin"}
        return {"vary": "Origin", "access-control-allow-origin": origin, "access-control-expose-headers": "Retry-After"}

    def check_origin(self, header: Header) -> None:
        """Refuse another site's origin.

        Without a preflight, a browser would hide the answer from that site only after we had logged it as shown.
        """
        origin = header("origin")
        if origin is None or origin in self._origins:
            return
        if header("sec-fetch-site") != "same-origin" and origin.partition("://")[2] != header("host"):
            raise Forbidden(f"the origin {quoted(origin)} is not in the setting cors_origins")

    def request(self, body: ReaderRequest) -> Request:
        """Make the request of the token's reader."""
        reader = self._tokens.reader(body.token)
        fields = msgspec.structs.asdict(self._module(reader, body))
        del fields["placement"]
        return Request(reader.sub, **fields, learn=reader.learn)

    def page(self, body: ReaderPage) -> PageRequest:
        """Make the page of the token's reader. Each module counts as a call for recommendations."""
        reader_of = cache(self._tokens.reader)
        readers, modules = [reader_of(body.token)], []
        for index, one in enumerate(body.modules):
            readers.append(reader_of(one.token or body.token))
            if readers[-1].sub != readers[0].sub:
                raise Forbidden(f"the token of modules[{index}] names another reader than the page's")
            try:
                modules.append(self._module(readers[-1], one))
            except InvalidInput as error:
                raise error.within(f"modules[{index}]") from None
        return PageRequest(readers[0].sub, modules, learn=all(one.learn for one in readers))

    def reads(self, body: ReaderReads) -> list[Read]:
        """Make the reads of the token's reader, each of which counts as a call. A bot or staff member has none."""
        reader = self._tokens.reader(body.token, self._grace)
        self._rates[ReaderReads].spend(reader.sub, len(body.reads) or 1)
        if {body.user_id, *(read.user_id for read in body.reads)} - {None, reader.sub}:
            raise Forbidden("a user_id is not that of the token's reader; leave it out")
        return [Read(reader.sub, read.article_id) for read in body.reads if reader.learn]

    def user_id(self, body: Signed) -> str:
        """Return the reader who makes a report. The token may have expired, since a page can stay open for days."""
        reader = self._tokens.reader(body.token, self._grace)
        self._rates[type(body)].spend(reader.sub)
        return reader.sub

    def _module(self, reader: Reader, body: ReaderModule) -> Module:
        """Combine what a browser asks with its token, whose filters it can narrow and never widen."""
        where = intersection(canonical_filter(reader.where or {}), canonical_filter(body.where or {}))
        where_not = union(canonical_refusal(reader.where_not or {}), canonical_refusal(body.where_not or {}))
        hours = min(filter(None, (reader.max_age_hours, body.max_age_hours)), default=None)
        # The log keeps each distinct filter. It is measured as it would be stored, which can be longer than as sent.
        size = len(msgspec.json.encode((where, where_not, body.exclude, *(body.editors_slate or ()))))
        self._rates[ReaderRequest].spend(reader.sub, math.ceil(size / FILTER_BYTES))
        user = reader.user
        if body.placement and "placement" not in profile_of(user).attributes:
            user = (user or {}) | {"placement": body.placement}
        filters = body.exclude, where, where_not, hours, body.related_to
        return Module(None, body.count, None, *filters, user, body.defer, body.editors_slate, body.has_url)
