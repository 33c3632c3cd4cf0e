"""A few named numbers that processes share."""

from recommender.store.engine.database import Session

TALLIED = "tallied"  # the last epoch that is in the tallies
ERASURES = "erasures"  # rises whenever profiles, eligible sets or offered articles are deleted
REDACTIONS = "redactions"  # rises when an erasure has been through the model versions


def get(session: Session, name: str) -> int:
    return session.scalar("SELECT value FROM counters WHERE name = :name", name=name) or 0


def add(session: Session, name: str, amount: int = 1) -> None:
    sql = """INSERT INTO counters (name, value) VALUES (:name, :amount)
        ON CONFLICT (name) DO UPDATE SET value = counters.value + :amount"""
    session.run(sql, name=name, amount=amount)
