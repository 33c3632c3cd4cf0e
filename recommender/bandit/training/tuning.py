"""Chooses how much to explore, by playing a small simulated copy of the site with each value of a hyperparameter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from recommender.bandit.features.delays import EDGES, Delays
from recommender.bandit.models.base import Model
from recommender.bandit.policies.base import Hyperparameter, Policy
from recommender.bandit.training.learning_step import Log
from recommender.bandit.training.surrogate_play import play_round
from recommender.bandit.training.surrogate_rules import RULES
from recommender.bandit.training.surrogate_site import SurrogateSite
from recommender.bandit.training.surrogate_site import TrafficRate as TrafficRate

RECENT_IMPRESSIONS = 50_000
FEWEST_CLICKS = 20
MOST_ROUNDS = 64
CONFIDENCE = 0.975
CLEAR_GAIN = 0.005  # of the clicks; the surrogate differs enough from the site to get a smaller gain's sign wrong


@dataclass(frozen=True)
class TriedValue:
    """Records the click rate that one value earned on the surrogate."""

    value: float
    ctr: float
    error: float  # the standard error of its difference from the chosen value


@dataclass(frozen=True)
class Tuning:
    """Records the value that was chosen for an option, and the evidence for it."""

    option: str
    value: float
    replicas: int
    evidence: list[TriedValue]


def applied(policy: Policy, fixed: Mapping[str, Any], tuned: Tuning | None) -> Policy:
    """Return the policy with a tuned value, unless the operator has fixed that option."""
    hyperparameter = free_hyperparameter(policy, fixed)
    if tuned and hyperparameter and hyperparameter.option == tuned.option:
        return policy.with_hyperparameter(tuned.value)
    return policy


def free_hyperparameter(policy: Policy, fixed: Mapping[str, Any]) -> Hyperparameter | None:
    """Return the policy's hyperparameter, or None if it has none or the operator has fixed it."""
    hyperparameter = policy.hyperparameter()
    return hyperparameter if hyperparameter and fixed.get(hyperparameter.option) is None else None


def click_wait(delays: Delays, window: float) -> float:
    """Return the seconds until an impression counts: the median delay of a click if that is known, or else `window`."""
    medians = [EDGES[np.searchsorted(shares, 0.5)] for shares in delays.shares.values()]
    return float(np.median(medians)) if medians else window


def tune(
    policy: Policy,
    model: Model,
    log: Log,
    traffic: TrafficRate,
    rng: np.random.Generator,
    out_of_time: Callable[[], bool] = lambda: False,
    rounds: int | None = None,
) -> Tuning | str:
    """Return the hyperparameter's best value with the evidence for it, or the reason why there is none."""
    hyperparameter, make_rule = policy.hyperparameter(), RULES.get(type(policy).ranker)
    assert hyperparameter
    option, values = hyperparameter
    if make_rule is None:
        return f"{option} cannot be tuned, because the policy has no surrogate rule"
    recent = next(log.events(None, RECENT_IMPRESSIONS), None)
    if recent is None or recent.clicks < FEWEST_CLICKS or not recent.impressions:
        return f"fewer than {FEWEST_CLICKS} recent clicks have settled"
    if not recent.events.age_seconds.any():
        return "the recent articles have no ages, so it is not known how long they live"
    [rng] = rng.spawn(1)  # This draws nothing from the caller's generator, so a simulation keeps its luck.
    site = SurrogateSite.of(model, log, recent.events, traffic, rng)
    rule = make_rule([policy.with_hyperparameter(value) for value in values], site.click_rate)

    played: list[np.ndarray] = []
    while len(played) < (rounds or MOST_ROUNDS):
        if (rates := play_round(site, rule, len(values), rng, out_of_time)) is None:
            break
        played.append(rates)
    if not played:
        return "the time ran out before each value had been tried"

    ctr = np.hstack(played)  # (values, replicas)
    if not np.ptp(ctr.mean(axis=1)):
        return f"{option} made no difference"
    default = getattr(type(policy)(), option)
    best = _chosen(ctr, values.index(default) if default in values else None)
    means, errors = ctr.mean(axis=1).round(7).tolist(), _errors(ctr, best).round(7).tolist()
    return Tuning(option, values[best], ctr.shape[1], list(map(TriedValue, values, means, errors)))


def _chosen(ctr: np.ndarray, default: int | None) -> int:
    """Return the index of the value with the surest gain over the default, given (values, replicas) click rates."""
    means = ctr.mean(axis=1)
    if default is None:
        return int(means.argmax())
    least = means - stdtrit(ctr.shape[1] - 1, CONFIDENCE) * _errors(ctr, default)
    return int(least.argmax()) if least.max() > (1 + CLEAR_GAIN) * means[default] else default


def _errors(ctr: np.ndarray, other: int) -> np.ndarray:
    """Return the standard error of each value's difference from another."""
    return (ctr - ctr[other]).std(axis=1, ddof=1) / np.sqrt(ctr.shape[1])
