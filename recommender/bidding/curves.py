"""Weighs candidate click curves by Bayes' rule, and works out what a bid is worth under them (Powell, chapter 12)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, gammaln, log_expit, wrightomega

from recommender.bandit.models.weights import percentile, reweighted

_STEPS = np.linspace(0, 1, 17)
_STEEPEST = 0.95  # the quantile of the slopes that counts as the steepest
_NEGLIGIBLE = 1e-12  # a weight


def log_likelihood(logits: np.ndarray, trials: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """Return the log likelihood of `trials` and `clicks` (bids,) under `logits` (..., bids), summed over the bids.

    A click with no trial turns a miss that was counted before into a click.
    """
    return log_expit(-logits) @ (trials - clicks) + log_expit(logits) @ clicks


@dataclass(frozen=True)
class Curves:
    """Holds weighted candidates for the click curve, in arrays with the shape (candidates,).

    Candidate k is clicked with probability sigmoid(intercepts[k] + slopes[k] * bid). No slope is negative. Every
    argument that holds bids, or counts at them, has the shape (bids,).
    """

    intercepts: np.ndarray
    slopes: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def equally_likely(cls, intercepts: np.ndarray, slopes: np.ndarray) -> Self:
        """Return candidates that all have the same weight."""
        return cls(intercepts, slopes, np.full(len(slopes), -np.log(len(slopes))))

    @property
    def weights(self) -> np.ndarray:
        """Return each candidate's probability."""
        return np.exp(self.log_weights)

    def logits(self, bids: np.ndarray) -> np.ndarray:
        """Return the log odds of a click, with the shape (candidates, bids)."""
        return self.intercepts[:, None] + self.slopes[:, None] * bids

    def click_rates(self, bids: np.ndarray) -> np.ndarray:
        """Return the expected click rate at each bid."""
        return self.weights @ expit(self.logits(bids))

    def band(self, bids: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each bid, the click rates between which that share of the weight lies."""
        rates, tail = expit(self.logits(bids)), (1 - share) / 2
        return percentile(rates, tail, self.weights), percentile(rates, 1 - tail, self.weights)

    def steepest(self) -> float:
        """Return the greatest slope that the evidence still allows."""
        return float(percentile(self.slopes[:, None], _STEEPEST, self.weights)[0])

    def profits(self, bids: np.ndarray, revenue: float) -> np.ndarray:
        """Return the expected profit of one auction at each bid."""
        return (revenue - bids) * self.click_rates(bids)

    def weighed(self, log_likelihoods: np.ndarray) -> "Curves":
        """Return the candidates reweighed by Bayes' rule, given `log_likelihoods` of the shape (candidates,)."""
        return Curves(self.intercepts, self.slopes, reweighted(self.log_weights, log_likelihoods))

    def after(self, bids: np.ndarray, trials: np.ndarray, clicks: np.ndarray) -> "Curves":
        """Return the candidates reweighed by the trials and clicks at these bids."""
        return self.weighed(log_likelihood(self.logits(bids), trials, clicks))

    def plausible(self) -> "Curves":
        """Return the candidates without those that the evidence has ruled out."""
        kept = self.log_weights > np.log(_NEGLIGIBLE)
        return self if kept.all() else Curves(self.intercepts[kept], self.slopes[kept], self.log_weights[kept])

    def peaks(self, revenue: float, low: float, high: float) -> np.ndarray:
        """Return each candidate's own best bid.

        Wright's omega is Lambert's W of an exponential, without the overflow.
        """
        margins = 1 + wrightomega(self.intercepts + self.slopes * revenue - 1)
        return np.clip(revenue - margins / np.maximum(self.slopes, 1e-200), low, high)

    def best_bid(self, revenue: float, low: float, high: float) -> float:
        """Return the bid at the highest peak of expected profit. All peaks lie among the candidates' own."""
        peaks = self.peaks(revenue, low, high)
        first, last = float(peaks.min()), float(peaks.max())
        if first == last:
            return first

        def rising(bids: np.ndarray) -> np.ndarray:
            """Return values with the sign of the profit's derivative, even where the click rates underflow."""
            logits = self.logits(bids)
            shares = self.log_weights[:, None] + log_expit(logits)
            shares = np.exp(shares - shares.max(axis=0))
            return (revenue - bids) * (self.slopes @ (shares * expit(-logits))) / shares.sum(axis=0) - 1

        # A steep candidate makes a narrow peak, and the profit rises into it from that candidate's midpoint.
        even = first + (last - first) * _STEPS
        steep = self.slopes * (last - first) > len(_STEPS)
        midpoints = np.clip(-self.intercepts[steep] / self.slopes[steep], first, last)
        grid = np.sort(np.concatenate([even, peaks[steep], midpoints]))
        up = rising(grid) > 0
        from scipy.optimize import brentq  # slow to import

        bids = [first, last]
        for index in np.flatnonzero(up[:-1] & ~up[1:]):
            left, right = grid[index : index + 2]
            ends = {left: 1.0, right: -1.0}  # where the derivative is all but 0, rounding could flip its sign

            def at(bid: float, ends: dict[float, float] = ends) -> float:
                return ends.get(bid) or rising(np.array([bid]))[0]

            bids.append(brentq(at, left, right, xtol=1e-10 * (last - first), disp=False))
        return bids[int(self.profits(np.array(bids), revenue).argmax())]

    def value_of_information(
        self, bids: np.ndarray, revenue: float, choices: np.ndarray, auctions: int = 1
    ) -> np.ndarray:
        """Return, for each bid, the expected profit of the best of `choices` after seeing `auctions` at that bid."""
        clicks = np.arange(auctions + 1.0)[:, None]
        ways = gammaln(auctions + 1) - gammaln(clicks + 1) - gammaln(auctions - clicks + 1)
        payoffs = self.weights[:, None] * expit(self.logits(choices)) * (revenue - choices)
        values = []
        for part in np.array_split(bids, min(len(bids), 1 + len(bids) * payoffs.shape[0] * auctions // 10**6)):
            logits = self.logits(part).T[:, None, :]
            chances = np.exp(ways + clicks * logits + auctions * log_expit(-logits))  # (bids, clicks, candidates)
            values.append((chances @ payoffs).max(axis=2).sum(axis=1))
        return np.concatenate(values)
