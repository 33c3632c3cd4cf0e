"""Fits a field-aware factorisation machine to the log, and to imputed scores for all pairs that the log lacks.

After Yuan et al., CIKM 2019. Scores are `P Q'`, with a row of P for each profile and of Q for each article. Each cross
of two attributes has `RANK` columns. Our addition: where one of the two has few values, its side is fixed to their
indicators, which makes that cross exact. The profile's and the article's own terms are such crosses with a constant.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.counts import Counts
from recommender.bandit.features.space import CONSTANT, FIRST_VISITOR_ATTRIBUTE, ITSELF
from recommender.bandit.models.factors import Factors
from recommender.bandit.models.logistic import loss

RANK = 4
MOST_CROSSES = 16
MOST_INDICATORS = 48  # for each side
STEPS = 150
_CELLS_AT_ONCE = 4096

Sides = tuple[np.ndarray, np.ndarray]  # (profiles, rank) and (articles, rank)


def all_pairs(scores: Sides, imputed: Sides, weights: np.ndarray) -> tuple[float, Sides]:
    """Return half of `sum_ij weight_i (s_ij - r_ij)^2` and its gradients, at a cost of profiles + articles."""
    (p, q), (u, v) = scores, imputed
    weighted = p * weights[:, None]
    pp, pu, qq, qv = weighted.T @ p, weighted.T @ u, q.T @ q, q.T @ v
    total = np.vdot(pp, qq) - 2 * np.vdot(pu, qv) + np.vdot((u * weights[:, None]).T @ u, v.T @ v)
    return float(total) / 2, (weighted @ qq - (u @ qv.T) * weights[:, None], q @ pp - v @ pu.T)


def at_cells(sides: Sides, counts: Counts) -> np.ndarray:
    """Return the (cells,) scores of the profiles and articles that the counts have."""
    scores = np.empty(len(counts))
    for start in range(0, len(counts), _CELLS_AT_ONCE):
        part = slice(start, start + _CELLS_AT_ONCE)
        scores[part] = np.einsum("ck,ck->c", sides[0][counts.profile[part]], sides[1][counts.article[part]])
    return scores


class Machine:
    """Lays out and fits the parameters that some prior variances call for.

    They are one flat array, the profiles' side first.
    """

    def __init__(self, counts: Counts, variances: np.ndarray) -> None:
        """Take the logistic model's (context attributes, article attributes) variances; 0 leaves a group out."""
        space = counts.space
        self._articles = len(space.article_numbers)
        article_inputs = sp.hstack([space.article_features, sp.eye_array(self._articles)], "csr")
        self._inputs = counts.profiles.astype(float), article_inputs
        owners = np.array(space.context.owners), np.append(space.article.owners, np.full(self._articles, ITSELF))
        priors, self._fixed = _layout(owners, variances)
        self._places = [np.nonzero(one) for one in priors]
        self._variances = np.concatenate([one[one > 0] for one in priors])
        both_free = np.logical_and(priors[0].any(axis=0), priors[1].any(axis=0))
        self._is_factor = np.concatenate([both_free[column] for _, column in self._places])

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Draw starting parameters, which are random for the factors and 0 for the rest."""
        return 0.5 * rng.standard_normal(len(self._variances)) * np.sqrt(self._variances) * self._is_factor

    def sides(self, parameters: np.ndarray) -> Sides:
        """Return P and Q for these parameters."""
        left, right = self._tables(parameters)
        return self._inputs[0] @ left, self._inputs[1] @ right

    def factors(self, parameters: np.ndarray) -> Factors:
        """Return the parameters in the form that a posterior stores."""
        left, right = (sp.csr_array(one.astype(np.float32)) for one in self._tables(parameters))
        known = right.shape[0] - self._articles
        return Factors(left, right[:known], right[known:])

    def fit(self, start: np.ndarray, objective: "Objective") -> np.ndarray:
        """Return the parameters that minimise the objective with its penalty, searching from `start`."""
        from scipy.optimize import minimize  # slow to import

        # L-BFGS works on parameters scaled by a guess at their curvature, since features differ greatly in traffic.
        sides = zip(self._inputs, objective.curvatures(), self._places, strict=True)
        bend = np.concatenate([(inputs.T @ curvature)[rows] for inputs, curvature, (rows, _) in sides])
        scale = (1 / self._variances + bend * np.where(self._is_factor, self._variances, 1)) ** -0.5

        def scaled(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.evaluate(point * scale, objective)
            return value, gradient * scale

        options = {"maxiter": STEPS, "ftol": 1e-7, "maxcor": 8}
        return minimize(scaled, start / scale, jac=True, method="L-BFGS-B", options=options).x * scale

    def evaluate(self, parameters: np.ndarray, objective: "Objective") -> tuple[float, np.ndarray]:
        """Return the objective with its penalty, and the gradient."""
        value, slopes = objective(self.sides(parameters))
        sides = zip(self._inputs, slopes, self._places, strict=True)
        pulls = [(inputs.T @ slope)[places] for inputs, slope, places in sides]
        shrunk = parameters / self._variances
        return value + float(shrunk @ parameters) / 2, np.concatenate(pulls) + shrunk

    def _tables(self, parameters: np.ndarray) -> Sides:
        left, right = (one.astype(float) for one in self._fixed)
        left[self._places[0]], right[self._places[1]] = np.split(parameters, [len(self._places[0][0])])
        return left, right


def _layout(owners: Sides, variances: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each side's (features, columns) prior variances of the free entries, and its entries that are 1."""
    left = variances.copy()  # the crosses that have no columns yet
    left[CONSTANT + 1 : FIRST_VISITOR_ATTRIBUTE] = 0  # Age and position are offsets.
    priors: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    fixed: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    for side, crosses in ((1, left.T), (0, left)):
        sizes = np.bincount(owners[side], minlength=len(crosses))
        wanted = np.flatnonzero(crosses.any(axis=1))
        wanted = wanted[np.argsort(sizes[wanted], kind="stable")]
        for attribute in wanted[np.cumsum(sizes[wanted]) <= MOST_INDICATORS]:
            for feature in np.flatnonzero(owners[side] == attribute):
                fixed[side].append(np.arange(len(owners[side])) == feature)
                fixed[1 - side].append(owners[1 - side] < 0)
                priors[side].append(np.zeros(len(owners[side])))
                priors[1 - side].append(crosses[attribute, owners[1 - side]])
            crosses[attribute] = 0
    for flat in np.argsort(-left, axis=None, kind="stable")[: min(MOST_CROSSES, np.count_nonzero(left))]:
        cross = np.unravel_index(flat, left.shape)
        for side in (0, 1):  # The product of two factors has the cross's variance.
            priors[side].extend([(owners[side] == cross[side]) * np.sqrt(left[cross] / RANK)] * RANK)
            fixed[side].extend([owners[side] < 0] * RANK)
    return list(map(np.column_stack, priors)), list(map(np.column_stack, fixed))


