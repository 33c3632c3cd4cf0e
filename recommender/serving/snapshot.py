"""The active model versions with the articles that are live at one moment. A request sees exactly one snapshot."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

import numpy as np
from cachetools import LRUCache

from recommender.bandit.features.space import age_step
from recommender.records import Rules
from recommender.serving.requests import InlineArticles
from recommender.serving.selector import CandidatePool, LiveArticle, Selector, ServedModel
from recommender.settings import Settings
from recommender.store.experiments import Experiment
from recommender.store.log.impression_log import EligibleSet
from recommender.store.variants import VariantShares

AGE_TICK_SECONDS = 300  # ages move in ticks, so that all workers agree on them and rankings stay cached
LARGE = 2000  # articles, above which a snapshot is too slow to build while a request waits
GRACE_SECONDS = 5
INLINE_CACHE = 10_000  # inline articles whose selectors are kept, where a selector counts for at least 80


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


class Snapshot:
    """Holds a selector for each lineage that serves, over the articles that are live at one moment."""

    def __init__(self, state: SiteState, settings: Settings, now: float) -> None:
        self.state, blocks = state, set(state.rules.blocks)
        every = [one for name, one in state.articles.items() if name not in blocks]
        starts, ends, born = (
            np.fromiter(map(attrgetter(name), every), float) for name in ("live_from", "live_until", "version.born")
        )
        live = np.flatnonzero((starts <= now) & (now < ends))
        self.articles, self._ends, self._born = [every[index] for index in live.tolist()], ends[live], born[live]
        edges = np.append(starts, ends)
        self._since, self._until = edges[edges <= now].max(initial=-np.inf), edges[edges > now].min(initial=np.inf)
        self._tick = now // AGE_TICK_SECONDS

        whole = EligibleSet(state.revision, settings.max_article_age_days, None, {}, [], rules=state.editorial_change)
        self._candidate_pool = CandidatePool(self.articles, self._ages(self._tick), whole, state.rules)
        self.pool, self._uniform_share = self._candidate_pool.pool, settings.uniform_share
        self.selectors = list(map(self._catalogue_selector, state.arms or [state.site]))
        self.has_variants = any(one.version.variants for one in self.articles)
        self._inline = LRUCache[object, Selector](INLINE_CACHE, lambda one: max(len(one.candidate_pool.articles), 80))

    @cached_property
    def site(self) -> Selector:
        """The selector of the site's own lineage, which during an experiment only predicts."""
        return self._catalogue_selector(self.state.site) if self.state.arms else self.selectors[0]

    def selector(self, user_id: str, inline: InlineArticles | None = None) -> Selector:
        """Return the selector of a reader's arm, over the catalogue or over a request's inline articles."""
        arm = self.state.experiment.assign(user_id) if self.state.experiment else 0
        if inline is None:
            return self.selectors[arm]
        if not (selector := self._inline.get(key := (arm, inline.numbers))):
            whole = EligibleSet(0, 0, None, {}, [], offered=list(inline.numbers))
            candidate_pool = CandidatePool(inline.articles, np.zeros(len(inline.articles)), whole, Rules())
            selector = self._inline[key] = Selector(self.selectors[arm].served, candidate_pool, self._uniform_share)
        return selector

    def trial(self, selector: Selector) -> "Snapshot":
        """Return a copy that gives every reader one selector's model and no random slates. Any thread may use it."""
        candidate_pool = self._candidate_pool.with_own_layouts(self.state.rules)
        trial, own = copy(self), Selector(selector.served, candidate_pool, uniform_share=0)
        own.matcher = selector.matcher
        trial.state, trial.selectors = replace(self.state, experiment=None), [own]
        return trial

    def is_current(self, now: float) -> bool:
        """Tell whether the same articles are live at that time, and are as old as the model can tell."""
        if not self._since <= now < self._until:
            return False
        if (tick := now // AGE_TICK_SECONDS) != self._tick:
            if (age_step(self._ages(tick)) != age_step(self.pool.age_seconds)).any():
                return False
            self._tick = tick
        return True

    def expired(self, now: float) -> list[str]:
        """List the articles that have expired since it was built, which happens while a large one awaits the next."""
        return [] if now < self._until else [self.pool.ids[column] for column in np.flatnonzero(self._ends <= now)]

    def within_grace(self, now: float) -> bool:
        """Tell whether it may serve on for a moment while the next is built. Only a large one may."""
        tick_end = (self._tick + 1) * AGE_TICK_SECONDS
        return len(self.pool) > LARGE and self._since <= now < min(self._until, tick_end) + GRACE_SECONDS

    def _catalogue_selector(self, served: ServedModel) -> Selector:
        return Selector(served, self._candidate_pool, self._uniform_share)

    def _ages(self, tick: float) -> np.ndarray:
        return tick * AGE_TICK_SECONDS - self._born
