"""Applies a policy's own scoring formula to the surrogate's belief, with one rule for each family of policies.

A surrogate rule stands in for one `ranker` method. So a policy that inherits its ranker, and changes only the formula
that the ranker calls, is tuned without being named here. One that writes a ranker of its own needs an entry in `RULES`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from recommender.bandit.models.draws import turns
from recommender.bandit.models.linucb import default_ridge, inverse_penalties
from recommender.bandit.policies.arms import CountPolicy
from recommender.bandit.policies.interval import Interval
from recommender.bandit.policies.linucb import LinUCB
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.bandit.policies.sampled_belief import SampledBeliefPolicy
from recommender.bandit.policies.stumps import StumpsPolicy
from recommender.bandit.policies.thompson import Thompson, UtilityBelief
from recommender.bandit.training.surrogate import Surrogate, standard_draws

# Scores that broadcast to (rankings, replicas, segments, articles), and the probability of a random slate.
Scored = tuple[np.ndarray, np.ndarray | float]
SurrogateRule = Callable[[Surrogate], Scored]


def _counts(policy: CountPolicy, click_rate: float) -> SurrogateRule:
    def rule(site: Surrogate) -> Scored:
        arms = site.arms(segmented=bool(policy.segment))
        return policy.index(arms, (click_rate * (1 - click_rate)) ** 0.5), policy.exploration(arms)

    return rule


def _logistic(policy: LogisticPolicy, click_rate: float) -> SurrogateRule:
    per_deviation = policy.bonus(standard_draws())  # A bonus scales with the deviations.

    def rule(site: Surrogate) -> Scored:
        mean, deviation = site.logistic()
        return mean + deviation * site.sample(per_deviation), 0.0

    return rule


def _thompson(policy: Thompson, click_rate: float) -> SurrogateRule:
    draws, order = standard_draws(), turns(np.arange(256), 0).T

    def rule(site: Surrogate) -> Scored:
        mean, deviation = site.logistic()
        belief = UtilityBelief(mean, deviation**2, site.evidence(), mean.shape[1], 0.0)
        return policy.utilities(belief, deviation * site.sample(draws), site.sample(order), site.outlook), 0.0

    return rule


def _ridge(policy: LinUCB, click_rate: float) -> SurrogateRule:
    # A surrogate's segment stands for a whole profile, and so for several features.
    common, own = inverse_penalties(policy.hybrid, policy.ridge or default_ridge(click_rate))
    return lambda site: (policy.bound(*site.linear(common, 3 * own, policy.hybrid), policy.alpha or 0), 0.0)


# Each entry makes a surrogate rule from a policy and the site's click rate.
RULES: dict[Callable[..., Any], Callable[[Any, float], SurrogateRule]] = {
    CountPolicy.ranker: _counts,
    LogisticPolicy.ranker: _logistic,
    Thompson.ranker: _thompson,
    LinUCB.ranker: _ridge,
    # Of the sampled belief's rules, only the interval rule has a hyperparameter.
    SampledBeliefPolicy.ranker: lambda policy, click_rate: _logistic(Interval(rho=policy.rho), click_rate),
    # The trees are greedy on what has been learnt, so the surrogate is too.
    StumpsPolicy.ranker: lambda policy, _: lambda site: (site.logistic()[0], policy.epsilon),
}