@dataclass(frozen=True)
class Objective:
    """Adds to the log's logistic loss `omega / 2` times the squared gap to the imputed score of each unshown pair.

    Each impression is a row of the paper's matrix, so a profile's pairs weigh as many as its `requests`.
    """

    counts: Counts  # in order of article
    offsets: np.ndarray  # of each cell, for its position and age
    omega: float = 0.0
    imputed: Sides | None = None
    requests: np.ndarray | None = None

    def __call__(self, sides: Sides) -> tuple[float, Sides]:
        counts, scores = self.counts, at_cells(sides, self.counts)
        value, slope, _ = loss(scores + self.offsets, counts.impressions, counts.rewards)
        pulls = [np.zeros(1)] * 2
        if self.omega and self.imputed and self.requests is not None:
            everywhere, gradients = all_pairs(sides, self.imputed, self.requests)
            shown, gaps = np.minimum(counts.impressions, self.requests[counts.profile]), scores - self._imputed_cells
            value += self.omega * (everywhere - float(shown @ gaps**2) / 2)
            slope, pulls = slope - self.omega * shown * gaps, [self.omega * one for one in gradients]
        starts = np.searchsorted(counts.article, np.arange(len(sides[1]) + 1))
        by_pair = sp.csr_array((slope, counts.profile, starts), shape=(len(sides[1]), len(sides[0])))
        return value, (by_pair.T @ sides[1] + pulls[0], by_pair @ sides[0] + pulls[1])

    def curvatures(self) -> Sides:
        """Return the rough curvature in each profile's score and in each article's."""
        counts, requests = self.counts, np.zeros(1) if self.requests is None else self.requests
        articles = len(counts.space.article_numbers)
        bend = counts.impressions * np.clip(counts.rewards.sum() / max(counts.impressions.sum(), 1), 1e-4, 0.25)
        by_profile = np.bincount(counts.profile, bend, counts.profiles.shape[0]) + self.omega * requests * articles
        return by_profile, np.bincount(counts.article, bend, articles) + self.omega * requests.sum()

    @cached_property
    def _imputed_cells(self) -> np.ndarray:
        assert self.imputed
        return at_cells(self.imputed, self.counts)
