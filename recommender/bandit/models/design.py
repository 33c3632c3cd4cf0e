"""Builds the design matrix, as a product of two thin ones.

A *pair* is a context feature with an article. A cell's utility is the sum of its pairs' effects, and a pair's effect
is a coefficient of its own plus the *shared* coefficients that cross its context feature with the article's features:

    utility = cells @ (links @ shared + own)

Pairs and shared coefficients are named by sorted 64-bit keys, with the context feature in the high half.
"""

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.space import FIRST_AGE, FIRST_POSITION, FIRST_VISITOR, ITSELF, FeatureSpace


def key(context: np.ndarray | int, other: np.ndarray | int) -> np.ndarray:
    """Pack context features and article numbers, or article features, into keys."""
    return np.asarray(context, np.int64) << 32 | other


def split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the high and the low half of each key."""
    return keys >> 32, keys & 2**32 - 1


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index of each wanted key among the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    index = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[index] == wanted, index, -1)


def take(values: np.ndarray, index: np.ndarray, missing: np.ndarray | float = 0.0) -> np.ndarray:
    """Return `values[index]`, with `missing` where the index is -1."""
    return np.where(index >= 0, values[index] if len(values) else missing, missing)


def lookup(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, missing: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the value of each wanted key, or `missing` where it is not among the sorted `keys`."""
    return take(values, find(keys, wanted), missing)


def run(keys: np.ndarray, high: int) -> slice:
    """Return where the keys with one high half lie."""
    return slice(*keys.searchsorted((high << 32, high + 1 << 32)))


def row(keys: np.ndarray, values: np.ndarray, high: int, width: int) -> np.ndarray:
    """Return the values of the keys with one high half, laid out by their low half."""
    dense, part = np.zeros(width, values.dtype), run(keys, high)
    dense[split(keys[part])[1]] = values[part]
    return dense


def number(known: np.ndarray, context: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted union of known keys and the given ones, and the index in it of each given one."""
    known_context, known_other = split(known)
    width = int(max(other.max(initial=0), known_other.max(initial=0))) + 1
    height = int(max(context.max(initial=0), known_context.max(initial=0))) + 1
    if height * width > 8 * (len(context) + len(known)):
        keys, inverse = np.unique(np.concatenate([known, key(context, other)]), return_inverse=True)
        return keys, inverse[len(known) :].astype(np.int32)
    # Marking a grid is several times faster than sorting.
    places, present = context.astype(np.int64) * width + other, np.zeros(height * width, bool)
    present[places] = present[known_context * width + known_other] = True
    return key(*np.divmod(np.flatnonzero(present), width)), (np.cumsum(present, dtype=np.int32) - 1)[places]


def cell_matrix(counts: Counts, variances: np.ndarray, known_pairs: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
    """Return all pairs, the known ones included, and the (cells, pairs) indicators."""
    contexts = counts.profiles[counts.profile]
    for first, step in ((FIRST_AGE, counts.age_step), (FIRST_POSITION, counts.position_step)):
        if variances[counts.space.context.owners[first]].any():
            passed = step > 0
            columns, starts = first - 1 + step[passed].astype(np.int32), np.append(0, np.cumsum(passed))
            contexts += sp.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=contexts.shape)
    pairs, index = number(known_pairs, contexts.indices, np.repeat(counts.article, np.diff(contexts.indptr)))
    return pairs, _indicators(index, contexts.indptr, len(pairs))


def link_matrix(
    space: FeatureSpace, crossing: Crossing, variances: np.ndarray, pairs: np.ndarray, known_shared: np.ndarray
) -> tuple[np.ndarray, sp.csr_array]:
    """Return all shared coefficients, the known ones included, and the (pairs, shared) indicators.

    A group of features whose prior variance is 0 has no coefficients. Age and position are ladders: a step includes
    the coefficients of all steps below it, which makes neighbouring steps alike.
    """
    context, article = split(pairs)
    crossed = crossing.crossed(space, space.article_features, context, article)
    on_ladder = (context >= FIRST_AGE) & (context < FIRST_VISITOR)
    bottom = np.where(on_ladder, np.where(context < FIRST_POSITION, FIRST_AGE, FIRST_POSITION), context)
    lengths = np.where(on_ladder, context - bottom + 1, np.diff(crossed.indptr))
    pair = np.repeat(np.arange(len(pairs)), lengths)
    within = np.arange(len(pair)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    climbs = on_ladder[pair]
    contexts = bottom[pair] + within * climbs
    features = crossed.indices[crossed.indptr[pair] + within * ~climbs]
    exists = variances[space.groups_of(contexts, features)] > 0
    shared, index = number(known_shared, contexts[exists], features[exists])
    starts = np.append(0, np.cumsum(np.bincount(pair[exists], minlength=len(pairs))))
    return shared, _indicators(index, starts, len(shared))


def groups(space: FeatureSpace, shared: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the flat index of each prior variance, for the shared coefficients and then the pairs' own."""
    (context, feature), (contexts, articles) = split(shared), space.owners()
    rows = contexts[np.concatenate([context, split(pairs)[0]])]
    return rows * space.article.attribute_count + np.concatenate([articles[feature], np.full(len(pairs), ITSELF)])


def _indicators(columns: np.ndarray, starts: np.ndarray, width: int) -> sp.csr_array:
    starts = starts.astype(np.int32) if len(columns) < 2**31 else starts
    return sp.csr_array((np.ones(len(columns)), columns, starts), shape=(len(starts) - 1, width))
