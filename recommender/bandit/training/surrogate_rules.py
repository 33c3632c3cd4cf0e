"""Applies a policy's own scoring formula to the surrogate's belief, with one rule for each family of policies.

A surrogate rule stands in for one `ranker` method. So a policy that inherits its ranker, and changes only the formula
that the ranker calls, is tuned without being named here. One that writes a ranker of its own needs an entry in `RULES`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recommender.bandit.models.draws import DRAWS, turns
from recommender.bandit.models.linucb import default_ridge, inverse_penalties
from recommender.bandit.policies.arms import CountPolicy
from recommender.bandit.policies.interval import Interval
from recommender.bandit.policies.linucb import LinUCB
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.bandit.policies.sampled_belief import SampledBeliefPolicy
from recommender.bandit.policies.stumps import StumpsPolicy
from recommender.bandit.policies.thompson import Thompson, UtilityBelief
from recommender.bandit.training.surrogate import KINDS_OF_DRAW, Surrogate, standard_draws

# Scores that broadcast to (rankings, replicas, segments, articles), and the probability of a random slate.
Scored = tuple[np.ndarray, np.ndarray | float]
SurrogateRule = Callable[[Surrogate], list[Scored]]  # has an entry for each value of the hyperparameter


def _counts(policies: Sequence[CountPolicy], click_rate: float) -> SurrogateRule:
    deviation, segmented = (click_rate * (1 - click_rate)) ** 0.5, bool(policies[0].segment)
    return lambda site: [
        (policy.index(arms, deviation), policy.exploration(arms))
        for policy, arms in zip(policies, site.arms(segmented), strict=True)
    ]


def _logistic(policies: Sequence[LogisticPolicy], click_rate: float) -> SurrogateRule:
    tables = [policy.bonus(standard_draws()) for policy in policies]  # A bonus scales with the deviations.
    return lambda site: [
        (mean + deviation * table.take(picks), 0.0)
        for table, mean, deviation, picks in zip(tables, *site.logistic(), site.picks(len(tables[0])), strict=True)
    ]


def _thompson(policies: Sequence[Thompson], click_rate: float) -> SurrogateRule:
    draws, order = standard_draws(), turns(np.arange(KINDS_OF_DRAW), 0).T.copy()

    def rule(site: Surrogate) -> list[Scored]:
        def scored(
            policy: Thompson, mean: np.ndarray, deviation: np.ndarray, evidence: np.ndarray, picks: np.ndarray
        ) -> Scored:
            belief = UtilityBelief(mean, deviation**2, evidence, mean.shape[1], 0.0)
            return policy.utilities(belief, deviation * draws.take(picks), order.take(picks), site.outlook), 0.0

        return list(map(scored, policies, *site.logistic(), site.evidence(), site.picks(DRAWS)))

    return rule


def _ridge(policies: Sequence[LinUCB], click_rate: float) -> SurrogateRule:
    hybrid = policies[0].hybrid
    common, own = inverse_penalties(hybrid, policies[0].ridge or default_ridge(click_rate))
    # A surrogate's segment stands for a whole profile, and so for several features.
    return lambda site: [
        (policy.bound(estimate, width, policy.alpha or 0), 0.0)
        for policy, estimate, width in zip(policies, *site.linear(common, 3 * own, hybrid), strict=True)
    ]


def _sampled_belief(policies: Sequence[SampledBeliefPolicy], click_rate: float) -> SurrogateRule:
    """Play the interval rule, which alone of the sampled belief's rules has a hyperparameter."""
    return _logistic([Interval(rho=policy.rho) for policy in policies], click_rate)


def _stumps(policies: Sequence[StumpsPolicy], click_rate: float) -> SurrogateRule:
    """Be greedy on what has been learnt, as the trees are."""
    return lambda site: [(mean, policy.epsilon) for policy, mean in zip(policies, site.logistic()[0], strict=True)]


# Each entry makes a surrogate rule from the policy with each value, and the site's click rate.
RULES: dict[Callable[..., Any], Callable[[Sequence[Any], float], SurrogateRule]] = {
    CountPolicy.ranker: _counts,
    LogisticPolicy.ranker: _logistic,
    Thompson.ranker: _thompson,
    LinUCB.ranker: _ridge,
    SampledBeliefPolicy.ranker: _sampled_belief,
    StumpsPolicy.ranker: _stumps,
}
