"""Plays the arm with the best mean, or now and then a random one (Auer, Cesa-Bianchi and Fischer 2002)."""

from recommender.bandit.models.plays import Arms
from recommender.bandit.policies.arms import CountPolicy
from recommender.bandit.policies.base import EPSILONS, Hyperparameter, Share


class EpsilonGreedy(CountPolicy, frozen=True, kw_only=True):
    """Shows a fixed share of random slates.

    epsilon: the share of random slates.
    """

    tunable = Hyperparameter("epsilon", EPSILONS)

    epsilon: Share = 0.1

    def exploration(self, arms: Arms) -> float:
        return self.epsilon
