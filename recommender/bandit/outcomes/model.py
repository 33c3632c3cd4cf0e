"""The outcome model says what a click on each article is worth under an objective. Ranking multiplies by that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FeatureSpace
from recommender.bandit.outcomes import credibility
from recommender.bandit.outcomes.credibility import Yields
from recommender.bandit.outcomes.objective import Objective, names_in, total
from recommender.bandit.outcomes.sums import OutcomeSums
from recommender.runtime.clock import DAY, HOUR

MOST_VERSIONS = 50_000  # of articles, those with the most clicks

Describe = Callable[[list[int]], list[tuple[str, Attributes]]]  # gives each article version's id and attributes
Fading = Callable[[np.ndarray], np.ndarray]  # gives the weight of evidence from each time, in days


@dataclass(frozen=True)
class OutcomeModel:
    """Holds an objective, and the yields of those outcomes that have any evidence."""

    objective: dict[str, float]
    space: FeatureSpace = field(default_factory=FeatureSpace)  # in which an erasure finds names and values
    yields: dict[str, Yields] = field(default_factory=dict)
    caps: dict[str, float] = field(default_factory=dict)

    @classmethod
    def fitted(cls, objective: Objective, sums: OutcomeSums, describe: Describe, fading: Fading) -> "OutcomeModel":
        """Fit the yields of each outcome that the sums have."""
        hours, period = np.unique(sums.hour, return_inverse=True)
        totals = sums.totals * fading(hours * HOUR / DAY)[period, None]
        attributes, article = _articles(sums.article_version, totals[:, 0], describe)
        known, space = article >= 0, FeatureSpace(article_numbers={name: n for n, name in enumerate(attributes)})
        space.article.extend(described := list(attributes.values()), [1] * len(described))
        shares, owners = _shares(space, described), np.array(space.article.owners[1:], int)
        cells, shape = (article[known], period[known]), (len(described), len(hours))
        clicks, *amounts = (sp.csr_array((one, cells), shape) for one in totals[known].T)
        yields = {}
        for name, amount, sample, cap in zip(sums.names, amounts, sums.samples, sums.caps, strict=True):
            if amount.sum() > 0 and clicks.sum() > 0:
                yields[name] = credibility.fit(clicks, amount, np.minimum(sample.values, cap), shares, owners)
        return cls(dict(objective), space, yields, dict(zip(sums.names, sums.caps, strict=True)))

    def per_click(self, pool: Pool, objective: Objective) -> np.ndarray:
        """Return the total of some objective that each of a pool's articles is expected to earn for each click."""
        outcomes = dict.fromkeys(names_in(objective), np.zeros(len(pool)))
        if known := outcomes.keys() & self.yields.keys():
            shares = _shares(self.space, pool.attributes)
            numbers = np.array([self.space.article_numbers.get(name, -1) for name in pool.ids], int)
            outcomes |= {name: self.yields[name].per_click(shares, numbers) for name in known}
        return total(objective, np.ones(len(pool)), outcomes)

    def summary(self) -> dict[str, Any]:
        """Return the objective, and for each of its outcomes what an average click brings and the cap on a value."""
        levels = {name: self.yields[name].level if name in self.yields else 0.0 for name in self.caps}
        return {"objective": self.objective, "outcomes_per_click": levels, "outcome_caps": self.caps}


def valued(pool: Pool, model: OutcomeModel | None) -> Pool:
    """Return the pool with each value multiplied by what a click on its article is worth, relative to the usual."""
    if not model or model.yields.keys().isdisjoint(names_in(model.objective)):
        return pool
    blank = Pool([""], [{}], np.ones(1), np.zeros(1))
    worth, usual = (model.per_click(one, model.objective) for one in (pool, blank))
    return replace(pool, values=pool.values * worth / usual)


def _articles(versions: np.ndarray, clicks: np.ndarray, describe: Describe) -> tuple[dict[str, Attributes], np.ndarray]:
    """Return each article's latest attributes, and for (cells,) versions the article's index among those, or -1."""
    distinct, version = np.unique(versions, return_inverse=True)
    busiest = np.sort(np.argsort(-np.bincount(version, clicks), kind="stable")[:MOST_VERSIONS])
    described = describe(distinct[busiest].tolist())
    attributes = {name: one for name, one in described if name}  # An inline version that was erased has no id.
    numbers, article = {name: number for number, name in enumerate(attributes)}, np.full(len(distinct), -1)
    article[busiest] = [numbers.get(name, -1) for name, _ in described]
    return attributes, article[version]


def _shares(space: FeatureSpace, attributes: list[Attributes]) -> sp.csr_array:
    """Return (articles, features) without the constant, in which the values of a list share a weight of 1."""
    features = space.article.encode_many(attributes)[0].tocoo()
    lists = features.row.astype(np.int64) * space.article.attribute_count + np.array(space.article.owners)[features.col]
    _, which, lengths = np.unique(lists, return_inverse=True, return_counts=True)
    return sp.csr_array((1 / lengths[which], features.coords), features.shape)[:, 1:]
