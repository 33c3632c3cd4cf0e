"""Fit a model that scores columns which it has not seen."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from recommender.errors import InvalidInput, quoted
from recommender.uplift.blend import MEMBERS, blend
from recommender.uplift.columns import Columns, Encoding, Floats
from recommender.uplift.trial import Scorer, Trial

METHODS = ("auto", *MEMBERS)
_CHUNK = 50_000


@dataclass(frozen=True)
class UpliftModel:
    """An uplift model predicts the treatment's effect on each row, in the outcome's units."""

    encoding: Encoding
    scorer: Scorer
    scale: float

    def score(self, columns: Columns) -> Floats:
        """Return each row's expected outcome if treated less that if not. Other columns are passed over."""
        rows = self.encoding.encode(columns)
        scores = np.empty(len(rows.codes))
        for start in range(0, len(scores), _CHUNK):
            chunk = np.arange(start, min(start + _CHUNK, len(scores)))
            scores[chunk] = self.scorer(rows[chunk])
        return scores * self.scale


def fit(columns: Columns, treated: ArrayLike, outcomes: ArrayLike, method: str = "auto", seed: int = 0) -> UpliftModel:
    """Return the model that `analyse` gives for the same arguments, without the report."""
    return fit_trial(Trial.of(columns, treated, outcomes), method, np.random.default_rng(seed))


def fit_trial(trial: Trial, method: str, rng: np.random.Generator) -> UpliftModel:
    """Fit one of the `METHODS` to a trial that has been checked and encoded."""
    if method not in METHODS:
        raise InvalidInput(f"{quoted(method)} is not one of {', '.join(METHODS)}", "method")
    trial = trial.with_expectations(trial.folds(2, rng) == 0, rng)
    return UpliftModel(trial.encoding, MEMBERS.get(method, blend)(trial, rng), trial.scale)
