"""These are the off-policy estimators, as sums that merge. `docs/evaluation.md` has the formulas."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from scipy.special import betaincinv, gammaincinv, stdtrit

from recommender.errors import InvalidInput

CLUSTERS = 1024  # readers are hashed into these, which makes each independent of the others
LEAST_EFFECTIVE = 50
OVERLAP = 0.1  # how far the mean weight may clearly be from 1
CLOSE = 0.2  # how far from the log's own rate an interval that holds it may reach, and still be an answer

Verdict = Literal["better", "worse", "no clear difference", "cannot tell"]

SHOWN, WEIGHT, EARNED, ROBUST, KEPT, KEPT_EARNED = range(6)  # the rows of `Sums.clusters`
DIRECT, SQUARES, KEPT_SQUARES, IMPRESSIONS, REWARDS, REWARD_SQUARES, NEGATIVE, ABOVE_ONE = range(8)  # of `Sums.totals`


@dataclass(frozen=True)
class Estimate:
    """An estimate is a value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    """This holds each estimator's result. One is None where the log cannot support it, and `reasons` says why."""

    estimates: dict[str, Estimate | None]
    reasons: dict[str, str]
    effective_sample_size: float
    mean_weight: float | None
    impressions: int
    logged: float | None  # what the logging policy earned
    verdict: Verdict  # against `logged`


@dataclass(frozen=True)
class Sums:
    """Sums are all that the estimators need: (6, CLUSTERS) by cluster of readers, and (8,) totals."""

    clusters: np.ndarray
    totals: np.ndarray

    @classmethod
    def empty(cls) -> "Sums":
        """Return the sums of no impressions."""
        return cls(np.zeros((6, CLUSTERS)), np.zeros(8))

    @classmethod
    def of(
        cls,
        cluster: np.ndarray | None,
        rewards: np.ndarray,
        weights: np.ndarray,
        predicted: Any,
        direct: Any,
        copies: Any,
    ) -> "Sums":
        """Sum (rows,) arrays. Each row stands for `copies` impressions; without `cluster` the rows are independent."""
        sums, counted = cls.empty(), weights if copies is None else weights * copies
        copies = np.broadcast_to(1.0, len(rewards)) if copies is None else copies
        for row, values in ((SHOWN, copies), (WEIGHT, counted), (EARNED, counted * rewards)):
            sums.clusters[row] = _by_cluster(cluster, values)
        if predicted is not None:
            sums.clusters[ROBUST] = sums.clusters[EARNED] + _by_cluster(cluster, copies * direct - counted * predicted)
            sums.totals[DIRECT] = copies @ direct
        sums.totals[[SQUARES, IMPRESSIONS, REWARDS]] = counted @ weights, sums.clusters[SHOWN].sum(), copies @ rewards
        sums.totals[REWARD_SQUARES] = copies @ rewards**2
        sums.totals[[NEGATIVE, ABOVE_ONE]] = rewards.min(initial=0) < 0, rewards.max(initial=0) > 1
        return sums

    @classmethod
    def of_replay(cls, cluster: np.ndarray, rewards: np.ndarray, weights: np.ndarray) -> "Sums":
        """Sum the (rows,) impressions that replay kept."""
        sums = cls.empty()
        sums.clusters[[KEPT, KEPT_EARNED]] = _by_cluster(cluster, weights), _by_cluster(cluster, weights * rewards)
        sums.totals[KEPT_SQUARES] = weights @ weights
        return sums

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.clusters + other.clusters, self.totals + other.totals)

    def estimates(self, names: tuple[str, ...] = ("ips", "snips", "dm", "dr", "replay")) -> Estimates:
        """Return the named estimates, or the reason why each cannot be given."""
        (shown, weight, earned, robust, kept, kept_earned), totals = self.clusters, self.totals.tolist()
        effective = float(weight.sum() ** 2 / totals[SQUARES]) if totals[SQUARES] else 0.0
        mean_weight = float(weight.sum() / shown.sum()) if shown.any() else None
        results: dict[str, Estimate | str] = {}
        if refusal := _refusal(shown, weight, effective):
            results = dict.fromkeys(names, refusal)
        else:
            parts = {"ips": (earned, shown), "snips": (earned, weight), "dr": (robust, shown)}
            results |= {name: _interval(*one, effective, totals) for name, one in parts.items()}
            mean, variance, _ = _ratio(weight, shown)
            if mean + 3 * variance**0.5 < 1:  # IPS counts what the log lacks as no reward
                ips, snips = cast(Estimate, results["ips"]), cast(Estimate, results["snips"])
                results["ips"] = Estimate(ips.value, min(ips.low, snips.low), max(ips.high, snips.high))
            # The direct method's error is its model's, which only the doubly robust estimate can measure.
            direct, doubly_robust = float(totals[DIRECT] / shown.sum()), results["dr"]
            assert isinstance(doubly_robust, Estimate)
            results["dm"] = Estimate(direct, min(direct, doubly_robust.low), max(direct, doubly_robust.high))
        if (replayed := kept.sum() ** 2 / (totals[KEPT_SQUARES] or 1)) >= LEAST_EFFECTIVE:
            results["replay"] = _interval(kept_earned, kept, replayed, totals)
        else:
            results["replay"] = f"it kept {replayed:,.0f} impressions of random slates, and needs {LEAST_EFFECTIVE}"
        logged = totals[REWARDS] / totals[IMPRESSIONS] if totals[IMPRESSIONS] else None
        return Estimates(
            {name: one if isinstance(one := results[name], Estimate) else None for name in names},
            {name: one for name in names if isinstance(one := results[name], str)},
            effective,
            mean_weight,
            round(totals[IMPRESSIONS]),
            logged,
            _verdict(results["dr" if "dr" in names else "snips"], logged),
        )


