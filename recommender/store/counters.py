"""Stores a few named numbers that processes share."""

import sqlalchemy as sa

from recommender.store.engine.database import Session
from recommender.store.tables import counters

TALLIED = "tallied"  # the last epoch that is in the tallies
ERASURES = "erasures"  # rises whenever profiles, eligible sets or inline articles are deleted
REDACTIONS = "redactions"  # rises when an erasure has been through the model versions

# It is built once, because the watcher polls it and serving reads it.
_VALUE = sa.select(counters.c.value).where(counters.c.name == sa.bindparam("name"))


def get(session: Session, name: str) -> int:
    """Return a counter's value, which starts at 0."""
    return session.scalar(_VALUE, name=name) or 0


def add(session: Session, name: str, amount: int = 1) -> None:
    """Add an amount to a counter."""
    session.add_up("counters", ["name"], ["value"], [(name, amount)])
