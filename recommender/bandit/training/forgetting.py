"""This module decides how fast evidence fades. Times are days since 1970, with a fraction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.swing import Swing
from recommender.bandit.models.base import Ageing, Trend
from recommender.runtime.clock import DAY, moment

HALF_LIFE_DAYS = 30
FADED = 1e-3  # evidence that weighs less is not read
DRIFT, SHIFT, SLUMP = "tastes drifted", "tastes shifted", "the favourites lost their clicks"
_MOST_KNOTS, _MOST_EPISODES = 200, 10


class Watch(NamedTuple):
    """A watch is a cumulative sum (Page 1954) of the signs of change, in standard errors of one block of evidence."""

    allowance: float
    longest_step: float
    alarm: float
    halvings: float  # for each standard error past the alarm

    def added(self, total: float, sign: float) -> float:
        """Return the sum after one more sign of change."""
        return max(total + min(max(sign, -self.longest_step), self.longest_step) - self.allowance, 0)

    def due(self, total: float) -> float:
        """Return the halvings of evidence that a sum calls for."""
        return self.halvings * max(total - self.alarm, 0)


_DRIFT, _SHOCK = Watch(0.3, 2, 6, 0.02), Watch(1, 6, 3.5, 1)
_MOST_DRIFT = 30
_SLUMP, _SWING = 0.8, 0.1  # fewer than this share of the expected clicks, give or take that, is more than a quiet night
_NOISE_BLOCKS = 40


class Episode(NamedTuple):
    """An episode is a stretch of time in which evidence was forgotten for one cause."""

    since: float
    until: float
    halvings: float
    cause: str


@dataclass(frozen=True)
class Forgetting:
    """Forgetting is fading beyond the half-life, learnt from whether a model keeps having to move the same way.

    If it does, it lags behind the readers. Two sums watch for that. One is patient, and sets a steady rate of
    forgetting for tastes that drift. The other heeds only strong signs, and forgets much at once.
    """

    drift: float = 0.0
    shock: float = 0.0
    due: float = 0.0  # halvings, for the next refresh
    trend: Trend = field(default_factory=Trend)  # since the last whole block
    blocks: int = 0  # judged so far
    errors: float = 0.0  # of the last block's trend
    noise: float = 1.0  # their variance, which is above 1 where the model is itself unsure, or readers come in bursts
    # What has been forgotten, so that a refit weighs events as the refreshes did: the total by each time.
    times: list[float] = field(default_factory=list)
    halvings: list[float] = field(default_factory=list)
    cause: str = DRIFT  # of what is due
    episodes: list[Episode] = field(default_factory=list)  # the latest ones, for the operator

    def over(self, start: float, end: float) -> "Forgetting":
        """Return the state after what is due has been forgotten over a stretch of time."""
        if not self.due or end <= max([start, *self.times[-1:]]):
            return self
        total = self.halvings[-1] if self.halvings else 0.0
        first = [start] if not self.times or self.times[-1] < start else []
        times, halvings = [*self.times, *first, end], [*self.halvings, *[total] * len(first), total + self.due]
        while len(times) > _MOST_KNOTS:  # the one that a straight line replaces best
            gaps, steps = np.diff(times), np.diff(halvings)
            straightest = 1 + int(np.abs(steps[:-1] * gaps[1:] - steps[1:] * gaps[:-1]).argmin())
            del times[straightest], halvings[straightest]
        episodes, episode = self.episodes, Episode(start, end, self.due, self.cause)
        if episodes and start - (last := episodes[-1]).until < 1:  # it goes on within a day
            cause = last.cause if last.halvings >= self.due else self.cause
            episodes, episode = episodes[:-1], Episode(last.since, end, last.halvings + self.due, cause)
        return replace(self, due=0.0, times=times, halvings=halvings, episodes=[*episodes, episode][-_MOST_EPISODES:])

    def without(self, periods: Sequence[tuple[float, float]]) -> "Forgetting":
        """Return the state with nothing forgotten in some periods, whose signs have turned out to be false."""
        if not any((self.times[-1:] and since <= self.times[-1]) or until == np.inf for since, until in periods):
            return self
        starts, ends = np.array(periods).T[:, :, None]
        kept = ~((starts < np.array(self.times[1:])) & (np.array(self.times[:-1]) < ends)).any(axis=0)
        halvings = np.cumsum([0, *np.diff(self.halvings) * kept]).tolist()[: len(self.times)]
        episodes = [one for one in self.episodes if not ((starts < one.until) & (one.since < ends)).any()]
        return Forgetting(blocks=self.blocks, noise=self.noise, times=self.times, halvings=halvings, episodes=episodes)

    def seeing(self, trend: Trend) -> "Forgetting":
        """Return the state after one more refresh's trend, which is judged once it completes a block of evidence."""
        total = Trend(*(one + other for one, other in zip(self.trend, trend, strict=True)))
        if total.blocks < 1:
            return replace(self, trend=total)
        errors = total.score / math.sqrt(total.variance + 1e-12)
        # Differences between neighbours are blind to a lasting trend.
        jitter = min((errors - self.errors) ** 2 / 2, 8 * max(self.noise, 1))
        noise = self.noise + (jitter - self.noise) / min(self.blocks + 3, _NOISE_BLOCKS)
        # Where a few favourites get all the traffic, their fall is the only sign of change.
        least, most = _SLUMP * total.expected, total.expected / _SLUMP
        slump = max(least - total.observed, 0) / math.sqrt(least + (_SWING * total.expected) ** 2 + 1e-12)
        slump *= total.unevenness()
        # No change of taste raises them all, so what a surge of clicks pulls toward is no sign.
        surge = max(total.observed - most, 0) / math.sqrt(most + 1e-12)
        sign = errors / math.sqrt(max(noise, 1)) / (1 + surge**2) + slump

        drift, shock = min(_DRIFT.added(self.drift, sign), _MOST_DRIFT), _SHOCK.added(self.shock, sign)
        due = self.due + _DRIFT.due(drift) * min(total.blocks, 3) + _SHOCK.due(shock)
        cause = DRIFT if not _SHOCK.due(shock) else SLUMP if 2 * slump > sign else SHIFT
        shock = min(shock, _SHOCK.alarm)  # the rest has been answered
        watched = replace(self, drift=drift, shock=shock, errors=errors, noise=noise, blocks=self.blocks + 1)
        return replace(watched, due=due, cause=cause, trend=Trend())


