"""Fit the model of an outcome that the methods are built from."""

from collections.abc import Callable

import numpy as np

from recommender.uplift.columns import Floats

Response = Callable[[Floats], Floats]

FEWEST_TO_BOOST = 200


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed for scikit-learn."""
    return int(rng.integers(2**31))


def fit_linear(matrix: Floats, targets: Floats) -> Response:
    """Fit a ridge regression of `targets` (rows,) on `matrix` (rows, width), and return its predictor."""
    from sklearn.linear_model import RidgeCV

    return RidgeCV(np.logspace(0, 6, 13)).fit(matrix.astype(float), targets).predict


def fit_response(matrix: Floats, outcomes: Floats, binary: bool, rng: np.random.Generator) -> Response:
    """Fit `outcomes` (rows,) on `matrix` (rows, width), and return the predictor.

    A linear or logistic model comes first, then boosted trees on what it misses, for as long as they help on unseen
    rows. An uplift is a small difference between two such models, so any noise that they fit would swamp it.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression

    if binary and np.ptp(outcomes):
        logistic = LogisticRegression(C=0.1, max_iter=500).fit(matrix, outcomes)

        def linear(rows: Floats) -> Floats:
            return logistic.predict_proba(rows)[:, 1]

        start: Response = linear
    else:
        start = fit_linear(matrix, outcomes)
    if len(outcomes) < FEWEST_TO_BOOST:
        return start
    trees = HistGradientBoostingRegressor(
        max_iter=200,
        max_leaf_nodes=12,
        min_samples_leaf=30,
        max_bins=63,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=5,
        random_state=draw_seed(rng),
    ).fit(matrix, outcomes - start(matrix))
    if trees.validation_score_[-1] <= trees.validation_score_[0]:
        return start
    limits = (0, 1) if binary else (-np.inf, np.inf)
    return lambda rows: (start(rows) + trees.predict(rows)).clip(*limits)
