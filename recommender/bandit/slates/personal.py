"""Finds the winners for readers who have a history. No two such readers are alike, so nothing is cached."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.space import Visitor
from recommender.bandit.policies.base import PersonalRule
from recommender.bandit.slates.candidate_sets import CandidateSet, TieGroups, TopK

CONTENDERS = 32  # articles that the posterior's draws rank, besides two for each position


class Reader(NamedTuple):
    """Describes one reader whose first `length` positions are wanted."""

    candidate_set: CandidateSet
    visitor: Visitor
    mean: np.ndarray  # (pool,) utilities
    length: int
    excluded: np.ndarray


def personal_top_ks(rule: PersonalRule, readers: Sequence[Reader]) -> list[TopK]:
    """Return every ranking's first positions for each reader.

    The whole pool gets one rough score, so that any article can reach the one reader that it suits. The contenders of
    many readers are then scored together, because arrays so small cost mostly the calls that are made on them.
    """
    if not rule.scores:
        return [_of_one_ranking(one, _promise(rule, one)) for one in readers]
    contenders = [_contenders(one, _promise(rule, one)) for one in readers]
    alike, top_ks = defaultdict[tuple[int, int], list[int]](list), dict[int, TopK]()
    for index, (one, columns) in enumerate(zip(readers, contenders, strict=True)):
        alike[len(one.visitor), len(columns)].append(index)
    for indexes in alike.values():
        visitors = [readers[index].visitor for index in indexes]
        means = np.array([readers[index].mean.take(contenders[index]) for index in indexes])
        scores = rule.scores(visitors, np.array([contenders[index] for index in indexes]), means)
        for index, own in zip(indexes, scores.swapaxes(0, 1), strict=True):
            columns, caps = contenders[index], readers[index].candidate_set.caps
            allowed = caps.masked(own, columns) if caps else own
            top_ks[index] = TopK(allowed, columns, TieGroups(columns, None), readers[index].length)
    return [top_ks[index] for index in range(len(readers))]


def _promise(rule: PersonalRule, reader: Reader) -> np.ndarray:
    """Return the rough score of each eligible column."""
    columns, promise = reader.candidate_set.eligible, rule.promise(reader.visitor, reader.mean)
    promise[reader.excluded] = -np.inf
    return promise[columns] if len(columns) < len(promise) else promise


def _of_one_ranking(reader: Reader, scores: np.ndarray) -> TopK:
    """Return the top-k of a policy that has one ranking, in which equal scores are ties."""
    columns, caps = reader.candidate_set.eligible, reader.candidate_set.caps
    if not caps:
        return TopK(scores[None], columns, None, reader.length)
    ties = TieGroups(columns, np.unique(scores, return_inverse=True)[1] + 1j * caps.classes[columns])
    return TopK(caps.masked(scores[None], columns), columns, ties, reader.length)


def _contenders(reader: Reader, promise: np.ndarray) -> np.ndarray:
    """Return the columns that show the most promise."""
    columns, caps = reader.candidate_set.eligible, reader.candidate_set.caps
    contenders = _best(promise, min(CONTENDERS + 2 * reader.length, len(columns) - len(reader.excluded)))
    if caps:  # Among them there must be a slate that the caps allow.
        contenders = np.union1d(contenders, _best(caps.masked(promise[None], columns)[0], reader.length))
    return columns[contenders]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return scores.argpartition(-count)[-count:]
