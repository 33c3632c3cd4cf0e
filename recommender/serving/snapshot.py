"""The active model versions with the articles that are live at one moment. A request sees exactly one snapshot."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.space import age_step
from recommender.records import Rules
from recommender.serving.inline import InlineSelectors
from recommender.serving.requests import InlineArticles
from recommender.serving.selector import CandidatePool, LiveArticle, Selector, ServedModel
from recommender.settings import Settings
from recommender.store.experiments import Experiment
from recommender.store.log.impression_log import EligibleSet
from recommender.store.variants import VariantShares

AGE_TICK_SECONDS = 300  # ages move in ticks, so that all workers agree on them and rankings stay cached
LARGE = 2000  # articles, above which a snapshot is too slow to build while a request waits
GRACE_SECONDS = 5


@dataclass(frozen=True)
class SiteState:
    """Holds what a process has read from the database."""

    revision: int
    articles: Mapping[str, LiveArticle]  # in order of id, so that the order of PUTs changes nothing
    site: ServedModel
    experiment: Experiment | None = None
    arms: Sequence[ServedModel] = ()
    editorial_change: int = 0
    rules: Rules = field(default_factory=Rules)
    tests_revision: int = 0
    tests: Mapping[str, VariantShares] = field(default_factory=dict)  # by story


class _Live(NamedTuple):
    """Lists the articles that are live from one time until another, with (articles,) times of their own."""

    articles: list[LiveArticle]
    born: np.ndarray
    ends: np.ndarray
    since: float
    until: float
    has_variants: bool

    @classmethod
    def of(cls, state: SiteState, now: float) -> "_Live":
        blocks = set(state.rules.blocks)
        every = [one for name, one in state.articles.items() if name not in blocks]
        starts, ends = np.array([one.live_from for one in every]), np.array([one.live_until for one in every])
        live, edges = np.flatnonzero((starts <= now) & (now < ends)), np.append(starts, ends)
        articles = [every[index] for index in live.tolist()]
        span = edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)
        born = np.array([one.version.born for one in articles])
        return cls(articles, born, ends[live], *span, any(one.version.variants for one in articles))


class Snapshot:
    """Holds a selector for each lineage that serves, over the articles that are live at one moment."""

    def __init__(self, state: SiteState, settings: Settings, now: float, before: "Snapshot | None" = None) -> None:
        """Build it for a time. What only depends on the live articles is taken from the one `before`, if it can be."""
        self.state, self._tick, self._uniform_share = state, now // AGE_TICK_SECONDS, settings.uniform_share
        if before and before._has_the_articles_of(state, now):
            self._live: _Live = before._live
            self._candidate_pool: CandidatePool = before._candidate_pool.aged(self._ages(self._tick))
        else:
            self._live = _Live.of(state, now)
            change, days = state.editorial_change, settings.max_article_age_days
            whole = EligibleSet(state.revision, days, None, {}, [], rules=change)
            self._candidate_pool = CandidatePool(self._live.articles, self._ages(self._tick), whole, state.rules)
        self.articles, self.has_variants = self._live.articles, self._live.has_variants
        self.pool = self._candidate_pool.pool
        self.selectors = list(map(self._catalogue_selector, state.arms or [state.site]))
        self._inline = [InlineSelectors(one.served, self._uniform_share) for one in self.selectors]

    @cached_property
    def site(self) -> Selector:
        """The selector of the site's own lineage, which during an experiment only predicts."""
        return self._catalogue_selector(self.state.site) if self.state.arms else self.selectors[0]

    def selector(self, user_id: str, inline: InlineArticles | None = None) -> Selector:
        """Return the selector of a reader's arm, over the catalogue or over a request's inline articles."""
        arm = self.state.experiment.assign(user_id) if self.state.experiment else 0
        return self.selectors[arm] if inline is None else self._inline[arm].of(inline)

    def warm(self) -> None:
        """Make the indexes and tables that requests would otherwise have to wait for."""
        self.pool.columns_of_keys(self.pool.keys[:1])
        for selector in self.selectors:
            selector.chooser.warm()

    def trial(self, selector: Selector) -> "Snapshot":
        """Return a copy that gives every reader one selector's model and no random slates. Any thread may use it."""
        candidate_pool = self._candidate_pool.with_own_layouts(self.state.rules)
        trial, own = copy(self), Selector(selector.served, candidate_pool, uniform_share=0)
        own.matcher = selector.matcher
        trial.state, trial.selectors = replace(self.state, experiment=None), [own]
        return trial

    def is_current(self, now: float) -> bool:
        """Tell whether the same articles are live at that time, and are as old as the model can tell."""
        if not self._live.since <= now < self._live.until:
            return False
        if (tick := now // AGE_TICK_SECONDS) != self._tick:
            if (age_step(self._ages(tick)) != age_step(self.pool.age_seconds)).any():
                return False
            self._tick = tick
        return True

    def expired(self, now: float) -> list[str]:
        """List the articles that have expired since it was built, which happens while a large one awaits the next."""
        ended = () if now < self._live.until else np.flatnonzero(self._live.ends <= now)
        return [self.pool.ids[column] for column in ended]

    def within_grace(self, now: float) -> bool:
        """Tell whether it may serve on for a moment while the next is built. Only a large one may."""
        tick_end = (self._tick + 1) * AGE_TICK_SECONDS
        return len(self.pool) > LARGE and self._live.since <= now < min(self._live.until, tick_end) + GRACE_SECONDS

    def _has_the_articles_of(self, state: SiteState, now: float) -> bool:
        alike = state.articles is self.state.articles and state.editorial_change == self.state.editorial_change
        return alike and self._live.since <= now < self._live.until

    def _catalogue_selector(self, served: ServedModel) -> Selector:
        return Selector(served, self._candidate_pool, self._uniform_share)

    def _ages(self, tick: float) -> np.ndarray:
        return tick * AGE_TICK_SECONDS - self._live.born
