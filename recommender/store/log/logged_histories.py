"""Stores with each slate its reader's history as it stood, so that an evaluation sees what the policy saw.

An id begins with the batch that it was written with. So the table grows at its end, and a batch's rows are one range.
An impression that is activated takes its id along to a new batch of the same minute, and the two are archived together.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from recommender.store.engine.database import Session

_BITS = 20  # a batch has far fewer slates than these can count


def first_id(batch: int) -> int:
    """Return the id of a batch's first history. The others count up from it."""
    return batch << _BITS


def add(session: Session, contents: Mapping[int, bytes]) -> None:
    """Store packed histories by their ids."""
    session.insert("logged_histories", ("id", "content"), list(contents.items()))


def by_id(session: Session, ids: np.ndarray) -> dict[int, bytes]:
    """Return those of the histories with these ids, shape (n,), that exist. An id may repeat, and 0 is none."""
    sql = "SELECT id, content FROM logged_histories WHERE id IN :ids"
    return dict(session.for_ids(sql, np.unique(ids[ids > 0]).tolist()))


def size_of(batch: str) -> str:
    """Return SQL for how many bytes of histories were written with a batch, given SQL for its id."""
    return f"(SELECT coalesce(sum(length(content)), 0) FROM logged_histories h WHERE {_written_with(batch)})"


def delete(session: Session, batches: Sequence[int], most: int = 1 << _BITS) -> bool:
    """Delete up to `most` of the histories that were written with these batches, and tell whether that was all."""
    within = _written_with("CAST(u.value AS bigint)")
    # The OFFSET keeps PostgreSQL to the index.
    lateral = f"LATERAL (SELECT id FROM logged_histories h WHERE {within} OFFSET 0) h"
    theirs = lateral if session.postgresql else f"logged_histories h ON {within}"
    sql = f"SELECT h.id FROM {session.each('batches')} CROSS JOIN {theirs} LIMIT :most"
    ids = session.run(sql, batches=session.listed(batches), most=most).scalars().all()
    session.change_ids("DELETE FROM logged_histories WHERE id IN :ids", ids)
    return len(ids) < most


def _written_with(batch: str) -> str:
    return f"h.id >= {batch} * {first_id(1)} AND h.id < ({batch} + 1) * {first_id(1)}"
