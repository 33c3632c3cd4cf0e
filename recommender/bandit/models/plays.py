"""Counts each arm's plays and rewards, site-wide or in each segment, over all time or a sliding window."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FeatureSpace, Visitor
from recommender.bandit.features.vocabulary import rows_of
from recommender.bandit.models import design
from recommender.bandit.models.base import Ageing, Totals
from recommender.bandit.models.effects import table_cache
from recommender.bandit.models.exposure import Exposure

WINDOW_SLICES = 32


class Arms(NamedTuple):
    """Holds one segment's evidence. The arrays may have any one shape, and `total` any that broadcasts to it."""

    plays: np.ndarray
    rewards: np.ndarray
    total: np.ndarray | float  # the segment's plays, of arms that have left too


@dataclass
class Slice:
    """Holds the plays and rewards of one stretch of time, so that a window can drop the oldest."""

    keys: np.ndarray  # segment and arm
    plays: np.ndarray
    rewards: np.ndarray
    impressions: float

    def scaled(self, factor: float) -> "Slice":
        """Return the slice with all its evidence multiplied by a factor."""
        return Slice(self.keys, factor * self.plays, factor * self.rewards, factor * self.impressions)


@dataclass
class Plays:
    """Holds the counts, which are the model of the policies that use no features."""

    space: FeatureSpace
    window: int | None
    segments: list[Visitor] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)  # the oldest first
    exposure: Exposure = field(default_factory=Exposure)
    totals: Totals = field(default_factory=Totals)

    @classmethod
    def empty(cls, segment: list[str], arms: str | None, window: int | None) -> "Plays":
        """Return the model before any evidence. `segment` names the visitor attributes that split it."""
        space = FeatureSpace(arms=arms)
        space.context.only, space.article.only = segment, []
        return cls(space, window)

    def updated(self, counts: Counts, ageing: Ageing, seed: int) -> "Plays":
        """Return the model with these counts added, and without what has left the window."""
        numbers, exposure = dict(self.segment_numbers), self.exposure.updated(counts, ageing.kept)
        segment = np.array([numbers.setdefault(row[1:], len(numbers)) for row in rows_of(counts.profiles)], np.int64)
        plays = counts.impressions * exposure.factors[counts.position_step]
        keys = design.key(segment[counts.profile], counts.article)
        new = Slice(keys, plays, counts.rewards, float(counts.impressions.sum()))
        slices = [one.scaled(ageing.kept) for one in self.slices]
        joins = bool(slices) and (self.window is None or slices[-1].impressions < self.window / WINDOW_SLICES)
        slices.append(_summed([slices.pop(), new] if joins else [new]))
        # The slice that the window's edge runs through is kept in proportion.
        excess = sum(one.impressions for one in slices) - self.window if self.window else 0
        while excess > 0:
            oldest = slices.pop(0)
            if (excess := excess - oldest.impressions) < 0:
                slices.insert(0, oldest.scaled(-excess / oldest.impressions))
        totals = self.totals.updated(counts, ageing.kept)
        return Plays(counts.space, self.window, list(numbers), slices, exposure, totals)

    def summary(self) -> dict[str, Any]:
        return {"segments": len(self.segments), "plays": round(float(self.table.plays.sum()))}

    @cached_property
    def segment_numbers(self) -> dict[Visitor, int]:
        """Return the number that each segment has in the keys."""
        return {segment: number for number, segment in enumerate(self.segments)}

    @cached_property
    def table(self) -> Slice:
        """Return the sum of all slices."""
        return self.slices[0] if len(self.slices) == 1 else _summed(self.slices)


class PlaysScorer:
    """Predicts click rates from counts. `arms(visitor)` returns the evidence of a visitor's segment."""

    def __init__(self, model: Plays, pool: Pool) -> None:
        self.model, self.pool = model, pool
        self.arms = table_cache(partial(_arms, model, model.space.encode(pool).numbers), 16 * len(pool))

    def click_rates(self, visitor: Visitor) -> np.ndarray:
        plays, rewards, _ = self.arms(visitor)
        return np.clip((rewards + self.model.totals.rate) / (plays + 1), 0, 1)

    def slate_rates(self, visitor: Visitor, columns: list[int]) -> list[float]:
        (plays, rewards, _), site = self.arms(visitor), self.model.totals.rate
        return self.model.exposure.down_the_slate((rewards.item(one) + site) / (plays.item(one) + 1) for one in columns)


def _arms(model: Plays, numbers: np.ndarray, visitor: Visitor) -> Arms:
    segment, width = model.segment_numbers.get(visitor, len(model.segments)), len(model.space.article_numbers) + 1
    plays = design.row(model.table.keys, model.table.plays, segment, width)
    rewards = design.row(model.table.keys, model.table.rewards, segment, width)
    return Arms(plays[numbers], rewards[numbers], float(plays.sum()))


def _summed(slices: list[Slice]) -> Slice:
    keys, index = np.unique(np.concatenate([np.zeros(0, np.int64), *(one.keys for one in slices)]), return_inverse=True)
    plays = np.bincount(index, np.concatenate([np.zeros(0), *(one.plays for one in slices)])).astype(float)
    rewards = np.bincount(index, np.concatenate([np.zeros(0), *(one.rewards for one in slices)])).astype(float)
    return Slice(keys, plays, rewards, sum(one.impressions for one in slices))
