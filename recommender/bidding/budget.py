"""Decides whether a day's budget has room for a bid, while earlier bids may still be clicked.

A bid is open until its outcome is reported or its window closes. Holding the full price of every open bid can never
overspend, but with rare clicks it leaves most of the budget unspent. So a day that is behind schedule may also bid on
the click rates that its closed bids have shown. `docs/bidding.md` gives the rule and its limits.

Bids are counted by time slot and price level, so the work does not grow with their number. Amounts are in any one unit.
"""

import math
from bisect import bisect_right
from functools import cached_property

import numpy as np
from msgspec import Struct, field
from scipy.special import betainc

from recommender.clock import DAY, MINUTE

WINDOW = 125 * MINUTE  # the default wait for a click: two hours, and a little for its report to arrive
RISK = 1e-3  # the accepted chance that the open bids cost more than is left, at a steady click rate
MARGIN = 2.0  # what is left must also cover this many times their expected cost
LEFT_AT_END = 0.07  # the share of the budget that the schedule leaves unspent
_HOUR = 60 * MINUTE
_SHORTEST_DAY = 8 * _HOUR  # so that one quiet day does not make the next one hurry
_COMMON = 0.25  # from this click rate on, holding the full price spends the budget in time
_SLOTS = 24  # in a window
_LEVEL = math.log(1.05)  # prices within 5% are counted together
_ELASTICITY = 10.0  # the click rate is taken to grow no faster than this power of the price
_MEMORY = 40.0  # clicks, over which older evidence fades by a factor of e
_SURGE_PRIOR = 3.0  # clicks, so that one or two early ones are not taken for a surge


class Tally(Struct, array_like=True):
    """Counts of bids, leaving out reported misses. `amount` is the sum of the prices of those that are open."""

    bids: float = 0.0
    clicks: float = 0.0
    amount: float = 0.0


class Slot(Struct, array_like=True):
    """The bids that were made between two times, by price level, and what their clicks have cost."""

    first: float
    last: float
    spent: float = 0.0
    levels: dict[int, Tally] = field(default_factory=dict)


