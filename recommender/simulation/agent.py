"""The service without its database: the same chooser, training and tuning, on a log in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

import numpy as np

from recommender.clock import DAY
from recommender.features.attributes import Attributes
from recommender.features.counts import Events
from recommender.features.space import Visitor
from recommender.models.base import Model
from recommender.policies import training, tuning
from recommender.policies.base import Policy
from recommender.policies.chooser import Chooser
from recommender.policies.forgetting import HALF_LIFE_DAYS, Calendar, Forgetting
from recommender.policies.training import Chunk
from recommender.simulation.site import Tick

TUNING_ROUNDS = 4  # in place of a time budget, so that a run can be repeated


class MemoryLog:
    def __init__(
        self,
        ticks: Sequence[tuple[Events, float]],
        profiles: Sequence[Attributes],
        articles: dict[int, tuple[str, Attributes]],
    ) -> None:
        self._ticks, self._profiles, self._articles = ticks, profiles, articles

    def events(self, first_day: int, chunk: int) -> Iterator[Chunk]:
        ticks = [one for one in reversed(self._ticks) if one[1] >= first_day]
        sizes = np.array([len(events.profile) for events, _ in ticks], int)
        for run in training.runs(sizes, chunk):
            columns = (
                np.concatenate([getattr(events, one.name) for events, _ in ticks[run]]) for one in fields(Events)
            )
            times = np.array([time for _, time in ticks[run]])
            yield Chunk(Events(*columns), times, np.repeat(np.arange(len(times)), sizes[run]))

    def profiles(self, ids: list[int]) -> list[Attributes]:
        return [self._profiles[one] for one in ids]

    def articles(self, versions: list[int]) -> list[tuple[str, Attributes]]:
        return [self._articles[one] for one in versions]


class Agent:
    """It refreshes after each tick, and refits and tunes after each day."""

    def __init__(
        self,
        policy: Policy,
        profiles: Sequence[Attributes],
        rng: np.random.Generator,
        keeps_log: bool = True,
        tunes: bool = False,
    ) -> None:
        self.policy, self.model = policy, policy.empty()
        self._profiles, self._rng, self._keeps_log, self._tunes = profiles, rng, keeps_log, tunes and keeps_log
        self._ticks: list[tuple[Events, float]] = []
        self._versions: dict[str, int] = {}
        self._articles: dict[int, tuple[str, Attributes]] = {}
        self._logged = self._logged_at_refit = self._count = 0
        self.tuned: float | None = None
        self._days: list[int] = []
        self._latest, self.forgetting = 0.0, Forgetting()

    def choose(self, tick: Tick, count: int) -> np.ndarray:
        """(requests, count) columns."""
        chooser, rng = Chooser(self.policy, self.model, tick.pool, uniform_share=0), self._rng
        visitors: dict[int, Visitor] = {
            one: chooser.visitor(self._profiles[one]) for one in set(tick.profiles.tolist())
        }
        menus = (
            [chooser.everything] * len(tick.profiles) if tick.candidates is None else map(chooser.menu, tick.candidates)
        )
        requests = zip(menus, tick.profiles.tolist(), strict=True)
        return np.array([chooser.choose(menu, visitors[profile], count, rng).columns for menu, profile in requests])

    def learn(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray) -> None:
        day, last_day = int(tick.seconds // DAY), self._days[-1] if self._days else 0
        nightly = bool(self._days) and day > last_day
        self._days += [day] * (nightly or not self._days)
        self._record(tick, columns, clicks, tick.seconds / DAY)
        refits = self._keeps_log and (nightly or training.outgrown(self._logged, clicks.size, self._logged_at_refit))
        self._logged, self._count = self._logged + clicks.size, self._count + 1

        calendar = Calendar(np.array(self._days), tick.seconds / DAY, HALF_LIFE_DAYS, self.forgetting)
        ageing, self._latest = calendar.advance(self._latest), calendar.latest
        log = MemoryLog(self._ticks if refits else self._ticks[-1:], self._profiles, self._articles)
        parent: Model | None = None if refits else self.model
        reading = training.read(log, (parent or self.policy.empty()).space, calendar, self.policy.memory())
        self.model = training.train(self.policy, parent, reading, ageing, int(self._rng.integers(2**31)))
        self.forgetting = calendar.forgetting.seeing(self.policy.trend(self.model))
        self._logged_at_refit = self._logged if refits else self._logged_at_refit

        if nightly and self._tunes:
            lag = tick.seconds / (self._count - 1)
            traffic = tuning.Traffic(self._logged / self._count / lag, lag, tick.rates.shape[1])
            tuned = tuning.tune(self.policy, self.model, log, traffic, self._rng, rounds=TUNING_ROUNDS)
            if not isinstance(tuned, str):
                self.policy, self.tuned = self.policy.turned(tuned.value), tuned.value

    def _record(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray, time: float) -> None:
        if not self._keeps_log:
            self._ticks, self._versions, self._articles = [], {}, {}
        versions = np.zeros(len(tick.pool), int)
        for column in np.unique(columns).tolist():
            versions[column] = self._versions.setdefault(name := tick.pool.ids[column], len(self._versions))
            self._articles[int(versions[column])] = name, tick.pool.attributes[column]
        requests, count = columns.shape
        shown, positions = columns.ravel(), np.tile(np.arange(1, count + 1), requests)
        ages, ones = tick.pool.age_seconds[shown], np.ones(len(shown))
        self._ticks.append(
            (
                Events(np.repeat(tick.profiles, count), versions[shown], positions, ages, ones, clicks.ravel() * ones),
                time,
            )
        )
