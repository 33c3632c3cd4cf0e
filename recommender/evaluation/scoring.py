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
from recommender.evaluation import situations
from recommender.evaluation.estimators import CLUSTERS, DIRECT, ROBUST, SHOWN, Sums
from recommender.evaluation.goals import Goal
from recommender.evaluation.situations import Situations

_MATCHED_AT_ONCE = 500

# For each row: the policy's chance of showing its article, that article's expected reward, and the policy's own.
Values = tuple[np.ndarray, np.ndarray, np.ndarray]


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
    replayed: Model  # has learnt from the events that replay kept
    rows: Rows  # all with a propensity
    eligibility: Eligibility
    profiles: Sequence[Attributes]  # the distinct ones, in order of id
    segments: Segments | None
    budget: int  # situations; with more, a sample of them is scored
    rng: np.random.Generator
    readership: Readership | None = None  # from before the first row, if any row has signals

    def run(self) -> tuple[dict[str | None, Sums], Events, bool]:
        """Return each segment's sums (under None, all), the events that replay keeps, and whether it sampled."""
        segments, of_articles = self.segments, self.segments and self.segments.of_articles
        chosen = self._situations(np.arange(len(self.rows)), self.models.target, self.models.judge)
        # Guesses cost the whole log next to no precision, but could cost a small segment much.
        if not segments and (family := situations.families(chosen, self._influence)) is not None:
            sums: dict[str | None, Sums] = {None: self._guessed(chosen.sorted_by(family), np.sort(family))}
            return sums, self._replay(self.replayed, sums), True

        values, (mass, value) = np.zeros((3, len(chosen.rows))), np.zeros((2, len(self._pool)))
        for part, found, table, rates, place in self._values(chosen):
            values[:, part] = found
            if of_articles:
                slots = np.bincount(place, chosen.copies[part], len(table))
                mass, value = mass + slots @ table, value + slots @ (table * rates)
        sums = {None: self._sums(chosen, slice(None), values, chosen.copies)}
        values[2] *= not of_articles
        spread = sums[None].clusters[SHOWN] / chosen.copies.sum()
        for index, name, members in self._split(chosen.rows):
            own = sums[name] = self._sums(chosen, members, values[:, members], chosen.copies[members])
            if segments and of_articles:  # the policy's own impressions of these articles, and not the log's
                own.totals[DIRECT] = value[segments.labels == index].sum()
                own.clusters[SHOWN] = spread * mass[segments.labels == index].sum()
                own.clusters[ROBUST] += spread * own.totals[DIRECT]
        return sums, self._replay(self.replayed, sums), bool(chosen.copies.max() > 1)

    def _guessed(self, chosen: Situations, family: np.ndarray) -> Sums:
        """Return the sums of a guess for every row, corrected by a sample. The situations are in order of family."""
        guess, square = np.zeros((2, 3, len(chosen.rows)))
        for part, found, *_ in self._values(situations.pilots(chosen, family, self.rng)):
            guess[:, part] += (values := np.array(found)) / situations.PILOTS
            square[:, part] += values**2 / situations.PILOTS
        chance, large = np.ones(len(family)), np.flatnonzero(situations.in_large_family(family))
        chance[large] = self._chances(chosen.take(large), guess, square)
        taken = np.flatnonzero(self.rng.random(len(chance)) < chance)
        sample, exact = chosen.take(taken), square
        exact[:] = 0
        for part, found, *_ in self._values(sample):
            exact[:, part] = found
        places = sample.places()
        copies, rest = chosen.copies[places] / np.repeat(chance[taken], sample.sizes), chosen.copies.copy()
        rest[places] -= copies  # below 0, as a sampled row takes back the guesses of those that it stands for
        return self._sums(chosen, places, exact[:, places], copies) + self._sums(chosen, slice(None), guess, rest)

    def _chances(self, chosen: Situations, guess: np.ndarray, square: np.ndarray) -> np.ndarray:
        """Return each situation's chance of being scored, given the pilots' (3, rows) means and mean squares."""
        places = chosen.places()
        rows, copies, starts = chosen.rows[places], chosen.copies[places], np.cumsum(chosen.sizes) - chosen.sizes
        doubt, direct_doubt = (situations.doubt(guess[one, places], square[one, places]) for one in (0, 2))
        target = guess[0, places]
        scale, rewards = copies / self.rows.propensity[rows], self._measured[rows] ** 2
        typical = np.average(rewards, weights=target * scale + 1e-12) or 1  # squared reward, under the policy
        stakes = scale**2 * (rewards + typical)  # An interval rests on the weights of the misses too.
        # The direct estimate errs alike in all the rows of a situation.
        errors = np.add.reduceat(stakes * doubt, starts) + np.add.reduceat(copies * direct_doubt**0.5, starts) ** 2
        return situations.chances_for_variance(errors, stakes @ target**2)

    def _influence(self, feature: int) -> float:
        """Return how unevenly a visitor feature moves the articles' utilities."""
        return float(self._judge.effects.table(feature).std()) if len(self._pool) else 0.0

    def _values(self, chosen: Situations) -> Iterator[tuple[slice, Values, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each situation's rows, their values, its propensities and expected rewards, and the rows' places."""
        judge, positions = self._judge, self.rows.position[chosen.rows]
        per_click = self.models.outcomes.per_click(self._pool, self.goal.measure)
        for part, visitor, match, table, place, column, inside in self._tables(chosen, self._chooser):
            shift = match.shift(judge.effects.weights(visitor)) if match else 0
            rates = judge.rates_by_position(judge.effects.utilities(visitor) + shift, len(table)) * per_click
            direct = np.einsum("pa,pa->p", table, rates)[place] * (positions[part] == place + 1)
            yield part, (table[place, column] * inside, rates[place, column], direct), table, rates, place

    def _sums(self, chosen: Situations, which: np.ndarray | slice, values: np.ndarray, copies: np.ndarray) -> Sums:
        """Sum some of the situations' rows, given their (3, rows) `Values` and how many impressions each stands for."""
        rows, (target, predicted, direct) = chosen.rows[which], values
        weights = target / self.rows.propensity[rows]
        return Sums.of(chosen.cluster[which], self._measured[rows], weights, predicted, direct, copies)

    def _replay(self, model: Model, sums: dict[str | None, Sums]) -> Events:
        """Keep each random impression with the policy's chance of showing it. Add those to `sums`, and return them."""
        chosen = self._situations(np.flatnonzero(self.eligibility.is_uniform), model, model)
        chance = np.zeros(len(chosen.rows))
        if len(chance):
            chooser = Chooser(self.policy, model, self._pool, self.uniform_share)
            for part, _, _, table, place, column, inside in self._tables(chosen, chooser):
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

    def _situations(self, index: np.ndarray, model: Model, judge: Model) -> Situations:
        """Group requests that look the same to both models into situations, which share one table of propensities.

        With more than the budget a sample is taken, and those that have earned anything are the last to be left out.
        """
        rows, numbers = self.rows, dict[tuple[Visitor, Visitor], int]()
        profiles = self.profiles if len(index) else []
        ours = _visitors(model, profiles)
        pairs = zip(ours, ours if judge is model else _visitors(judge, profiles), strict=True)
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
            importance = np.bincount(situation, clicked + max(clicked.mean(), 1e-4))
            chance = situations.chances_for_budget(importance, self.budget)
            taken = (self.rng.random(len(chance)) < chance)[situation]
            order, situation = order[taken], situation[taken]
            chance = chance[situation]
        # Rows that were sampled together stand or fall together, whoever's they are.
        cluster = np.where(chance < 1, situation, rows.reader[index[order]]) % CLUSTERS
        starts = np.flatnonzero(np.diff(situation, prepend=-1))
        first, visitors = order[starts], list(numbers)
        setting = self.eligibility.candidate_set[index[first]] * len(sets) + which[first]
        runs = starts, np.diff(starts, append=len(order))
        return Situations(index[order], 1 / chance, cluster, *runs, setting, [visitors[one] for one in visitor[first]])

    def _tables(
        self, chosen: Situations, chooser: Chooser
    ) -> Iterator[tuple[slice, Visitor, Match | None, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each situation's rows, its visitor to the judge, its match, its propensities, and the rows' places."""
        eligibility, candidate_set, label = self.eligibility, None, -1
        places, columns = self.rows.position[chosen.rows] - 1, eligibility.column[chosen.rows]
        bounds = np.column_stack([chosen.starts, chosen.starts + chosen.sizes])
        # Every other result is for the gap between two runs. The entry that is added lets a run end with the rows.
        counts = np.minimum(np.maximum.reduceat(np.append(places, 0), bounds.ravel())[::2] + 1, limits.COUNT).tolist()
        matches = self._matches(chosen.rows[chosen.starts].tolist())
        for (start, end), (ours, judged), count, match in zip(
            bounds.tolist(), chosen.visitors, counts, matches, strict=True
        ):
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
    def _chooser(self) -> Chooser:
        return Chooser(self.policy, self.models.target, self._pool, self.uniform_share)

    @cached_property
    def _judge(self) -> LogisticScorer:
        scorer, model = self._chooser.scorer, self.models.judge
        return scorer if type(scorer) is LogisticScorer and scorer.model is model else LogisticScorer(model, self._pool)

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


def _visitors(model: Model, profiles: Sequence[Attributes]) -> list[Visitor]:
    """Return the features that a model knows in each profile."""
    return [features[1:] for features in rows_of(model.space.context.encode_many(profiles)[0])]
