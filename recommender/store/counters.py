"""Stores a few named numbers that processes share."""

from collections.abc import Mapping

from recommender.store.engine.database import Session

TALLIED = "tallied"  # the last epoch that is in the tallies
SCREENED = "screened"  # the last epoch that has been screened, and so may be tallied and learnt from
REVISIONS = "revisions"  # rises when events that a model may have passed over, or learnt from, change sides
UNDONE = "undone"  # counts the imports that have been undone, for `exclusions.digest`
ERASURES = "erasures"  # rises whenever profiles, eligible sets or inline articles are deleted
REDACTIONS = "redactions"  # rises when an erasure has been through the model versions
DAMAGE = "damage"  # rises when a process finds a model version damaged, so that all read theirs again
FOLDED = "folded"  # the last epoch that is in readers' ignores
FOLDING, FOLDED_BATCH = "folding", "folded batch"  # the last epoch of a fold that has begun, and how far it has got
FOLDED_PERIODS = "folded periods"  # a digest of the excluded periods that the ignores leave out
IMPORTED_CLICKS = "imported clicks"  # the last batch whose clicks, if they were imported, are in readers' reads


def get(session: Session, name: str) -> int:
    """Return a counter's value, which starts at 0."""
    rows = session.fetch("SELECT value FROM counters WHERE name = :name", name=name)
    return rows[0][0] if rows else 0


def add(session: Session, name: str, amount: int = 1) -> None:
    """Add an amount to a counter."""
    session.add_up("counters", ["name"], ["value"], [(name, amount)])


def put(session: Session, values: Mapping[str, int]) -> None:
    """Give counters new values."""
    conflict = "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    session.insert_or("counters", ["name", "value"], sorted(values.items()), conflict)
