"""Picks the batches that make a bounded sample of the log."""

import numpy as np

from recommender.runtime.clock import DAY
from recommender.store.log.batches import Batches

SPREAD = 10  # times as many of the latest impressions as are wanted, among which they are picked

_GOLDEN = 0.6180339887498949  # its multiples' fractions give any stretch of minutes its share of the low values


def over_days(batches: Batches, days: int, size: int) -> Batches:
    """Return the latest days or, where they have over `size` impressions, whole minutes spread evenly over them.

    Archiving keeps minutes, so it leaves the sample as it was. A log of under a day, which shows no swing, gives none.
    """
    recent = batches[batches.seconds > batches.seconds.max(initial=0) - days * DAY]
    if not recent or np.ptp(recent.seconds) < DAY:
        return recent[:0]
    return recent[(recent.minutes * _GOLDEN) % 1 * recent.size < size]


def of_the_latest(batches: Batches, size: int) -> Batches:
    """Return about `size` impressions, from among the latest of some batches that are not all empty.

    It picks single batches, because an import can have put any number of impressions in one minute.
    """
    recent = batches[batches.sizes > 0].pieces(SPREAD * size, whole_minutes=False)[0]
    order = np.random.default_rng(0).permutation(len(recent))
    return recent[np.sort(order[np.cumsum(recent.sizes[order]) - recent.sizes[order] < size])]
