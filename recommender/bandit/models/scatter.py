"""Measures whether articles' clicks have moved apart, as tastes move them, or all by one factor, as a fault does.

Forgetting adds up many small refreshes, so it takes a likelihood ratio. A hold is decided at once, among articles of
which some are hardly known, so it takes a score that allows for that. Every array has the shape (articles,).
"""

import numpy as np
from scipy.special import gammaln

STEADY_VARIANCE, SHIFTED_VARIANCE = 0.03, 0.4  # of the ratio of an article's click rate to the predicted one


def log_ratio(observed: np.ndarray, expected: np.ndarray) -> float:
    """Return a log likelihood ratio for each article's clicks having a factor of their own, apart from a common one."""
    if min(observed.sum(), expected.sum()) <= 0:
        return 0.0
    even = _even(observed, expected)

    def fit(variance: float) -> float:
        """Return the restricted likelihood, in which the common factor costs one article's evidence."""
        shape, clicks = 1 / variance, observed.clip(0)
        each = gammaln(clicks + shape) - gammaln(shape) - shape * np.log1p(even / shape) - clicks * np.log(shape + even)
        return float(each.sum() - np.log((even / (1 + even * variance)).sum()) / 2)

    return fit(SHIFTED_VARIANCE) - fit(STEADY_VARIANCE)


def standard_errors(observed: np.ndarray, expected: np.ndarray, known: np.ndarray) -> float:
    """Return how much more the articles' clicks differ than one common factor would explain.

    `known` has the number of clicks that each article's expected rate rests on.
    """
    even = _even(observed, expected)
    variance = even + even**2 * (STEADY_VARIANCE + 1 / known)
    weight = 1 / (1 + even * (0.3 + 1 / known)) ** 2  # so that no one article decides
    excess = weight @ ((observed - even) ** 2 - variance - (observed - even))
    return float(excess / np.sqrt(2 * (weight * variance) @ (weight * variance) + 1e-12))


def _even(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return each article's clicks if all have moved by one factor."""
    return np.asarray(expected.clip(1e-9) * observed.sum() / expected.sum())
