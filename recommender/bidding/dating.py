"""Works out when a `Bidder` made a bid, from nothing but the price that comes back with its outcome.

Clicks may be reported sooner than misses, or later. In the order of their reports, they would pass for a change in the
market. So where one price is open in two periods, the later bids differ from it in their last few binary digits.
"""

import math
from collections import OrderedDict

_PERIOD = 25  # outcomes
_MARKS = 4096
_MOST_PRICES = 100_000  # some outcomes are never reported


class BidDates:
    """Remembers the period of each price that awaits an outcome. Time is counted in outcomes."""

    def __init__(self, min_bid: float, max_bid: float) -> None:
        self._middle = (min_bid + max_bid) / 2
        self._digit = min(math.ulp(max_bid), (max_bid - min_bid) / (2 * _MARKS))
        self._open = OrderedDict[float, tuple[int, int]]()  # by price: the period, and the number of open bids
        self._period = self._open_now = self.open_at_last_bid = 0

    def mark(self, bid: float, outcomes: int) -> float:
        """Note a bid that is made after so many outcomes, and return the price to offer for it."""
        self._period = period = outcomes // _PERIOD
        self._open_now = self.open_at_last_bid = self._open_now + 1
        if bid in self._open and self._open[bid][0] != period:
            bid += math.copysign(self._digit * (1 + period % _MARKS), self._middle - bid)
        since, bids = self._open.get(bid, (period, 0))
        self._open[bid] = period, (bids + 1 if since == period else 1)
        if len(self._open) > _MOST_PRICES:
            self._open.popitem(last=False)
        return bid

    def close(self, bid: float) -> int:
        """Return the period in which a bid was made. For a price that is not open, it is that of the latest bid."""
        self._open_now = max(self._open_now - 1, 0)
        period, bids = self._open.pop(bid, (self._period, 1))
        if bids > 1:
            self._open[bid] = period, bids - 1
        return period
