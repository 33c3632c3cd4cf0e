"""Holds the rules for choosing, given a model. A policy is one file and one line of `POLICIES`."""

from collections.abc import Mapping
from typing import Any

from recommender.bandit.policies.base import Policy
from recommender.bandit.policies.beta_ucb import BetaUCB
from recommender.bandit.policies.epsilon_decay import EpsilonDecay
from recommender.bandit.policies.epsilon_greedy import EpsilonGreedy
from recommender.bandit.policies.exploit import Exploit
from recommender.bandit.policies.interval import Interval
from recommender.bandit.policies.linucb import LinUCB
from recommender.bandit.policies.linucb_hybrid import HybridLinUCB
from recommender.bandit.policies.newest import Newest
from recommender.bandit.policies.point_estimate import PointEstimate
from recommender.bandit.policies.sampled_belief import SampledBeliefPolicy
from recommender.bandit.policies.sliding_ucb import SlidingUCB
from recommender.bandit.policies.stumps import StumpsPolicy
from recommender.bandit.policies.thompson import Thompson
from recommender.bandit.policies.ucb1 import UCB1
from recommender.bandit.policies.uniform import Uniform
from recommender.errors import InvalidInput
from recommender.runtime.validation import configure

POLICIES: dict[str, type[Policy]] = {
    "thompson": Thompson,
    "interval": Interval,
    "linucb": LinUCB,
    "uniform": Uniform,
    "exploit": Exploit,
    "point_estimate": PointEstimate,
    "sampled_belief": SampledBeliefPolicy,
    "linucb_hybrid": HybridLinUCB,
    "epsilon_greedy": EpsilonGreedy,
    "epsilon_decay": EpsilonDecay,
    "ucb1": UCB1,
    "sliding_ucb": SlidingUCB,
    "beta_ucb": BetaUCB,
    "stumps": StumpsPolicy,
    "newest": Newest,
}


def make_policy(name: str, options: Mapping[str, Any] | None = None) -> Policy:
    """Return the policy of that name with these options. Raises `InvalidInput`, listing what is valid."""
    policy = configure(POLICIES, name, options or {}, "policy")
    try:
        policy.recipe()
    except InvalidInput as error:  # an option holds a bad attribute name
        raise error.within("policy_options") from None
    return policy
