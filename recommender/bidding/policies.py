"""Turns a belief about the click curve into a plan of what to bid."""

from dataclasses import dataclass, field

import numpy as np

from recommender.bandit.models.weights import percentile
from recommender.bidding.curves import Curves
from recommender.bidding.strategy import Strategy

DEFAULT_RHO = 0.02  # of the strategy's reach
LOOK_AHEAD_AUCTIONS = 10  # one outcome seldom changes a decision, so valuing only one would explore too little
_TRIAL_SHARE = 0.2  # of the outcomes so far
_PROBE_SHARE = 0.024  # of the bids
# What each probe is expected to earn, as a share of the best bid's profit. Only a dear one reaches below a steep curve.
_PROBES_BELOW, _PROBES_ABOVE = (0.1, 0.7), (0.85, 0.85)
_PROBE_AFTER = 300  # outcomes. Until then, trial bids vary enough
_MANY_UNLEARNT = 150  # bids. From here on, one trial bid after another would take too long to find the curve
_SPREAD_ROUNDS = 2  # until the outcomes are this many times the unlearnt bids
_SPREAD = np.linspace(0.1, 0.97, 8)  # quantiles. Too low a bid loses more than too high a one
_FOR_EVER = 2**62
_COARSE, _FINE = np.linspace(0, 1, 17), np.linspace(0, 1, 101)


@dataclass
class BidPlan:
    """Says what to bid until more is learnt: `trial` for so many auctions, and then `best`.

    A `spread` takes the place of both, and each bid is drawn from it. Now and then one of `probes` is bid instead,
    because a curve can change without a sign of it at the best bid.
    """

    best: float
    trial: float
    trials_left: int
    probes: list[float] = field(default_factory=list)
    spread: list[float] = field(default_factory=list)

    def next_bid(self, strategy: Strategy, rng: np.random.Generator) -> float:
        """Return the bid for one auction, which uses up one of the trials."""
        if self.probes and (draw := rng.random() / _PROBE_SHARE) < 1:
            return self.probes[int(draw * len(self.probes))]
        if self.spread:
            return self.spread[int(rng.random() * len(self.spread))]
        self.trials_left -= 1
        bid = self.trial if self.trials_left >= 0 else self.best
        if strategy.policy == "excitation":
            bid += rng.normal(0, DEFAULT_RHO * strategy.reach if strategy.rho is None else strategy.rho)
        return strategy.within_range(bid)


def plan(
    strategy: Strategy, belief: Curves, revenue: float, seen: int, auctions_left: float, unlearnt: float
) -> BidPlan:
    """Plan bids under the strategy's policy, given the outcomes `seen` so far and the auctions still expected.

    `unlearnt` is the number of bids that are made before the first of them is learnt from.
    """
    belief = belief.plausible()
    best = belief.best_bid(revenue, strategy.min_bid, strategy.max_bid)
    if strategy.policy in ("exploit", "excitation"):
        return BidPlan(best, best, 0)
    if strategy.policy == "value_of_information":
        return BidPlan(best, _informative(strategy, belief, revenue, best, auctions_left), _FOR_EVER)
    explores = strategy.curves is None and auctions_left > 0
    probes = _probes(strategy, belief, revenue, best) if explores and seen >= _PROBE_AFTER else []
    if explores and unlearnt >= max(_MANY_UNLEARNT, seen / _SPREAD_ROUNDS):
        return BidPlan(best, best, 0, probes, _spread(strategy, belief, revenue))
    # The trial was priced for a few auctions. When outcomes come in batches, thousands could be spent on it.
    trials = max(strategy.auctions or LOOK_AHEAD_AUCTIONS, int(_TRIAL_SHARE * seen))
    return BidPlan(best, _informative(strategy, belief, revenue, best, auctions_left), trials, probes)


def _spread(strategy: Strategy, belief: Curves, revenue: float) -> list[float]:
    """Return bids that stand for the candidates' own best bids. To draw from them is Thompson sampling."""
    peaks = belief.peaks(revenue, strategy.min_bid, strategy.max_bid)[:, None]
    return [float(percentile(peaks, share, belief.weights)[0]) for share in _SPREAD]


def _probes(strategy: Strategy, belief: Curves, revenue: float, best: float) -> list[float]:
    """Return bids on both sides of the best one, each as far from it as a set loss of expected profit allows."""
    probes = []
    for end, shares in ((strategy.min_bid, _PROBES_BELOW), (strategy.max_bid, _PROBES_ABOVE)):
        bids = best + (end - best) * _FINE**2
        bids = bids[bids <= max(revenue, best)]  # where no click is expected, a loss would look as good as a profit
        profits = belief.profits(bids, revenue)
        probes += [float(bids[profits >= min(share * profits[0], profits[0])][-1]) for share in shares]
    return [strategy.within_range(bid) for bid in probes]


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
