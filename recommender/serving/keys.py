"""`Recommender.keys`: who may call the API."""

import time
from collections.abc import Callable

from recommender import limits
from recommender.bandit.features.attributes import check_text
from recommender.errors import Unavailable
from recommender.records import check_id
from recommender.store import keys
from recommender.store.engine.database import Database
from recommender.store.keys import Key

ROLES = keys.ROLES
CACHE_SECONDS = 0.5


class Keys:
    """Makes, finds and revokes API keys."""

    def __init__(self, database: Database, now: Callable[[], float]) -> None:
        self._database, self._now = database, now
        self._roles: dict[str, tuple[str, float]] = {}

    def create(self, role: str, name: str | None = None) -> str:
        """Make a key and return it. Only its hash is stored, so it cannot be shown again."""
        check_text(name or "", limits.ID_LENGTH, "name")
        with self._database.write() as session:
            return keys.create(session, role, name, self._now())

    def every(self) -> list[Key]:
        """List all keys, the revoked ones too."""
        with self._database.read() as session:
            return keys.every(session)

    def find(self, key: str) -> Key | None:
        """Return what is stored of a key, or None if it is wrong or revoked."""
        with self._database.read() as session:
            return keys.find(session, key)

    def revoke(self, key: str | int) -> None:
        """Revoke a key, given its id or the key itself."""
        with self._database.write() as session:
            keys.revoke(session, check_id(str(key), "key"), self._now())
        self._roles.clear()

    def remembered_role(self, key: str) -> str | None:
        """Return a key's role if it was looked up a moment ago. This never touches the database."""
        role, until = self._roles.get(key, (None, 0.0))
        return role if time.monotonic() < until else None

    def role(self, key: str) -> str | None:
        """Return a key's role, or None if it is wrong or revoked."""
        if role := self.remembered_role(key):
            return role
        until = time.monotonic() + CACHE_SECONDS
        if (known := self._roles.get(key)) and until - known[1] < 1.5 * CACHE_SECONDS:
            self._roles[key] = known[0], until  # a busy key: other calls go on while this one looks it up
        try:
            found = self.find(key)
        except Unavailable:
            if not known:
                raise
            return known[0]  # so that metrics can report the outage; every other call needs the database anyway
        if not found:
            self._roles.pop(key, None)
            return None
        self._roles[key] = found.role, until
        return found.role
