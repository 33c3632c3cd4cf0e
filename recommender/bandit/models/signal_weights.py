"""Holds the part of a posterior that says how much each personal signal matters, and its part in a fit.

The weights are shared by all readers and articles. Each placement adds a smaller set of its own.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import scipy.linalg as la

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.space import CONSTANT, Visitor
from recommender.bandit.readers import signals
from recommender.bandit.readers.signals import PRIOR_WEIGHTS, SIGNALS, TERMS

VARIANCE, PLACEMENT_VARIANCE = 0.05, 0.03  # of a weight's prior, on the log odds
COMMON_VARIANCE = 0.3  # of a factor on all the starting weights, so that evidence on one signal counts for the others
MOST_PLACEMENTS = 32
_PRIOR = PRIOR_WEIGHTS.astype(np.float32)


@dataclass
class SignalWeights:
    """Stores how far each weight lies from its prior mean, and the likelihood's curvature."""

    contexts: list[int] = field(default_factory=list)  # features that have weights: the constant, then placements
    mean: np.ndarray = field(default_factory=partial(np.zeros, (0, TERMS)))  # (contexts, TERMS)
    curvature: np.ndarray = field(default_factory=partial(np.zeros, (0, 0)))  # over the flat means

    @cached_property
    def by_context(self) -> dict[int, np.ndarray]:
        """Return the row of `mean` for each context feature that has one."""
        return dict(zip(self.contexts, self.mean.astype(np.float32), strict=True))

    def of(self, visitor: Visitor, scale: float) -> np.ndarray:
        """Return a visitor's (TERMS,) weights. `scale` is a unit of log odds in the model's own units."""
        own = [self.by_context[one] for one in (CONSTANT, *visitor) if one in self.by_context]
        return sum(own[:2], _PRIOR * np.float32(scale))

    def utilities(self, counts: Counts) -> np.ndarray:
        """Return what the signals add to the (cells,) log odds."""
        terms = SignalTerms(self, counts, 1.0, 1.0)
        return terms.added(np.zeros(len(counts)), terms.prior + terms.start)

    def by_name(self, scale: float) -> dict[str, float]:
        """Return each signal's weight for a middling history, in log odds."""
        weights = self.of((), scale) / scale
        return {one.name: round(weights.item(index), 3) for index, one in enumerate(SIGNALS)}


class SignalTerms:
    """Holds the weights' columns of a fit's design matrix, and their prior. It is empty if no cell has signals."""

    def __init__(self, before: SignalWeights, counts: Counts, scale: float, kept: float) -> None:
        cells = np.flatnonzero(counts.signals)
        terms = signals.terms(counts.signals[cells]).astype(float)
        profiles, known = counts.profiles, counts.space.context.attributes.get("placement")
        placements = [one for one in known.features.values() if one not in before.contexts] if known else []
        present = [CONSTANT, *placements] if len(cells) else []
        self._contexts = list(dict.fromkeys([*before.contexts, *present]))[: 1 + MOST_PLACEMENTS]
        self._blocks = [(cells, terms)] if self._contexts else []  # each context's cells, and their terms
        unplaced = np.ones(len(cells), bool)  # of a list of placements, only the first counts
        for context in self._contexts[1:]:
            having = unplaced & (profiles[:, [context]].toarray()[counts.profile[cells], 0] > 0)
            self._blocks.append((cells[having], terms[having]))
            unplaced &= ~having

        added = TERMS * (len(self._contexts) - len(before.contexts))
        self.start, self._old = np.pad(before.mean.ravel(), (0, added)), np.pad(kept * before.curvature, (0, added))
        self.prior = np.pad(scale * PRIOR_WEIGHTS, (0, len(self.start)))[
            : len(self.start)
        ]  # where they are measured from
        variances = np.where(np.arange(len(self.start)) < TERMS, VARIANCE, PLACEMENT_VARIANCE)
        prior = np.linalg.inv(np.diag(variances) * scale + COMMON_VARIANCE / scale * np.outer(self.prior, self.prior))
        self.precision = self._old + prior
        self.lapse = (1 - kept) * prior @ self.start  # the prior's pull, where the old evidence no longer holds it

    def added(self, utilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Add what some flat weights give to the (cells,) utilities, in place, and return those."""
        for (cells, terms), own in zip(self._blocks, weights.reshape(-1, TERMS), strict=True):
            utilities[cells] += terms @ own
        return utilities

    def spread(self, by_cell: np.ndarray) -> np.ndarray:
        """Apply the transpose of `added`."""
        return np.ravel([by_cell[cells] @ terms for cells, terms in self._blocks])

    def curvature(self, bend: np.ndarray) -> np.ndarray:
        """Return the new evidence's curvature, given each cell's."""
        if not self._blocks:
            return np.zeros((0, 0))
        blocks = [terms.T @ (terms * bend[cells, None]) for cells, terms in self._blocks]
        curvature = la.block_diag(*blocks)
        curvature[:TERMS], curvature[:, :TERMS] = np.hstack(blocks), np.vstack(blocks)
        return curvature

    def weights(self, mean: np.ndarray, bend: np.ndarray) -> SignalWeights:
        """Return what is stored of a fit that ended at these flat weights."""
        return SignalWeights(self._contexts, mean.reshape(-1, TERMS), self._old + self.curvature(bend))
