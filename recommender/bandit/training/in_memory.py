"""A policy that learns from a stream of events as the jobs would, with its log in memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import Events, runs
from recommender.bandit.models.base import Pace
from recommender.bandit.policies.base import Policy
from recommender.bandit.training import learning_step
from recommender.bandit.training.forgetting import HALF_LIFE_DAYS, Calendar, Forgetting
from recommender.bandit.training.learning_step import Chunk, Lookups
from recommender.runtime.clock import DAY


class MemoryLog:
    def __init__(self, parts: Sequence[tuple[Events, float]], lookups: Lookups) -> None:
        """Each part has a time, in days."""
        self._parts, self._lookups = parts, lookups

    def events(self, calendar: Calendar | None, chunk: int) -> Iterator[Chunk]:
        first_day = calendar.first_day if calendar else 0
        parts = [one for one in reversed(self._parts) if one[1] >= first_day]
        sizes = np.array([len(events.profile) for events, _ in parts], int)
        for run in runs(sizes, chunk):
            weight = (
                np.repeat(calendar.weight(np.array([time for _, time in parts[run]])), sizes[run]) if calendar else 1.0
            )
            yield Chunk.of(Events.joined([events for events, _ in parts[run]]), weight)

    def profiles(self, ids: list[int]) -> Sequence[Attributes]:
        return self._lookups.profiles(ids)

    def articles(self, versions: list[int]) -> Sequence[tuple[str, Attributes]]:
        return self._lookups.articles(versions)


class InMemoryTrainer:
    """Once it has seen more than `keeps` impressions it lets go of them, and only refreshes."""

    def __init__(
        self, policy: Policy, lookups: Lookups, keeps: float = np.inf, half_life: float = HALF_LIFE_DAYS
    ) -> None:
        self.policy, self.model, self.forgetting, self.logged = policy, policy.empty(), Forgetting(), 0
        self._lookups, self._keeps, self._half_life = lookups, keeps, half_life
        self._parts: list[tuple[Events, float]] = []
        self._days: list[int] = []
        self._latest, self._logged_at_refit = 0.0, 0

    @property
    def log(self) -> MemoryLog:
        return MemoryLog(self._parts, self._lookups)

    def learn(self, events: Events, time: float, seed: int, nightly: bool = False) -> None:
        """`time` is that of the last event, in days."""
        whole, new = self.logged < self._keeps, round(float(events.impressions.sum()))
        self._parts = [*self._parts, (events, time)] if whole else [(events, time)]
        self._days += [int(time)] * (not self._days or int(time) > self._days[-1])
        refits = whole and (nightly or learning_step.outgrown(self.logged, new, self._logged_at_refit))
        calendar = Calendar(np.array(self._days), time, self._half_life, self.forgetting)
        ageing, self._latest = calendar.advance(self._latest), time
        parent, log = (None, self.log) if refits else (self.model, MemoryLog(self._parts[-1:], self._lookups))
        try:
            model, _ = learning_step.train(self.policy, parent, log, calendar, ageing, seed)
        except learning_step.Rescaled:
            model, _ = learning_step.train(self.policy, None, self.log, calendar, ageing, seed)
        self.model = self.policy.paced(model, Pace(ageing.days * DAY, new))
        self.forgetting = calendar.forgetting.seeing(self.policy.trend(self.model))
        self.logged += new
        self._logged_at_refit = self.logged if refits else self._logged_at_refit
