"""Shallow trees on summaries of fixed size (Salperwyck and Urvoy 2012, "Stumping along a summary").

A summary counts impressions and clicks in the quantile bins of a numeric attribute, or in the hash buckets of a nominal
one. Summaries of visitor attributes crossed with article attributes are ours: without them all readers rank alike.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from recommender.features.counts import Counts
from recommender.features.pool import Pool
from recommender.features.space import (
    CONSTANT,
    FIRST_VISITOR_ATTRIBUTE,
    ITSELF,
    Encoded,
    FeatureSpace,
    Visitor,
    name_hashes,
)
from recommender.models import design
from recommender.models.base import Ageing, Totals
from recommender.models.effects import table_cache
from recommender.models.exposure import Exposure
from recommender.models.trees import leaf_rates

QUANTILES = 100
BUCKETS = 256
CROSS_BUCKETS = 1024  # for crosses, and for article ids
MOST_SUMMARIES = 512
BAGS = 8
SMOOTHING_CLICKS = 10  # a node counts for as much as its parent once it has the rows for this many clicks

Combination = Literal["mean", "exponential", "bagging"]


@dataclass(frozen=True)
class Summary:
    context: int  # attribute
    article: int  # attribute
    width: int
    ordered: bool


@dataclass
class Stumps:
    space: FeatureSpace
    combine: Combination
    depth: int
    summaries: list[Summary] = field(default_factory=list)
    rows: np.ndarray = field(default_factory=partial(np.zeros, (1, 0)))  # (bags, buckets of all summaries)
    clicks: np.ndarray = field(default_factory=partial(np.zeros, (1, 0)))
    earned: np.ndarray = field(default_factory=partial(np.zeros, 0))  # by each tree, on events it had not yet seen
    exposure: Exposure = field(default_factory=Exposure)
    totals: Totals = field(default_factory=Totals)

    @classmethod
    def empty(cls, combine: Combination, depth: int) -> "Stumps":
        space, nothing = FeatureSpace(), np.zeros((BAGS if combine == "bagging" else 1, 0))
        space.article.bins = QUANTILES
        return cls(space, combine, depth, rows=nothing, clicks=nothing)

    def updated(self, counts: Counts, ageing: Ageing, seed: int) -> "Stumps":
        # Articles are forgotten, as only their buckets are needed. That is what bounds memory.
        model = self._widened(FeatureSpace(counts.space.context, counts.space.article), ageing.kept)
        exposure, rng = self.exposure.updated(counts, ageing.kept), np.random.default_rng(seed)
        pairs, cells = design.cell_matrix(counts, np.zeros((FIRST_VISITOR_ATTRIBUTE, 1)), np.zeros(0, np.int64))
        context, article = design.split(pairs)
        buckets = model.buckets(
            context, counts.space.article_features[article], name_hashes(counts.space.article_numbers)[article]
        )
        plays = counts.impressions * exposure.factors[counts.position_step]
        rows, clicks = (plays @ cells) @ buckets, np.maximum((counts.rewards @ cells) @ buckets, 0)
        model = replace(model, exposure=exposure, totals=self.totals.updated(counts, ageing.kept))

        if self.combine == "bagging":  # a sum of n weights from Poisson(1) is Poisson(n)
            bagged = rng.poisson(clicks, (BAGS, len(rows)))
            misses = rows - clicks  # below 0 where a click came after its impression was counted
            return model._with(
                bagged + rng.poisson(np.maximum(misses, 0), bagged.shape) + np.minimum(misses, 0), bagged
            )
        if self.combine == "exponential" and not self.summaries:  # a refit has no past, so half of it serves as one
            half = rng.binomial(np.ceil(clicks).astype(np.int64), 0.5) * clicks / np.maximum(np.ceil(clicks), 1)
            model, rows, clicks = model._with(rows / 2, half), rows / 2, clicks - half
        if self.combine == "exponential":
            rates, site = np.clip(model.rates, 1e-9, 1), model.totals.rate
            gain = clicks * np.log(rates / site) - rows * (rates - site)
            model = replace(model, earned=model.earned + np.add.reduceat(gain, model.starts))
        return model._with(rows, clicks)

    def summary(self) -> dict[str, Any]:
        return {"summaries": len(self.summaries), "buckets": self.rows.size}

    def buckets(self, context: np.ndarray, features: sp.csr_array, hashes: np.ndarray) -> sp.csr_array:
        """(pairs, buckets), for pairs given by their context feature, article features and name hash."""
        pair = np.append(np.repeat(np.arange(len(context)), np.diff(features.indptr)), np.arange(len(context)))
        value = np.append(features.indices, hashes)
        owner = np.append(np.array(self.space.article.owners)[features.indices], np.full(len(context), ITSELF))
        summary = self._grid[np.array(self.space.context.owners)[context][pair], owner]
        pair, value, summary = (one[summary >= 0] for one in (pair, value, summary))

        mixed = design.key(context[pair], value).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bucket = ((mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(40)).astype(np.int64)
        bucket %= np.diff(self.starts, append=self.rows.shape[1])[summary]
        bucket[self._ordered[summary]] = self._bins[value[self._ordered[summary]]]
        return sp.csr_array(
            (np.ones(len(pair)), (pair, self.starts[summary] + bucket)), (len(context), self.rows.shape[1])
        )

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *(one.width for one in self.summaries)])[:-1]

    @cached_property
    def rates(self) -> np.ndarray:
        """Each bucket's click rate by its tree, averaged over the bags."""
        if not self.summaries:
            return np.zeros(0)
        grow = partial(leaf_rates, starts=self.starts, ordered=self._ordered, depth=self.depth, rate=self.totals.rate)
        smoothing = SMOOTHING_CLICKS / self.totals.rate
        return np.mean(
            [grow(rows, clicks, smoothing=smoothing) for rows, clicks in zip(self.rows, self.clicks, strict=True)],
            axis=0,
        )

    @cached_property
    def votes(self) -> np.ndarray:
        """What each bucket adds to the site's click rate."""
        if not self.summaries:
            return np.zeros(0)
        weights = softmax(self.earned / np.sqrt(1 + max(self.totals.rewards, 0)))
        return (self.rates - self.totals.rate) * np.repeat(weights, [one.width for one in self.summaries])

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.array([one.ordered for one in self.summaries], bool)

    @cached_property
    def _grid(self) -> np.ndarray:
        grid = np.full((self.space.context.attribute_count, self.space.article.attribute_count), -1)
        for index, one in enumerate(self.summaries):
            grid[one.context, one.article] = index
        return grid

    @cached_property
    def _bins(self) -> np.ndarray:
        """Each article feature's quantile bin, counted from 1, or 0."""
        bins = np.zeros(len(self.space.article.owners) + 1, np.int64)  # -1 writes to the spare one
        for attribute in self.space.article.attributes.values():
            if attribute.cuts:
                bins[attribute.bins()] = 1 + np.arange(len(attribute.cuts) + 1)
        return bins

    def _with(self, rows: np.ndarray, clicks: np.ndarray) -> "Stumps":
        return replace(self, rows=self.rows + rows, clicks=self.clicks + clicks)

    def _widened(self, space: FeatureSpace, kept: float) -> "Stumps":
        visitor = [one.index for one in space.context.attributes.values()]
        article = {one.index: bool(one.cuts) for one in space.article.attributes.values()}
        wanted = [Summary(CONSTANT, ITSELF, CROSS_BUCKETS, False)]
        wanted += [Summary(CONSTANT, one, QUANTILES + 2 if cut else BUCKETS, cut) for one, cut in article.items()]
        wanted += [Summary(one, other, CROSS_BUCKETS, False) for other in (ITSELF, *article) for one in visitor]
        summaries = list(dict.fromkeys(self.summaries + wanted))[:MOST_SUMMARIES]
        padding = (0, 0), (0, sum(one.width for one in summaries[len(self.summaries) :]))
        rows, clicks = (np.pad(kept * one, padding) for one in (self.rows, self.clicks))
        earned = np.pad(kept * self.earned, (0, len(summaries) - len(self.summaries)))
        return replace(self, space=space, summaries=summaries, rows=rows, clicks=clicks, earned=earned)


class StumpsScorer:
    def __init__(self, model: Stumps, pool: Pool) -> None:
        self.pool, self._exposure = pool, model.exposure
        self._table = table_cache(partial(_table, model, model.space.encode(pool)), 8 * len(pool))
        self._base = model.totals.rate + self._table(CONSTANT)

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        return np.clip(sum(map(self._table, visitor), self._base), 0, 1)

    def slate_rates(self, visitor: Visitor, columns: list[int]) -> list[float]:
        tables = [self._base, *map(self._table, visitor)]
        return self._exposure.down_the_slate(sum(table.item(column) for table in tables) for column in columns)


def _table(model: Stumps, articles: Encoded, context: int) -> np.ndarray:
    return model.buckets(np.full(len(articles.hashes), context), articles.features, articles.hashes) @ model.votes
