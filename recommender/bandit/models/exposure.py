"""Estimates how much of a play an impression lower down a slate is worth, for the models that only count."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.space import POSITION_STEPS, SLATE_STEPS

_STEPS = len(POSITION_STEPS) + 1
_PRIOR_CLICKS = 5.0
_ROUNDS = 20


@dataclass
class Exposure:
    """Holds each position step's clicks, and those that the same articles would have had at the top."""

    observed: np.ndarray = field(default_factory=partial(np.zeros, _STEPS))
    expected: np.ndarray = field(default_factory=partial(np.zeros, _STEPS))

    @cached_property
    def factors(self) -> np.ndarray:
        """Return each position step's click rate relative to the top's."""
        ratios = (self.observed + _PRIOR_CLICKS) / (self.expected + _PRIOR_CLICKS)
        return ratios / ratios[0]

    def down_the_slate(self, rates_at_top: Iterable[float]) -> list[float]:
        """Return the click rates of a slate's articles at their positions, given those at the top."""
        placed = zip(rates_at_top, SLATE_STEPS, strict=False)
        return [min(max(rate * self.factors.item(step), 0.0), 1.0) for rate, step in placed]

    def updated(self, counts: Counts, kept: float) -> "Exposure":
        """Return the share `kept` of this evidence, plus the counts.

        It fits click rate = article's rate x position's factor, so that better articles higher up do not bias it.
        """
        if not counts.position_step.any():
            return self
        _, article = np.unique(counts.article, return_inverse=True)
        shown = np.bincount(article * _STEPS + counts.position_step, counts.impressions, (article.max() + 1) * _STEPS)
        shown, clicks = shown.reshape(-1, _STEPS), np.bincount(article, counts.rewards)
        observed, result = kept * self.observed + np.bincount(counts.position_step, counts.rewards, _STEPS), self
        for _ in range(_ROUNDS):
            rates = clicks / np.maximum(shown @ result.factors, 1e-9)
            result = Exposure(observed, kept * self.expected + rates @ shown)
        return result
