"""Decides which visitor features are crossed with which article features, so that the cost is not their product.

Attributes that bring few features are crossed in full. Among the others, such as long lists of tags, a cross is used
only once the clicks have singled it out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import erfc, xlogy

from recommender.bandit.features.counts import Counts, runs
from recommender.bandit.features.space import CONSTANT, FIRST_ARTICLE_ATTRIBUTE, FIRST_VISITOR_ATTRIBUTE, FeatureSpace
from recommender.bandit.features.vocabulary import Vocabulary

MOST_CROSSES = 1024  # of a narrow cell
MOST_FEATURES = 64  # on either side of a narrow cell
LIST_WEIGHT = 2  # a value in a list counts for more, because lists have larger vocabularies
FALSE_CHOICE = 0.05  # the chance that an update chooses any cross by luck
FEWEST_CLICKS = 4  # that a cross had, or would be expected to have, before it is tested
MOST_CHOSEN = 64  # for one visitor feature
MOST_MATCHES = 4  # of one visitor feature's chosen crosses, in the average article
_PRIOR_CLICKS = 2
_AT_ONCE = 1_000_000  # crosses in memory


@dataclass
class Crossing:
    """Says which crosses a model has. An attribute beyond the end of its list is crossed in full."""

    contexts: list[bool] = field(default_factory=list)  # whether each attribute is crossed in full
    articles: list[bool] = field(default_factory=list)
    # (context features, article features): the crosses that are used although one side is not crossed in full
    chosen: sp.csr_array = field(default_factory=partial(sp.csr_array, (0, 0), dtype=np.float32))

    @classmethod
    def none(cls, space: FeatureSpace) -> "Crossing":
        """Return the crossing in which no visitor attribute meets an article attribute."""
        return cls([one < FIRST_VISITOR_ATTRIBUTE for one in range(space.context.attribute_count)])

    def updated(self, counts: Counts, worth: sp.sparray | None = None) -> "Crossing":
        """Decide about new attributes, and choose the crosses that stand out in these counts.

        Crosses that are in use keep their place. `worth` ranks them, and by default is `chosen`.
        """
        contexts, articles = _in_full(counts)
        contexts[: len(self.contexts)], articles[: len(self.articles)] = self.contexts, self.articles
        decided = Crossing(contexts, articles)
        if not all(decided.contexts + decided.articles):
            decided.chosen = _choose(counts, decided, self.chosen if worth is None else worth)
        return decided

    def full_attributes(self, space: FeatureSpace) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each side's attributes, whether they are crossed in full."""
        return _padded(self.contexts, space.context), _padded(self.articles, space.article)

    def full_features(self, space: FeatureSpace) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each side's features, whether they are crossed in full."""
        contexts, articles = self.full_attributes(space)
        return contexts[space.context.owners], articles[space.article.owners]

    def full_groups(self, space: FeatureSpace) -> np.ndarray:
        """Return a (context attributes, article attributes) mask of the groups in which every cross is used."""
        full = np.outer(*self.full_attributes(space))
        full[:FIRST_VISITOR_ATTRIBUTE] = full[:, :FIRST_ARTICLE_ATTRIBUTE] = True
        return full

    def used_groups(self, space: FeatureSpace) -> np.ndarray:
        """Return a (context attributes, article attributes) mask of the groups in which any cross is used."""
        used = self.full_groups(space)
        used[space.groups_of(*self.chosen.nonzero())] = True
        return used

    def partners(self, context: int, features: np.ndarray, full: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return those of some sorted article features that a context feature is crossed with.

        `full` is the result of `full_features`.
        """
        if context == CONSTANT:
            return features
        crossed = features[full[1][features]] if full[0][context] else features[:1]  # The first is the constant.
        starts = self.chosen.indptr[context : context + 2]
        if len(starts) < 2 or starts[0] == starts[1]:
            return crossed
        chosen = self.chosen.indices[starts[0] : starts[1]]
        return np.append(crossed, chosen[features.searchsorted(chosen) < features.searchsorted(chosen, "right")])

    def crossed(
        self, space: FeatureSpace, features: sp.csr_array, context: np.ndarray, article: np.ndarray
    ) -> sp.csr_array:
        """Return a (pairs, article features) matrix of what each context feature is crossed with in its article.

        `article` holds rows of `features`. The constant is crossed with everything, on both sides.
        """
        full_context, full_feature = self.full_features(space)
        constant = _only_columns(features, np.arange(features.shape[1]) == CONSTANT)
        views = sp.vstack([constant, _only_columns(features, full_feature), features], "csr")
        view = full_context[context].astype(np.int64) + (context == CONSTANT)
        crossed = views[view * features.shape[0] + article]
        if not self.chosen.nnz:
            return crossed
        chosen = resized(self.chosen, (len(full_context), len(full_feature)))
        features = _only_columns(features, np.bincount(chosen.indices, minlength=len(full_feature)) > 0)
        sizes = np.diff(chosen.indptr)[context] + np.diff(features.indptr)[article]
        matches = [chosen[context[run]].multiply(features[article[run]]) for run in runs(sizes, _AT_ONCE)]
        return crossed + sp.vstack(matches, "csr") if matches else crossed

    def costs(self, counts: Counts) -> np.ndarray:
        """Return the entries that each wide cell adds to a fit, and 0 for each narrow one."""
        if _all_narrow(counts):
            return np.zeros(len(counts), np.float32)
        visitors, articles = _widths(counts)
        full_context, full_feature = self.full_features(counts.space)
        by_profile, by_article = counts.profiles @ full_context, counts.space.article_features @ full_feature
        full = by_profile[counts.profile] * by_article[counts.article]
        return np.where(_narrow(visitors, articles), 0, visitors.features + articles.features + full)


def _only_columns(matrix: sp.csr_array, wanted: np.ndarray) -> sp.csr_array:
    """Return a matrix of the same shape, without the entries of the other columns."""
    if wanted.all():
        return matrix
    kept = wanted[matrix.indices]
    starts = np.append(0, np.cumsum(kept))[matrix.indptr].astype(matrix.indices.dtype)
    return sp.csr_array((matrix.data[kept], matrix.indices[kept], starts), shape=matrix.shape)


class _Width(NamedTuple):
    """Counts the features on one side of each cell, without the constant."""

    single: np.ndarray
    listed: np.ndarray

    @property
    def features(self) -> np.ndarray:
        """Return the single and the listed ones together."""
        return self.single + self.listed


def _sides(counts: Counts) -> Iterator[tuple[sp.csr_array, np.ndarray]]:
    """Yield, for visitors and then articles, the (rows, attributes) numbers of values and each cell's row."""
    space = counts.space
    for features, vocabulary, row in (
        (counts.profiles, space.context, counts.profile),
        (space.article_features, space.article, counts.article),
    ):
        owners = np.array(vocabulary.owners, np.int32)[features.indices]
        shape = features.shape[0], vocabulary.attribute_count
        values = sp.csr_array((np.ones(len(owners), np.float32), owners, features.indptr.copy()), shape=shape)
        values.sum_duplicates()
        yield values, row


def _width_of_rows(values: sp.csr_array) -> _Width:
    single = (values == 1).sum(axis=1).astype(np.float32)
    return _Width(single - 1, values.sum(axis=1) - single)


def _widths(counts: Counts) -> list[_Width]:
    return [_Width(*(one[row] for one in _width_of_rows(values))) for values, row in _sides(counts)]


def _all_narrow(counts: Counts) -> bool:
    """Tell whether the widest visitor and the widest article would make a narrow cell, without a pass over cells."""
    widest = (_Width(*(one.max(initial=0) for one in _width_of_rows(values))) for values, _ in _sides(counts))
    return bool(_narrow(*widest))


def _narrow(visitors: _Width, articles: _Width) -> np.ndarray:
    """Return whether each cell has few enough features to be crossed in full."""
    crosses = (visitors.single + LIST_WEIGHT * visitors.listed) * (articles.single + LIST_WEIGHT * articles.listed)
    return (crosses <= MOST_CROSSES) & (np.maximum(visitors.features, articles.features) <= MOST_FEATURES)


def _in_full(counts: Counts) -> list[list[bool]]:
    """Return, for each side's attributes, whether most of the cells that have one leave room to cross it in full.

    A single value needs room only beside the other single values. The wider a cell, the less it counts, so that a few
    very wide requests do not decide for the ordinary ones.
    """
    if _all_narrow(counts):
        return [[True] * side.attribute_count for side in (counts.space.context, counts.space.article)]
    visitors, articles = _widths(counts)
    weight = 1 / np.maximum(visitors.features + articles.features, 1) ** 2
    room = visitors.single * articles.single <= MOST_CROSSES, _narrow(visitors, articles)
    firsts, decisions = (FIRST_VISITOR_ATTRIBUTE, FIRST_ARTICLE_ATTRIBUTE), []
    for (values, row), first in zip(_sides(counts), firsts, strict=True):
        as_single, as_list = (np.bincount(row, np.where(fits, weight, -weight), values.shape[0]) for fits in room)
        votes = as_single @ (values == 1) + as_list @ (values > 1)
        decisions.append([True] * first + (votes[first:] >= 0).tolist())
    return decisions


def _choose(counts: Counts, crossing: Crossing, worth: sp.sparray) -> sp.csr_array:
    """Return the crosses in use and then the new ones, the best first, while each visitor feature has room."""
    space, (full_context, full_feature) = counts.space, crossing.full_features(counts.space)
    known, shape = worth.tocoo(), (len(full_context), len(full_feature))
    order = np.argsort(-known.data, kind="stable")
    order = order[~crossing.full_groups(space)[space.groups_of(known.row, known.col)][order]]
    context, feature = np.hstack([[known.row[order], known.col[order]], _screen(counts, full_context, full_feature)])
    _, first = np.unique(context * shape[1] + feature, return_index=True)
    order = first[np.lexsort((first, context[first]))]
    context, feature = context[order], feature[order]

    shares = np.bincount(space.article_features.indices, minlength=shape[1]) / max(len(space.article_numbers), 1)
    before, start = np.cumsum(shares[feature]) - shares[feature], np.searchsorted(context, context)
    fits = (np.arange(len(context)) - start < MOST_CHOSEN) & (before - before[start] < MOST_MATCHES)
    places = context[fits].astype(np.int32), feature[fits].astype(np.int32)
    return sp.csr_array((np.ones(fits.sum(), np.float32), places), shape=shape)


def _screen(counts: Counts, full_context: np.ndarray, full_feature: np.ndarray) -> np.ndarray:
    """Return the (2, crosses) context and article features whose clicks together differ from what each explains.

    Each cross gets a likelihood-ratio test with Bonferroni's correction, and the clearest come first. A laxer rule
    predicts worse, because a cross that only just passes has been lucky, and the fit then overrates it.
    """
    clicks, features = np.maximum(counts.rewards, 0), counts.space.article_features
    rate = min(clicks.sum() / max(counts.impressions.sum(), 1e-9), 0.99)
    expected = counts.impressions * rate
    for label in (counts.position_step, counts.article):
        expected = expected * _ratio(np.bincount(label, clicks), np.bincount(label, expected))[label]
    # One sparse product sums both: the clicks are its real part, and those expected its imaginary part.
    shape = counts.profiles.shape[0], features.shape[0]
    cells = sp.csr_array(((clicks + 1j * expected).astype(np.complex64), (counts.profile, counts.article)), shape=shape)
    by_context, by_feature = counts.profiles.T @ cells.sum(axis=1), features.T @ cells.sum(axis=0)
    contexts, wanted = (np.maximum(one.real, one.imag) >= FEWEST_CLICKS for one in (by_context, by_feature))
    contexts[CONSTANT] = wanted[CONSTANT] = False
    rows, features = _only_columns(counts.profiles, contexts).T.tocsr(), _only_columns(features, wanted)
    context_lift, feature_lift = (_ratio(one.real, one.imag) for one in (by_context, by_feature))
    # As in a two-by-two table, a count varies the less, the more of all clicks its margins hold.
    context_rest = np.maximum(1 - by_context.real / max(clicks.sum(), 1), 0.1)
    feature_rest = np.maximum(1 - by_feature.real / max(clicks.sum(), 1), 0.1)

    passed, tests = [np.zeros((3, 0))], 0
    sizes = np.minimum(rows @ np.diff(cells.indptr), shape[1]) + wanted.sum() * contexts
    for run in runs(sizes, _AT_ONCE):
        sums = ((rows[run] @ cells) @ features).tocoo()
        context, feature = sums.row + run.start, sums.col
        seen, due = sums.data.real, np.maximum(sums.data.imag * context_lift[context] * feature_lift[feature], 0.1)
        screened = ~(full_context[context] & full_feature[feature])
        tests += int(screened.sum())
        tested = screened & (np.maximum(seen, due) >= FEWEST_CLICKS)
        context, feature, seen, due = context[tested], feature[tested], seen[tested].astype(float), due[tested]
        spread = (1 - rate) * context_rest[context] * feature_rest[feature]
        chance = erfc(np.sqrt(np.maximum(xlogy(seen, seen / due) - seen + due, 0) / spread))
        passed.append(np.array([context, feature, chance])[:, chance * tests <= FALSE_CHOICE])
    crosses = np.hstack(passed)
    crosses = crosses[:, crosses[2] * tests <= FALSE_CHOICE]
    return crosses[:2, np.argsort(crosses[2], kind="stable")].astype(np.int64)


def _ratio(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (observed + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS)


def _padded(decided: list[bool], vocabulary: Vocabulary) -> np.ndarray:
    return np.array(decided + [True] * (vocabulary.attribute_count - len(decided)))


def resized(matrix: sp.csr_array, shape: tuple[int, int]) -> sp.csr_array:
    """Return a copy of a matrix that is cut, or padded with zeros, to a shape."""
    matrix = matrix.copy()
    matrix.resize(shape)
    return matrix
