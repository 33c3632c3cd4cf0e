"""The active model versions with the articles that are live at one moment. A request sees exactly one shelf."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np

from recommender.bandit.features.space import age_step
from recommender.records import Rules
from recommender.serving.requests import InlineArticles
from recommender.serving.selector import CandidatePool, LiveArticle, Selector, ServedModel
from recommender.settings import Settings
from recommender.store.experiments import Experiment
from recommender.store.log.impression_log import EligibleSet

AGE_TICK_SECONDS = 300  # ages move in ticks, so that all workers agree on them and plans stay cached
LARGE = 2000
GRACE_SECONDS = 5
MOST_INLINES, MOST_OFFERED = 128, 10_000  # the sets of requests' own articles that stay ready, and their articles


@dataclass(frozen=True)
class SiteState:
    """What a worker has read from the database."""

    revision: int
    articles: Mapping[str, LiveArticle]  # in order of id, so that the order of PUTs changes nothing
    site: ServedModel
    experiment: Experiment | None = None
    arms: Sequence[ServedModel] = ()
    editorial_change: int = 0
    rules: Rules = field(default_factory=Rules)


class Snapshot:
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
        self._candidate_pool = CandidatePool(self.articles, self._ages(self._tick), whole, state.rules.category_caps)
        self.pool, self._uniform_share = self._candidate_pool.pool, settings.uniform_share
        self.selectors = [
            Selector(one, self._candidate_pool, self._uniform_share) for one in state.arms or [state.site]
        ]
        self._inlines: OrderedDict[tuple[int, tuple[int, ...]], Selector] = OrderedDict()

    @cached_property
    def site(self) -> Selector:
        """The site's own line, which during an experiment only predicts."""
        return (
            Selector(self.state.site, self._candidate_pool, self._uniform_share)
            if self.state.arms
            else self.selectors[0]
        )

    def selector(self, user_id: str, inline: InlineArticles | None = None) -> Selector:
        arm = self.state.experiment.assign(user_id) if self.state.experiment else 0
        if inline is None:
            return self.selectors[arm]
        if (key := (arm, inline.numbers)) not in self._inlines:
            while self._inlines and (
                len(self._inlines) >= MOST_INLINES or sum(len(one) for _, one in self._inlines) > MOST_OFFERED
            ):
                self._inlines.popitem(last=False)
            whole = EligibleSet(0, 0, None, {}, [], offered=list(inline.numbers))
            candidate_pool = CandidatePool(inline.articles, np.zeros(len(inline.articles)), whole, {})
            self._inlines[key] = Selector(self.selectors[arm].served, candidate_pool, self._uniform_share)
        self._inlines.move_to_end(key)
        return self._inlines[key]

    def holds_at(self, now: float) -> bool:
        if not self._since <= now < self._until:
            return False
        if (tick := now // AGE_TICK_SECONDS) != self._tick:
            if (age_step(self._ages(tick)) != age_step(self.pool.age_seconds)).any():
                return False
            self._tick = tick
        return True

    def expired(self, now: float) -> list[str]:
        """Not empty only while a large shelf waits for the next."""
        return [] if now < self._until else [self.pool.ids[column] for column in np.flatnonzero(self._ends <= now)]

    def will_do(self, now: float) -> bool:
        """A large shelf is slow to build. It serves on for a moment, without what has expired, while the next is."""
        tick_end = (self._tick + 1) * AGE_TICK_SECONDS
        return len(self.pool) > LARGE and self._since <= now < min(self._until, tick_end) + GRACE_SECONDS

    def _ages(self, tick: float) -> np.ndarray:
        return tick * AGE_TICK_SECONDS - self._born
