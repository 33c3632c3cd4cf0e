"""What an API route is, and the checks of a call that Flask and the fast path share."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
from flask import Response, request
from werkzeug.exceptions import Forbidden, RequestEntityTooLarge, Unauthorized

from recommender import limits
from recommender.runtime.pending import Pending
from recommender.runtime.validation import convert, decode
from recommender.service import Recommender
from recommender.web import problems, reader_auth
from recommender.web.reader_auth import Header, ReaderAuth

# A key's role, a browser with a reader token in its body, or anybody.
Caller = Literal["serve", "admin", "reader", "anyone"]

PREFLIGHT_SECONDS = 7200
LARGE_BODY = 16 * 2**10  # a larger one is checked in a thread, so as not to hold up the event loop


class Redirect:
    """Stands for a 302 as a route's `answer`."""


class Call(NamedTuple):
    """Gives a view the service, and the headers of the call that it answers."""

    service: Recommender
    readers: ReaderAuth
    header: Header


@dataclass(frozen=True)
class Route:
    """Describes one API call. Flask, the fast path and the OpenAPI document are all made from these."""

    method: str
    path: str  # with arguments in braces
    caller: Caller
    errors: Sequence[int]  # beyond those that follow from its caller and its body
    view: Callable[..., Any]
    body: type | None
    query: type | None  # a struct of the parameters in its URL
    answer: type | None  # None gives 204
    fast: bool  # its view returns `Pending` work, for which an event loop can wait
    large_view: Callable[..., Any] | None  # takes a large body in place of `view`, and waits in one of Flask's threads

    preflight: ClassVar[dict[str, str]] = {}  # the answer to a browser's OPTIONS, if pages may make the call

    @property
    def status(self) -> int:
        """The status of a call that succeeds."""
        return 200 if self.answer else 204

    @property
    def needs_key(self) -> bool:
        """Whether its caller must send an API key."""
        return self.caller in ("serve", "admin")

    @property
    def most_bytes(self) -> int:
        """The size of the largest body that it takes."""
        return reader_auth.BODY_BYTES if self.caller == "reader" else limits.BODY_BYTES

    @cached_property
    def needs_body(self) -> bool:
        """Whether its body has a required field. If not, an empty body stands for `{}`."""
        return bool(self.body and any(field.required for field in msgspec.structs.fields(self.body)))

    def key(self, header: Header) -> str:
        """Return the API key that a call carries."""
        return bearer(header)

    def has_key_in_url(self, headers: Container[bytes]) -> bool:
        """Tell whether a call with these headers can only have its key in the URL, which Flask alone reads."""
        return False

    def decode(self, body: bytes, kind: type) -> Any:
        """Check a body against its type."""
        return decode(body, kind)

    def cors(self, call: Call) -> dict[str, str]:
        """Return the headers that let a page read any answer to the call."""
        return {}

    def refusal(self, error: Exception) -> Response:
        """Return the response for an error."""
        return problems.as_problem(error)

    def admit(self, call: Call, role: str | None) -> None:
        """Refuse a call whose key's `role` is not allowed. That needs no body."""
        if self.needs_key:
            authorise(role, self.caller)

    def run(self, call: Call, body: bytes, arguments: Mapping[str, str]) -> Any:
        """Check the body, and return what the view makes of it and of the path's arguments."""
        if self.query:
            return self.view(call, convert(request.args.to_dict(), self.query, strict=False), **arguments)
        if not self.body:
            return self.view(call, **arguments)
        view = self.large_view if self.large_view and len(body) > LARGE_BODY else self.view
        return view(call, self.decode(body if body or self.needs_body else b"{}", self.body), **arguments)


class ReaderRoute(Route):
    """Describes a call that pages of the allowed origins make with a reader token."""

    preflight: ClassVar[dict[str, str]] = {
        "access-control-allow-methods": "POST",
        "access-control-allow-headers": "Content-Type",
        "access-control-max-age": str(PREFLIGHT_SECONDS),
    }

    def cors(self, call: Call) -> dict[str, str]:
        """Return the headers that let a page read any answer to the call."""
        return call.readers.cors(call.header)

    def admit(self, call: Call, role: str | None) -> None:
        """Refuse a call whose origin is not allowed."""
        call.readers.check_origin(call.header)


def route(
    method: str,
    path: str,
    caller: Caller,
    errors: Sequence[int] = (),
    answer: type | None = None,
    large_view: Callable[..., Any] | None = None,
    kind: type[Route] = Route,
) -> Callable[[Callable[..., Any]], Route]:
    """Make a route of a view.

    Its `body` or `query` parameter and its return annotation give the types, and its docstring the text. A view that
    returns a Flask response itself describes that with `answer`. One whose `Pending` work can be too much for one
    transaction leaves large bodies to a `large_view`, which returns the answer itself.
    """

    def describe(view: Callable[..., Any]) -> Route:
        hints = get_type_hints(view)
        fast = get_origin(hints["return"]) is Pending
        returned = answer or (get_args(hints["return"])[0] if fast else hints["return"])
        returned = None if returned is NoneType else returned
        return (ReaderRoute if caller == "reader" else kind)(
            method, path, caller, errors, view, hints.get("body"), hints.get("query"), returned, fast, large_view
        )

    return describe


def bearer(header: Header) -> str:
    """Return the key in a call's `Authorization` header."""
    scheme, _, key = (header("authorization") or "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a key as `Authorization: Bearer KEY`; `recommender keys create` makes one")
    return key.strip()


def authorise(role: str | None, needed: str) -> None:
    """Refuse a key that has no role, or a lower one than is needed."""
    if role is None:
        raise Unauthorized("the key is wrong, or has been revoked")
    if role not in (needed, "admin"):
        raise Forbidden(f"this call needs a key with the role {needed}")


def check_size(size: int, most: int) -> None:
    """Refuse a body that has grown past its limit."""
    if size > most:
        limit = f"{most // 2**20} MiB" if most >= 2**20 else f"{most // 2**10} KiB"
        raise RequestEntityTooLarge(f"the body is larger than {limit}")


def read_body(most: int = limits.BODY_BYTES) -> bytes:
    """Read the body of Flask's request. It counts for itself, since Flask cuts a chunked body short and carries on."""
    length = request.content_length
    check_size(length or 0, most)
    body = request.environ["wsgi.input"].read(most + 1 if length is None else length)
    check_size(len(body), most)
    return body
