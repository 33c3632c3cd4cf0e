"""Decides whether a day's budget has room for a bid, while earlier bids may still be clicked.

A bid is open until its outcome is reported or its window closes. Holding the full price of every open bid can never
overspend, but with rare clicks it leaves most of the budget unspent. So a day that is behind schedule may also bid on
the click rates that its closed bids have shown. `docs/bidding.md` gives the rule and its limits.

Bids are counted by time slot and price level, so the work does not grow with their number. Amounts are in any one unit.
"""

import math
import operator
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from scipy.special import betainc

from recommender.runtime.clock import DAY, MINUTE

WINDOW = 125 * MINUTE  # the default wait for a click: two hours, and a little for its report to arrive
RISK = 1e-3  # the accepted chance that the open bids cost more than is left, at a steady click rate
MARGIN = 2.0  # what is left must also cover this many times their expected cost
LEFT_AT_END = 0.07  # the share of the budget that the schedule leaves unspent
_HOUR = 60 * MINUTE
_SHORTEST_DAY = 8 * _HOUR  # so that one quiet day does not make the next one hurry
_COMMON = 0.25  # from this click rate on, holding the full price spends the budget in time
_SLOTS = 24  # in a window
_LEVEL = math.log(1.03)  # prices within 3% are counted together
_MEMORY = 40.0  # clicks, over which older evidence fades by a factor of e
_SURGE_PRIOR = 3.0  # clicks, so that one or two early ones are not taken for a surge


class PriceLevel(Struct, array_like=True, gc=False):
    """Counts the bids at one price level, leaving out reported misses."""

    bids: float = 0.0
    clicks: float = 0.0
    amount: float = 0.0  # the sum of the open bids' prices
    price: float = 0.0  # the highest in a slot; for closed bids, the mean of those


class TimeSlot(Struct, array_like=True):
    """Holds the bids that were made between two times, by price level, and what their clicks have cost."""

    first: float
    last: float
    spent: float = 0.0
    levels: dict[int, PriceLevel] = field(default_factory=dict)


