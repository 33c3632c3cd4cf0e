"""Turn a trial's columns into a report and a model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from recommender.uplift import evidence
from recommender.uplift.blend import Blend
from recommender.uplift.columns import Columns
from recommender.uplift.curves import curves
from recommender.uplift.model import UpliftModel, fit_trial
from recommender.uplift.report import ArmTotals, Report, Verdict
from recommender.uplift.segments import segments
from recommender.uplift.trial import Trial

LEVEL = 0.01  # of each of the verdict's two tests


class Analysis(NamedTuple):
    """An analysis is the report on a trial, and a model that scores new rows."""

    report: Report
    model: UpliftModel


def analyse(columns: Columns, treated: ArrayLike, outcomes: ArrayLike, method: str = "auto", seed: int = 0) -> Analysis:
    """Find whether a treatment that was given at random changed the outcome, and for whom.

    `columns` maps names to arrays (rows,) of numbers or of text, with None or NaN where a value is missing.
    `treated` (rows,) is true or false, and `outcomes` (rows,) are 0 or 1, or amounts.

    The curves, the segments' effects and the test of variation come from half of the rows, scored by a model of the
    other half. Rotating the halves would use more rows, but their errors would be dependent and the intervals too
    narrow. The model that is returned is fitted on all the rows.
    """
    trial, rng = Trial.of(columns, treated, outcomes), np.random.default_rng(seed)
    model = fit_trial(trial, method, rng)

    first = trial.folds(2, rng) == 0
    trial = trial.with_expectations(first, rng)
    seen, held_out = trial[first], trial[~first]
    scorer = fit_trial(seen, method, rng).scorer
    scores = scorer(held_out.rows)

    values = trial.outcomes * trial.scale
    average, p_average = evidence.difference(values, trial.treated)
    p_varies = evidence.p_varies(held_out, scores)
    verdict: Verdict = "varies" if p_varies < LEVEL else "uniform" if p_average < LEVEL else "none"
    treated_arm, control_arm = (
        ArmTotals(int(arm.sum()), float(values[arm].mean())) for arm in (trial.treated, ~trial.treated)
    )
    report = Report(
        verdict=verdict,
        method=method,
        weights=model.scorer.weights if isinstance(model.scorer, Blend) else {},
        binary=trial.binary,
        treated=treated_arm,
        control=control_arm,
        average_effect=average,
        p_average=p_average,
        p_varies=p_varies,
        held_out=curves(scores, held_out.treated, values[~first], rng),
        segments=segments(trial, first, scorer(seen.rows)) if verdict == "varies" else [],
        features=[feature.name for feature in trial.encoding.features],
        left_out=trial.encoding.left_out,
        unbalanced=evidence.unbalanced(trial),
    )
    return Analysis(report, model)
