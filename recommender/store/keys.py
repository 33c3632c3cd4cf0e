"""API keys. A key is 256 random bits, so one round of SHA-256 is enough to keep it out of the database."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from recommender.errors import InvalidInput, NotFound, quoted
from recommender.runtime.clock import moment
from recommender.store.engine.database import Session

ROLES = ("serve", "admin")  # each may do all that those before it may


@dataclass(frozen=True)
class Key:
    id: int
    prefix: str
    role: str
    name: str | None
    created_at: datetime
    revoked_at: datetime | None

    @property
    def label(self) -> str:
        """For audit trails."""
        return f"{self.name} ({self.prefix})" if self.name else self.prefix


def create(session: Session, role: str, name: str | None, now: float) -> str:
    if role not in ROLES:
        raise InvalidInput(f"{quoted(role)} is not one of {', '.join(ROLES)}", "role")
    key = f"rk_{secrets.token_hex(32)}"
    session.create("api_keys", digest=_digest(key), prefix=key[:9], role=role, name=name, created_at=now)
    return key


def find(session: Session, key: str) -> Key | None:
    return next(iter(_select(session, "WHERE digest = :digest AND revoked_at IS NULL", digest=_digest(key))), None)


def every(session: Session) -> list[Key]:
    return _select(session, "ORDER BY id")


def _select(session: Session, ending: str, **parameters: str) -> list[Key]:
    rows = session.run(f"SELECT id, prefix, role, name, created_at, revoked_at FROM api_keys {ending}", **parameters)
    return [Key(row.id, row.prefix, row.role, row.name, moment(row.created_at), moment(row.revoked_at)) for row in rows]


def revoke(session: Session, which: str, now: float) -> None:
    """`which` is a key's id, or the key itself."""
    sql = """UPDATE api_keys SET revoked_at = coalesce(revoked_at, :now)
        WHERE CAST(id AS text) = :which OR digest = :digest"""
    if not session.run(sql, now=now, which=which, digest=_digest(which)).rowcount:
        raise NotFound("there is no such key; `recommender keys list` shows their ids")


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