def estimate(
    rewards: Any, propensities: Any, targets: Any, predicted: Any = None, direct: Any = None, readers: Any = None
) -> Estimates:
    """Estimate a policy's reward by IPS and SNIPS and, with `predicted` and `direct`, by DM and DR too.

    Each array has one entry for each impression.

    targets: the evaluated policy's probability of the logged article at its position.
    predicted, direct: a model's reward for the logged article, and its mean under the evaluated policy.
    readers: integers; impressions with the same one are not taken as independent.
    """
    given = {"rewards": rewards, "propensities": propensities, "targets": targets}
    given |= {} if predicted is None and direct is None else {"predicted": predicted, "direct": direct}
    arrays = {name: np.asarray(one, float) for name, one in given.items()}
    for name, one in arrays.items():
        if one.shape != (arrays["rewards"].size,) or not np.isfinite(one.sum()):
            raise InvalidInput("must have one finite number for each impression", name)
    for name, least in (("propensities", np.finfo(float).tiny), ("targets", 0)):
        if arrays[name].min(initial=1) < least or arrays[name].max(initial=0) > 1 + 1e-9:
            raise InvalidInput(f"must be probabilities{' above 0' * bool(least)}", name)
    cluster = None if readers is None else np.unique(readers, return_inverse=True)[1] % CLUSTERS
    weights = arrays["targets"] / arrays["propensities"]
    sums = Sums.of(cluster, arrays["rewards"], weights, arrays.get("predicted"), arrays.get("direct"), None)
    return sums.estimates(("ips", "snips", "dm", "dr") if "direct" in arrays else ("ips", "snips"))


