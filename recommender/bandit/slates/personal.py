"""Finds the winners for a reader who has a history. No two such readers are alike, so nothing is cached."""

import numpy as np

from recommender.bandit.features.space import Visitor
from recommender.bandit.policies.base import PersonalRule
from recommender.bandit.slates.candidate_sets import CandidateSet, TieGroups, TopK

CONTENDERS = 32  # articles that the posterior's draws rank, besides two for each position


def personal_top_k(
    rule: PersonalRule,
    candidate_set: CandidateSet,
    visitor: Visitor,
    mean: np.ndarray,
    count: int,
    excluded: np.ndarray,
) -> TopK:
    """Return every ranking's first `count` positions, given the reader's (pool,) mean utilities.

    The whole pool gets one rough score, so that any article can reach the one reader that it suits.
    """
    columns, caps, promise = candidate_set.eligible, candidate_set.caps, rule.promise(visitor, mean)
    promise[excluded] = -np.inf
    if len(columns) < len(promise):
        promise = promise[columns]
    if not rule.scores:  # There is one ranking, in which equal scores are ties.
        if not caps:
            return TopK(promise[None], columns, None, count)
        ties = TieGroups(columns, np.unique(promise, return_inverse=True)[1] + 1j * caps.classes[columns])
        return TopK(caps.masked(promise[None], columns), columns, ties, count)

    contenders = _best(promise, min(CONTENDERS + 2 * count, len(columns) - len(excluded)))
    if caps:  # Among them there must be a slate that the caps allow.
        contenders = np.union1d(contenders, _best(caps.masked(promise[None], columns)[0], count))
    columns = columns[contenders]
    scores = rule.scores(visitor, mean, columns)
    return TopK(caps.masked(scores, columns) if caps else scores, columns, TieGroups(columns, None), count)


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return scores.argpartition(-count)[-count:]
