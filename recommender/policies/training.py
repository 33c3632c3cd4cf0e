"""From a log to a policy's model. The jobs and the simulator both learn through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np

from recommender.features.attributes import Attributes
from recommender.features.counts import Counts, Events, Tally
from recommender.features.space import FeatureSpace
from recommender.models.base import Model
from recommender.models.plays import WINDOW_SLICES
from recommender.policies.base import Ageing, Policy

CHUNK = 400_000
HALF_LIFE_DAYS = 30
FADED = 1e-3  # a day whose evidence weighs less is not read
GROWTH = 0.5
SHORT_LOG = 200_000


class Log(Protocol):
    """The events to learn from."""

    def events(self, first_day: int, chunk: int) -> Iterator[tuple[Events, np.ndarray]]:
        """Chunks of about that many impressions, the latest first, with the day of each event."""

    def profiles(self, ids: list[int]) -> Sequence[Attributes]: ...

    def articles(self, versions: list[int]) -> Sequence[tuple[str, Attributes]]: ...


class Calendar:
    """Evidence ages by the later days that had traffic, so neither an old log nor a pause fades it."""

    def __init__(self, days: np.ndarray, half_life: float) -> None:
        self._days, self._half_life = days, half_life
        self.last_day = int(days[-1]) if len(days) else 0
        alive = days[self.weight(days) >= FADED]
        self.first_day = int(alive[0]) if len(alive) else 0

    def weight(self, day: np.ndarray | int) -> np.ndarray:
        return 0.5 ** (self._days_after(day) / self._half_life)

    def since(self, day: int) -> Ageing:
        return Ageing(int(self._days_after(day)), float(self.weight(day)))

    def _days_after(self, day: np.ndarray | int) -> np.ndarray:
        return len(self._days) - np.searchsorted(self._days, day, side="right")


@dataclass
class Reading:
    """Faded counts, the oldest part first, and how many impressions and clicks went into them."""

    parts: list[Counts]
    impressions: int = 0
    clicks: int = 0


def runs(sizes: np.ndarray, chunk: int) -> list[slice]:
    """Consecutive runs of sizes that each add up to about `chunk`."""
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // chunk, prepend=-1)).tolist()
    return [slice(start, end) for start, end in pairwise([*starts, len(sizes)])]


def outgrown(logged: int, new: int, logged_at_refit: int) -> bool:
    """Should a refresh refit instead? Only a refit learns prior variances and quantile cuts.

    So it should when the log has grown by half and that is cheap: the log is short, or the growth is all new.
    """
    return logged + new > (1 + GROWTH) * logged_at_refit and (logged + new < SHORT_LOG or new > GROWTH * logged)


def read(log: Log, space: FeatureSpace, calendar: Calendar, memory: int | None = None) -> Reading:
    """With a `memory`, only that many of the latest impressions, in parts that keep their order."""
    space, reading = space.copy(), Reading([])
    tally = Tally(space, log.profiles, log.articles)
    for events, day in log.events(calendar.first_day, min(CHUNK, memory // WINDOW_SLICES + 1) if memory else CHUNK):
        reading.impressions += int(events.impressions.sum())
        reading.clicks += int((events.rewards > 0).sum())
        weight = 1.0 if memory else calendar.weight(day)
        tally.add(replace(events, impressions=events.impressions * weight, rewards=events.rewards * weight))
        if memory:
            reading.parts.insert(0, tally.counts())
            tally = Tally(space, log.profiles, log.articles)
            if reading.impressions >= memory:
                break
    reading.parts = reading.parts or [tally.counts()]
    return reading


def train(policy: Policy, model: Model | None, reading: Reading, ageing: Ageing, seed: int) -> Model:
    """A refresh of `model`, or a refit without one. `reading` was made with its space, or the empty model's."""
    for counts in reading.parts:
        model = (
            policy.refresh(model, counts, Ageing() if policy.memory() else ageing, seed)
            if model
            else policy.refit(counts, seed)
        )
    assert model
    return model
