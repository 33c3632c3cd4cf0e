"""The simulator and the evaluator keep their log in memory, and take the same learning step on it as the jobs."""

from collections.abc import Iterator, Sequence

import numpy as np

from recommender.bandit.features.counts import NO_EVENTS, Events, runs
from recommender.bandit.features.swing import Swing
from recommender.bandit.models import codec
from recommender.bandit.models.base import Model
from recommender.bandit.policies.base import Policy
from recommender.bandit.training.forgetting import HALF_LIFE_DAYS, Calendar, Forgetting
from recommender.bandit.training.gate import Ancestor
from recommender.bandit.training.learning_step import Chunk, LearningState, Log, Unsettled, step
from recommender.bandit.training.lookups import Lookups

KEPT_VERSIONS, KEPT_REFITS = 20, 7  # for the gate, as many as a site keeps by default


class MemoryLog:
    """This is a `Log` in a list. Each batch has one time, in days, and its number is its epoch."""

    def __init__(self, batches: Sequence[tuple[Events, float]], lookups: Lookups) -> None:
        self._batches, self.profiles, self.articles = batches, lookups.profiles, lookups.articles

    def events(self, calendar: Calendar | None, chunk: int) -> Iterator[Chunk]:
        first_day = calendar.first_day if calendar else 0
        batches = [one for one in reversed(self._batches) if one[1] >= first_day]
        rows, times = np.array([len(events.profile) for events, _ in batches], int), np.array([t for _, t in batches])
        for run in runs(rows, chunk):
            events, time = Events.joined([events for events, _ in batches[run]]), np.repeat(times[run], rows[run])
            yield (
                Chunk.of(events, calendar.weight(time), calendar.swing.odds(time)) if calendar else Chunk.of(events, 1)
            )

    def sample(self, days: int, impressions: int) -> tuple[Events, np.ndarray]:
        recent = [(events, time) for events, time in self._batches if time > self._batches[-1][1] - days]
        every = 1 + sum(len(events.profile) for events, _ in recent) // impressions
        parts = [events[::every] for events, _ in recent]
        return Events.joined([NO_EVENTS, *parts]), np.repeat(
            [t for _, t in recent], [len(one.profile) for one in parts]
        )

    def sizes(self) -> np.ndarray:
        return np.array([round(float(events.impressions.sum())) for events, _ in self._batches], int)

    def after(self, ancestor: Ancestor) -> np.ndarray:
        return np.arange(len(self._batches)) >= ancestor.epoch

    def only(self, which: np.ndarray) -> Log:
        return MemoryLog([batch for batch, wanted in zip(self._batches, which, strict=True) if wanted], self)

    def earliest(self, impressions: int) -> Log:
        return self.only(np.cumsum(self.sizes()) - self.sizes() < impressions)

    def of_slates(self, uniform: bool) -> Log:
        """Count no slate as a random one."""
        return MemoryLog([], self) if uniform else self


class InMemoryTrainer:
    """The trainer keeps a policy's log and state, and is the `History` of its steps. Events settle at once.

    Once it has seen `keeps` impressions it lets go of them, and only refreshes.
    """

    def __init__(
        self, policy: Policy, lookups: Lookups, keeps: float = np.inf, half_life: float = HALF_LIFE_DAYS
    ) -> None:
        self.policy, self.model = policy, policy.empty()
        self.state, self.latest, self.complete = LearningState(self.model), 0.0, True
        self._lookups, self._keeps, self._half_life = lookups, keeps, half_life
        self._batches: list[tuple[Events, float]] = []
        self._days: list[int] = []
        self._versions: dict[int, tuple[Ancestor, bytes]] = {}  # the latest first

    def learn(self, events: Events, time: float, seed: int, nightly: bool = False) -> None:
        """Add events to the log, and take one step. `time` is that of the last event, in days."""
        self.complete, self.latest = self.complete and self.state.logged < self._keeps, time
        if not self.complete:
            self._batches, self._versions = [], {}
        self._batches = [*self._batches, (events, time)]
        if not self._days or int(time) > self._days[-1]:
            self._days.append(int(time))
        result = step(self.policy, self.state, self, seed, nightly)
        if result and result.fitted.rejected:  # a site's next refresh would go on from the old state too
            result = step(self.policy, self.state, self, seed)
        if result and result.state.model:
            self.state, self.model = result.state, result.state.model
            if self.complete:
                self._keep_version(result.kind)

    def calendar(self, forgetting: Forgetting, swing: Swing) -> Calendar:
        return Calendar(np.array(self._days), self.latest, self._half_life, forgetting, swing)

    def log(self, whole: bool) -> Log:
        return MemoryLog(self._batches if whole else self._batches[-1:], self._lookups)

    def unsettled(self, refit: bool) -> Unsettled:
        return Unsettled()

    def ancestors(self) -> list[Ancestor]:
        return [ancestor for ancestor, _ in self._versions.values()]

    def model_of(self, version: int) -> Model:
        _, stored = self._versions[version]
        return codec.load(stored, self.policy.model_type)

    def _keep_version(self, kind: str) -> None:
        """Keep the new model for the gate, with the latest others and the last refit of each recent day.

        They are kept as bytes, because a model that has served holds caches of many times its own size.
        """
        epoch, state = len(self._batches), self.state
        newest = Ancestor(epoch, kind, epoch, self.latest, state.impressions, state.clicks)
        versions = [(newest, codec.dump(self.model)), *self._versions.values()]
        by_day = {int(one.latest): (one, model) for one, model in reversed(versions) if one.kind == "refit"}
        kept = versions[:KEPT_VERSIONS] + list(by_day.values())[::-1][:KEPT_REFITS]
        self._versions = {one.version: (one, model) for one, model in kept}
