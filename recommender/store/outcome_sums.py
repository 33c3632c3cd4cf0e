"""Keeps for each lineage the sums from which its outcome model is fitted, so that a refresh reads only what is new.

They follow from the log. If they are missing or damaged, the next refresh makes them again.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from recommender.bandit.models import codec
from recommender.bandit.outcomes.sums import OutcomeSums
from recommender.errors import BrokenModel
from recommender.store.engine.database import Session
from recommender.store.tables import outcome_sums


@dataclass(frozen=True)
class StoredSums:
    """Holds the sums of the log up to an epoch. `basis` changes whenever settled events come to count otherwise."""

    sums: OutcomeSums
    epoch: int
    basis: tuple[int, int]


def load(session: Session, lineage: str) -> StoredSums | None:
    """Return a lineage's sums, if it has any that can be read."""
    with suppress(BrokenModel, msgspec.DecodeError):
        if payload := session.scalar(sa.select(outcome_sums.c.payload).filter_by(line=lineage)):
            return codec.load(payload, StoredSums)
    return None


def store(session: Session, lineage: str, stored: StoredSums | None) -> None:
    """Replace a lineage's sums, or with None delete them."""
    delete(session, [lineage])
    if stored:
        sums = stored.sums
        inline = int((sums.article_version < 0).any() or any((one.article_version < 0).any() for one in sums.samples))
        session.run(outcome_sums.insert(), line=lineage, inline=inline, payload=codec.dump(stored))


def delete(session: Session, lineages: Sequence[str]) -> None:
    """Delete the sums of these lineages."""
    session.run(outcome_sums.delete().where(outcome_sums.c.line.in_(lineages)))


def delete_inline(session: Session) -> None:
    """Delete the sums that point at inline articles, whose numbers are digests of what readers sent."""
    session.run(outcome_sums.delete().filter_by(inline=1))
