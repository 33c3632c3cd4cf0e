"""Bids and learns in one process, with no database."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recommender.bidding.curves import Curves
from recommender.bidding.dating import BidDates
from recommender.bidding.knowledge import SHARED, Knowledge
from recommender.bidding.policies import BidPlan
from recommender.bidding.strategy import Strategy, checked, money
from recommender.errors import InvalidInput, quoted
from recommender.records import check_id

_REPLAN_GROWTH = 1.08  # of the outcomes that a bid rests on
_REPLAN_REVENUE = 0.02  # a relative change
_REPLAN_PAUSE = 25  # outcomes, or noisy revenue would call for a new plan at every click


class _Planned(NamedTuple):
    """Holds a plan, and the evidence that it rests on."""

    plan: BidPlan
    revenue: float
    outcomes: int
    total: int
    weights: np.ndarray | None


class Bidder:
    """Learns what to bid for a click. `docs/bidding.md` explains the arguments. Not for sharing among threads.

    >>> bidder = Bidder(curves=[(-5.0, 1.0)], revenue=10.0, policy="exploit")
    >>> round(bidder.bid(), 3)
    6.074
    >>> bidder.observe(6.074, clicked=True, revenue=9.5)
    """

    def __init__(
        self,
        curves: Sequence[Sequence[float]] | np.ndarray | None = None,
        revenue: float = 10.0,
        min_bid: float = 0.0,
        max_bid: float = 10.0,
        policy: str = "knowledge_gradient",
        seed: int | None = None,
        *,
        locations: str = "separate",
        rho: float | None = None,
        auctions: int | None = None,
        horizon: int | None = None,
        smoothing: float = 0.05,
    ) -> None:
        sent = {"curves": curves, "revenue": revenue, "min_bid": min_bid, "max_bid": max_bid, "policy": policy}
        sent |= {"locations": locations, "rho": rho, "auctions": auctions, "horizon": horizon, "smoothing": smoothing}
        self.strategy = checked(sent, Strategy)
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise InvalidInput("must be a whole number, 0 or more", "seed")
        draws, self._noise = np.random.default_rng(seed).spawn(2)
        self._knowledge = Knowledge(self.strategy, draws)
        self._plans: dict[str, _Planned] = {}
        self._dates = BidDates(self.strategy.min_bid, self.strategy.max_bid)

    @property
    def weights(self) -> list[float]:
        """Return the probability of each of `curves`."""
        return self.belief().weights.tolist()

    @property
    def curves(self) -> list[tuple[float, float]]:
        """Return the present candidates for the shared curve, as (c, b)."""
        shared = self.belief()
        return list(zip(shared.intercepts.tolist(), shared.slopes.tolist(), strict=True))

    @property
    def revenue(self) -> float:
        """Return what a click is now thought to earn."""
        return self._knowledge.memory.revenue

    def belief(self, location: str | int | None = None) -> Curves:
        """Return the weighted candidates for a location's click curve, or for the shared one."""
        self._follow_market()
        return self._knowledge.belief(_name(location))

    def bid(self, location: str | int | None = None) -> float:
        """Return the bid for one auction. A location that has had no outcome is bid for on the shared curve."""
        name, memory = _name(location), self._knowledge.memory
        self._follow_market()
        if not memory.counts.get(name):
            name = SHARED
        exact = name == SHARED and self.strategy.curves is not None
        weights = self._knowledge.shared().weights if exact else None
        outcomes = memory.kept if name == SHARED else memory.lessons[name]
        if name not in self._plans or self._outdated(self._plans[name], outcomes, weights):
            memory.unlearnt = self._dates.open_at_last_bid
            plan = self._knowledge.plan(name)
            self._plans[name] = _Planned(plan, memory.revenue, outcomes, memory.total, weights)
        return self._dates.mark(self._plans[name].plan.next_bid(self.strategy, self._noise), memory.total)

    def observe(
        self, bid: float, clicked: bool, revenue: float | None = None, location: str | int | None = None
    ) -> None:
        """Learn from the outcome of any bid, whether this bidder made it or not. `revenue` counts only with a click."""
        if not (isinstance(clicked, int | float | np.bool_ | np.number) and clicked in (0, 1)):
            raise InvalidInput(f"{quoted(clicked)} is neither true nor false", "clicked")
        earned = None if revenue is None else money(revenue, "revenue")
        name, price = _name(location), money(bid, "bid")
        self._knowledge.add(name, price, 1, int(clicked), self._dates.close(price))
        if clicked and earned is not None:
            self._knowledge.earn(earned)

    def _follow_market(self) -> None:
        for name in self._knowledge.follow_market():
            self._plans.pop(name, None)

    def _outdated(self, plan: _Planned, outcomes: int, weights: np.ndarray | None) -> bool:
        """Tell whether enough has been learnt since a plan was made to make a new one.

        Planning costs as much as hundreds of bids, and one outcome among many hardly moves its result.
        """
        memory, horizon = self._knowledge.memory, self.strategy.horizon
        if outcomes > _REPLAN_GROWTH * plan.outcomes or memory.kept > 2 * (plan.total - memory.forgotten):
            return True
        if horizon is not None and plan.total < horizon <= memory.total:
            return True
        if weights is not None and plan.weights is not None:  # given curves are followed outcome by outcome
            return memory.revenue != plan.revenue or bool(np.abs(weights - plan.weights).max() > 1e-9)
        moved = abs(memory.revenue - plan.revenue) > _REPLAN_REVENUE * plan.revenue
        return moved and memory.total >= plan.total + _REPLAN_PAUSE


def _name(location: object) -> str:
    if location is None:
        return SHARED
    return check_id(str(location) if isinstance(location, int | np.integer) else location, "location")
