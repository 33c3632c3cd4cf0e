"""Sign-ins to the dashboard. Only a token's digest is stored, so a copy of the database signs nobody in."""

import hashlib
import secrets

from recommender.store.engine.database import Session


def create(session: Session, key: int, now: float, expires_at: float) -> str:
    session.run("DELETE FROM sign_ins WHERE expires_at <= :now", now=now)
    token = secrets.token_urlsafe(32)
    session.insert("sign_ins", ("digest", "api_key", "expires_at"), [(_digest(token), key, expires_at)])
    return token


def key_of(session: Session, token: str, now: float) -> int | None:
    sql = "SELECT api_key FROM sign_ins WHERE digest = :digest AND expires_at > :now"
    return session.scalar(sql, digest=_digest(token), now=now)


def remove(session: Session, token: str) -> None:
    session.run("DELETE FROM sign_ins WHERE digest = :digest", digest=_digest(token))


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
