"""This module rebuilds, from the catalogue's history, what could have been shown at each logged impression."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import Visitor
from recommender.bandit.slates.candidate_sets import CandidateSet
from recommender.bandit.slates.chooser import Chooser, Shift
from recommender.bandit.slates.layout import Layout
from recommender.evaluation.scoring import Rows
from recommender.store import catalogue, editorial
from recommender.store.catalogue import ArticleVersion, Listed
from recommender.store.engine.database import Session
from recommender.store.log import impression_log
from recommender.store.log.impression_log import EligibleSet


@dataclass(frozen=True)
class Imported:
    """These are the articles of imported impressions, which are all eligible except outside their own stated times."""

    versions: list[ArticleVersion]
    index: Mapping[int, int]  # from each logged version's number

    @classmethod
    def of(cls, session: Session, numbers: list[int]) -> "Imported":
        """Look up the current version of each article whose logged version has one of these numbers."""
        names = {number: one.article_id for number, one in catalogue.by_number(session, numbers).items()}
        current = catalogue.current(session, sorted(set(names.values())))
        order = {name: index for index, name in enumerate(sorted(current))}
        index = {number: order[name] for number, name in names.items() if name in order}
        return cls([current[name][1] for name in order], index)


class LoggedEligibility:
    """This says what was eligible at each of some rows.

    One pool holds all that was eligible for any of them, aged as it was half-way through them.

    An erasure may have deleted what a row points at since the row was read. So `known` marks the rows that can be
    described, and all else here is about those alone, which are `rows`.
    """

    def __init__(self, session: Session, rows: Rows, imported: Imported) -> None:
        times = rows.shown_at.min(), rows.shown_at.max()
        ids, which = np.unique(rows.eligible_set, return_inverse=True)
        self._sets, offered = _whole_sets(session, ids[ids != 0].tolist())
        known_article = (rows.eligible_set == 0) & np.isin(rows.article_version, list(imported.index))
        self.known = known_article | np.isin(ids, list(self._sets))[which]
        self.rows = rows = rows if self.known.all() else rows[self.known]
        own, which = rows.eligible_set != 0, which[self.known]
        ages = {one.max_article_age_days for one in self._sets.values()}
        revisions = [one.revision for one in self._sets.values() if one.offered is None]
        listed = catalogue.history(session, min(revisions), max(revisions), *times, max(ages)) if revisions else []
        listed += [Listed(number, 0, 0, offered[number]) for number in sorted(offered)]  # current at no revision
        outside = [] if own.all() else imported.versions
        versions = [*outside, *(one.version for one in listed)]
        self.pool = Pool(
            [one.article_id for one in versions],
            [msgspec.json.decode(one.attributes) for one in versions],
            np.array([one.value for one in versions]),
            np.array([0 if one.status == catalogue.OFFERED else sum(times) / 2 - one.born for one in versions]),
        )
        self._rules = {one: editorial.rules(session, one) for one in {one.rules for one in self._sets.values()}}
        self._layouts: dict[tuple[int, str], Layout] = {}
        self._born = np.array([one.born for one in versions])
        self._has_url = np.array([one.has_url for one in versions], bool)
        self._outside = len(outside)
        spans = [(np.inf, np.inf)] * len(outside) + [(one.since, one.until) for one in listed]
        self._revisions = np.array(spans).reshape(-1, 2).T
        self._lives = {age: np.array([one.life(age) for one in versions]).reshape(-1, 2).T for age in (*ages, np.inf)}

        columns = self._columns = {one.number: column for column, one in enumerate(listed, len(outside))}
        self.column = np.zeros(len(rows), np.int64)
        for mask, lookup in ((own, columns), (~own, imported.index)):
            numbers, index = np.unique(rows.article_version[mask], return_inverse=True)
            self.column[mask] = np.array([lookup.get(one, -1) for one in numbers.tolist()], int)[index]

        filters: dict[bytes, int] = {}
        keys = (self._sets[one].candidate_set_key() if one in self._sets else b"" for one in ids.tolist())
        filtered = np.array([filters.setdefault(key, len(filters)) for key in keys])[which]
        edges = np.unique(np.concatenate([one.ravel() for one in self._lives.values()]))
        stretch = np.searchsorted(edges, rows.shown_at, side="right")
        self.candidate_set = np.unique(stretch * len(filters) + filtered, return_inverse=True)[1]
        # A file does not say that it is random, but equal propensities of one in all its articles do.
        flat = rows.propensity[~own] * len(outside)
        imported_uniform = bool(len(flat) and 0.9 < flat.min() <= flat.max() < min(1.001, flat.min() * 1.001))
        self.is_uniform = (rows.is_uniform == 1) | ~own & imported_uniform

    def eligible(self, row: int) -> np.ndarray:
        """Return the sorted columns that were live and passed the request's filters."""
        logged, now = self._set(row), self.rows.shown_at[row]
        if logged and logged.offered is not None:
            offered = np.sort([self._columns[number] for number in logged.offered])
            return offered[self._passing(logged)[offered]]
        start, end = self._lives[logged.max_article_age_days if logged else np.inf]
        live = (start <= now) & (now < end)
        if logged is None:
            return np.flatnonzero(live[: self._outside])
        current = (self._revisions[0] <= logged.revision) & (logged.revision < self._revisions[1])
        current[self.pool.columns_of(self._rules[logged.rules].blocks)] = False
        if logged.born_since is not None:
            live &= self._born >= logged.born_since
        return np.flatnonzero(live & current & self._passing(logged))

    def withheld(self, row: int) -> list[int]:
        """Return the columns that the request or the reader's history excluded, or that pins had taken."""
        logged = self._set(row)
        return self._excluded(logged, row) + self.pool.columns_of(name for _, name in logged.pins) if logged else []

    def propensities(
        self, chooser: Chooser, candidate_set: CandidateSet, visitor: Visitor, count: int, row: int, shift: Shift
    ) -> np.ndarray:
        """Return (count, columns) propensities under the editors' rules of the time, which bind every policy alike."""
        if not (logged := self._set(row)):
            return chooser.propensities(candidate_set, visitor, count, shift=shift)
        if (key := (logged.rules, logged.placement)) not in self._layouts:
            self._layouts[key] = Layout(self.pool, self._rules[logged.rules].category_caps_in(logged.placement))
        layout, excluded = self._layouts[key], self._excluded(logged, row)
        return layout.propensities(chooser, candidate_set, visitor, logged.count or count, excluded, logged.pins, shift)

    def _passing(self, logged: EligibleSet) -> np.ndarray:
        passing = self.pool.passing(logged.candidates, logged.where, logged.where_not)
        return passing & self._has_url if logged.has_url else passing

    def _excluded(self, logged: EligibleSet, row: int) -> list[int]:
        history = self.rows.history_at(row)
        return self.pool.columns_of(logged.exclude) + (self.pool.columns_of_keys(history.withheld()) if history else [])

    def _set(self, row: int) -> EligibleSet | None:
        return self._sets.get(self.rows.eligible_set.item(row))


def _whole_sets(session: Session, ids: list[int]) -> tuple[dict[int, EligibleSet], dict[int, ArticleVersion]]:
    """Return those of these eligible sets that are stored with all their inline articles, and those articles."""
    sets = impression_log.eligible_sets(session, ids)
    offered = catalogue.by_number(session, sorted({number for one in sets.values() for number in one.offered or ()}))
    return {key: one for key, one in sets.items() if all(number in offered for number in one.offered or ())}, offered
