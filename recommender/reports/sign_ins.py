"""Keep track of who is signed in to the dashboard."""

from collections.abc import Callable

from recommender.errors import InvalidInput
from recommender.serving.keys import Keys
from recommender.store import sign_ins
from recommender.store.engine.database import Database
from recommender.store.keys import Key

LIFE_SECONDS = 12 * 3600


class SignIns:
    """`Recommender.sign_ins` issues tokens that stand for an admin key in a browser. The API does not take them."""

    def __init__(self, database: Database, keys: Keys, now: Callable[[], float]) -> None:
        self._database, self._keys, self._now = database, keys, now

    def start(self, key: str) -> str:
        """Return a new token for an admin key, or raise `InvalidInput` for any other key."""
        if not (found := self._keys.find(key)):
            raise InvalidInput("is wrong, or has been revoked", "key")
        if found.role != "admin":
            raise InvalidInput(f"has the role {found.role}, and the dashboard needs admin", "key")
        now = self._now()
        with self._database.write() as session:
            return sign_ins.create(session, found.id, now, now + LIFE_SECONDS)

    def find(self, token: str) -> Key | None:
        """Return a token's key, or None if the token is wrong, has ended or expired, or its key has been revoked."""
        with self._database.read() as session:
            if (key := sign_ins.key_of(session, token, self._now())) is None:
                return None
        return next((one for one in self._keys.every() if one.id == key and not one.revoked_at), None)

    def end(self, token: str) -> None:
        """Sign a token out."""
        with self._database.write() as session:
            sign_ins.remove(session, token)
