"""Keeps Bayes weights over a few candidate truths (Powell's sampled belief), as logs so that they stay finite."""

import numpy as np


def reweighted(log_weights: np.ndarray, log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the (candidates,) log weights after Bayes' rule."""
    joint = log_weights + log_likelihoods
    joint -= joint.max()  # first, or a huge likelihood would round the normaliser away
    return joint - np.log(np.exp(joint).sum())


def effective_count(weights: np.ndarray) -> float:
    """Return how many equally weighted candidates these (candidates,) weights are worth."""
    return float(1 / (weights @ weights))


def percentile(values: np.ndarray, rho: float, weights: np.ndarray | None = None) -> np.ndarray:
    """Return, along the first axis of (candidates, ...) values, the lowest whose cumulative weight reaches rho."""
    rows, rho = np.ascontiguousarray(values.T).reshape(-1, len(values)), rho - 1e-9
    if weights is None:
        found = np.sort(rows, axis=1)[:, int(rho * len(values))]
    else:
        order, each = rows.argsort(axis=1), np.arange(len(rows))
        found = rows[each, order[each, (weights[order].cumsum(axis=1) >= rho).argmax(axis=1)]]
    return found.reshape(values.shape[:0:-1]).T
