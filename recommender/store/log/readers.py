"""Gives the number by which evaluations and experiments tell readers apart."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

READER = "coalesce(i.user_id, i.request_id, i.id)"  # what is digested, for the impression `i`


def reader_digests(names: Sequence[str]) -> np.ndarray:
    """Return a 64-bit digest of each name, shape (n,)."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64, len(names)).view(np.int64)
