"""Turns a bidder's outcomes into beliefs. `Bidder`, the simulator and the service all learn here."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from recommender.bandit.models.weights import effective_count, reweighted
from recommender.bidding import changes, policies, posterior
from recommender.bidding.curves import Curves, log_likelihood
from recommender.bidding.history import Block, Counts, History, count
from recommender.bidding.posterior import Cells, Prior
from recommender.bidding.strategy import MOST_LOCATIONS, Strategy

SHARED = ""  # the location of an auction that has none
LEAST_HORIZON = 2000  # without a horizon, as many auctions are expected as were seen, and at least these
_BID_STEPS = 256  # across the strategy's reach: counts are kept at that resolution, so their size is bounded
_REDRAW_BELOW = 0.6  # of the candidates, as an effective count
_REFIT_GROWTH = 1.25
_DISSENT = 0.2  # the prior chance that a location's curve is unrelated to the shared one, among given curves
_MOST_UNWEIGHED = 1024


@dataclass
class Memory:
    """Holds all that has to be stored of what a bidder has learnt. Counts leave out what has been forgotten."""

    revenue: float
    shared: Curves | None = None
    counts: dict[str, Counts] = field(default_factory=dict)  # by location
    lessons: dict[str, int] = field(default_factory=dict)  # by location: outcomes, and corrections of them
    total: int = 0  # forgotten outcomes too
    total_at_fit: int = 0  # those that were kept
    spread: float = posterior.FIRST_SPREAD
    pivot: float = 0.0  # the mean bid, which is where the shared curve is best known
    direct: Curves | None = None  # given curves, weighed by the outcomes that no shift comes between
    history: History = field(default_factory=History)
    forgotten: int = 0
    unlearnt: int = 0  # how many bids are made before the first of them is learnt from
    former_slope: tuple[float, float] | None = None  # the mean and deviation of its log, before the market changed

    @property
    def kept(self) -> int:
        """Return the number of outcomes that the beliefs rest on."""
        return self.total - self.forgotten


class Knowledge:
    """Counts outcomes as they come, and puts off the arithmetic until a belief is asked for."""

    def __init__(self, strategy: Strategy, rng: np.random.Generator, memory: Memory | None = None) -> None:
        self.strategy, self._rng = strategy, rng
        self.memory = memory or Memory(strategy.revenue)
        self._step = strategy.reach / _BID_STEPS
        self._pools = strategy.curves is not None and strategy.locations == "separate"
        self._unweighed: Counts = {}
        if memory is None:
            self.shared()  # given curves are then weighed by exact bids from the first outcome on
        elif memory.counts and not memory.history.blocks:  # stored by a release that kept no history
            memory.history.blocks.append(Block(0.0, 0.0))
            memory.history.blocks[0].absorb(Block(0.0, 0.0, counts=memory.counts))

    def add(self, location: str, bid: float, trials: int, clicks: int, at: float = 0.0) -> None:
        """Count the outcomes of bids made at one location, price and time. A click without a trial corrects a miss."""
        memory = self.memory
        if location not in memory.counts and len(memory.counts) - (SHARED in memory.counts) >= MOST_LOCATIONS:
            location = SHARED
        rounded, outcomes = round(bid / self._step) * self._step, trials or clicks
        memory.total += outcomes
        if not memory.history.add(location, rounded, trials, clicks, at):
            memory.forgotten += outcomes
            return
        count(memory.counts.setdefault(location, {}), rounded, trials, clicks)
        memory.lessons[location] = memory.lessons.get(location, 0) + outcomes
        if memory.shared and (location == SHARED or self._pools):
            count(self._unweighed, bid, trials, clicks)
            if len(self._unweighed) >= _MOST_UNWEIGHED:
                self._weigh()

    def earn(self, revenue: float) -> None:
        """Move the estimate of a click's revenue towards what one has just earned."""
        self.memory.revenue += self.strategy.smoothing * (revenue - self.memory.revenue)

    def follow_market(self) -> list[str]:
        """Forget the outcomes from before any change in the market, and return the locations that need a new plan."""
        memory, history = self.memory, self.memory.history
        if not history.begin_test():
            return []
        if not (found := changes.find(history.complete(), self.shared())):
            history.merge()
            return []
        changed = [change.location for change in found if change.location is not None]
        if not changed and self.strategy.curves is None:
            memory.former_slope = self._slope_before(found[0].block)
        for change in found:
            history.forget(change.block, change.location)
        memory.counts = {name: {} for name in memory.counts} | history.totals()
        memory.lessons = {name: sum(trials for trials, _ in own.values()) for name, own in memory.counts.items()}
        memory.forgotten = memory.total - sum(memory.lessons.values())
        memory.spread = max(memory.spread, posterior.FIRST_SPREAD)
        self.start_over()
        return [SHARED, *(changed or memory.counts)]

    def start_over(self) -> None:
        """Make the beliefs anew from the counts, as is needed when the strategy has changed."""
        self.memory.shared = self.memory.direct = None
        self._unweighed = {}

    def shared(self) -> Curves:
        """Return the belief for an auction without a location, and for a location that has had no outcome."""
        self._weigh()
        memory = self.memory
        if memory.shared is None or self._stale(memory.shared):
            memory.shared = self._fit()
        return memory.shared

    def belief(self, location: str) -> Curves:
        """Return the belief for a location, from its own outcomes and the shared curve."""
        shared, memory = self.shared(), self.memory
        if location == SHARED or not memory.counts.get(location):
            return shared
        cells = _cells([memory.counts[location]], [False])
        if self.strategy.locations == "shift":
            return posterior.shifted(shared, cells, memory.spread, self._rng)
        if self.strategy.curves is None:
            return posterior.draw(Prior.around(shared, memory.pivot, memory.spread), cells, 0.0, self._rng)[0]
        own = log_likelihood(shared.logits(cells.bids), cells.trials, cells.clicks)
        others = np.exp(reweighted(shared.log_weights, -own))
        prior = np.log((1 - _DISSENT) * others + _DISSENT / len(others))
        return Curves(shared.intercepts, shared.slopes, reweighted(prior, own))

    def plan(self, location: str) -> policies.BidPlan:
        """Plan a location's bids, looking ahead to its share of the auctions that are left."""
        memory, horizon = self.memory, self.strategy.horizon
        left = max(LEAST_HORIZON, memory.kept) if horizon is None else max(horizon - memory.total, 0)
        seen = memory.lessons.get(location, 0)
        share = (seen + 1) / (memory.kept + 1)
        belief = self.belief(location)
        return policies.plan(self.strategy, belief, memory.revenue, seen, share * left, share * memory.unlearnt)

    def _weigh(self) -> None:
        """Reweigh the shared candidates by the outcomes that have come since they were last weighed."""
        if self._unweighed and (shared := self.memory.shared):
            bids, trials, clicks = np.array([(bid, *pair) for bid, pair in self._unweighed.items()]).T
            log_likelihoods = log_likelihood(shared.logits(bids), trials, clicks)
            self.memory.shared = shared.weighed(log_likelihoods)
            if self.memory.direct:
                self.memory.direct = self.memory.direct.weighed(log_likelihoods)
            self._unweighed = {}

    def _stale(self, shared: Curves) -> bool:
        """Tell whether the shared belief should be fitted anew from the counts."""
        memory = self.memory
        grown = memory.kept > _REFIT_GROWTH * memory.total_at_fit
        if self.strategy.curves is None:
            return grown or effective_count(shared.weights) < _REDRAW_BELOW * len(shared.slopes)
        return grown and not self._pools and memory.kept > memory.lessons.get(SHARED, 0)

    def _fit(self) -> Curves:
        memory = self.memory
        memory.total_at_fit = memory.kept
        if self.strategy.curves is not None:
            return self._fit_given(Curves.equally_likely(*np.array(self.strategy.curves, float).T))
        cells = _located(memory.counts)
        if cells is not None:
            memory.pivot = float(cells.bids @ cells.trials / max(cells.trials.sum(), 1))
        shared, memory.spread = posterior.draw(self._prior(), cells, memory.spread, self._rng)
        return shared

    def _prior(self) -> Prior:
        prior, former = Prior.of_range(self.strategy), self.memory.former_slope
        return prior if former is None else prior.after_change(*former)

    def _slope_before(self, block: int) -> tuple[float, float]:
        """Return the mean and deviation of the log slope, given the outcomes that surely came before a change."""
        earlier = History(self.memory.history.blocks[: max(block - 2, 1)])
        curves, _ = posterior.draw(self._prior(), _located(earlier.totals()), self.memory.spread, self._rng)
        return float(np.log(curves.slopes).mean()), float(np.log(curves.slopes).std())

    def _fit_given(self, given: Curves) -> Curves:
        """Weigh the strategy's own curves by all the counts, allowing for the locations' shifts if they have any."""
        memory = self.memory
        direct = [own for name, own in memory.counts.items() if own and (name == SHARED or self._pools)]
        located = [own for name, own in memory.counts.items() if own and name != SHARED and not self._pools]
        if memory.direct is None and direct:
            cells = _cells(direct, [False] * len(direct))
            given = given.after(cells.bids, cells.trials, cells.clicks)
        given = memory.direct or given
        if not located:
            return given
        memory.direct, cells = given, _cells(located, [True] * len(located))
        fit = posterior.integrate(given.slopes, given.intercepts, 0 * given.slopes, cells, memory.spread)
        shared = given.weighed(fit.log_evidence)
        memory.spread = posterior.learnt_spread(fit, shared.weights)
        return shared


def _located(counts: dict[str, Counts]) -> Cells | None:
    """Return the cells that the shared curve is fitted to, or None if there are none.

    Under either form the shifts are fitted too. Good locations get low bids, so pooling would flatten the curve.
    """
    names = [name for name, own in counts.items() if own]
    return _cells([counts[name] for name in names], [name != SHARED for name in names]) if names else None


def _cells(locations: Iterable[Counts], shifted: list[bool]) -> Cells:
    rows: list[tuple[float, int, int]] = []
    starts = []
    for counts in locations:
        starts.append(len(rows))
        rows += [(bid, *pair) for bid, pair in counts.items()]
    bids, trials, clicks = np.array(rows, float).T.copy()
    return Cells(bids, np.maximum(trials, clicks), clicks, np.array(starts), np.array(shifted, float))