class OpenBids(Struct):
    """Summarises one day's bids: recent ones by slot, oldest first, and the closed ones by price level."""

    began: float
    ends: float  # when the day's auctions are expected to stop
    asked_until: float = 0.0  # the end of the last hour in which a bid was asked for
    slots: list[TimeSlot] = field(default_factory=list)
    closed: dict[int, PriceLevel] = field(default_factory=dict)

    @classmethod
    def begin(cls, now: float, yesterday: "OpenBids | None" = None) -> "OpenBids":
        """Start a day. It takes no click rates from yesterday, so a change overnight cannot mislead it."""
        midnight = (now // DAY + 1) * DAY
        usual_end = yesterday.asked_until + DAY if yesterday and yesterday.asked_until else midnight
        return cls(now, min(max(usual_end, now + _SHORTEST_DAY), midnight))

    def amount(self) -> float:
        """Return what the open bids would cost if all were clicked."""
        return sum(tally.amount for slot in self.slots for tally in slot.levels.values())

    def open_levels(self) -> dict[int, PriceLevel]:
        """Return the open amount and the highest price at each level."""
        levels = defaultdict[int, PriceLevel](PriceLevel)
        for slot in self.slots:
            for level, tally in slot.levels.items():
                total = levels[level]
                total.amount, total.price = total.amount + tally.amount, max(total.price, tally.price)
        return levels

    def add(self, price: float, at: float, window: float) -> None:
        """Count a new bid."""
        index = self._index(at)
        if index < 0 or at > max(self.slots[index].last, self.slots[index].first + window / _SLOTS):
            self.slots.insert(index := index + 1, TimeSlot(at, at))
        slot = self.slots[index]
        slot.last = max(slot.last, at)
        tally = slot.levels.setdefault(_level(price), PriceLevel())
        tally.bids += 1
        tally.amount += price
        tally.price = max(tally.price, price)

    def report(self, price: float, at: float, clicked: bool, was_open: bool = True) -> None:
        """Count the outcome of the bid made at `at`. One that was not open had been reported as a miss."""
        index = self._index(at)
        recent = index >= 0 and at <= self.slots[index].last
        tally = (self.slots[index].levels if recent else self.closed).setdefault(_level(price), PriceLevel(price=price))
        tally.clicks += clicked
        if recent:
            self.slots[index].spent += price * clicked
        if recent and was_open:
            tally.amount = max(tally.amount - price, 0.0)
            # Where misses are reported, silence means a click. Counting them would make the open bids look cheap.
            tally.bids = max(tally.bids - (not clicked), 0.0)

    def close(self, until: float) -> None:
        """Close the slots whose bids were all made by that time."""
        while self.slots and self.slots[0].last <= until:
            levels = self.slots.pop(0).levels
            # Fading by clicks and not by time keeps scarce evidence, yet follows a rising rate at once.
            kept = math.exp(-sum(tally.clicks for tally in levels.values()) / _MEMORY)
            for old in self.closed.values():
                old.bids, old.clicks = old.bids * kept, old.clicks * kept
            for level, tally in levels.items():
                old = self.closed.setdefault(level, PriceLevel())
                old.bids, old.clicks = old.bids + tally.bids, old.clicks + tally.clicks
                old.price += (tally.price - old.price) * (tally.bids / old.bids if old.bids else 1.0)

    def _index(self, at: float) -> int:
        return bisect_right(self.slots, at, key=lambda slot: slot.first) - 1


class _Forecast(NamedTuple):
    """Estimates what some open bids will cost. Each field adds up over bids."""

    in_full: float = 0.0  # the price of those that are held in full
    in_full_expected: float = 0.0
    expected: float = 0.0  # the cost of the others
    error: float = 0.0  # its standard error. The levels share evidence, so their errors add up too
    squares: float = 0.0  # the same cost, with each bid's part multiplied by its price

    def plus(self, other: "_Forecast") -> "_Forecast":
        return _Forecast(*map(operator.add, self, other))

    def fits(self, left: float) -> bool:
        """Return whether the cost is all but sure to be no more than `left`."""
        left -= self.in_full
        if not 0 < MARGIN * self.expected <= left:
            return False
        # Poisson clicks at a rate that has a gamma posterior are negative binomial.
        price, shape = self.squares / self.expected, (self.expected / self.error) ** 2
        return bool(betainc(left // price + 1, shape, self.expected / (self.expected + shape * price)) <= RISK)


class Allowance:
    """Admits bids at one moment, and adds them to the day's exposure.

    `slope` is the most by which the log of the click rate may rise for one unit of price.
    """

    def __init__(
        self, exposure: OpenBids, budget: float, spent: float, now: float, window: float, slope: float
    ) -> None:
        exposure.close(now - window)
        exposure.asked_until = max(exposure.asked_until, (now // _HOUR + 1) * _HOUR)
        self._exposure, self._budget, self._spent = exposure, budget, spent
        self._now, self._window, self._slope = now, window, slope
        self._amount = exposure.amount()
        self._rates: dict[float, tuple[float, float]] = {}
        self._forecast: _Forecast | None = None  # of all the open bids, once their full price no longer fits

    def admit(self, price: float) -> bool:
        """Count the bid and return true, if the budget has room for it."""
        fits_in_full = self._spent + self._amount + price <= self._budget
        if not (fits_in_full or self._worth_the_risk(price)):
            return False
        self._forecast = None if fits_in_full else self._with(price)
        self._amount += price
        self._exposure.add(price, self._now, self._window)
        return True

    def _worth_the_risk(self, price: float) -> bool:
        """Return whether the day is behind schedule, and the open bids with one more are all but sure to fit."""
        scheduled = self._scheduled()
        if not self._exposure.closed or self._spent >= scheduled:
            return False
        forecast = self._with(price)
        to_come = forecast.in_full_expected + forecast.expected - sum(slot.spent for slot in self._exposure.slots)
        return self._spent + to_come <= scheduled and forecast.fits(self._budget - self._spent)

    def _with(self, price: float) -> _Forecast:
        """Return the forecast for the open bids and one more."""
        if self._forecast is None:
            parts = (self._part(one.price, one.amount) for one in self._exposure.open_levels().values())
            self._forecast = reduce(_Forecast.plus, parts, _Forecast())
        return self._forecast.plus(self._part(price, price))

    def _part(self, price: float, amount: float) -> _Forecast:
        """Return the forecast for open bids at one price, whose prices add up to `amount`."""
        rate, evidence = self._rate(price)
        cost = min(rate * self._surge, 1.0) * amount
        if cost >= _COMMON * amount:
            return _Forecast(in_full=amount, in_full_expected=cost)
        return _Forecast(expected=cost, error=cost / math.sqrt(evidence), squares=cost * price)

    def _scheduled(self) -> float:
        """Return what should be spent by now. Each hour takes the same share of what is left, and so the same risk."""
        start = self._exposure.began + self._window
        progress = (self._now - start) / max(self._exposure.ends - start, 1.0)
        return self._budget * (1 - LEFT_AT_END ** min(max(progress, 0.0), 1.0))

    def _rate(self, price: float) -> tuple[float, float]:
        """Return a cautious click rate for a price, and the number of clicks that it rests on."""
        if price not in self._rates:
            prices, bids, clicks = self._closed
            # Lower prices count for less, and as if the rate rose steeply from there. Higher ones count as they are.
            weights = np.exp(-self._slope * np.maximum(price - prices, 0))
            evidence, own = float(weights @ clicks) + 1, self._exposure.closed.get(_level(price), PriceLevel())
            # A low price can have the higher rate, when it is bid for a better location.
            rate = max(evidence / (float(weights**2 @ bids) + 1), own.clicks / (own.bids + 1))
            self._rates[price] = rate, evidence
        return self._rates[price]

    @cached_property
    def _closed(self) -> np.ndarray:
        return np.array([(one.price, one.bids, one.clicks) for one in self._exposure.closed.values()]).T

    @cached_property
    def _surge(self) -> float:
        """Return by what factor, at least 1, the clicks on some run of recent slots already exceed the estimate."""
        rates = {level: self._rate(one.price)[0] for level, one in self._exposure.open_levels().items()}
        clicks = expected = 0.0
        most = 1.0
        for slot in self._exposure.slots:
            clicks += sum(tally.clicks for tally in slot.levels.values())
            expected += sum(tally.bids * rates[level] for level, tally in slot.levels.items())
            most = max(most, (clicks + _SURGE_PRIOR) / (expected + _SURGE_PRIOR))
            if clicks <= expected:
                clicks = expected = 0.0
        return most


def _level(price: float) -> int:
    return math.floor(math.log(max(price, 1e-9)) / _LEVEL)
