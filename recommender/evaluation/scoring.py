"""Scoring works out what a policy, with models that know only earlier events, would have done on logged impressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from recommender import limits
from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import Events
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import Visitor
from recommender.bandit.features.vocabulary import rows_of
from recommender.bandit.models.base import Model
from recommender.bandit.models.logistic import Logistic, LogisticScorer
from recommender.bandit.outcomes.model import OutcomeModel, valued
from recommender.bandit.outcomes.sums import Impressions, Rises
from recommender.bandit.policies.base import Policy
from recommender.bandit.readers.history import History
from recommender.bandit.readers.matching import Match, Matcher, crowd_signals
from recommender.bandit.readers.readership import Readership
from recommender.bandit.slates.candidate_sets import CandidateSet
from recommender.bandit.slates.chooser import Chooser, Shift
from recommender.evaluation.estimators import CLUSTERS, DIRECT, ROBUST, SHOWN, Sums
from recommender.evaluation.goals import Goal

_MATCHED_AT_ONCE = 500


@dataclass(frozen=True)
class Rows:
    """These (rows,) arrays describe impressions, each with its reward."""

    shown_at: np.ndarray
    reader: np.ndarray
    profile: np.ndarray
    article_version: np.ndarray
    position: np.ndarray
    age_seconds: np.ndarray
    propensity: np.ndarray  # 0 if it was not logged
    eligible_set: np.ndarray  # 0 if it was imported
    is_uniform: np.ndarray
    reward: np.ndarray
    signals: np.ndarray
    weight: np.ndarray  # in learning, which bounds its reader's influence
    history: np.ndarray  # the id of the reader's logged history, or 0
    packed_history: np.ndarray  # of objects: that history as bytes, or None
    outcomes: np.ndarray  # (rows, names) values of the named outcomes that were read

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return Rows(*(getattr(self, one.name)[which] for one in fields(self)))

    def events(self, copies: np.ndarray | float = 1.0) -> Events:
        """Return the rows as events to learn from, each standing for `copies` impressions."""
        shown = self.weight * copies
        cell = self.profile, self.article_version, self.position, self.age_seconds
        return Events(*cell, shown, shown * self.reward, self.signals)

    def outcome_evidence(self) -> tuple[Impressions, list[Rises]]:
        """Return the rows as the outcome model learns from them, with each name's values as rises from 0."""
        cell, ones = (self.article_version, self.shown_at, self.weight), np.ones(len(self))
        rises = [Rises(*(one[values > 0] for one in (*cell, values, 0 * ones, ones))) for values in self.outcomes.T]
        return Impressions(*cell, ones, self.reward), rises

    def history_at(self, row: int) -> History | None:
        """Return what was known of a row's reader when it was shown."""
        return History.unpacked(packed) if (packed := self.packed_history[row]) else None


# These are the fields that are one number in the log.
COLUMNS = [one.name for one in fields(Rows) if one.name not in ("packed_history", "outcomes")]


class Eligibility(Protocol):
    """This says what could have been shown at each of some rows. The arrays have an entry for each row."""

    pool: Pool
    column: np.ndarray  # of the logged article; -1 if it was never eligible
    candidate_set: np.ndarray  # equal where `eligible` is
    is_uniform: np.ndarray

    def eligible(self, row: int) -> np.ndarray:
        """Return the sorted columns that were eligible at a row."""

    def propensities(
        self, chooser: Chooser, candidate_set: CandidateSet, visitor: Visitor, count: int, row: int, shift: Shift
    ) -> np.ndarray:
        """Return the chooser's (count, columns) propensities, under that request's exclusions."""


class Models(NamedTuple):
    """These are the models that score one period."""

    target: Model
    judge: Logistic  # the click model of the direct and doubly robust estimates
    replayed: Model  # has learnt from the events that replay kept
    outcomes: OutcomeModel


class Segments(NamedTuple):
    """These are the segments of a breakdown, and what belongs to each."""

    names: Sequence[str]
    labels: np.ndarray  # an index of `names` for each row or, with `of_articles`, for each column of the pool
    of_articles: bool = False


