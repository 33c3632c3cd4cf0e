"""Grows shallow trees on summaries of fixed size (Salperwyck and Urvoy 2012, "Stumping along a summary").

A summary counts impressions and clicks in the quantile bins of a numeric attribute, or in the hash buckets of a nominal
one. Summaries of visitor attributes crossed with article attributes are ours: without them all readers rank alike.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from recommender.bandit.features.counts import Counts, runs
from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import CONSTANT, FIRST_VISITOR_ATTRIBUTE, ITSELF, Encoded, FeatureSpace, Visitor
from recommender.bandit.features.thinning import wide_thinned
from recommender.bandit.models import design
from recommender.bandit.models.base import Ageing, Totals
from recommender.bandit.models.effects import table_cache
from recommender.bandit.models.exposure import Exposure
from recommender.bandit.models.trees import leaf_rates

QUANTILES = 100
BUCKETS = 256
CROSS_BUCKETS = 1024  # for crosses, and for article ids
MOST_SUMMARIES = 512
FIRST_ATTRIBUTES = 32  # the busiest of each side get their summaries before any other does
BAGS = 8
SMOOTHING_CLICKS = 10  # a node counts for as much as its parent once it has the rows for this many clicks
_CROSSES_AT_ONCE = 500_000

Combination = Literal["mean", "exponential", "bagging"]


@dataclass(frozen=True)
class Summary:
    """Describes the buckets in which one cross of two attributes is counted."""

    context: int  # attribute
    article: int  # attribute
    width: int
    ordered: bool


@dataclass
class Stumps:
    """Holds the summaries, from which one tree each is grown when it is needed."""

    space: FeatureSpace
    combine: Combination
    depth: int
    summaries: list[Summary] = field(default_factory=list)
    rows: np.ndarray = field(default_factory=partial(np.zeros, (1, 0)))  # (bags, buckets of all summaries)
    clicks: np.ndarray = field(default_factory=partial(np.zeros, (1, 0)))
    earned: np.ndarray = field(default_factory=partial(np.zeros, 0))  # by each tree, on events it had not yet seen
    exposure: Exposure = field(default_factory=Exposure)
    totals: Totals = field(default_factory=Totals)
    crossing: Crossing = field(default_factory=Crossing)

    @classmethod
    def empty(cls, combine: Combination, depth: int) -> "Stumps":
        """Return the model before any evidence."""
        space, nothing = FeatureSpace(), np.zeros((BAGS if combine == "bagging" else 1, 0))
        space.article.bins = QUANTILES
        return cls(space, combine, depth, rows=nothing, clicks=nothing)

    def updated(self, counts: Counts, ageing: Ageing, seed: int) -> "Stumps":
        """Return the model with these counts added to its summaries."""
        # Articles are forgotten, as only their buckets are needed. That is what bounds memory.
        space, crossing = FeatureSpace(counts.space.context, counts.space.article), self.crossing.updated(counts)
        model = self._widened(space, crossing, ageing.kept)
        exposure, rng = self.exposure.updated(counts, ageing.kept), np.random.default_rng(seed)
        rows, clicks = model._summed(wide_thinned(counts, crossing), exposure)
        model = replace(model, exposure=exposure, totals=self.totals.updated(counts, ageing.kept))

        if self.combine == "bagging":  # A sum of n weights from Poisson(1) is Poisson(n).
            bagged = rng.poisson(clicks, (BAGS, len(rows)))
            misses = rows - clicks  # below 0 where a click came after its impression was counted
            bagged_rows = bagged + rng.poisson(np.maximum(misses, 0), bagged.shape) + np.minimum(misses, 0)
            return model._with(bagged_rows, bagged)
        if self.combine == "exponential" and not self.summaries:  # A refit has no past, so half of it serves as one.
            half = rng.binomial(np.ceil(clicks).astype(np.int64), 0.5) * clicks / np.maximum(np.ceil(clicks), 1)
            model, rows, clicks = model._with(rows / 2, half), rows / 2, clicks - half
        if self.combine == "exponential":
            rates, site = np.clip(model.rates, 1e-9, 1), model.totals.rate
            gain = clicks * np.log(rates / site) - rows * (rates - site)
            model = replace(model, earned=model.earned + np.add.reduceat(gain, model.starts))
        return model._with(rows, clicks)

    def summary(self) -> dict[str, Any]:
        return {"summaries": len(self.summaries), "buckets": self.rows.size}

    def _buckets(self, context: np.ndarray, features: sp.csr_array, hashes: np.ndarray) -> sp.csr_array:
        """Return (pairs, buckets), from each pair's context feature, crossed article features and name hash."""
        pair = np.append(np.repeat(np.arange(len(context)), np.diff(features.indptr)), np.arange(len(context)))
        owner = np.append(self._owners[1][features.indices], np.full(len(context), ITSELF))
        counted, bucket = self._place(context[pair], owner, np.append(features.indices, hashes))
        return sp.csr_array((np.ones(len(bucket)), (pair[counted], bucket)), (len(context), self.rows.shape[1]))

    def votes_of(self, context: int, values: np.ndarray, itself: bool = False) -> np.ndarray:
        """Return what a context feature adds to the click rate with each article feature or, if `itself`, name hash."""
        owners = np.full(len(values), ITSELF) if itself else self._owners[1][values]
        counted, bucket = self._place(np.full(len(values), context), owners, values)
        votes = np.zeros(len(values))
        votes[counted] = self.votes[bucket]
        return votes

    def _place(self, context: np.ndarray, owner: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which crosses have a summary, and the bucket of each that does."""
        summary = self._grid[self._owners[0][context], owner]
        counted = summary >= 0
        context, value, summary = context[counted], value[counted], summary[counted]
        mixed = design.key(context, value).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bucket = ((mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(40)).astype(np.int64)
        bucket %= np.diff(self.starts, append=self.rows.shape[1])[summary]
        bucket[self._ordered[summary]] = self._bins[value[self._ordered[summary]]]
        return counted, self.starts[summary] + bucket

    def _summed(self, counts: Counts, exposure: Exposure) -> tuple[np.ndarray, np.ndarray]:
        """Return the plays and the clicks in each bucket."""
        pairs, cells = design.cell_matrix(counts, np.zeros((FIRST_VISITOR_ATTRIBUTE, 1)), np.zeros(0, np.int64))
        (context, article), hashes = design.split(pairs), counts.space.hashes()
        crossed = self.crossing.crossed(self.space, counts.space.article_features, context, article)
        by_pair = np.array([counts.impressions * exposure.factors[counts.position_step], counts.rewards]) @ cells
        sums = np.zeros((2, self.rows.shape[1]))
        for run in runs(np.diff(crossed.indptr), _CROSSES_AT_ONCE):
            sums += by_pair[:, run] @ self._buckets(context[run], crossed[run], hashes[article[run]])
        return sums[0], np.maximum(sums[1], 0)

    @cached_property
    def starts(self) -> np.ndarray:
        """Return each summary's first bucket."""
        return np.cumsum([0, *(one.width for one in self.summaries)])[:-1]

    @cached_property
    def rates(self) -> np.ndarray:
        """Return each bucket's click rate by its tree, averaged over the bags."""
        if not self.summaries:
            return np.zeros(0)
        grow = partial(leaf_rates, starts=self.starts, ordered=self._ordered, depth=self.depth, rate=self.totals.rate)
        smoothing = SMOOTHING_CLICKS / self.totals.rate
        return np.mean([grow(*bag, smoothing=smoothing) for bag in zip(self.rows, self.clicks, strict=True)], axis=0)

    @cached_property
    def votes(self) -> np.ndarray:
        """Return what each bucket adds to the site's click rate."""
        if not self.summaries:
            return np.zeros(0)
        weights = softmax(self.earned / np.sqrt(1 + max(self.totals.rewards, 0)))
        return (self.rates - self.totals.rate) * np.repeat(weights, [one.width for one in self.summaries])

    @cached_property
    def full_features(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each side's features, whether they are crossed in full."""
        return self.crossing.full_features(self.space)

    @cached_property
    def _owners(self) -> tuple[np.ndarray, np.ndarray]:
        return self.space.owners()

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.array([one.ordered for one in self.summaries], bool)

    @cached_property
    def _grid(self) -> np.ndarray:
        """Return the (context attributes, article attributes) index of each cross's summary, or -1."""
        grid = np.full((self.space.context.attribute_count, self.space.article.attribute_count), -1)
        for index, one in enumerate(self.summaries):
            grid[one.context, one.article] = index
        return grid

    @cached_property
    def _bins(self) -> np.ndarray:
        """Return each article feature's quantile bin, counted from 1, or 0."""
        bins = np.zeros(len(self.space.article.owners) + 1, np.int64)  # -1 writes to the spare one
        for attribute in self.space.article.attributes.values():
            if attribute.cuts:
                bins[attribute.bins()] = 1 + np.arange(len(attribute.cuts) + 1)
        return bins

    def _with(self, rows: np.ndarray, clicks: np.ndarray) -> "Stumps":
        return replace(self, rows=self.rows + rows, clicks=self.clicks + clicks)

    def _widened(self, space: FeatureSpace, crossing: Crossing, kept: float) -> "Stumps":
        """Return the model with summaries for new attributes, and the share `kept` of its evidence."""
        visitor = [one.index for one in space.context.attributes.values()]
        article = {one.index: bool(one.cuts) for one in space.article.attributes.values()}
        wanted = [Summary(CONSTANT, ITSELF, CROSS_BUCKETS, False)]
        wanted += [Summary(CONSTANT, one, QUANTILES + 2 if cut else BUCKETS, cut) for one, cut in article.items()]
        used, full = crossing.used_groups(space), crossing.full_groups(space)
        crosses = ((one, other) for other in (ITSELF, *article) for one in visitor if used[one, other])
        wanted += [Summary(*cross, CROSS_BUCKETS, False) for cross in crosses]
        wanted.sort(key=lambda one: max(one.context, one.article) // FIRST_ATTRIBUTES * full[one.context, one.article])
        summaries = list(dict.fromkeys(self.summaries + wanted))[:MOST_SUMMARIES]
        padding = (0, 0), (0, sum(one.width for one in summaries[len(self.summaries) :]))
        rows, clicks = (np.pad(kept * one, padding) for one in (self.rows, self.clicks))
        earned = np.pad(kept * self.earned, (0, len(summaries) - len(self.summaries)))
        return replace(
            self, space=space, crossing=crossing, summaries=summaries, rows=rows, clicks=clicks, earned=earned
        )


class StumpsScorer:
    """Predicts click rates over one pool by adding the trees' votes to the site's rate."""

    def __init__(self, model: Stumps, pool: Pool) -> None:
        self.pool, self._exposure = pool, model.exposure
        articles = model.space.encode(pool)
        self._table = table_cache(partial(_table, model, articles, np.unique(articles.features.indices)), 8 * len(pool))
        self._base = model.totals.rate + self._table(CONSTANT)

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        return np.clip(sum(map(self._table, visitor), self._base), 0, 1)

    def slate_rates(self, visitor: Visitor, columns: list[int]) -> list[float]:
        tables = [self._base, *map(self._table, visitor)]
        return self._exposure.down_the_slate(sum(table.item(column) for table in tables) for column in columns)


def _table(model: Stumps, articles: Encoded, used: np.ndarray, context: int) -> np.ndarray:
    features = model.crossing.partners(context, used, model.full_features)
    votes = articles.sums(features, model.votes_of(context, features))
    return votes + model.votes_of(context, articles.hashes, itself=True)
