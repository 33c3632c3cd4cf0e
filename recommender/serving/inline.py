"""Finds the selector for a request's inline articles.

Preparing articles for a model costs several times what choosing among them does. Callers mostly send another few of the
same stock each time, so the articles that recur are prepared together, and a request takes its part of them.
"""

import numpy as np
from cachetools import LRUCache

from recommender.bandit.outcomes.model import valued
from recommender.bandit.slates.chooser import Chooser
from recommender.records import Rules
from recommender.serving.requests import InlineArticles
from recommender.serving.selector import CandidatePool, LiveArticle, Selector, ServedModel, pool_of, random_share
from recommender.store.log.impression_log import EligibleSet

CACHED = 10_000  # articles whose selectors are kept, where a selector counts for at least 80
MOST_STOCK = 4096  # articles
PATIENCE = 4  # the stock is prepared again once so many times its size have had to be prepared without it

_NO_RULES = Rules()


class InlineSelectors:
    """Makes and keeps one model's selectors over inline articles."""

    def __init__(self, served: ServedModel, uniform_share: float) -> None:
        self._served, self._uniform_share = served, uniform_share
        self._selectors = LRUCache[tuple[int, ...], Selector](CACHED, lambda one: max(len(one.pool), 80))
        self._stock: Chooser | None = None
        self._columns: dict[int, int] = {}  # in the stock, by version number
        self._met: dict[int, LiveArticle] = {}
        self._unstocked = 0

    def of(self, inline: InlineArticles) -> Selector:
        """Return the selector over some inline articles."""
        if not (selector := self._selectors.get(inline.numbers)):
            whole = EligibleSet(0, 0, None, {}, [], offered=list(inline.numbers))
            candidate_pool = CandidatePool(inline.articles, np.zeros(len(inline.articles)), whole, _NO_RULES)
            selector = Selector(self._served, candidate_pool, self._uniform_share, self._from_stock(inline))
            self._selectors[inline.numbers] = selector
        return selector

    def _from_stock(self, inline: InlineArticles) -> Chooser | None:
        """Return a chooser if the stock has all of these articles. Otherwise note them, for the next stock."""
        columns = list(map(self._columns.get, inline.numbers))
        if self._stock and None not in columns:
            return self._stock.among(np.array(columns))
        self._met.update(zip(inline.numbers, inline.articles, strict=True))
        self._unstocked += len(columns)
        if len(self._met) > MOST_STOCK:  # They recur too seldom, or the caller's stock has moved on.
            self._met, self._unstocked = {}, 0
        elif self._unstocked > PATIENCE * len(self._met):
            self._restock()
        return None

    def _restock(self) -> None:
        served, articles = self._served, list(self._met.values())
        pool = pool_of(articles, np.zeros(len(articles)), ranked_whole=True)
        share = random_share(served, self._uniform_share)
        self._stock = Chooser(served.policy, served.model, valued(pool, served.outcome_model), share)
        self._columns, self._unstocked = {one.number: column for column, one in enumerate(articles)}, 0
