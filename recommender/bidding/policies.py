"""From a belief to a bid."""

import numpy as np

from recommender.bidding.curves import Curves
from recommender.bidding.strategy import Strategy

DEFAULT_RHO = 0.02  # of the strategy's reach
LOOK_AHEAD_AUCTIONS = 10  # one outcome seldom changes a decision, so valuing only one would explore too little
_COARSE, _FINE = np.linspace(0, 1, 17), np.linspace(0, 1, 101)


def aim(strategy: Strategy, belief: Curves, revenue: float, auctions_left: float) -> float:
    """The policy's bid, before any noise."""
    belief, low, high = belief.plausible(), strategy.min_bid, strategy.max_bid
    best = belief.best_bid(revenue, low, high)
    if strategy.policy in ("exploit", "excitation"):
        return best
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


def place(strategy: Strategy, aimed: float, rng: np.random.Generator) -> float:
    """The bid to make."""
    if strategy.policy == "excitation":
        aimed += rng.normal(0, DEFAULT_RHO * strategy.reach if strategy.rho is None else strategy.rho)
    return strategy.within_range(aimed)
