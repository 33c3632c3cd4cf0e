"""Shares crosses of visitor and article attributes among all of LinUCB's arms (Li et al. 2010, section 3.2)."""

from recommender.bandit.policies.linucb import LinUCB


class HybridLinUCB(LinUCB, frozen=True, kw_only=True):
    """Applies LinUCB's rule to the hybrid model."""

    hybrid = True
