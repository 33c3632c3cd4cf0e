"""Simulates auctions whose true click curves are known."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from math import tanh
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from recommender.bidding.bidder import Bidder
from recommender.bidding.curves import Curves
from recommender.bidding.strategy import Money, Strategy, checked
from recommender.errors import InvalidInput

RHO_SHARES = (0.0, 0.01, 0.02, 0.04, 0.08, 0.16)  # of the reach: the values that tuning tries
CURVE_POINTS = 100

Midpoint = Annotated[float, Meta(ge=-1e9, le=1e9)]
Steepness = Annotated[float, Meta(gt=0, le=1e4)]


class Market(Struct, frozen=True, forbid_unknown_fields=True):
    """Describes simulated auctions, in which a new bidder meets each of `truths` curves.

    Steepness is the rise in log odds across the bid range.
    """

    auctions: Annotated[int, Meta(ge=1, le=10**7)] = 2000
    truths: Annotated[int, Meta(ge=1, le=10**4)] = 5
    revenue: Money = 10.0
    min_bid: Money = 0.0
    max_bid: Money = 10.0
    midpoint: Midpoint | None = None  # None: anywhere in the range
    least_steepness: Steepness = 4.0
    most_steepness: Steepness = 40.0
    batch: Annotated[int, Meta(ge=1)] = 1  # bids that are made before their outcomes are told
    delay: Annotated[int, Meta(ge=0)] = 0  # further bids that are made before an outcome is told
    auctions_before: Annotated[int, Meta(ge=0, le=10**7)] = 0  # on another curve, before a shift; they are not scored
    midpoint_before: Midpoint | None = None

    def check(self) -> None:
        """Raise `InvalidInput` if the options do not fit together."""
        self.strategy({})
        if self.revenue <= self.min_bid:
            raise InvalidInput("must be above min_bid, or nothing can be earned", "revenue")
        if self.most_steepness < self.least_steepness:
            raise InvalidInput("must not be below least_steepness", "most_steepness")
        if self.midpoint_before is not None and not self.auctions_before:
            raise InvalidInput("must be above 0 if midpoint_before is given", "auctions_before")

    def strategy(self, options: Mapping[str, Any]) -> Strategy:
        """Return a checked strategy with this market's revenue and range, unless `options` has others."""
        return checked({"revenue": self.revenue, "min_bid": self.min_bid, "max_bid": self.max_bid, **options}, Strategy)

    def truth(self, rng: np.random.Generator, midpoint: float | None) -> Curves:
        """Draw one true click curve, with that midpoint if there is one."""
        steepness = np.exp(rng.uniform(np.log(self.least_steepness), np.log(self.most_steepness), 1))
        midpoint = rng.uniform(self.min_bid, self.max_bid) if midpoint is None else midpoint
        slope = steepness / (self.max_bid - self.min_bid)
        return Curves.equally_likely(-slope * midpoint, slope)

    def checkpoints(self) -> np.ndarray:
        """Return the numbers of auctions after which regret is reported, as a rising 1-D array."""
        return np.unique(np.ceil(np.linspace(0, self.auctions, CURVE_POINTS + 1)[1:]).astype(int))


@dataclass(frozen=True)
class Example:
    """Holds one true curve, and what a bidder came to believe about it."""

    truth: tuple[float, float]
    oracle_bid: float
    curves: list[tuple[float, float]]
    weights: list[float]


@dataclass(frozen=True)
class MarketRun:
    """Holds how one bidder fared against one true curve.

    Profits are expected ones, given the bids: they have the same mean as those drawn, and less noise.
    """

    profit: float
    oracle_profit: float
    regret: np.ndarray  # at the market's checkpoints
    example: Example


def play(market: Market, strategy: Strategy, seed: int, number: int) -> MarketRun:
    """Run a new bidder against one true curve. With one seed and number, every strategy has the same curve and luck."""
    rng = np.random.default_rng([seed, number])
    truth, luck = market.truth(rng, market.midpoint), rng.random(market.auctions).tolist()
    options = {name: getattr(strategy, name) for name in Strategy.__struct_fields__}
    bidder = Bidder(**options, seed=int(rng.integers(2**32)))
    before = market.truth(rng, market.midpoint_before), rng.random(market.auctions_before).tolist()
    bids = _bids(market, bidder, [before, (truth, luck)])
    profits = truth.profits(np.array(bids[market.auctions_before :]), market.revenue)
    oracle_bid = truth.peaks(market.revenue, market.min_bid, market.max_bid)
    best = float(truth.profits(oracle_bid, market.revenue)[0])
    example = Example(_pair(truth), float(oracle_bid[0]), bidder.curves, bidder.weights)
    regret = (best - profits).cumsum()[market.checkpoints() - 1]
    return MarketRun(float(profits.sum()), best * market.auctions, regret, example)


def _bids(market: Market, bidder: Bidder, periods: list[tuple[Curves, list[float]]]) -> list[float]:
    """Return the bids made in periods that each have a true curve, and a uniform draw for each auction."""
    bids, untold = list[float](), deque[tuple[float, bool]]()
    for truth, luck in periods:
        intercept, slope = _pair(truth)
        for chance in luck:
            bids.append(bid := bidder.bid())
            untold.append((bid, 2 * chance < 1 + tanh((intercept + slope * bid) / 2)))  # a sigmoid that cannot overflow
            while len(bids) % market.batch == 0 and len(untold) > market.delay:
                bidder.observe(*untold.popleft(), market.revenue)
    for outcome in untold:
        bidder.observe(*outcome, market.revenue)
    return bids


def _pair(truth: Curves) -> tuple[float, float]:
    return float(truth.intercepts[0]), float(truth.slopes[0])


def share_of_oracle(trials: list[MarketRun]) -> float:
    """Return the profit as a share of the oracle's, or 1 where there was nothing to earn."""
    possible = sum(one.oracle_profit for one in trials)
    return sum(one.profit for one in trials) / possible if possible > 0 else 1.0
