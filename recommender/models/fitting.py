"""Folds counts into a posterior by Newton's method, with conjugate gradients for each step."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from recommender.features.counts import Counts
from recommender.models import design
from recommender.models.covariance import Covariance
from recommender.models.posterior import Posterior, article_blocks

# The size of a model version. The busiest pairs get the room.
MOST_PAIRS = 500_000
MOST_SHARED = 500_000
MOST_COUPLED = 60_000
MOST_BLOCK_ENTRIES = 600_000
LARGEST_BLOCK = 192
ACTIVITY_HALF_LIFE_DAYS = 0.5

# (utilities, impressions, rewards) -> the total loss, and each cell's first and second derivative
Loss = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]


class Fit:
    """One update in progress, with `before` as the prior. `mean` holds shared coefficients and then own ones.

    `variances` may be replaced between steps when `before` holds no evidence. `days` have passed since `before`,
    and `kept` is the share of its evidence that has not faded.
    """

    def __init__(
        self, before: Posterior, counts: Counts, variances: np.ndarray, loss: Loss, days: int = 0, kept: float = 1.0
    ) -> None:
        self.counts, self.variances, self._loss = counts, variances, loss
        self.pairs, self._cells = design.cell_matrix(counts, variances, before.pairs)
        self.shared, self._links = design.link_matrix(counts.space, variances, self.pairs, before.shared)
        self.groups = design.groups(counts.space, self.shared, self.pairs)

        old_shared, old_pairs = np.searchsorted(self.shared, before.shared), np.searchsorted(self.pairs, before.pairs)
        self._start, self._folded = np.zeros(len(self.groups)), np.zeros(len(self.groups))
        self._start[old_shared], self._start[len(self.shared) + old_pairs] = before.shared_mean, before.own_mean
        self._folded[old_shared] = kept * before.folded
        self.mean = self._start.copy()

        self._activity = counts.impressions @ self._cells
        self._activity[old_pairs] += before.activity * 0.5 ** (days / ACTIVITY_HALF_LIFE_DAYS)
        self._coupled = _busiest(design.split(self.pairs)[1], self._activity)
        self._blocks = article_blocks(self.pairs, self._coupled)
        self._coupled_cells = self._cells[:, np.flatnonzero(self._coupled)]
        self._coupled_by_pair = self._coupled_cells.T.tocsr()

        rows, columns = old_pairs[before.blocks.rows], old_pairs[before.blocks.columns]
        self._old = sp.csr_array((kept * before.curvature, (rows, columns)), shape=(len(self.pairs),) * 2)
        self._old_in_blocks = self._blocks.gather(rows, columns, kept * before.curvature)

    def covariance(self) -> Covariance:
        """The covariance around the present mean."""
        shared = len(self.shared)
        own_prior = self.variances.ravel()[self.groups[shared:]]
        return Covariance(self._blocks, self._curvature(), self._links, self._precision()[:shared], own_prior)

    def step(self, covariance: Covariance, accuracy: float = 0.05) -> float:
        """Move toward the mode, with `covariance` as the preconditioner. Returns about twice the gain, in nats."""
        precision = self._precision()
        free = precision > 0

        def objective(mean: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            moved = mean - self._start
            shift = self._effects(moved)
            pull = self._old @ shift
            loss, slope, bend = self._evaluate(mean)
            gradient = precision * moved + self._spread(pull + slope @ self._cells) * free
            return loss + (precision @ moved**2 + shift @ pull) / 2, gradient, bend

        def hessian_times(vector: np.ndarray) -> np.ndarray:
            shift = self._effects(vector)
            pull = self._old @ shift + (bend * (self._cells @ shift)) @ self._cells
            return precision * vector + self._spread(pull) * free

        value, gradient, bend = objective(self.mean)
        shape = (len(self.mean),) * 2
        hessian, inverse = (LinearOperator(shape, times, dtype=float) for times in (hessian_times, covariance.solve))
        direction, _ = cg(hessian, -gradient, rtol=accuracy, atol=1e-12, maxiter=50, M=inverse)
        decrement = float(-gradient @ direction)
        for length in 0.5 ** np.arange(30):
            if objective(trial := self.mean + length * direction)[0] <= value - 1e-4 * length * decrement:
                self.mean = trial
                return decrement
        return 0.0

    def converge(self, tolerance: float = 1e-3) -> None:
        tolerance *= max(1.0, len(self.mean) / 100)
        covariance = self.covariance()
        for count in range(1, 51):
            if self.step(covariance) < tolerance:
                return
            if count % 4 == 0:
                covariance = self.covariance()

    def posterior(self) -> Posterior:
        shared_mean, own_mean = np.split(self.mean, [len(self.shared)])
        folded, curvature = self._folded[: len(self.shared)], self._curvature()
        pairs = _largest(self._activity + np.where(self._coupled, np.inf, 0), MOST_PAIRS)
        shared = np.ones(len(self.shared), bool)
        if not pairs.all() or len(shared) > MOST_SHARED:
            prior, own_prior = np.split(self.variances.ravel()[self.groups], [len(shared)])
            information = curvature[self._blocks.diagonal]
            message = information / (1 + information * own_prior)
            folded = folded + (message * ~pairs) @ self._links
            shared = _largest((folded + (message * pairs) @ self._links) * prior + shared_mean**2 / prior, MOST_SHARED)
            curvature = curvature[pairs[self._blocks.rows]]  # only blocks of one go, so the others keep their order
        return Posterior(
            self.counts.space,
            self.variances,
            self.shared[shared],
            shared_mean[shared].astype(np.float32),
            folded[shared].astype(np.float32),
            self.pairs[pairs],
            own_mean[pairs].astype(np.float32),
            self._activity[pairs].astype(np.float32),
            self._coupled[pairs],
            curvature,
        )

    def _precision(self) -> np.ndarray:
        """Of each coefficient, apart from the pairs' curvature; 0 marks one that is fixed at 0."""
        prior = self.variances.ravel()[self.groups]
        return np.divide(1, prior, out=np.zeros(len(prior)), where=prior > 0) + self._folded

    def _effects(self, coefficients: np.ndarray) -> np.ndarray:
        return self._links @ coefficients[: len(self.shared)] + coefficients[len(self.shared) :]

    def _spread(self, by_pair: np.ndarray) -> np.ndarray:
        """The transpose of `_effects`."""
        return np.append(by_pair @ self._links, by_pair)

    def _evaluate(self, mean: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return self._loss(self._cells @ self._effects(mean), self.counts.impressions, self.counts.rewards)

    def _curvature(self) -> np.ndarray:
        bend, weighted = self._evaluate(self.mean)[2], self._coupled_by_pair.copy()
        weighted.data = bend[weighted.indices]
        product, index = (weighted @ self._coupled_cells).tocoo(), np.flatnonzero(self._coupled)
        curvature = self._blocks.gather(index[product.row], index[product.col], product.data)
        curvature[self._blocks.diagonal] = bend @ self._cells
        return curvature + self._old_in_blocks


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    chosen = np.full(len(values), len(values) <= count)
    if len(values) > count:
        chosen[np.argpartition(-values, count)[:count]] = True
    return chosen


def _busiest(article: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """Which pairs join their article's block: the busiest first, while the blocks' entries fit."""
    order = np.flatnonzero(_largest(activity, MOST_COUPLED))
    order = order[np.argsort(-activity[order], kind="stable")]
    by_article = np.argsort(article[order], kind="stable")
    in_order = article[order][by_article]
    rank = np.empty(len(order), np.int64)
    rank[by_article] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    order, rank = order[rank < LARGEST_BLOCK], rank[rank < LARGEST_BLOCK]
    coupled = np.zeros(len(article), bool)
    coupled[order[np.cumsum(2 * rank + 1) <= MOST_BLOCK_ENTRIES]] = True
    return coupled
