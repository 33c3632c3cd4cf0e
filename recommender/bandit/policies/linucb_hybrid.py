"""Hybrid LinUCB: crosses of visitor and article attributes are shared by all arms (Li et al. 2010, section 3.2)."""

from recommender.bandit.policies.linucb import LinUCB


class HybridLinUCB(LinUCB, frozen=True, kw_only=True):
    hybrid = True
