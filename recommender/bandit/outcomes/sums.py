"""Sums clicks and named outcomes for each article version and period, within a bounded size.

A period is an hour while it is recent, and longer the older it gets. An outcome belongs to the period in which its
impression was shown, however late it comes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from recommender.runtime.clock import HOUR

MOST_CELLS = 400_000
FINEST = 16  # periods of each length, unless there would be too many cells
MISS = 0.001  # An impression counts as this much of a click, so that one without a click can explain an outcome.
SAMPLED, SAMPLED_EACH = 2000, 100  # of an outcome's latest values, in all and for each article version
CAPPED_SHARE, FEWEST_CAPPED = 0.01, 3  # of those

_HOUR_BITS = 27


class Impressions(NamedTuple):
    """These (n,) arrays describe impressions, or clicks that came apart from theirs."""

    article_version: np.ndarray
    shown_at: np.ndarray
    weight: np.ndarray  # which bounds its reader's influence
    shown: np.ndarray  # 1 for an impression, and 0 for a click alone
    reward: np.ndarray


class Rises(NamedTuple):
    """These (n,) arrays say that impressions' values of one outcome have risen from `previous`, which is 0 at first."""

    article_version: np.ndarray
    shown_at: np.ndarray
    weight: np.ndarray
    value: np.ndarray
    previous: np.ndarray
    stands: np.ndarray  # whether it has not risen again since


@dataclass(frozen=True)
class Sample:
    """Holds an outcome's latest values above 0, which tell how large it usually is. The arrays are (n,).

    No article has more than a few of them, or a favourite's small values would set the cap for all the others.
    """

    article_version: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    shown_at: np.ndarray = field(default_factory=partial(np.zeros, 0))
    values: np.ndarray = field(default_factory=partial(np.zeros, 0))

    def added(self, rises: Rises) -> "Sample":
        """Return the sample with the latest of these values and its own."""
        new = (rises.value > 0) & (rises.stands > 0)
        version = np.append(self.article_version, rises.article_version[new])
        shown_at, values = np.append(self.shown_at, rises.shown_at[new]), np.append(self.values, rises.value[new])
        order = np.lexsort((shown_at, version))
        kept = order[np.searchsorted(version[order], version[order], "right") - np.arange(len(order)) <= SAMPLED_EACH]
        kept = kept[np.argsort(shown_at[kept], kind="stable")[-SAMPLED:]]
        return Sample(version[kept], shown_at[kept], values[kept])

    def is_full(self) -> bool:
        """Tell whether earlier values would no longer get in."""
        return len(self.values) == SAMPLED

    def cap(self) -> float:
        """Return the most that one value counts for. It is 0 until there are more than a few."""
        above = max(int(CAPPED_SHARE * len(self.values)), FEWEST_CAPPED)
        return float(np.sort(self.values)[-1 - above]) if len(self.values) > above else 0.0


@dataclass(frozen=True)
class OutcomeSums:
    """Holds the sums of each cell, which is one article version in one period. The arrays have a row for each cell."""

    names: list[str]
    samples: list[Sample]  # of each name
    caps: list[float]  # at which each name's values are cut as they are added
    article_version: np.ndarray
    hour: np.ndarray  # at which the period begins, from 1970
    totals: np.ndarray  # (cells, 1 + names): the clicks, and then each outcome
    first_hour: int = 0  # Earlier periods have been dropped, and what comes late for them is too.
    last_hour: int = 0
    fineness: int = FINEST

    @classmethod
    def empty(cls, names: Sequence[str]) -> "OutcomeSums":
        """Return the sums of no impressions."""
        none, count = np.zeros(0, np.int64), len(names)
        return cls(list(names), [Sample()] * count, [0.0] * count, none, none, np.zeros((0, 1 + count)))

    def sampling(self, rises: Sequence[Rises]) -> "OutcomeSums":
        """Return the same sums, with each name's rises in its sample."""
        return replace(self, samples=[sample.added(new) for sample, new in zip(self.samples, rises, strict=True)])

    def recapped(self) -> "OutcomeSums":
        """Return the same sums, which from now on cut values at the caps that the samples call for."""
        return replace(self, caps=[sample.cap() for sample in self.samples])

    def caps_hold(self) -> bool:
        """Tell whether each cap is within a factor of 2 of the one that its sample calls for."""
        return all(cap / 2 <= sample.cap() <= 2 * cap for cap, sample in zip(self.caps, self.samples, strict=True))

    def added(self, impressions: Impressions, rises: Sequence[Rises]) -> "OutcomeSums":
        """Return the sums with more impressions, and with more rises of each name."""
        amounts = [impressions.reward.clip(0) + MISS * impressions.shown]
        amounts += [
            np.minimum(one.value, cap) - np.minimum(one.previous, cap)
            for one, cap in zip(rises, self.caps, strict=True)
        ]
        versions, hours, totals = [self.article_version], [self.hour], [self.totals]
        parts: list[Impressions | Rises] = [impressions, *rises]
        for part, amount, column in zip(parts, amounts, np.eye(len(parts)), strict=True):
            some = amount > 0
            versions.append(part.article_version[some])
            hours.append((part.shown_at[some] // HOUR).astype(np.int64))
            totals.append(np.outer((amount * part.weight)[some], column))
        hour = np.concatenate(hours)
        joined = replace(self, article_version=np.concatenate(versions), hour=hour, totals=np.concatenate(totals))
        return replace(joined, last_hour=int(hour.max(initial=self.last_hour)))._merged()._bounded()

    def since(self, hour: int) -> "OutcomeSums":
        """Return the sums without the periods that begin before an hour."""
        kept = self.hour >= (hour := max(hour, self.first_hour))
        version, totals = self.article_version[kept], self.totals[kept]
        return replace(self, article_version=version, hour=self.hour[kept], totals=totals, first_hour=hour)

    def _merged(self) -> "OutcomeSums":
        """Give each row its period, and add up the rows of each cell."""
        hours, which = np.unique(self.hour, return_inverse=True)
        starts = hours
        for length in 2 ** np.arange(1, 12):  # Each period lies within one of twice its length, so none is ever split.
            start = hours - hours % length
            starts = np.where(self.last_hour - start >= length * (self.fineness + 1), start, starts)
        versions, version = np.unique(self.article_version, return_inverse=True)
        cells, cell = np.unique(version << _HOUR_BITS | starts[which], return_inverse=True)
        totals = np.column_stack([np.bincount(cell, one, len(cells)) for one in self.totals.T])
        merged = replace(self, article_version=versions[cells >> _HOUR_BITS], hour=cells % 2**_HOUR_BITS, totals=totals)
        return merged.since(self.first_hour)

    def _bounded(self) -> "OutcomeSums":
        """Make the periods longer while there are too many cells, and in the end drop the oldest but for the last."""
        if len(self.hour) <= MOST_CELLS:
            return self
        if self.fineness > 1:
            return replace(self, fineness=self.fineness // 2)._merged()._bounded()
        return self.since(min(int(np.sort(self.hour)[-MOST_CELLS - 1]) + 1, self.last_hour))
