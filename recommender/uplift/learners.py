"""Define the methods that are put together from ordinary regressions."""

import numpy as np

from recommender.uplift.columns import Flags, Floats
from recommender.uplift.response import draw_seed, fit_linear, fit_response
from recommender.uplift.trial import Scorer, Trial


def two_model(trial: Trial, rng: np.random.Generator) -> Scorer:
    """Fit a model M to each arm, and score with M_treated(x) - M_control(x)."""
    treated, control = (
        fit_response(trial.rows.matrix[arm], trial.outcomes[arm], trial.binary, rng)
        for arm in (trial.treated, ~trial.treated)
    )
    return lambda rows: treated(rows.matrix) - control(rows.matrix)


def single_model(trial: Trial, rng: np.random.Generator) -> Scorer:
    """Fit one model M to both arms, and score with M(x, 1) - M(x, 0).

    M is given each feature times the arm too, because greedy trees miss effects that cancel out.
    """

    def beside(matrix: Floats, treated: Flags | bool) -> Floats:
        arm = np.broadcast_to(np.where(treated, 1, -1), len(matrix)).astype(matrix.dtype)[:, None]
        # Under one penalty on all weights, these sizes spare the average effect and shrink its variation.
        return np.hstack([matrix, 3 * arm, matrix * arm / 4])

    model = fit_response(beside(trial.rows.matrix, trial.treated), trial.outcomes, trial.binary, rng)
    return lambda rows: model(beside(rows.matrix, True)) - model(beside(rows.matrix, False))


def linear(trial: Trial, _rng: np.random.Generator) -> Scorer:
    """Fit a ridge regression of the effect itself."""
    model = fit_linear(trial.rows.matrix, trial.average + trial.deviations())
    return lambda rows: model(rows.matrix)


def lasso(trial: Trial, _rng: np.random.Generator) -> Scorer:
    """Fit a lasso of the effect itself. A column stays if it would pass Akaike's criterion: its z is over root 2."""
    from sklearn.linear_model import Lasso
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    deviations = trial.deviations()
    penalty = max(float(np.sqrt(2 * deviations.var() / len(trial))), 1e-6)
    model = make_pipeline(StandardScaler(copy=False), Lasso(penalty, precompute=True, tol=1e-3, copy_X=False))
    model.fit(trial.rows.matrix.astype(float), trial.average + deviations)
    return lambda rows: model.predict(rows.matrix.astype(float))


def forest(trial: Trial, rng: np.random.Generator) -> Scorer:
    """Fit a random forest of the effect itself. Its leaves grow with the trial, as a single row says very little."""
    from sklearn.ensemble import RandomForestRegressor

    sample = min(len(trial) // 2 + 1, 30_000)
    smallest_leaf = int(sample**0.5) + 1
    model = RandomForestRegressor(
        50, min_samples_leaf=smallest_leaf, max_features=0.4, max_samples=sample, random_state=draw_seed(rng)
    ).fit(trial.rows.matrix, trial.average + trial.deviations())
    return lambda rows: model.predict(rows.matrix)
