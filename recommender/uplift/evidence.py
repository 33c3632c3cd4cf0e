"""Compute tests and intervals, which hold because the arms were drawn at random, however good the models are."""

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from recommender.uplift.columns import Flags, Floats
from recommender.uplift.report import Effect
from recommender.uplift.trial import Trial

UNBALANCED = 0.001  # the chance that a randomised trial has any column named


def difference(values: Floats, treated: Flags, miss: float = 0.05) -> tuple[Effect, float]:
    """Return the treated mean less the control one, and its p-value against 0.

    `values` and `treated` are (rows,). The interval misses the truth with probability `miss`.
    """
    arms = values[treated], values[~treated]
    value, freedom = float(arms[0].mean() - arms[1].mean()), min(map(len, arms)) - 1
    # An arm's own variance is far too low when it happens to lack the rare large outcomes. The pooled one is not.
    own = sum(arm.var(ddof=1) / len(arm) for arm in arms)
    pooled = sum(arm.var() * len(arm) for arm in arms) / (len(values) - 2) * sum(1 / len(arm) for arm in arms)
    error = float(np.sqrt(max(own, pooled)))
    reach = error * float(stdtrit(freedom, 1 - miss / 2))
    p_value = 2 * float(stdtr(freedom, -abs(value) / error)) if error else float(value == 0)
    return Effect(value, value - reach, value + reach), p_value


def p_varies(held_out: Trial, scores: Floats) -> float:
    """Return the one-sided p-value for an effect that is higher where `scores` (rows,) are.

    The scores are clipped, because a few extreme ones must not decide that.
    """
    scores = scores.clip(*np.quantile(scores, [0.01, 0.99]))
    if np.ptp(scores) < 1e-6:  # rounding, as the outcome's scale is about 1
        return 1.0
    scores, deviations = scores - scores.mean(), held_out.deviations()
    terms = scores * deviations
    # As in `difference`, the larger of two estimates.
    error = max(terms.std(), scores.std() * deviations.std()) / np.sqrt(len(terms))
    return float(ndtr(-terms.mean() / error)) if error > 1e-12 else 1.0


def unbalanced(trial: Trial) -> list[str]:
    """Return the columns that tell the arms apart. They were measured after the treatment, or it was not random."""
    features = trial.encoding.features
    names = [feature.name for feature in features for _ in range(feature.width)]
    p_values = [difference(column.astype(float), trial.treated)[1] for column in trial.rows.matrix.T]
    return list(dict.fromkeys(name for name, p in zip(names, p_values, strict=True) if p < UNBALANCED / len(names)))
