"""An agent is the service without its database: the same chooser, learning step and tuning, on a log in memory."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, repeat

import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import Events
from recommender.bandit.policies.base import Policy
from recommender.bandit.readers.content import Description
from recommender.bandit.readers.history import MOST_READS, article_key
from recommender.bandit.readers.matching import Match, Matcher, crowd_signals, logged_signals
from recommender.bandit.readers.readership import LiveArticles, Readership, learn_readership, with_live_articles
from recommender.bandit.slates.chooser import TOGETHER, Chooser, Order
from recommender.bandit.training import tuning
from recommender.bandit.training.in_memory import InMemoryTrainer
from recommender.runtime.clock import DAY
from recommender.simulation.histories import MemoryHistories
from recommender.simulation.site import Tick

TUNING_ROUNDS = 4  # in place of a time budget, so that a run can be repeated


class Agent:
    """An agent plays one policy. It refreshes after each tick, and refits and tunes after each day."""

    def __init__(
        self,
        policy: Policy,
        profiles: Sequence[Attributes],
        rng: np.random.Generator,
        keeps_log: bool = True,
        tunes: bool = False,
        reader_history: int = MOST_READS,
    ) -> None:
        self.trainer = InMemoryTrainer(policy, self, keeps=np.inf if keeps_log else 0)
        self._profiles, self._rng, self._keeps_log, self._tunes = profiles, rng, keeps_log, tunes and keeps_log
        self._versions: dict[str, int] = {}
        self._articles: dict[int, tuple[str, Attributes]] = {}
        self._histories = MemoryHistories(reader_history)
        self._descriptions: dict[str, Description] = {}
        self._signals: list[int] = []  # the code of each impression in the last tick
        self._readership: Readership | None = None
        self._ticks = self._day = 0
        self.tuned: float | None = None

    def profiles(self, ids: list[int]) -> list[Attributes]:
        """Return the visitor attributes of each profile."""
        return [self._profiles[one] for one in ids]

    def articles(self, versions: list[int]) -> list[tuple[str, Attributes]]:
        """Return the id and the attributes of each article version."""
        return [self._articles[one] for one in versions]

    def choose(self, tick: Tick, count: int) -> np.ndarray:
        """Return the (requests, count) columns of the pool to show."""
        pool, rng = replace(tick.pool, signals=crowd_signals(self._readership, tick.pool)), self._rng
        chooser, profiles = Chooser(self.trainer.policy, self.trainer.model, pool, 0), tick.profiles.tolist()
        visitors = {one: chooser.visitor(self._profiles[one]) for one in set(profiles)}
        sets = repeat(chooser.everything) if tick.candidates is None else map(chooser.candidate_set, tick.candidates)
        if tick.readers is None:
            return np.array([chooser.choose(next(sets), visitors[profile], count, rng).columns for profile in profiles])
        slates, matches = list[list[int]](), self._matches(tick, tick.readers)
        visits = zip(profiles, tick.readers, matches, strict=True)
        while some := list(islice(visits, TOGETHER)):
            orders = []
            for profile, reader, match in some:
                clicked, visitor = pool.columns_of_keys(self._histories.clicked(reader)), visitors[profile]
                withheld = list(dict.fromkeys(match.withheld + clicked if match else clicked))
                orders.append(Order(next(sets), visitor, count, withheld, shift=chooser.shift(visitor, match)))
            # A reader who has read nearly everything still gets a full slate.
            chosen = zip(orders, chooser.choose_many(orders, rng), strict=True)
            slates += [[*slate.columns, *order.exclude][:count] for order, slate in chosen]
        self._signals = [code for codes in logged_signals(pool, matches, slates) for code in codes]
        return np.array(slates)

    def learn(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray) -> None:
        """Learn from the (requests, count) columns that were shown, and their clicks."""
        trainer, day = self.trainer, int(tick.seconds // DAY)
        nightly = bool(self._ticks) and day > self._day
        self._day, self._ticks = day, self._ticks + 1
        trainer.learn(self._events(tick, columns, clicks), tick.seconds / DAY, int(self._rng.integers(2**31)), nightly)
        if tick.readers is not None:
            self._learn_readers(tick, tick.readers, columns, clicks, nightly)
        if nightly and self._tunes:
            lag = tick.seconds / (self._ticks - 1)
            traffic = tuning.TrafficRate(trainer.state.logged / self._ticks / lag, lag, tick.rates.shape[1])
            log = trainer.log(whole=True)
            tuned = tuning.tune(trainer.policy, trainer.model, log, traffic, self._rng, rounds=TUNING_ROUNDS)
            if not isinstance(tuned, str):
                trainer.policy, self.tuned = trainer.policy.with_hyperparameter(tuned.value), tuned.value

    def _matches(self, tick: Tick, readers: np.ndarray) -> list[Match | None]:
        """Hear of a tick's articles and page views, and match each of its readers who has a history with the pool."""
        for reader, name in tick.views:
            self._histories.read(reader, name, tick.seconds, clicked=False)
        pool, titles = tick.pool, tick.titles if len(tick.titles) else [""] * len(tick.pool)
        for name, title, attributes in zip(pool.ids, titles, pool.attributes, strict=True):
            self._descriptions[name] = Description(article_key(name), 1, title, "", attributes)
        readership = with_live_articles(self._readership, _live(tick), self._describe)
        known = {one: history for one in readers.tolist() if (history := self._histories.of(one))}
        matches = (
            dict(zip(known, Matcher(readership, pool).matches(list(known.values())), strict=True)) if known else {}
        )
        return list(map(matches.get, readers.tolist()))

    def _learn_readers(
        self, tick: Tick, readers: np.ndarray, columns: np.ndarray, clicks: np.ndarray, nightly: bool
    ) -> None:
        for (row, position), column in np.ndenumerate(columns):
            if clicks[row, position]:
                self._histories.read(readers.item(row), tick.pool.ids[column], tick.seconds, clicked=True)
            else:
                self._histories.ignore(readers.item(row), tick.pool.ids[column])
        known = None if nightly else self._readership
        self._readership = learn_readership(known, _live(tick), self._histories.reads(), self._describe, whole=True)

    def _describe(self, ids: list[str]) -> list[Description]:
        return [self._descriptions[name] for name in ids if name in self._descriptions]

    def _events(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray) -> Events:
        """Return a tick's events, giving each new article a version number."""
        if not self._keeps_log:
            self._versions, self._articles = {}, {}
        versions = np.zeros(len(tick.pool), int)
        for column in np.unique(columns).tolist():
            versions[column] = self._versions.setdefault(name := tick.pool.ids[column], len(self._versions))
            self._articles[int(versions[column])] = name, tick.pool.attributes[column]
        requests, count = columns.shape
        shown, positions = columns.ravel(), np.tile(np.arange(1, count + 1), requests)
        ages, ones = tick.pool.age_seconds[shown], np.ones(len(shown))
        profiles, signals = np.repeat(tick.profiles, count), np.array(self._signals, np.int64)
        return Events(profiles, versions[shown], positions, ages, ones, clicks.ravel() * ones, signals)


def _live(tick: Tick) -> LiveArticles:
    return LiveArticles.of(tick.pool, np.ones(len(tick.pool), int), tick.seconds - tick.pool.age_seconds, tick.seconds)
