"""Finds the distinct values among many ids that repeat, without sorting them all."""

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads any ids over the high bits


def distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted values of (n,) whole numbers, and the index among those of each, as `np.unique` does.

    Each id is hashed to a slot, which one of them wins. Only the winners, and the ids that lost, are sorted.
    """
    bits = max(len(ids).bit_length() - 1, 1)
    slot = (ids.astype(np.uint64) * _GOLDEN >> np.uint64(64 - bits)).view(np.int64)
    table, taken = np.empty(1 << bits, ids.dtype), np.zeros(1 << bits, bool)
    table[slot], taken[slot] = ids, True
    winners, lost = table[taken], np.flatnonzero(table[slot] != ids)
    values, places = np.unique(np.append(winners, ids[lost]), return_inverse=True)
    place_of_slot = np.empty(len(table), np.int64)
    place_of_slot[taken] = places[: len(winners)]
    index = place_of_slot[slot]
    index[lost] = places[len(winners) :]
    return values, index
