"""Blend the methods (the default), weighted by how well each predicts the effect on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from recommender.uplift.columns import EncodedRows, Floats
from recommender.uplift.kdsm import kdsm
from recommender.uplift.learners import forest, lasso, linear, single_model, two_model
from recommender.uplift.tree import tree
from recommender.uplift.trial import Scorer, Trial

MEMBERS: dict[str, Callable[[Trial, np.random.Generator], Scorer]] = {
    "two_model": two_model,
    "single_model": single_model,
    "tree": tree,
    "kdsm": kdsm,
    "linear": linear,
    "lasso": lasso,
    "forest": forest,
}
# These suit many small effects, a few large ones, and an effect that follows the outcome's own rate.
SIMPLE = ("linear", "lasso", "single_model")
STACKED = ("two_model", "single_model", "tree", "kdsm", "linear", "forest")
FOLDS = 4
WEIGHT_SPREAD = 0.15  # how far from equal the weights are expected to be
HEAD_START = 1.0  # of the simple methods, in log likelihood, since the stack is judged on the rows that set its weights


@dataclass(frozen=True)
class Blend:
    """A blend scores rows with the weighted sum of its methods, averaged over the folds."""

    weights: dict[str, float]
    fits: list[dict[str, Scorer]]  # one of each method for each fold
    offset: float

    def __call__(self, rows: EncodedRows) -> Floats:
        parts = (weight * fit[name](rows) for fit in self.fits for name, weight in self.weights.items() if weight)
        return self.offset + sum(parts, np.zeros(len(rows.codes))) / len(self.fits)


def blend(trial: Trial, rng: np.random.Generator) -> Blend:
    """Fit every method on each fold, and weigh the methods by their predictions for the rows left out.

    The weights need not add up to 1. Where no method predicts anything, all rows get about the average effect.

    The folds' own fits are kept. Between them they have seen every row, and their mean is steadier than one more fit.
    """
    folds, predicted = trial.folds(FOLDS, rng), np.empty((len(trial), len(MEMBERS)))
    fits, level = [], np.zeros(len(MEMBERS))
    for fold in range(FOLDS):
        seen, unseen = trial[folds != fold], trial.rows[folds == fold]
        fits.append({name: method(seen, rng) for name, method in MEMBERS.items()})
        scores = np.column_stack([scorer(unseen) for scorer in fits[-1].values()])
        predicted[folds == fold] = scores - scores.mean(0)
        level += scores.mean(0) / FOLDS
    weights = weigh(predicted, trial.deviations())
    return Blend(dict(zip(MEMBERS, weights.tolist(), strict=True)), fits, trial.average - float(level @ weights))


def weigh(predicted: Floats, deviations: Floats) -> Floats:
    """Return weights (members,) between the simple methods' mean and the stack, by how likely each makes the rows.

    Flexible methods fit some noise even where the effect is simple, and the stack's weights are too uncertain to drop
    them. So they count only as far as they are shown to help.
    """
    simple, stacked = np.isin(list(MEMBERS), SIMPLE) / len(SIMPLE), np.zeros(len(MEMBERS))
    among = np.isin(list(MEMBERS), STACKED)
    stacked[among] = stack(predicted[:, among], deviations)
    simple_error, stacked_error = (np.square(deviations - predicted @ one).sum() for one in (simple, stacked))
    trust = expit((simple_error - stacked_error) / (2 * deviations.var() or 1) - HEAD_START)
    return trust * stacked + (1 - trust) * simple


def stack(predicted: Floats, deviations: Floats) -> Floats:
    """Return weights (members,) by least squares of `deviations` (rows,) on `predicted` (rows, members).

    No weight is negative, and all are drawn towards equal weights.

    Without that pull, noise would pick one of several members that are equally good, and their mean is better.
    """
    from scipy.optimize import nnls

    count, pull = predicted.shape[1], deviations.std() / WEIGHT_SPREAD
    return nnls(np.vstack([predicted, pull * np.eye(count)]), np.append(deviations, np.full(count, pull / count)))[0]
