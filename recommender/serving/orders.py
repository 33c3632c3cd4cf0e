"""Requests that have been checked, in the caller's own thread, before they join a commit."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from recommender import limits
from recommender.errors import InvalidInput
from recommender.features.attributes import Profile, attribute_name, canonical, check_text, fingerprint, values_of
from recommender.records import Request, check_id


class Order(NamedTuple):
    request: Request
    profile: Profile
    candidates: list[str] | None  # sorted and distinct
    where: dict[str, list[str]]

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
        return cls(request, profile_of(request.user), candidates, _filter(request.where) if request.where else {})

    @property
    def reply_key(self) -> str | None:
        """Request ids are each reader's own."""
        if self.request.request_id is None:
            return None
        pair = msgspec.json.encode((self.request.user_id, self.request.request_id))
        return hashlib.blake2b(pair, digest_size=16).hexdigest()

    @property
    def digest(self) -> int:
        """Equal for two requests that ask the same."""
        exclude = sorted(set(self.request.exclude or ()))
        return fingerprint(
            (self.profile.id, self.request.count, self.candidates, exclude, self.where, self.request.learn)
        )[0]


def profile_of(user: Mapping[str, Any] | None) -> Profile:
    try:
        return Profile.of(user or {})
    except InvalidInput as error:
        raise error.within("user") from None


def _filter(where: Mapping[str, Any]) -> dict[str, list[str]]:
    try:
        wanted = canonical(where)
    except InvalidInput as error:
        raise error.within("where") from None
    # An empty list allows nothing; null puts no condition on the attribute.
    names = sorted({attribute_name(name) for name, value in where.items() if value is not None})
    return {name: sorted(map(str, values_of(wanted.get(name, [])))) for name in names}
