"""A few named numbers that processes share."""

from recommender.store.database import Session

TALLIED = "tallied"  # the last epoch that is in the tallies
ERASURES = "erasures"  # rises whenever a profile or an eligible set is deleted


def get(session: Session, name: str) -> int:
    return session.scalar("SELECT value FROM counters WHERE name = :name", name=name) or 0


def add(session: Session, name: str, amount: int = 1) -> None:
    sql = """INSERT INTO counters (name, value) VALUES (:name, :amount)
        ON CONFLICT (name) DO UPDATE SET value = counters.value + :amount"""
    session.run(sql, name=name, amount=amount)
