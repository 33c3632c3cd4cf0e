"""A lineage is a policy with its own succession of model versions: the site's, or that of an experiment's arm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.settings import Settings
from recommender.store.experiments import Experiment


@dataclass(frozen=True)
class Lineage:
    """A lineage names a succession of model versions, and says what they learn from."""

    name: str
    policy_name: str
    options: Mapping[str, Any]  # those that the operator has fixed
    policy: Policy
    arm: int | None = None
    rivals: tuple[int, ...] = ()  # the arms whose traffic it does not learn from


def of_site(settings: Settings) -> Lineage:
    """Return the lineage of the site's own policy."""
    options = settings.policy_options
    return Lineage(settings.policy, settings.policy, options, make_policy(settings.policy, options))


def of_arms(experiment: Experiment | None) -> list[Lineage]:
    """Return a lineage for each arm of an experiment, if there is one."""
    if experiment is None:
        return []
    apart = [arm.id for arm in experiment.arms] if experiment.learn_from == "own" else []
    lineages = []
    for arm in experiment.arms:
        policy, rivals = make_policy(arm.policy, arm.options), tuple(other for other in apart if other != arm.id)
        lineages.append(Lineage(experiment.lineage(arm), arm.policy, arm.options, policy, arm.id, rivals))
    return lineages
