"""How fast evidence fades. Times are days since 1970, with a fraction."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from recommender.models.base import Ageing, Trend

HALF_LIFE_DAYS = 30
FADED = 1e-3  # evidence that weighs less is not read
SLOWEST, FASTEST = 0.02, 50.0  # extra halvings a day
_ALLOWANCE = 0.75  # standard errors of trend that count as none
_GAIN = 0.4
_SLUMP = 0.8  # of the expected clicks; fewer is more than the difference between day and night
_MOST_KNOTS = 200


@dataclass(frozen=True)
class Forgetting:
    """Fading beyond the half-life, learnt from whether a model keeps having to move the same way.

    If it does, it lags behind tastes that move, and forgets faster. If not, it slows down again.
    """

    rate: float = SLOWEST
    trend: Trend = field(default_factory=Trend)  # since the rate last changed
    # What has been forgotten, so that a refit weighs events as the refreshes did: the total by each time.
    times: list[float] = field(default_factory=list)
    halvings: list[float] = field(default_factory=list)

    def over(self, start: float, end: float, days: float) -> "Forgetting":
        """After a stretch of time that had that many days of traffic."""
        if self.rate <= SLOWEST or end <= max([start, *self.times[-1:]]):
            return self
        total = self.halvings[-1] if self.halvings else 0.0
        first = [start] if not self.times or self.times[-1] < start else []
        times, halvings = (
            [*self.times, *first, end],
            [*self.halvings, *[total] * len(first), total + min(self.rate * days, 2)],
        )
        if len(times) > _MOST_KNOTS:  # every other one goes, the newest excepted
            times, halvings = times[::-2][::-1], halvings[::-2][::-1]
        return replace(self, times=times, halvings=halvings)

    def seeing(self, trend: Trend) -> "Forgetting":
        total = Trend(*(one + other for one, other in zip(self.trend, trend, strict=True)))
        if total.blocks < 1:
            return replace(self, trend=total)
        errors = total.score / math.sqrt(total.variance + 1e-12)
        if total.expected > 0:  # where a few favourites get all the traffic, their fall is the only sign of change
            errors = max(errors, (_SLUMP * total.expected - total.observed) / math.sqrt(_SLUMP * total.expected))
        errors = min(max(errors - _ALLOWANCE, -3), 5)
        return replace(self, rate=min(max(self.rate * math.exp(_GAIN * errors), SLOWEST), FASTEST), trend=Trend())


class Calendar:
    """Evidence ages only on days that had traffic, so neither an old log nor a pause fades it."""

    def __init__(self, days: np.ndarray, latest: float, half_life: float, forgetting: Forgetting) -> None:
        """`days` had traffic, and `latest` is the time of the last."""
        self._days, self.latest, self._half_life, self.forgetting = days, latest, half_life, forgetting

    @property
    def first_day(self) -> int:
        alive = self._days[self.weight(self._days + 1.0) >= FADED]
        return int(alive[0]) if len(alive) else 0

    def weight(self, time: np.ndarray | float) -> np.ndarray:
        halvings = self.days_since(time) / self._half_life
        if known := self.forgetting.halvings:
            halvings = halvings + known[-1] - np.interp(time, self.forgetting.times, known)
        return 0.5**halvings

    def days_since(self, time: np.ndarray | float) -> np.ndarray:
        return np.maximum(self._elapsed(self.latest) - self._elapsed(time), 0)

    def advance(self, since: float) -> Ageing:
        """Forget at the learnt rate, from the time that a model had reached. Returns what that does to the model."""
        days, before = float(self.days_since(since)), self.forgetting.halvings[-1:] or [0.0]
        self.forgetting = self.forgetting.over(since, self.latest, days)
        extra = (self.forgetting.halvings[-1:] or [0.0])[0] - before[0]
        return Ageing(days, 0.5 ** (days / self._half_life + extra))

    def _elapsed(self, time: np.ndarray | float) -> np.ndarray:
        """Days of traffic up to a time."""
        edges = np.column_stack([self._days, self._days + 1]).ravel()
        return np.asarray(np.interp(time, edges, (np.arange(len(edges)) + 1) // 2) if len(edges) else 0.0 * time)
