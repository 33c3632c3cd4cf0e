"""This module reads logged impressions together with their named outcomes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from recommender.runtime.workers import Threads
from recommender.store.engine.database import Database
from recommender.store.log import named_outcomes, rows
from recommender.store.log.batches import Batches
from recommender.store.log.rows import Columns

_WORTH_A_THREAD = 100_000  # impressions


def with_outcomes(
    database: Database, piece: Batches, columns: Sequence[str], names: Sequence[str]
) -> tuple[Columns, np.ndarray]:
    """Return some columns of a piece's impressions, and the (impressions, names) values of their named outcomes."""
    named = [named_outcomes.COLUMN + name for name in names]
    found = rows.impressions(database, piece, [*columns, *named])
    return found, np.array(list(map(found.pop, named))).reshape(len(named), len(found[columns[0]])).T


def in_halves(
    database: Database, piece: Batches, columns: Sequence[str], names: Sequence[str]
) -> tuple[Columns, np.ndarray]:
    """Read as `with_outcomes` does, but a large piece in two threads. The rows are in no particular order."""
    if piece.size < 2 * _WORTH_A_THREAD:
        return with_outcomes(database, piece, columns, names)
    read = partial(with_outcomes, database, columns=columns, names=names)
    found, outcomes = zip(*Threads().map(read, piece.pieces(piece.size // 2 + 1)), strict=True)
    return {name: np.concatenate([one.pop(name) for one in found]) for name in columns}, np.concatenate(outcomes)
