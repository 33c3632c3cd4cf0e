"""Applies exclusions to impressions that are in arrays, as `exclusions.condition` does in SQL."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recommender.store.log.readers import reader_digests

HasLabel = Callable[[str, str], np.ndarray]  # given a column and a value, a mask of the impressions that have it


class Rule(NamedTuple):
    """Says which impressions an exclusion covers: those of a reader or a segment, if it has one, in a period."""

    user_id: str | None
    since: float | None
    until: float | None
    segment: Mapping[str, str] = {}

    def period(self) -> tuple[float, float]:
        """Return its start and end, either of which may be infinite."""
        return -np.inf if self.since is None else self.since, np.inf if self.until is None else self.until

    def covers(self, times: np.ndarray, has: HasLabel) -> np.ndarray:
        """Tell for each of the (n,) impressions whether it is in the rule's period and segment."""
        since, until = self.period()
        inside = (times >= since) & (times < until)
        for name, value in self.segment.items() if inside.any() else ():
            inside &= has(name, value)
        return inside


def covered(rules: Sequence[Rule], times: np.ndarray, readers: np.ndarray, has: HasLabel) -> np.ndarray:
    """Tell for each of the (n,) impressions whether a rule covers it. `readers` are digests, or 0 without a name."""
    found = np.zeros(len(times), bool)
    for rule in rules:
        if rule.user_id is None:
            found |= rule.covers(times, has)
    if personal := [rule for rule in rules if rule.user_id is not None]:
        digests = reader_digests([str(rule.user_id) for rule in personal])
        order = np.argsort(digests)
        digests, periods = digests[order], np.array([rule.period() for rule in personal])[order]
        rows, rule_index = np.arange(len(times)), np.searchsorted(digests, readers)
        while (theirs := (rule_index < len(digests)) & (digests.take(rule_index, mode="clip") == readers[rows])).any():
            rows, rule_index = rows[theirs], rule_index[theirs]
            found[rows] |= (times[rows] >= periods[rule_index, 0]) & (times[rows] < periods[rule_index, 1])
            rule_index += 1  # a reader can have several rules
    return found
