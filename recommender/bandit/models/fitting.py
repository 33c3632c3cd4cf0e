"""Folds counts into a posterior by Newton's method, with conjugate gradients for each step."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from recommender.bandit.features.counts import Counts
from recommender.bandit.models import design, scatter
from recommender.bandit.models.base import Ageing, Trend
from recommender.bandit.models.covariance import Covariance
from recommender.bandit.models.posterior import Posterior, article_blocks
from recommender.bandit.models.signal_weights import SignalTerms

# The size of a model version. The busiest pairs get the room.
MOST_PAIRS = 200_000
MOST_SHARED = 250_000
MOST_COUPLED = 30_000
MOST_BLOCK_ENTRIES = 300_000
LARGEST_BLOCK = 192
ACTIVITY_HALF_LIFE_DAYS = 0.5
NOTABLE = 1000  # recent impressions that count as much as an own coefficient of one prior deviation
BLOCK_CLICKS, BLOCK_SHARE = 40, 0.01  # a trend is judged on at least so many clicks, and so much of all there are
MOMENTUM_BLOCKS = 4
_FRESH = Ageing()

# (utilities, impressions, rewards) -> the total loss, and each cell's first and second derivative
Loss = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]


class Fit:
    """Holds one update in progress, with `before` as the prior. `mean` has shared coefficients and then own ones.

    `weights` are those of the personal signals, for which `scale` is a unit of log odds in the units of the loss.
    `variances` may be replaced between steps when `before` holds no evidence.
    """

    def __init__(
        self,
        before: Posterior,
        counts: Counts,
        variances: np.ndarray,
        loss: Loss,
        ageing: Ageing = _FRESH,
        scale: float = 1.0,
    ) -> None:
        self.counts, self.variances, self._loss = counts, variances, loss
        space, (days, kept) = counts.space, ageing
        self.pairs, self._cells = design.cell_matrix(counts, variances, before.pairs)
        self.shared, self._links = design.link_matrix(space, before.crossing, variances, self.pairs, before.shared)
        self.groups = design.groups(space, self.shared, self.pairs)
        self._factors, self._crossing = before.factors, before.crossing
        self._fixed = before.factors.of_pairs(space, *design.split(self.pairs)) if before.factors else 0.0
        self._signals = SignalTerms(before.signal_weights, counts, scale, kept)
        self.weights = self._signals.start

        old_shared, old_pairs = np.searchsorted(self.shared, before.shared), np.searchsorted(self.pairs, before.pairs)
        self._start, self._folded = np.zeros(len(self.groups)), np.zeros(len(self.groups))
        old = np.append(old_shared, len(self.shared) + old_pairs)
        self._start[old] = np.append(before.shared_mean, before.own_mean)
        self._folded[old_shared] = kept * before.folded
        prior = variances.ravel()[self.groups]
        # At the start the prior and the old evidence pulled equally. What is forgotten leaves the prior's pull over.
        self._lapse = (1 - kept) * np.divide(self._start, prior, out=np.zeros(len(prior)), where=prior > 0)
        self.mean, self._momentum = self._start.copy(), np.zeros(len(self.groups))
        self._momentum[old] = before.momentum
        self._clicks = kept * before.clicks + max(float(counts.rewards.sum()), 0)
        self._blocks_of_evidence = self._blocks_for(max(float(counts.rewards.sum()), 0))
        self._moved = bool(before.size)  # A first fit is no movement.
        self._evaluated: tuple[np.ndarray, tuple[float, np.ndarray, np.ndarray]] | None = None
        self._by_pair, self._by_shared = self._cells.T, self._links.T

        self._activity = counts.impressions @ self._cells
        self._activity[old_pairs] += before.activity * 0.5 ** (days / ACTIVITY_HALF_LIFE_DAYS)
        self._coupled = _busiest(design.split(self.pairs)[1], self._activity)
        self._blocks = article_blocks(self.pairs, self._coupled)
        self._coupled_cells = self._cells[:, np.flatnonzero(self._coupled)]
        self._coupled_by_pair = self._coupled_cells.T.tocsr()

        rows, columns = old_pairs[before.blocks.rows], old_pairs[before.blocks.columns]
        self._old = sp.csr_array((kept * before.curvature, (rows, columns)), shape=(len(self.pairs),) * 2)
        self._old_in_blocks = self._blocks.gather(rows, columns, kept * before.curvature)

    def trend(self) -> Trend:
        """Return the trend of the counts, which must be asked for before any step.

        A shift of all click rates together, as between day and night, is left out.
        """
        _, slope, bend = self._evaluate(self.mean, self.weights)
        shift = self._cells @ self._effects(self._momentum)
        shift -= bend @ shift / max(bend.sum(), 1e-12)
        observed = float(self.counts.rewards.sum())
        expected = observed + float(slope.sum())
        blocks = max(self._blocks_of_evidence, self._blocks_for(expected))
        rewards, article = self.counts.rewards, self.counts.article
        scattered = scatter.log_ratio(np.bincount(article, rewards), np.bincount(article, slope + rewards))
        return Trend(float(-slope @ shift), float(bend @ shift**2), blocks, expected, observed, scattered)

    def information(self) -> float:
        """Return what the top position has told about utilities, for each impression at any position."""
        on_top = self._evaluate(self.mean, self.weights)[2][self.counts.position_step == 0]
        return float(on_top.sum() / max(self.counts.impressions.sum(), 1e-9))

    def covariance(self) -> Covariance:
        """Return the covariance around the present mean."""
        shared = len(self.shared)
        own_prior = self.variances.ravel()[self.groups[shared:]]
        return Covariance(self._blocks, self._curvature(), self._links, self._precision()[:shared], own_prior)

    def step(self, covariance: Covariance, accuracy: float = 0.05) -> float:
        """Move toward the mode, with `covariance` as the preconditioner. Returns about twice the gain, in nats."""
        precision, signals, size = self._precision(), self._signals, len(self.mean)
        free = precision > 0

        def penalty(mean: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
            moved, reweighted = mean - self._start, weights - signals.start
            shift = self._effects(moved) if self._old.nnz else np.zeros(len(self.pairs))
            pull = self._old @ shift
            of_weights = (signals.precision @ reweighted / 2 + signals.lapse) @ reweighted
            return (precision @ moved**2 + shift @ pull) / 2 + self._lapse @ moved + of_weights, pull

        def pulls(moved: np.ndarray, reweighted: np.ndarray, by_pair: np.ndarray, by_cell: np.ndarray) -> np.ndarray:
            on_mean = precision * moved + self._spread(by_pair + self._by_pair @ by_cell) * free
            return np.append(on_mean, signals.precision @ reweighted + signals.spread(by_cell))

        def hessian_times(vector: np.ndarray) -> np.ndarray:
            shift = self._effects(vector[:size])
            by_cell = bend * signals.added(self._cells @ shift, vector[size:])
            return pulls(vector[:size], vector[size:], self._old @ shift, by_cell)

        def solve(vector: np.ndarray) -> np.ndarray:
            return np.append(covariance.solve(vector[:size]), weights_covariance @ vector[size:])

        (loss, slope, bend), (cost, pull) = self._evaluate(self.mean, self.weights), penalty(self.mean, self.weights)
        weights_covariance = np.linalg.inv(signals.precision + signals.curvature(bend))
        gradient = pulls(self.mean - self._start, self.weights - signals.start, pull, slope)
        gradient += np.append(self._lapse, signals.lapse)
        shape = (len(gradient),) * 2
        hessian, inverse = (LinearOperator(shape, times, dtype=float) for times in (hessian_times, solve))
        direction, _ = cg(hessian, -gradient, rtol=accuracy, atol=1e-12, maxiter=50, M=inverse)
        decrement = float(-gradient @ direction)
        for length in 0.5 ** np.arange(30):
            trial = self.mean + length * direction[:size], self.weights + length * direction[size:]
            if self._evaluate(*trial)[0] + penalty(*trial)[0] <= loss + cost - 1e-4 * length * decrement:
                self.mean, self.weights = trial
                return decrement
        return 0.0

    def converge(self) -> None:
        """Take Newton steps until they gain next to nothing."""
        tolerance = max(1e-3, 1e-3 * float(np.abs(self.counts.rewards).sum()) * (len(self.mean) > 10_000))
        covariance = self.covariance()
        for count in range(1, 51):
            if self.step(covariance, 0.1) < tolerance:
                return
            if count % 4 == 0:
                covariance = self.covariance()

    def posterior(self) -> Posterior:
        """Return the posterior at the present mean, cut down to the size that a model version may have."""
        shared_mean, own_mean = np.split(self.mean, [len(self.shared)])
        folded, curvature = self._folded[: len(self.shared)], self._curvature()
        prior, own_prior = np.split(self.variances.ravel()[self.groups], [len(self.shared)])
        notable = NOTABLE * own_mean**2 / np.maximum(own_prior, 1e-12)
        pairs = _largest(np.where(self._coupled, np.inf, self._activity + notable), MOST_PAIRS)
        shared = np.ones(len(self.shared), bool)
        if not pairs.all() or len(shared) > MOST_SHARED:
            information = curvature[self._blocks.diagonal]
            message = information / (1 + information * own_prior)
            folded = folded + (message * ~pairs) @ self._links
            shared = _largest((folded + (message * pairs) @ self._links) * prior + shared_mean**2 / prior, MOST_SHARED)
            curvature = curvature[pairs[self._blocks.rows]]  # Only blocks of one go, so the others keep their order.
        movement = self._moved * (self.mean - self._start)
        momentum = self._momentum * np.exp(-self._blocks_of_evidence / MOMENTUM_BLOCKS) + movement
        return Posterior(
            self.counts.space.describing(design.split(self.pairs[pairs])[1]),
            self.variances,
            self.shared[shared],
            shared_mean[shared].astype(np.float32),
            folded[shared].astype(np.float32),
            self.pairs[pairs],
            own_mean[pairs].astype(np.float32),
            self._activity[pairs].astype(np.float32),
            self._coupled[pairs],
            curvature,
            momentum[np.append(shared, pairs)].astype(np.float32),
            self._clicks,
            self._factors,
            self._crossing,
            self._signals.weights(self.weights, self._evaluate(self.mean, self.weights)[2]),
        )

    def _blocks_for(self, clicks: float) -> float:
        return clicks / max(BLOCK_CLICKS, BLOCK_SHARE * self._clicks)

    def _precision(self) -> np.ndarray:
        """Return each coefficient's precision apart from the pairs' curvature; 0 marks one that is fixed at 0."""
        prior = self.variances.ravel()[self.groups]
        return np.divide(1, prior, out=np.zeros(len(prior)), where=prior > 0) + self._folded

    def _effects(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (pairs,) effects of a vector of coefficients."""
        return self._links @ coefficients[: len(self.shared)] + coefficients[len(self.shared) :]

    def _spread(self, by_pair: np.ndarray) -> np.ndarray:
        """Apply the transpose of `_effects`."""
        return np.append(self._by_shared @ by_pair, by_pair)

    def _evaluate(self, mean: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss and its derivatives at a point, and remember them for the next call with that `mean`."""
        if self._evaluated is None or self._evaluated[0] is not mean:
            utilities = self._signals.added(
                self._cells @ (self._effects(mean) + self._fixed), weights + self._signals.prior
            )
            self._evaluated = mean, self._loss(utilities, self.counts.impressions, self.counts.rewards)
        return self._evaluated[1]

    def _curvature(self) -> np.ndarray:
        """Return the curvature of the old and the new evidence together, as a matrix of the blocks."""
        bend, weighted = self._evaluate(self.mean, self.weights)[2], self._coupled_by_pair.copy()
        weighted.data = bend[weighted.indices]
        product, index = (weighted @ self._coupled_cells).tocoo(), np.flatnonzero(self._coupled)
        curvature = self._blocks.gather(index[product.row], index[product.col], product.data)
        curvature[self._blocks.diagonal] = bend @ self._cells
        return curvature + self._old_in_blocks


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` largest values."""
    chosen = np.full(len(values), len(values) <= count)
    if len(values) > count:
        chosen[np.argpartition(-values, count)[:count]] = True
    return chosen


def _busiest(article: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """Return which pairs join their article's block: the busiest first, while the blocks' entries fit."""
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
