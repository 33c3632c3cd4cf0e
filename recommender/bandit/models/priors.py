"""Learns prior variances for groups of features from the log, by empirical Bayes.

A group crosses one context attribute with one article attribute. Groups of one kind are pooled, so that a site with
many strong attributes loosens all its crosses after a few clicks, and a group that shows no signal tightens alone.
"""

import numpy as np

from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.space import (
    AGE,
    CONSTANT,
    FIRST_ARTICLE_ATTRIBUTE,
    FIRST_VISITOR_ATTRIBUTE,
    ITSELF,
    POSITION,
    FeatureSpace,
)

ABSENT, INTERCEPT, ARTICLE, ARTICLE_ATTRIBUTE, AGE_STEP, POSITION_STEP, VISITOR = range(7)
# Features that come by the dozen start with a small part each, and are pooled apart from the ordinary ones.
WIDE_ARTICLE_ATTRIBUTE, WIDE_VISITOR, WIDE_OWN_CROSS, CHOSEN_CROSS, OWN_CROSS, SHARED_CROSS = range(7, 13)
STARTING_VARIANCES = np.array([0.0, 9.0, 0.2, 0.1, 0.01, 0.05, 0.1, 0.003, 0.003, 0.001, 0.1, 0.03, 0.03])

# The hyperpriors, as the number of well-determined coefficients that each is worth.
GROUP_TOWARD_KIND = 2.0
KIND_TOWARD_START = 1.0
ATTRIBUTE_TOWARD_KIND = 1.0
DAMPING = 4.0
SMALLEST, LARGEST = 1e-4, 16.0


def kinds(space: FeatureSpace, crosses: bool, crossing: Crossing) -> np.ndarray:
    """Return the kind of each group, by (context attribute, article attribute)."""
    kind = np.full((space.context.attribute_count, space.article.attribute_count), ABSENT)
    kind[CONSTANT, CONSTANT], kind[CONSTANT, ITSELF] = INTERCEPT, ARTICLE
    kind[CONSTANT, FIRST_ARTICLE_ATTRIBUTE:] = ARTICLE_ATTRIBUTE
    kind[AGE, CONSTANT], kind[POSITION, CONSTANT] = AGE_STEP, POSITION_STEP
    kind[FIRST_VISITOR_ATTRIBUTE:, CONSTANT] = VISITOR
    if crosses:
        kind[FIRST_VISITOR_ATTRIBUTE:, ITSELF] = OWN_CROSS
        kind[FIRST_VISITOR_ATTRIBUTE:, FIRST_ARTICLE_ATTRIBUTE:] = SHARED_CROSS
        kind = np.where(crossing.full_groups(space), kind, np.where(crossing.used_groups(space), CHOSEN_CROSS, ABSENT))
        contexts, articles = crossing.full_attributes(space)
        kind[CONSTANT, ~articles] = WIDE_ARTICLE_ATTRIBUTE
        kind[~contexts, CONSTANT], kind[~contexts, ITSELF] = WIDE_VISITOR, WIDE_OWN_CROSS
    return kind


def by_name(space: FeatureSpace, variances: np.ndarray) -> dict[str, float]:
    """Return each group's prior standard deviation by its name, the largest first."""
    contexts = ["", "article age", "position", *space.context.attributes]
    articles = ["", "article", *space.article.attributes]
    named = {
        " x ".join(filter(None, (contexts[row], articles[column]))): round(float(variances[row, column]) ** 0.5, 3)
        for row, column in np.argwhere(variances)[1:]  # The first is the intercept.
    }
    return dict(sorted(named.items(), key=lambda item: -item[1]))


def widened(variances: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """Return the learnt variances with room for new groups, which start from the median of their kind."""
    learnt, typical = np.zeros(kind.shape), STARTING_VARIANCES.copy()
    learnt[: variances.shape[0], : variances.shape[1]] = variances
    known = (learnt > 0) & (kind != ABSENT)
    for one in np.unique(kind[known]):
        typical[one] = np.median(learnt[known & (kind == one)])
    return np.where(known, learnt, typical[kind])


def learn(
    variances: np.ndarray, kind: np.ndarray, groups: np.ndarray, mean: np.ndarray, posterior_variance: np.ndarray
) -> np.ndarray:
    """Take one step toward the most probable variances.

    The first two arrays are (context attributes, article attributes), and the last three are (coefficients,).
    """
    prior = variances.ravel()[groups]
    resolved = np.divide(prior - posterior_variance, prior, out=np.zeros(len(prior)), where=prior > 0)
    squares = np.bincount(groups, mean**2, kind.size)
    determined = np.maximum(np.bincount(groups, resolved, kind.size), 0)

    def by_kind(values: np.ndarray) -> np.ndarray:
        return np.bincount(kind.ravel(), values, len(STARTING_VARIANCES))

    pooled = (by_kind(squares) + KIND_TOWARD_START * STARTING_VARIANCES) / (by_kind(determined) + KIND_TOWARD_START)
    old = variances.ravel()
    typical = pooled[kind] * _relevance(kind, pooled[kind], squares.reshape(kind.shape), determined.reshape(kind.shape))
    excess = squares - old * determined + GROUP_TOWARD_KIND * (typical.ravel() - old)
    # Dividing by `determined` is MacKay's update, which crawls where each coefficient is known only a little. Fisher
    # scoring divides by the sum of squares; it is damped, since overlapping groups all correct the same error.
    information = np.minimum(determined, DAMPING * np.bincount(groups, resolved**2, kind.size))
    cautious = old + excess / (determined + GROUP_TOWARD_KIND)
    bold = old + excess / (information + GROUP_TOWARD_KIND)
    learnt = np.clip(bold, np.minimum(old / 2.5, cautious), np.maximum(old * 2.5, cautious))
    return np.where(kind <= INTERCEPT, variances, np.clip(learnt, SMALLEST, LARGEST).reshape(kind.shape))


def _relevance(kind: np.ndarray, typical: np.ndarray, squares: np.ndarray, determined: np.ndarray) -> np.ndarray:
    """Return, for each cross, how large the other crosses of its visitor attribute are, relative to their kind."""
    crossed = kind >= OWN_CROSS
    observed, expected = np.divide(squares, typical, out=np.zeros(kind.shape), where=crossed), determined * crossed
    observed, expected = (one.sum(axis=1, keepdims=True) - one + ATTRIBUTE_TOWARD_KIND for one in (observed, expected))
    return np.where(crossed, observed / expected, 1)
