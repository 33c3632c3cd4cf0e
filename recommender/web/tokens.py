"""Reader tokens: short-lived JWTs, signed by a site's backend, that say who a browser's reader is."""

import time
from collections.abc import Mapping
from typing import Any

import jwt
from msgspec import Struct
from werkzeug.exceptions import Unauthorized

from recommender.errors import InvalidInput
from recommender.records import Hours, Id, SentAttributes, check_id
from recommender.runtime.validation import convert

ALGORITHM = "HS256"
LONGEST_SECONDS = 3600
SKEW_SECONDS = 30  # between the backend's clock and ours


class Reader(Struct, frozen=True):
    """Holds the claims that we read. Others are passed over."""

    sub: Id
    exp: float
    user: SentAttributes | None = None
    where: SentAttributes | None = None
    learn: bool = True
    where_not: SentAttributes | None = None
    max_age_hours: Hours | None = None


class Tokens:
    """Signs and checks reader tokens with one secret."""

    def __init__(self, secret: str | None) -> None:
        self._key = jwt.Key.from_secret(secret, ALGORITHM) if secret else None

    def sign(self, user_id: str, user: Mapping[str, Any], seconds: int = 900) -> str:
        """Return a token for a reader, as a site's backend would make it."""
        return jwt.encode({"sub": user_id, "exp": int(time.time()) + seconds, "user": user}, self._secret())

    def reader(self, token: str, grace: float = 0) -> Reader:
        """Return a token's claims, or raise `Unauthorized`. It is still taken for `grace` seconds after its expiry."""
        try:
            claims = jwt.decode(token, self._secret(), [ALGORITHM], {"verify_exp": False}, leeway=SKEW_SECONDS)
            reader = convert(claims, Reader)
            check_id(reader.sub, "sub")
        except jwt.InvalidSignatureError:
            raise Unauthorized("the token was not signed with this service's token_secret") from None
        except (jwt.PyJWTError, InvalidInput) as error:
            raise Unauthorized(f"the token is not a reader's JWT, signed with {ALGORITHM} ({error})") from None
        left = reader.exp - time.time()
        if not left <= LONGEST_SECONDS + SKEW_SECONDS:  # NaN too
            raise Unauthorized(f"the token lives too long: exp is in seconds, and at most {LONGEST_SECONDS:,} from now")
        if left < -SKEW_SECONDS - grace:
            raise Unauthorized("the token has expired")
        return reader

    def _secret(self) -> jwt.Key:
        if self._key is None:
            raise Unauthorized("reader tokens are off, since the setting token_secret is not set")
        return self._key
