"""Stores sign-ins to the dashboard. Only a token's digest is kept, so a copy of the database signs nobody in."""

import secrets

import sqlalchemy as sa

from recommender.store.engine.database import Session
from recommender.store.keys import digest
from recommender.store.tables import sign_ins


def create(session: Session, key: int, now: float, expires_at: float) -> str:
    """Sign in the holder of the API key with this id, and return their token. Expired sign-ins are deleted."""
    session.run(sign_ins.delete().where(sign_ins.c.expires_at <= now))
    token = secrets.token_urlsafe(32)
    session.run(sign_ins.insert(), digest=digest(token), api_key=key, expires_at=expires_at)
    return token


def key_of(session: Session, token: str, now: float) -> int | None:
    """Return the id of the API key that a token was issued for, or None if the token is unknown or has expired."""
    valid = (sign_ins.c.digest == digest(token)) & (sign_ins.c.expires_at > now)
    return session.scalar(sa.select(sign_ins.c.api_key).where(valid))


def remove(session: Session, token: str) -> None:
    """Sign out the holder of a token."""
    session.run(sign_ins.delete().where(sign_ins.c.digest == digest(token)))
