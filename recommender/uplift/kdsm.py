"""Fit by knowledge distillation and sample matching: an uplift tree teaches a neural student through matched pairs.

That idea is from Sun et al. 2023 (arXiv 2303.02980). The loss, the network and the training are ours.
"""

from copy import deepcopy

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from recommender.uplift.columns import EncodedRows, Flags, Floats
from recommender.uplift.network import Network
from recommender.uplift.tree import pruned_tree
from recommender.uplift.trial import Scorer, Trial

STUDENTS = 3
TEACHING = 0.1  # the teacher's weight in the loss, for an outcome of variance 1
BATCH = 128
MOST_EPOCHS = 60
PATIENCE = 4


def kdsm(trial: Trial, rng: np.random.Generator) -> Scorer:
    """Fit a few students, and score with their mean. Each keeps different rows back to tell when to stop."""
    teacher = pruned_tree(trial)
    leaves, taught, folds = teacher.place(trial.rows), teacher(trial.rows), trial.folds(5, rng)
    students = [_train(trial, leaves, taught, folds == fold, rng) for fold in range(STUDENTS)]

    def score(rows: EncodedRows) -> Floats:
        control, treated = np.mean([_means(one.forward(rows.matrix)[0], trial.binary) for one in students], 0).T
        return treated - control

    return score


def matched_pairs(
    leaves: NDArray[np.intp], treated: Flags, usable: Flags, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return indices (pairs, 2), each of a control row and a treated one of the same leaf.

    The arrays are (rows,). A leaf's larger arm has rows left over.
    """
    shuffled, pairs = rng.permutation(np.flatnonzero(usable)), []
    leaves, treated = leaves[shuffled], treated[shuffled]
    for leaf in np.unique(leaves):
        arms = [shuffled[(leaves == leaf) & arm] for arm in (~treated, treated)]
        pairs.append(np.column_stack([arm[: min(map(len, arms))] for arm in arms]))
    return rng.permutation(np.concatenate(pairs))


def pair_slopes(outputs: Floats, outcomes: Floats, taught: Floats, weight: float, binary: bool) -> Floats:
    """Return the slopes of loss(y_c, f_c) + loss(y_t, f_t) + weight (taught - (f_t - f_c))^2 in the outputs.

    `outputs` and `outcomes` are (pairs, 2), and `taught` is (pairs,). The loss is cross-entropy for 0/1, and half the
    squared error for amounts.
    """
    means = _means(outputs, binary)
    pull = 2 * weight * (means[:, 1] - means[:, 0] - taught)[:, None] * np.array([-1, 1])
    return means - outcomes + pull * (means * (1 - means) if binary else 1)


def _train(trial: Trial, leaves: NDArray[np.intp], taught: Floats, kept: Flags, rng: np.random.Generator) -> Network:
    """Train one student until it stops improving on the rows `kept` back. The arrays are (rows,)."""
    outcomes = trial.outcomes if trial.binary else trial.outcomes - trial.outcomes.mean()
    start = np.array([outcomes[arm].mean() for arm in (~trial.treated, trial.treated)])
    student = Network(trial.rows.matrix.shape[1], logit(start.clip(1e-4, 1 - 1e-4)) if trial.binary else start, rng)
    weight = TEACHING / max(outcomes.var(), 1e-4)
    unseen, unseen_arms = trial.rows.matrix[kept], trial.treated[kept]
    # A running mean of the weights is free of the last batches' noise, which is as large as many an uplift.
    smooth = deepcopy(student)
    best, least, stale = smooth.weights.copy(), np.inf, 0
    for _ in range(MOST_EPOCHS):
        pairs = matched_pairs(leaves, trial.treated, ~kept, rng)
        batches = np.array_split(pairs, len(pairs) // BATCH + 1)
        for batch in batches:
            outputs, inputs = student.forward(trial.rows.matrix[batch.ravel()])
            own = outputs.reshape(-1, 4)[:, ::3]  # of a pair's four outputs, each row's for the arm that it was in
            slopes = np.zeros((len(batch), 4), np.float32)
            slopes[:, ::3] = pair_slopes(own, outcomes[batch], taught[batch[:, 0]], weight, trial.binary)
            student.step(student.gradient(inputs, slopes.reshape(-1, 2) / BATCH))
            smooth.weights += (student.weights - smooth.weights) / (len(batches) + 1)
        control, treated = _means(smooth.forward(unseen)[0], trial.binary).T
        error = np.mean((np.where(unseen_arms, treated, control) - outcomes[kept]) ** 2)
        best, least, stale = (smooth.weights.copy(), error, 0) if error < least else (best, least, stale + 1)
        if stale == PATIENCE:
            break
    smooth.weights = best
    return smooth


def _means(outputs: Floats, binary: bool) -> Floats:
    return expit(outputs) if binary else outputs