class Calendar:
    """A calendar ages evidence only on days that had traffic, so neither an old log nor a pause fades it."""

    def __init__(
        self, days: np.ndarray, latest: float, half_life: float, forgetting: Forgetting, swing: Swing | None = None
    ) -> None:
        """Take the sorted (days,) that had traffic, and the time of the last impression."""
        self._days, self.latest, self._half_life, self.forgetting = days, latest, half_life, forgetting
        self.swing = swing or Swing()

    @property
    def first_day(self) -> int:
        """Return the earliest day whose evidence is still worth reading."""
        alive = self._days[self.weight(self._days + 1.0) >= FADED]
        return int(alive[0]) if len(alive) else 0

    def weight(self, time: np.ndarray | float) -> np.ndarray:
        """Return the share that is left of evidence from each time."""
        halvings = self.days_since(time) / self._half_life
        if known := self.forgetting.halvings:
            halvings = halvings + known[-1] - np.interp(time, self.forgetting.times, known)
        return 0.5**halvings

    def days_since(self, time: np.ndarray | float) -> np.ndarray:
        """Return the days of traffic from each time to the latest."""
        return np.maximum(self._elapsed(self.latest) - self._elapsed(time), 0)

    def advance(self, since: float) -> Ageing:
        """Forget at the learnt rate from the time that a model had reached, and return what that does to the model."""
        days, before = float(self.days_since(since)), self.forgetting.halvings[-1:] or [0.0]
        self.forgetting = self.forgetting.over(since, self.latest)
        extra = (self.forgetting.halvings[-1:] or [0.0])[0] - before[0]
        return Ageing(days, 0.5 ** (days / self._half_life + extra))

    def account(self) -> list[str]:
        """Say in words how much evidence has been forgotten, and why."""
        days = float(self.days_since(self._days[0])) if len(self._days) else 0.0
        lines = [f"{1 - 0.5 ** (days / self._half_life):.0%} of the first day's evidence, by the half-life"]
        for since, until, halvings, cause in self.forgetting.episodes:
            times = " to ".join(f"{moment(one * DAY):%Y-%m-%d %H:%M}" for one in (since, until))
            lines.append(f"{1 - 0.5**halvings:.0%} of all earlier evidence from {times} UTC, as {cause}")
        return lines

    def _elapsed(self, time: np.ndarray | float) -> np.ndarray:
        """Return the days of traffic up to each time."""
        edges = np.column_stack([self._days, self._days + 1]).ravel()
        return np.asarray(np.interp(time, edges, (np.arange(len(edges)) + 1) // 2) if len(edges) else 0.0 * time)