class Exposure(Struct):
    """A summary of one day's bids: recent ones by slot, oldest first, and the closed ones by price level."""

    began: float
    ends: float  # when the day's auctions are expected to stop
    asked_until: float = 0.0  # the end of the last hour in which a bid was asked for
    slots: list[Slot] = field(default_factory=list)
    closed: dict[int, Tally] = field(default_factory=dict)

    @classmethod
    def begin(cls, now: float, yesterday: "Exposure | None" = None) -> "Exposure":
        """Start a day. It takes no click rates from yesterday, so a change overnight cannot mislead it."""
        midnight = (now // DAY + 1) * DAY
        usual_end = yesterday.asked_until + DAY if yesterday and yesterday.asked_until else midnight
        return cls(now, min(max(usual_end, now + _SHORTEST_DAY), midnight))

    def amount(self) -> float:
        """Return what the open bids would cost if all were clicked."""
        return sum(tally.amount for slot in self.slots for tally in slot.levels.values())

    def add(self, price: float, at: float, window: float) -> None:
        """Count a new bid."""
        index = self._index(at)
        if index < 0 or at > max(self.slots[index].last, self.slots[index].first + window / _SLOTS):
            self.slots.insert(index := index + 1, Slot(at, at))
        slot = self.slots[index]
        slot.last = max(slot.last, at)
        tally = slot.levels.setdefault(_level(price), Tally())
        tally.bids += 1
        tally.amount += price

    def report(self, price: float, at: float, clicked: bool, was_open: bool = True) -> None:
        """Count the outcome of the bid made at `at`. One that was not open had been reported as a miss."""
        index = self._index(at)
        recent = index >= 0 and at <= self.slots[index].last
        tally = (self.slots[index].levels if recent else self.closed).setdefault(_level(price), Tally())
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
                old = self.closed.setdefault(level, Tally())
                old.bids, old.clicks = old.bids + tally.bids, old.clicks + tally.clicks

    def _index(self, at: float) -> int:
        return bisect_right(self.slots, at, key=lambda slot: slot.first) - 1


class Allowance:
    """Admits bids at one moment, and adds them to the day's exposure."""

    def __init__(self, exposure: Exposure, budget: float, spent: float, now: float, window: float) -> None:
        exposure.close(now - window)
        exposure.asked_until = max(exposure.asked_until, (now // _HOUR + 1) * _HOUR)
        self._exposure, self._budget, self._spent, self._now, self._window = exposure, budget, spent, now, window
        self._open = dict[int, float]()  # amounts, by level
        for slot in exposure.slots:
            for level, tally in slot.levels.items():
                self._open[level] = self._open.get(level, 0.0) + tally.amount
        self._known_rates: dict[int, tuple[float, float]] = {}

    def admit(self, price: float) -> bool:
        """Count the bid and return true, if the budget has room for it."""
        level = _level(price)
        amounts = self._open | {level: self._open.get(level, 0.0) + price}
        if self._spent + sum(amounts.values()) > self._budget and not self._worth_the_risk(amounts):
            return False
        self._open = amounts
        self._exposure.add(price, self._now, self._window)
        return True

    def _worth_the_risk(self, amounts: dict[int, float]) -> bool:
        """Return whether the day is behind schedule, and open bids of these amounts are all but sure to fit."""
        if not self._exposure.closed or self._spent >= self._scheduled():
            return False
        in_full = common = expected = deviation = squares = 0.0
        for level, amount in amounts.items():
            rate, evidence = self._rate(level)
            cost = min(rate * self._surge, 1.0) * amount
            if cost >= _COMMON * amount:
                in_full, common = in_full + amount, common + cost
            else:
                expected += cost
                deviation += cost / math.sqrt(evidence)  # the levels share evidence, so their errors add up
                squares += cost * math.exp((level + 1) * _LEVEL)
        left = self._budget - self._spent - in_full
        to_come = common + expected - sum(slot.spent for slot in self._exposure.slots)
        if not 0 < MARGIN * expected <= left or self._spent + to_come > self._scheduled():
            return False
        # Poisson clicks at a rate that has a gamma posterior are negative binomial.
        price, shape = squares / expected, (expected / deviation) ** 2
        return bool(betainc(left // price + 1, shape, expected / (expected + shape * price)) <= RISK)

    def _scheduled(self) -> float:
        """Return what should be spent by now. Each hour takes the same share of what is left, and so the same risk."""
        start = self._exposure.began + self._window
        progress = (self._now - start) / max(self._exposure.ends - start, 1.0)
        return self._budget * (1 - LEFT_AT_END ** min(max(progress, 0.0), 1.0))

    def _rate(self, level: int) -> tuple[float, float]:
        """Return a cautious click rate for a price level, and the number of clicks that it rests on."""
        if level not in self._known_rates:
            levels, bids, clicks = self._closed
            # Lower prices count for less, and as if the rate rose steeply from there. Higher ones count as they are.
            weights = np.exp(-_ELASTICITY * _LEVEL * np.maximum(level - levels, 0))
            evidence, own = float(weights @ clicks) + 1, self._exposure.closed.get(level, Tally())
            # A low price can have the higher rate, when it is bid for a better location.
            rate = max(evidence / (float(weights**2 @ bids) + 1), own.clicks / (own.bids + 1))
            self._known_rates[level] = rate, evidence
        return self._known_rates[level]

    @cached_property
    def _closed(self) -> np.ndarray:
        return np.array([(level, one.bids, one.clicks) for level, one in self._exposure.closed.items()]).T

    @cached_property
    def _surge(self) -> float:
        """Return by what factor, at least 1, the clicks on some run of recent slots already exceed the estimate."""
        clicks = expected = 0.0
        most = 1.0
        for slot in self._exposure.slots:
            clicks += sum(tally.clicks for tally in slot.levels.values())
            expected += sum(tally.bids * self._rate(level)[0] for level, tally in slot.levels.items())
            most = max(most, (clicks + _SURGE_PRIOR) / (expected + _SURGE_PRIOR))
            if clicks <= expected:
                clicks = expected = 0.0
        return most


def _level(price: float) -> int:
    return math.floor(math.log(max(price, 1e-9)) / _LEVEL)
