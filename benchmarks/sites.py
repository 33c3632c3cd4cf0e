"""Sites that ask of a policy what the simulator's own do not."""

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_digits

from recommender.bandit.features.pool import Pool
from recommender.simulation.site import Site, Tick

TICK_SECONDS = 1800


def _lasting(count, tick):
    ones = np.ones(count)
    return Pool([f"a{number}" for number in range(count)], [{}] * count, ones, TICK_SECONDS * tick * ones)


class Panel(Site, frozen=True, kw_only=True):
    """Lasting articles, and readers of whose attributes the first two matter.

    memory: the ticks in which tastes lose all but 1/e of their likeness to what they were.
    """

    attributes: int = 2
    memory: float = np.inf
    live: int = 8
    per_tick: int = 400

    def profiles(self):
        return [{f"trait {n}": f"level {value}" for n, value in enumerate(row)} for row in self._traits()]

    def ticks(self, rng):
        def tastes():  # for each level of the two attributes
            return rng.normal(0, 0.3, self.live) + rng.normal(0, 0.35, (2, 3, self.live))

        traits, now, kept = self._traits(), tastes(), np.exp(-1 / self.memory)
        for tick in range(self.requests // self.per_tick):
            now, readers = kept * now + np.sqrt(1 - kept**2) * tastes(), rng.integers(len(traits), size=self.per_tick)
            rates = expit(now[0, traits[readers, 0]] + now[1, traits[readers, 1]] - 3)
            yield Tick(TICK_SECONDS * tick, _lasting(self.live, tick), readers, rates)

    def _traits(self):
        return np.unique(np.random.default_rng(0).integers(3, size=(2000, self.attributes)), axis=0)


class Digits(Site, frozen=True, kw_only=True):
    """Each reader is a handwritten digit of 64 pixels, and clicks on its own numeral alone.

    The data is Alpaydin and Kaynak's (1998; UCI Machine Learning Repository, CC BY 4.0), from scikit-learn.
    """

    requests: int = 1750

    def profiles(self):
        return [
            {f"pixel {n}": "ink" if one > 7 else "blank" for n, one in enumerate(row)} for row in load_digits().data
        ]

    def ticks(self, rng):
        numerals = load_digits().target
        for tick, readers in enumerate(rng.permutation(len(numerals))[: self.requests].reshape(-1, 35)):
            yield Tick(TICK_SECONDS * tick, _lasting(10, tick), readers, np.eye(10)[numerals[readers]])
