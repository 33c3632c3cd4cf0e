"""Holds a Gaussian belief over shared and own coefficients, the state of the logistic and the LinUCB models."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.crossing import Crossing
from recommender.bandit.features.space import CONSTANT, FIRST_AGE, FIRST_POSITION, FIRST_VISITOR, FeatureSpace
from recommender.bandit.models import design
from recommender.bandit.models.blocks import Blocks
from recommender.bandit.models.covariance import Covariance
from recommender.bandit.models.factors import Factors
from recommender.bandit.models.signal_weights import SignalWeights

_no_keys, _no_numbers = partial(np.zeros, 0, np.int64), partial(np.zeros, 0)


@dataclass
class Posterior:
    """Stores the means and the likelihood's curvature.

    Unlike a covariance, curvature lets evidence add up and fade exactly.
    """

    space: FeatureSpace
    variances: np.ndarray  # (context attributes, article attributes): each group's prior variance
    shared: np.ndarray = field(default_factory=_no_keys)
    shared_mean: np.ndarray = field(default_factory=_no_numbers)
    folded: np.ndarray = field(default_factory=_no_numbers)  # precision left by pairs that are no longer kept
    pairs: np.ndarray = field(default_factory=_no_keys)
    own_mean: np.ndarray = field(default_factory=_no_numbers)
    activity: np.ndarray = field(default_factory=_no_numbers)  # each pair's recent impressions
    coupled: np.ndarray = field(default_factory=partial(np.zeros, 0, bool))  # whether a pair is in its article's block
    curvature: np.ndarray = field(default_factory=_no_numbers)  # a matrix of `blocks`
    momentum: np.ndarray = field(default_factory=_no_numbers)  # how the shared means, then the own, have lately moved
    clicks: float = 0.0  # in the evidence, faded
    factors: Factors | None = None  # from a debiased refit; the coefficients then hold only what came after it
    crossing: Crossing = field(default_factory=Crossing)
    signal_weights: SignalWeights = field(default_factory=SignalWeights)

    @property
    def size(self) -> int:
        """Return the number of coefficients."""
        return len(self.shared) + len(self.pairs)

    def crossed_for(self, counts: Counts, crosses: bool) -> "Posterior":
        """Return the prior for a fit to these counts: with the crosses that they call for, and without any others."""
        if not crosses:
            return replace(self, crossing=Crossing.none(counts.space))
        context, feature = design.split(self.shared)
        shape = len(self.space.context.owners), len(self.space.article.owners)
        crossing = self.crossing.updated(counts, sp.coo_array((np.abs(self.shared_mean), (context, feature)), shape))
        full = crossing.full_groups(counts.space).ravel()[design.groups(counts.space, self.shared, self.pairs[:0])]
        kept = full | np.isin(self.shared, design.key(*crossing.chosen.nonzero()))
        return replace(
            self,
            shared=self.shared[kept],
            shared_mean=self.shared_mean[kept],
            folded=self.folded[kept],
            momentum=self.momentum[np.append(kept, np.ones(len(self.pairs), bool))],
            crossing=crossing,
        )

    @cached_property
    def age_effects(self) -> np.ndarray:
        """Return the mean effect of each step of an article's age, from step 0."""
        return self._ladder(FIRST_AGE, FIRST_POSITION)

    @cached_property
    def position_effects(self) -> np.ndarray:
        """Return the mean effect of each step of position, from step 0."""
        return self._ladder(FIRST_POSITION, FIRST_VISITOR)

    def _ladder(self, first: int, end: int) -> np.ndarray:
        steps = design.lookup(self.shared, self.shared_mean, design.key(np.arange(first, end), CONSTANT))
        return np.append(0, np.cumsum(steps))

    @cached_property
    def blocks(self) -> Blocks:
        """Return the layout of `curvature`."""
        return article_blocks(self.pairs, self.coupled)

    @cached_property
    def information(self) -> np.ndarray:
        """Return the curvature's (pairs,) diagonal."""
        return self.curvature[self.blocks.diagonal]

    @cached_property
    def covariance(self) -> Covariance:
        """Return the covariance that the curvature and the prior variances imply."""
        shared, links = design.link_matrix(self.space, self.crossing, self.variances, self.pairs, self.shared)
        links = links if len(shared) == len(self.shared) else links[:, design.find(shared, self.shared)]
        prior = self.variances.ravel()[design.groups(self.space, self.shared, self.pairs)]
        shared_prior, own_prior = np.split(prior, [len(self.shared)])
        return Covariance(self.blocks, self.curvature, links, 1 / shared_prior + self.folded, own_prior)


def article_blocks(pairs: np.ndarray, coupled: np.ndarray) -> Blocks:
    """Return the layout in which the coupled pairs of each article share a block."""
    return Blocks(np.where(coupled, design.split(pairs)[1], -1))
