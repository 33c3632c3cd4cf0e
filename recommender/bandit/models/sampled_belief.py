"""Keeps a few candidate parameter vectors with Bayes weights (Powell, chapter 12).

With many features the weights soon collapse onto one candidate. So, unlike the chapter, we keep a Laplace posterior
beside them, and draw fresh candidates from it at each refit and whenever too few are left that count.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.space import Encoded, FeatureSpace
from recommender.bandit.features.vocabulary import indicator_matrix
from recommender.bandit.models.base import Ageing
from recommender.bandit.models.effects import mean_effects
from recommender.bandit.models.logistic import Logistic, loss
from recommender.bandit.models.weights import effective_count, reweighted

REDRAW_BELOW = 0.5  # of the candidates, as an effective count
MOST_CELLS = 50_000  # so much evidence leaves one candidate standing, and is not worth scoring them on
MOST_ENTRIES = 20_000  # the same, for wide cells


@dataclass
class SampledBelief:
    """Holds the candidates' weights, and the posteriors from before and after they were drawn."""

    drawn_from: Logistic  # the candidates are its first draws
    log_weights: np.ndarray
    since: Logistic | None = None  # the posterior with the evidence that came after them, if any has

    @classmethod
    def of(cls, model: Logistic, candidates: int) -> "SampledBelief":
        """Return equally weighted candidates that are drawn from a model."""
        return cls(model, np.full(candidates, -np.log(candidates)))

    @property
    def latest(self) -> Logistic:
        """Return the logistic model that has all the evidence."""
        return self.since or self.drawn_from

    @property
    def space(self) -> FeatureSpace:
        return self.latest.space

    @property
    def weights(self) -> np.ndarray:
        """Return the (candidates,) probabilities."""
        return np.exp(self.log_weights)

    def updated(self, counts: Counts, ageing: Ageing, seed: int) -> "SampledBelief":
        """Return the belief with its candidates reweighted by these counts, or with new candidates."""
        latest, candidates = self.latest.updated(counts, ageing, seed), len(self.log_weights)
        if len(counts) <= MOST_CELLS and latest.posterior.crossing.costs(counts).sum() <= MOST_ENTRIES:
            utilities = _utilities(self.drawn_from, counts, candidates)
            losses = np.array([loss(column, counts.impressions, counts.rewards)[0] for column in utilities.T])
            belief = SampledBelief(self.drawn_from, reweighted(self.log_weights, -losses), latest)
            if effective_count(belief.weights) > max(REDRAW_BELOW * candidates, 1.5):
                return belief
        return SampledBelief.of(latest, candidates)

    def summary(self) -> dict[str, Any]:
        return {"effective_candidates": round(effective_count(self.weights), 2), **self.latest.summary()}


def _utilities(model: Logistic, counts: Counts, candidates: int) -> np.ndarray:
    """Return the (cells, candidates) utilities as served: features that came after `model` are unknown to it."""
    posterior, draws, articles = model.posterior, model.draws, _as_known_to(model.space, counts.space)
    utilities = (posterior.age_effects[:, None] + draws.ages[:, :candidates])[counts.age_step]
    utilities += (posterior.position_effects[:, None] + draws.positions[:, :candidates])[counts.position_step]
    utilities += posterior.signal_weights.utilities(counts)[:, None]
    by_context = counts.profiles[counts.profile][:, : len(model.space.context.owners)].tocsc()
    for context in np.flatnonzero(np.diff(by_context.indptr)).tolist():
        cells = by_context.indices[by_context.indptr[context] : by_context.indptr[context + 1]]
        rows, index = np.unique(counts.article[cells], return_inverse=True)
        shown = articles.take(rows)
        drawn = draws.pairs(context, shown)[:, :candidates]
        utilities[cells] += (mean_effects(posterior, shown, context)[:, None] + drawn)[index]
    return utilities


def _as_known_to(earlier: FeatureSpace, later: FeatureSpace) -> Encoded:
    """Return the articles of the later space as the earlier one sees them."""
    known, numbers = len(earlier.article.owners), np.arange(len(later.article_numbers))
    owners = indicator_matrix([(one,) for one in later.article.owners[known:]], later.article.attribute_count)
    return Encoded(
        later.hashes(),
        np.where(numbers < len(earlier.article_numbers), numbers, -1),
        later.article_features[:, :known],
        (later.article_features[:, known:] @ owners).sign()[:, : earlier.article.attribute_count],
        np.zeros(len(numbers), int),
    )
