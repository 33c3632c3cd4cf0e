"""Turns a belief about the click curve into a plan of what to bid."""

from dataclasses import dataclass

import numpy as np

from recommender.bidding.curves import Curves
from recommender.bidding.strategy import Strategy

DEFAULT_RHO = 0.02  # of the strategy's reach
LOOK_AHEAD_AUCTIONS = 10  # one outcome seldom changes a decision, so valuing only one would explore too little
_TRIAL_SHARE = 0.2  # of the outcomes so far
_FOR_EVER = 2**62
_COARSE, _FINE = np.linspace(0, 1, 17), np.linspace(0, 1, 101)


@dataclass
class BidPlan:
    """Says what to bid until more is learnt: `trial` for so many auctions, and then `best`."""

    best: float
    trial: float
    trials_left: int

    def next_bid(self, strategy: Strategy, rng: np.random.Generator) -> float:
        """Return the bid for one auction, which uses up one of the trials."""
        self.trials_left -= 1
        bid = self.trial if self.trials_left >= 0 else self.best
        if strategy.policy == "excitation":
            bid += rng.normal(0, DEFAULT_RHO * strategy.reach if strategy.rho is None else strategy.rho)
        return strategy.within_range(bid)


def plan(strategy: Strategy, belief: Curves, revenue: float, seen: int, auctions_left: float) -> BidPlan:
    """Plan bids under the strategy's policy, given the outcomes `seen` so far and the auctions still expected."""
    belief = belief.plausible()
    best = belief.best_bid(revenue, strategy.min_bid, strategy.max_bid)
    if strategy.policy in ("exploit", "excitation"):
        return BidPlan(best, best, 0)
    trial = _informative(strategy, belief, revenue, best, auctions_left)
    if strategy.policy == "value_of_information":
        return BidPlan(best, trial, _FOR_EVER)
    # The trial was priced for a few auctions. When outcomes come in batches, thousands could be spent on it.
    return BidPlan(best, trial, max(strategy.auctions or LOOK_AHEAD_AUCTIONS, int(_TRIAL_SHARE * seen)))


def _informative(strategy: Strategy, belief: Curves, revenue: float, best: float, auctions_left: float) -> float:
    """Return the bid that teaches most or, for the knowledge gradient, that best weighs that against its profit."""
    low, high = strategy.min_bid, strategy.max_bid
    # Whatever is learnt, the best bid will lie among the candidates' own: the grid narrows as they come to agree.
    peaks = belief.peaks(revenue, low, high)
    first, width = peaks.min(), np.ptp(peaks)
    if strategy.policy == "value_of_information":
        bids, choices = np.append(best, low + (high - low) * _FINE), np.append(best, first + width * _FINE)
        values = belief.value_of_information(bids, revenue, choices, strategy.auctions or 1)
        tied = values >= values.max() - 1e-10 * abs(values.max())
        return float(bids[np.where(tied, belief.profits(bids, revenue), -np.inf).argmax()])

    # The choices crowd around the best bid, which is where a little evidence moves it.
    near = _COARSE[1:] ** 2
    choices = np.concatenate([[best], best + (first - best) * near, best + (first + width - best) * near])
    bids = np.concatenate([choices[::2], low + (strategy.within_range(revenue) - low) * _COARSE])
    auctions, profits = strategy.auctions or LOOK_AHEAD_AUCTIONS, belief.profits(bids, revenue)
    gains = belief.value_of_information(bids, revenue, choices, auctions) - profits[0]
    return float(bids[(auctions * profits + auctions_left * gains).argmax()])
