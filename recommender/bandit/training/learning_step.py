"""From a log to a policy's model. The jobs, the simulator and the evaluator all learn through here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import Counts, Events, Tally
from recommender.bandit.features.space import FeatureSpace
from recommender.bandit.models.base import Ageing, Model
from recommender.bandit.models.plays import WINDOW_SLICES
from recommender.bandit.policies.base import Policy
from recommender.bandit.training.forgetting import Calendar

CHUNK = 400_000
GROWTH = 0.5
SHORT_LOG = 200_000


class Rescaled(Exception):
    """The first rewards below 0 have come. They need another scale, and so a refit."""


class Chunk(NamedTuple):
    """Faded events, and how many impressions and clicks they were."""

    events: Events
    impressions: int
    clicks: int

    @classmethod
    def of(cls, events: Events, weight: np.ndarray | float) -> "Chunk":
        faded = replace(events, impressions=events.impressions * weight, rewards=events.rewards * weight)
        return cls(faded, int(events.impressions.sum()), int((events.rewards > 0).sum()))


class Lookups(Protocol):
    """What the numbers in events stand for."""

    def profiles(self, ids: list[int]) -> Sequence[Attributes]: ...

    def articles(self, versions: list[int]) -> Sequence[tuple[str, Attributes]]: ...


class Log(Lookups, Protocol):
    """The events to learn from."""

    def events(self, calendar: Calendar | None, chunk: int) -> Iterator[Chunk]:
        """Chunks of about that many impressions, the latest first. Without a calendar nothing fades."""


@dataclass
class Reading:
    """Faded counts, the oldest part first, and how many impressions and clicks went into them."""

    parts: list[Counts]
    impressions: int = 0
    clicks: int = 0


def outgrown(logged: int, new: int, logged_at_refit: int) -> bool:
    """Should a refresh refit instead? Only a refit learns prior variances and quantile cuts.

    So it should when the log has grown by half and that is cheap: the log is short, or the growth is all new.
    """
    return logged + new > (1 + GROWTH) * logged_at_refit and (logged + new < SHORT_LOG or new > GROWTH * logged)


def read(log: Log, space: FeatureSpace, calendar: Calendar, memory: int | None = None) -> Reading:
    """With a `memory`, only that many of the latest impressions, in parts that keep their order."""
    space, reading = space.copy(), Reading([])
    tally = Tally(space, log.profiles, log.articles)
    chunks = log.events(None, min(CHUNK, memory // WINDOW_SLICES + 1)) if memory else log.events(calendar, CHUNK)
    for events, impressions, clicks in chunks:
        reading.impressions, reading.clicks = reading.impressions + impressions, reading.clicks + clicks
        tally.add(events)
        if memory:
            reading.parts.insert(0, tally.counts())
            tally = Tally(space, log.profiles, log.articles)
            if reading.impressions >= memory:
                break
    reading.parts = reading.parts or [tally.counts()]
    return reading


def train(
    policy: Policy, model: Model | None, log: Log, calendar: Calendar, ageing: Ageing, seed: int
) -> tuple[Model, Reading]:
    """A refresh of `model`, or a refit without one."""
    reading = read(log, (model or policy.empty()).space, calendar, policy.memory())
    if model and any(counts.clipped for counts in reading.parts):
        raise Rescaled
    ageing = Ageing() if policy.memory() else ageing
    for counts in reading.parts:
        model = policy.refresh(model, counts, ageing, seed) if model else policy.refit(counts, seed)
    assert model
    return model, reading


def with_unsettled(policy: Policy, model: Model, lookups: Lookups, unsettled: Iterable[Events], seed: int) -> Model:
    """The model to serve until the next refresh, which starts again from the settled one."""
    tally = Tally(model.space.copy(), lookups.profiles, lookups.articles)
    for events in unsettled:
        tally.add(events)
    return policy.refresh(model, tally.counts(), Ageing(), seed)
