"""The default: the methods, weighted by how well each foretells the effect on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recommender.uplift.columns import Floats, Rows
from recommender.uplift.kdsm import kdsm
from recommender.uplift.learners import forest, linear, single_model, two_model
from recommender.uplift.tree import tree
from recommender.uplift.trial import Scorer, Trial

MEMBERS: dict[str, Callable[[Trial, np.random.Generator], Scorer]] = {
    "two_model": two_model,
    "single_model": single_model,
    "tree": tree,
    "kdsm": kdsm,
    "linear": linear,
    "forest": forest,
}
FOLDS = 3
WEIGHT_SPREAD = 0.25  # how far from equal the weights are expected to be


@dataclass(frozen=True)
class Blend:
    weights: dict[str, float]
    members: dict[str, Scorer]
    offset: float

    def __call__(self, rows: Rows) -> Floats:
        start = np.full(len(rows.codes), self.offset)
        return sum((self.weights[name] * member(rows) for name, member in self.members.items()), start)


def blend(trial: Trial, rng: np.random.Generator) -> Blend:
    """The weights need not add up to 1. Where no method foretells anything, all get about the average effect."""
    folds, foretold = trial.folds(FOLDS, rng), np.empty((len(trial), len(MEMBERS)))
    for fold in range(FOLDS):
        seen, unseen = trial[folds != fold], trial.rows[folds == fold]
        scores = np.column_stack([method(seen, rng)(unseen) for method in MEMBERS.values()])
        foretold[folds == fold] = scores - scores.mean(0)
    weights = dict(zip(MEMBERS, stack(foretold, trial.deviations()).tolist(), strict=True))
    members = {name: method(trial, rng) for name, method in MEMBERS.items() if weights[name] > 0}
    return Blend(weights, members, trial.average - Blend(weights, members, 0.0)(trial.rows).mean())


def stack(foretold: Floats, deviations: Floats) -> Floats:
    """Least squares of (rows,) on (rows, members) with no negative weight, drawn towards equal weights.

    Without that pull, noise would pick one of several members that are equally good, and their mean is better.
    """
    from scipy.optimize import nnls

    count, pull = foretold.shape[1], deviations.std() / WEIGHT_SPREAD
    return nnls(np.vstack([foretold, pull * np.eye(count)]), np.append(deviations, np.full(count, pull / count)))[0]
