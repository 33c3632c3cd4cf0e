"""These are the test beds of Auer, Cesa-Bianchi and Fischer 2002: arms with fixed click rates, and no attributes."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from recommender.bandit.features.pool import Pool
from recommender.simulation.site import Site, Size, Tick

BEDS = [(0.9, 0.6), (0.9, 0.8), (0.55, 0.45), (0.9, *[0.6] * 9), (0.9, *[0.8] * 9), (0.55, *[0.45] * 9)]
# A tick is this share of the plays so far. It is capped, since a whole tick goes to the one arm that a rule picks.
PLAYS_PER_TICK, LARGEST_TICK = 0.02, 50


class Bernoulli(Site, frozen=True, kw_only=True):
    """This site is one of the six test beds, chosen by `bed`."""

    policies = ("thompson", "ucb1:scale=1", "ucb1", "epsilon_decay", "uniform")

    requests: Size = 10_000
    bed: Annotated[int, Meta(ge=1, le=len(BEDS))] = 4

    def ticks(self, rng: np.random.Generator) -> Iterator[Tick]:
        rates, played = rng.permutation(BEDS[self.bed - 1]), 0
        names = [f"arm {number}" for number in range(len(rates))]
        pool = Pool(names, [{}] * len(rates), np.ones(len(rates)), 0 * rates)
        while played < self.requests:
            size = min(max(int(PLAYS_PER_TICK * played), 1), LARGEST_TICK, self.requests - played)
            yield Tick(played / 100, pool, np.zeros(size, int), np.broadcast_to(rates, (size, len(rates))))
            played += size

    def ucb1_bound(self, plays: int) -> float:
        """Return the most that UCB1's expected regret can be, by their theorem 1."""
        gaps = max(BEDS[self.bed - 1]) - np.array(BEDS[self.bed - 1][1:])
        return float(8 * np.sum(np.log(plays) / gaps) + (1 + np.pi**2 / 3) * gaps.sum())
