"""Simulates a day of bidding within a budget, where only clicks are reported, and late."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from recommender.bidding.bidder import Bidder
from recommender.bidding.budget import WINDOW, Allowance, OpenBids


def share_spent(
    budget: float,
    traffic: Iterable[tuple[float, int]],
    click_rate: Callable[[float, float], float],
    delay: Callable[[float, np.random.Generator], float],
    rng: np.random.Generator,
    bidder: Bidder | None = None,
    rule: type[Allowance] = Allowance,
) -> float:
    """Return what the clicks on a campaign's first day of bids cost, as a share of the budget.

    `traffic` gives seconds since midnight, each with a number of auctions. `click_rate` takes that time and the price,
    and `delay` takes the time. Every price is 1, unless a `bidder` sets it and learns as the windows close.
    """
    exposure, spent, cost = None, 0.0, 0.0
    reports: list[tuple[float, float, float]] = []
    unlearnt: deque[tuple[float, float, bool]] = deque()
    for now, auctions in traffic:
        exposure = exposure or OpenBids.begin(now)
        while reports and reports[0][0] <= now:
            _, at, price = heapq.heappop(reports)
            exposure.report(price, at, True)
            spent += price
        while bidder and unlearnt and unlearnt[0][0] + WINDOW <= now:
            bidder.observe(*unlearnt.popleft()[1:])
        allowance = rule(exposure, budget, spent, now, WINDOW, bidder.belief().steepest() if bidder else 0.0)
        for _ in range(auctions):
            if not allowance.admit(price := bidder.bid() if bidder else 1.0):
                break
            clicked = rng.random() < click_rate(now, price)
            unlearnt.append((now, price, clicked))
            if clicked:
                cost += price
                heapq.heappush(reports, (now + delay(now, rng), now, price))
    return cost / budget
