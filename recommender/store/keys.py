"""Stores API keys. A key is 256 random bits, so one round of SHA-256 is enough to keep it out of the database."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from recommender.errors import InvalidInput, NotFound, quoted
from recommender.runtime.clock import moment
from recommender.store.engine.database import Session
from recommender.store.tables import api_keys

ROLES = ("serve", "admin")  # each may do all that those before it may

# It is built once, because requests wait for it.
_VALID = api_keys.select().filter_by(digest=sa.bindparam("digest"), revoked_at=None)


@dataclass(frozen=True)
class Key:
    """Describes an API key, without its secret."""

    id: int
    prefix: str
    role: str
    name: str | None
    created_at: datetime
    revoked_at: datetime | None

    @property
    def label(self) -> str:
        """Return how audit trails name the key."""
        return f"{self.name} ({self.prefix})" if self.name else self.prefix


def create(session: Session, role: str, name: str | None, now: float) -> str:
    """Make a key and return it. Only its digest and its first few characters are stored."""
    if role not in ROLES:
        raise InvalidInput(f"{quoted(role)} is not one of {', '.join(ROLES)}", "role")
    key = f"rk_{secrets.token_hex(32)}"
    session.create("api_keys", digest=digest(key), prefix=key[:9], role=role, name=name, created_at=now)
    return key


def find(session: Session, key: str) -> Key | None:
    """Return the record of a key, or None if it is unknown or has been revoked."""
    row = session.run(_VALID, digest=digest(key)).first()
    return _key(row) if row else None


def every(session: Session) -> list[Key]:
    """Return all keys, revoked ones too, oldest first."""
    return [_key(row) for row in session.run(api_keys.select().order_by(api_keys.c.id))]


def revoke(session: Session, which: str, now: float) -> None:
    """Revoke a key, given its id or the key itself. Raise `NotFound` if there is none."""
    meant = (sa.cast(api_keys.c.id, sa.Text) == which) | (api_keys.c.digest == digest(which))
    first_revoked = sa.func.coalesce(api_keys.c.revoked_at, now)
    if not session.run(api_keys.update().where(meant).values(revoked_at=first_revoked)).rowcount:
        raise NotFound("there is no such key; `recommender keys list` shows their ids")


def digest(secret: str) -> str:
    """Return the hash that is stored in place of a key or a sign-in's token."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _key(row: Any) -> Key:
    return Key(row.id, row.prefix, row.role, row.name, moment(row.created_at), moment(row.revoked_at))
