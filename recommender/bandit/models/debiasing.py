"""Refits with a correction for what was never displayed, guided by the random slates."""

from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.counts import CELL_FIELDS, Counts
from recommender.bandit.features.crossing import resized
from recommender.bandit.features.space import CONSTANT, FIRST_AGE, FIRST_VISITOR, ITSELF
from recommender.bandit.features.thinning import subset, thinned
from recommender.bandit.models import design
from recommender.bandit.models.factorisation import Machine, Objective, Sides, at_cells
from recommender.bandit.models.logistic import Debiased, Logistic, loss

Imputation = Literal["average", "article", "model"]

OMEGAS = (0.0, *(2.0**-power for power in range(16, 3, -2)))
FEWEST_CLICKS = 20


def debiased(biased: Counts, uniform: Counts, imputation: Imputation, crosses: bool, seed: int) -> Logistic:
    """Fit a debiased model to the policy's counts and those of the random slates.

    `uniform.space` extends `biased.space`. Half of `uniform` is held out to choose omega, and then used as well.

    The plain fit supplies the prior variances, the effects of age, position and chosen crosses, and the uncertainty.
    """
    rng, everything, is_uniform = np.random.default_rng(0), *joined(biased, uniform)
    plain = Logistic.fit(everything, crosses, seed)
    problem = DebiasingProblem(plain, everything)
    guide, held_out = halves(everything, is_uniform, rng)
    seen = _without(everything, held_out)
    seen, guide, held_out = (subset(one, one.impressions > 1e-9) for one in (seen, guide, held_out))

    imputed, parameters, trials = problem.imputed(guide, imputation, rng), problem.machine.start(rng), []
    for omega in OMEGAS:
        parameters = problem.fit(parameters + 0.2 * problem.machine.start(rng), seen, omega, imputed)
        trials.append((problem.loss(problem.levelled(parameters, guide), held_out), omega, parameters))
    _, omega, parameters = min(trials, key=lambda trial: trial[:2])

    uniform = subset(everything, is_uniform)
    imputed_from_all = problem.imputed(uniform, imputation, rng) if omega else None
    parameters = problem.fit(parameters, everything, omega, imputed_from_all)
    tried = Debiased(imputation, omega, [(omega, error) for error, omega, _ in trials])
    return replace(problem.served(problem.levelled(parameters, uniform)), debiased=tried)


class DebiasingProblem:
    """Fits the factorisation machine to one log. Any counts given to it share that log's profiles."""

    def __init__(self, plain: Logistic, counts: Counts) -> None:
        posterior = plain.posterior
        self._plain, self._counts = plain, counts
        self._variances = posterior.variances * posterior.crossing.full_groups(posterior.space)
        # A few factors cannot single out one cross of two long lists, so those keep the plain fit's coefficients.
        self._is_chosen = np.isin(posterior.shared, design.key(*posterior.crossing.chosen.nonzero()))
        crosses = posterior.shared_mean[self._is_chosen], design.split(posterior.shared[self._is_chosen])
        shape = counts.profiles.shape[1], counts.space.article_features.shape[1]
        self._tastes = counts.profiles @ sp.csr_array(crosses, shape=shape)
        self._ages, self._positions = posterior.age_effects, posterior.position_effects
        self.machine = Machine(counts, self._variances)

    def fit(self, start: np.ndarray, counts: Counts, omega: float = 0, imputed: Sides | None = None) -> np.ndarray:
        """Return the parameters that fit the counts, pulled toward the imputed scores by `omega`."""
        requests, cells = np.bincount(counts.profile, counts.impressions, counts.profiles.shape[0]), thinned(counts)
        return self.machine.fit(start, Objective(cells, self._offsets(cells), omega, imputed, requests))

    def imputed(self, uniform: Counts, imputation: Imputation, rng: np.random.Generator) -> Sides:
        """Return the scores that the random slates suggest for every profile and article."""
        wanted = np.full(self._variances.shape, imputation == "model")
        wanted[CONSTANT, [CONSTANT, ITSELF]] = True, imputation != "average"
        machine = Machine(self._counts, self._variances * wanted)
        return machine.sides(machine.fit(machine.start(rng), Objective(uniform, self._offsets(uniform))))

    def levelled(self, parameters: np.ndarray, uniform: Counts) -> np.ndarray:
        """Return the parameters with the intercept that expects the clicks that the random slates had."""
        scores, shift = self.scores(parameters, uniform), 0.0
        for _ in range(20):
            _, slope, bend = loss(scores + shift, uniform.impressions, uniform.rewards)
            shift -= float(np.clip((slope.sum() + shift) / (bend.sum() + 1), -1, 1))
        return np.append(parameters[0] + shift, parameters[1:])

    def served(self, parameters: np.ndarray) -> Logistic:
        """Return the plain model with the machine's factors in place of the coefficients that they stand for."""
        posterior = self._plain.posterior
        context, _ = design.split(posterior.shared)
        kept = posterior.shared_mean * ((context >= FIRST_AGE) & (context < FIRST_VISITOR) | self._is_chosen)
        factors = self.machine.factors(parameters)
        posterior = replace(posterior, shared_mean=kept, own_mean=0 * posterior.own_mean, factors=factors)
        return replace(self._plain, posterior=posterior)

    def scores(self, parameters: np.ndarray, counts: Counts) -> np.ndarray:
        """Return the (cells,) utilities."""
        return at_cells(self.machine.sides(parameters), counts) + self._offsets(counts)

    def loss(self, parameters: np.ndarray, counts: Counts) -> float:
        """Return the mean log loss of an impression."""
        total = loss(self.scores(parameters, counts), counts.impressions, counts.rewards)[0]
        return total / max(float(counts.impressions.sum()), 1)

    def _offsets(self, counts: Counts) -> np.ndarray:
        """Return the (cells,) part of the utilities that is taken from the plain fit."""
        offsets = self._ages[counts.age_step] + self._positions[counts.position_step]
        offsets += self._plain.posterior.signal_weights.utilities(counts)
        if self._tastes.nnz:
            offsets += self._tastes[counts.profile].multiply(counts.space.article_features[counts.article]).sum(axis=1)
        return offsets


def joined(first: Counts, second: Counts) -> tuple[Counts, np.ndarray]:
    """Return both counts as one in the second's space, and whether each cell is the second's."""
    profiles = resized(first.profiles, (first.profiles.shape[0], second.profiles.shape[1]))
    second = replace(second, profile=second.profile + profiles.shape[0])
    order = np.argsort(np.append(first.article, second.article), kind="stable")
    cells = (np.append(getattr(first, name), getattr(second, name))[order] for name in CELL_FIELDS)
    return Counts(second.space, sp.vstack([profiles, second.profiles], "csr"), *cells), order >= len(first)


def halves(counts: Counts, wanted: np.ndarray, rng: np.random.Generator) -> tuple[Counts, Counts]:
    """Deal the wanted cells' clicks and misses at random into two halves. Both keep every cell."""

    def half(amounts: np.ndarray) -> np.ndarray:
        events = np.ceil(np.abs(amounts) - 1e-9).astype(np.int64)
        return amounts * rng.binomial(events, 0.5) / np.maximum(events, 1)

    whole = replace(counts, impressions=counts.impressions * wanted, rewards=counts.rewards * wanted)
    clicks = half(whole.rewards)
    first = replace(counts, impressions=clicks + half(whole.impressions - whole.rewards), rewards=clicks)
    return first, _without(whole, first)


def _without(counts: Counts, part: Counts) -> Counts:
    return replace(counts, impressions=counts.impressions - part.impressions, rewards=counts.rewards - part.rewards)