def _by_cluster(cluster: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    if cluster is not None:
        return np.bincount(cluster, values, CLUSTERS)
    whole = len(values) - len(values) % CLUSTERS
    rest = np.pad(values[whole:], (0, CLUSTERS - len(values) + whole))
    return values[:whole].reshape(-1, CLUSTERS).sum(axis=0) + rest


def _ratio(top: np.ndarray, bottom: np.ndarray) -> tuple[float, float, int]:
    """Return the ratio of two totals, its variance over the clusters, and the degrees of freedom."""
    value, freedom = float(top.sum() / bottom.sum()), max(int(np.count_nonzero(bottom)) - 1, 1)
    return value, float(np.square(top - value * bottom).sum() / bottom.sum() ** 2 * (freedom + 1) / freedom), freedom


def _refusal(shown: np.ndarray, weight: np.ndarray, effective: float) -> str | None:
    """Return why the log cannot support a weighted estimate, or None if it can."""
    if not shown.any():
        return "there are no settled impressions with a propensity"
    mean, variance, _ = _ratio(weight, shown)
    if (mean + 3 * variance**0.5 < 1 - OVERLAP and np.count_nonzero(shown) >= LEAST_EFFECTIVE / 2) or not mean:
        return f"too little overlap: the log covers about {mean:.0%} of what this policy would show"
    if effective < LEAST_EFFECTIVE:
        return (
            f"too little of the log is what this policy would show: it is worth {effective:.1f} impressions "
            f"(the effective sample size), and at least {LEAST_EFFECTIVE} are needed"
        )
    if np.count_nonzero(shown) < 2:
        return "all the impressions are one reader's"
    if mean - 3 * variance**0.5 > 1 + OVERLAP:
        return f"the weights average {mean:.2f} where they should average 1, so the logged propensities are too low"
    return None


def _verdict(best: Estimate | str, logged: float | None) -> Verdict:
    """Say how the best estimate compares with the log's own rate. A wide interval around that rate says nothing."""
    if isinstance(best, str) or logged is None:
        return "cannot tell"
    if not best.low <= logged <= best.high:
        return "better" if best.low > logged else "worse"
    return "no clear difference" if max(best.high - logged, logged - best.low) < CLOSE * abs(logged) else "cannot tell"


def exact_bounds(rate: float, size: float) -> tuple[float, float]:
    """Return the 95% interval of Clopper and Pearson for a rate over that many trials."""
    low = float(betaincinv(rate * size, (1 - rate) * size + 1, 0.025)) if rate > 0 else 0.0
    high = float(betaincinv(rate * size + 1, (1 - rate) * size, 0.975)) if rate < 1 else 1.0
    return low, high


def _skewed_bounds(mean: float, variance: float, largest: float) -> tuple[float, float]:
    """Return Fay and Feuer's 95% interval for a sum of rare amounts. It allows for one more as large as the largest."""
    low = float(gammaincinv(mean**2 / variance, 0.025) * variance / mean) if mean and variance else 0.0
    mean, variance = mean + largest, variance + largest**2
    return low, float(gammaincinv(mean**2 / variance, 0.975) * variance / mean)


def _interval(top: np.ndarray, bottom: np.ndarray, effective: float, totals: list[float]) -> Estimate:
    """Return a ratio with Student's interval, widened to the exact binomial one at the effective sample size.

    If rewards pass 1, it is widened to a gamma interval instead, which reaches further up than down.

    A few heavy weights that happened to get no click leave the variance too low. The effective size still has them.
    """
    value, variance, freedom = _ratio(top, bottom)
    half = float(stdtrit(freedom, 0.975) * variance**0.5)
    if totals[NEGATIVE]:
        return Estimate(value, value - half, value + half)
    if totals[ABOVE_ONE]:
        mean, event = max(value, 0), totals[REWARD_SQUARES] / totals[REWARDS]
        largest = max(float((top - value * bottom).max() / bottom.sum()), event / effective)
        low, high = _skewed_bounds(mean, max(variance, mean * (event - mean) / effective), largest)
        return Estimate(value, min(max(min(low, value - half), 0), value), max(high, value + half))
    rate = min(max(value, 0), 1)
    size = min(effective, rate * (1 - rate) / variance) if variance and 0 < rate < 1 else effective
    low, high = exact_bounds(rate, size)
    return Estimate(value, min(max(min(low, value - half), 0), value), max(min(max(high, value + half), 1), value))