@dataclass(frozen=True)
class Scoring:
    """This scores one piece of the log."""

    policy: Policy
    uniform_share: float
    goal: Goal
    models: Models
    rows: Rows  # all with a propensity
    eligibility: Eligibility
    profiles: Sequence[Attributes]  # the distinct ones, in order of id
    segments: Segments | None
    budget: int  # situations; with more, a sample of them is scored
    rng: np.random.Generator
    readership: Readership | None = None  # from before the first row, if any row has signals

    def run(self) -> tuple[dict[str | None, Sums], Events, bool]:
        """Return each segment's sums (under None, all), the events that replay keeps, and whether it sampled."""
        rows, pool, segments, models = self.rows, self._pool, self.segments, self.models
        per_click = models.outcomes.per_click(pool, self.goal.measure)
        judge, of_articles = LogisticScorer(models.judge, pool), segments and segments.of_articles
        chosen = self._situations(np.arange(len(rows)), models.target, models.judge)
        target, predicted, direct = np.zeros((3, len(chosen.rows)))
        (mass, value), positions = np.zeros((2, len(pool))), rows.position[chosen.rows]
        for part, visitor, match, table, place, column, inside in self._tables(chosen, models.target):
            shift = match.shift(judge.effects.weights(visitor)) if match else 0
            rates = judge.rates_by_position(judge.effects.utilities(visitor) + shift, len(table)) * per_click
            target[part], predicted[part] = table[place, column] * inside, rates[place, column]
            direct[part] = np.einsum("pa,pa->p", table, rates)[place] * (positions[part] == place + 1)
            if of_articles:
                slots = np.bincount(place, chosen.copies[part], len(table))
                mass, value = mass + slots @ table, value + slots @ (table * rates)

        rewards, weights = self._measured[chosen.rows], target / rows.propensity[chosen.rows]
        parts = (chosen.cluster, rewards, weights, predicted, direct * (not of_articles), chosen.copies)
        sums: dict[str | None, Sums] = {None: Sums.of(*parts[:4], direct, chosen.copies)}
        spread = sums[None].clusters[SHOWN] / chosen.copies.sum()
        for index, name, members in self._split(chosen.rows):
            own = sums[name] = Sums.of(*(part[members] for part in parts))
            if segments and of_articles:  # the policy's own impressions of these articles, and not the log's
                own.totals[DIRECT] = value[segments.labels == index].sum()
                own.clusters[SHOWN] = spread * mass[segments.labels == index].sum()
                own.clusters[ROBUST] += spread * own.totals[DIRECT]
        return sums, self._replay(models.replayed, sums), bool(chosen.copies.max() > 1)

    def _replay(self, model: Model, sums: dict[str | None, Sums]) -> Events:
        """Keep each random impression with the policy's chance of showing it. Add those to `sums`, and return them."""
        chosen = self._situations(np.flatnonzero(self.eligibility.is_uniform), model, model)
        chance = np.zeros(len(chosen.rows))
        for part, _, _, table, place, column, inside in self._tables(chosen, model):
            chance[part] = table[place, column] * inside
        picked = self.rng.random(len(chance)) < chance
        kept, copies = self.rows[chosen.rows[picked]], chosen.copies[picked]
        # Where fewer articles were eligible an event is likelier to be kept, and must count for less.
        parts = (chosen.cluster[picked], self._measured[chosen.rows[picked]], copies / kept.propensity)
        sums[None] += Sums.of_replay(*parts)
        for _, name, members in self._split(chosen.rows[picked]):
            sums[name] = sums.get(name, Sums.empty()) + Sums.of_replay(*(part[members] for part in parts))
        return kept.events(copies)

    def _split(self, rows: np.ndarray) -> Iterator[tuple[int, str, np.ndarray]]:
        """Yield each segment's number and name, and which of the rows are in it."""
        if segments := self.segments:
            labels = np.append(segments.labels, -1)[self.eligibility.column[rows] if segments.of_articles else rows]
            order = np.argsort(labels, kind="stable")
            edges = np.searchsorted(labels[order], np.arange(len(segments.names) + 1))
            for index, (start, end) in enumerate(pairwise(edges)):
                yield index, segments.names[index], order[start:end]

    def _situations(self, index: np.ndarray, model: Model, judge: Model) -> "_Situations":
        """Group requests that look the same to both models into situations, which share one table of propensities.

        With more than the budget a sample is taken, and those that have earned anything are the last to be left out.
        """
        rows, numbers = self.rows, dict[tuple[Visitor, Visitor], int]()
        profiles = self.profiles if len(index) else []
        encoded = [rows_of(one.space.context.encode_many(profiles)[0]) for one in (model, judge)]
        pairs = [(ours[1:], judged[1:]) for ours, judged in zip(*encoded, strict=True)]
        visitor = np.array([numbers.setdefault(pair, len(numbers)) for pair in pairs], int)
        visitor = visitor[np.unique(rows.profile, return_inverse=True)[1][index]] if len(index) else visitor
        sets, which = np.unique(rows.eligible_set[index], return_inverse=True)
        if rows.history.any():
            sets, which = np.unique(
                which + len(sets) * np.unique(rows.history[index], return_inverse=True)[1], return_inverse=True
            )
        key = (self.eligibility.candidate_set[index] * len(numbers) + visitor) * len(sets) + which
        order = np.argsort(key)
        situation = np.cumsum(np.diff(key[order], prepend=-1) > 0) - 1
        chance, clicked = np.ones(len(order)), ((rows.reward != 0) | (self._measured != 0))[index[order]]
        if len(order) and situation[-1] >= self.budget:
            chance = _chances(np.bincount(situation, clicked + max(clicked.mean(), 1e-4)), self.budget)
            taken = (self.rng.random(len(chance)) < chance)[situation]
            order, situation = order[taken], situation[taken]
            chance = chance[situation]
        # Rows that were sampled together stand or fall together, whoever's they are.
        cluster = np.where(chance < 1, situation, rows.reader[index[order]]) % CLUSTERS
        starts = np.flatnonzero(np.diff(situation, prepend=-1))
        visitors = list(numbers)
        return _Situations(index[order], 1 / chance, cluster, starts, [visitors[one] for one in visitor[order[starts]]])

    def _tables(
        self, chosen: "_Situations", model: Model
    ) -> Iterator[tuple[slice, Visitor, Match | None, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each situation's rows, its visitor to the judge, its match, its propensities, and the rows' places."""
        if not len(chosen.rows):
            return
        eligibility, candidate_set, label = self.eligibility, None, -1
        chooser = Chooser(self.policy, model, self._pool, self.uniform_share)
        places, columns = self.rows.position[chosen.rows] - 1, eligibility.column[chosen.rows]
        counts = np.minimum(np.maximum.reduceat(places, chosen.starts) + 1, limits.COUNT).tolist()
        bounds = pairwise([*chosen.starts.tolist(), len(places)])
        matches = self._matches(chosen.rows[chosen.starts].tolist())
        for (start, end), (ours, judged), count, match in zip(bounds, chosen.visitors, counts, matches, strict=True):
            row = chosen.rows.item(start)
            if candidate_set is None or label != eligibility.candidate_set[row]:
                eligible, label = eligibility.eligible(row), eligibility.candidate_set[row]
                unfiltered = len(eligible) == len(eligibility.pool)
                candidate_set = chooser.everything if unfiltered else chooser.candidate_set(eligible, candidate_set)
            shift = chooser.shift(ours, match)
            if len(table := eligibility.propensities(chooser, candidate_set, ours, count, row, shift)):
                place, column = places[start:end], columns[start:end]
                inside = (place < len(table)) & (column >= 0)
                yield slice(start, end), judged, match, table, np.minimum(place, len(table) - 1), column, inside

    def _matches(self, rows: list[int]) -> Iterator[Match | None]:
        """Yield each row's match, from the history that was logged with it."""
        for start in range(0, len(rows), _MATCHED_AT_ONCE):
            histories = list(map(self.rows.history_at, rows[start : start + _MATCHED_AT_ONCE]))
            known = list(filter(None, histories))
            matches = iter(self._matcher.matches(known) if known else ())
            yield from (next(matches) if one else None for one in histories)

    @cached_property
    def _matcher(self) -> Matcher:
        assert self.readership
        return Matcher(self.readership, self.eligibility.pool)

    @cached_property
    def _pool(self) -> Pool:
        pool = valued(self.eligibility.pool, self.models.outcomes)
        return replace(pool, signals=crowd_signals(self.readership, self.eligibility.pool))

    @cached_property
    def _measured(self) -> np.ndarray:
        return self.goal.measured(self.rows.reward, self.rows.outcomes)


class _Situations(NamedTuple):
    rows: np.ndarray  # in order of situation
    copies: np.ndarray
    cluster: np.ndarray
    starts: np.ndarray
    visitors: list[tuple[Visitor, Visitor]]


def _chances(importance: np.ndarray, budget: int) -> np.ndarray:
    """Return chances in proportion to (situations,) importance, each at most 1, that add up to the budget."""
    falling = np.sort(importance)[::-1]
    scales = (budget - np.arange(budget)) / np.cumsum(falling[::-1])[::-1][:budget]
    return np.minimum(importance * scales[np.argmax(scales * falling[:budget] <= 1)], 1)
