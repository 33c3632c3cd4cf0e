"""This site simulates data in the shape of the challenge in Salperwyck and Urvoy 2012, whose own is not public.

Each round offers six pairs of a visitor and an option, none of which ever returns. A pair is given to the policies as
an article with 99 numeric and 21 nominal attributes, one of them `option`. A tenth of the attributes matter.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from recommender.bandit.features.pool import Pool
from recommender.simulation.site import Site, Size, Tick

OFFERED = 6
NUMERIC, NOMINAL = 99, 21
CTR = 0.0024
ROUNDS_PER_TICK = 100


class Challenge(Site, frozen=True, kw_only=True):
    """On this site each request is one round of the challenge."""

    policies = ("stumps", "ucb1:arms=option")
    keeps_log = False

    requests: Size = 500_000

    def ticks(self, rng: np.random.Generator) -> Iterator[Tick]:
        names = [f"number_{index}" for index in range(NUMERIC)]
        names += ["option", *(f"label_{index}" for index in range(1, NOMINAL))]
        sizes = np.append(OFFERED, rng.integers(2, 50, NOMINAL - 1))
        labels = np.array([f"v{index}" for index in range(sizes.max())], object)
        thresholds, steps = rng.normal(0, 0.7, 8), rng.choice([-1, 1], 8) * rng.uniform(0.2, 0.7, 8)
        effects = rng.normal(0, 1, (4, sizes.max())) * np.array([[0.3], [0.25], [0.2], [0.15]])

        def draw(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            numbers, codes = rng.normal(size=(count, NUMERIC)), rng.integers(sizes, size=(count, NOMINAL))
            utilities = (numbers[:, :8] > thresholds) @ steps + effects[np.arange(4), codes[:, :4]].sum(axis=1)
            return numbers, codes, utilities

        base = np.log(CTR / np.exp(draw(20_000)[2]).mean())
        for start in range(0, self.requests, ROUNDS_PER_TICK):
            rounds = min(ROUNDS_PER_TICK, self.requests - start)
            numbers, codes, utilities = draw(count := rounds * OFFERED)
            rows = zip(numbers.tolist(), labels[codes].tolist(), strict=True)
            attributes = [dict(zip(names, first + second, strict=True)) for first, second in rows]
            pool = Pool([f"{start}-{index}" for index in range(count)], attributes, np.ones(count), np.zeros(count))
            candidates = np.arange(count).reshape(rounds, OFFERED)
            yield Tick(start / 10, pool, np.zeros(rounds, int), expit(base + utilities)[candidates], candidates)
