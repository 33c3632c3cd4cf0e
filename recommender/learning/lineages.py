"""A lineage is a policy with its own succession of model versions: the site's, or that of an experiment's arm."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.settings import Settings
from recommender.store.experiments import EDITORS, Arm, Experiment


@dataclass(frozen=True)
class Lineage:
    """A lineage names a succession of model versions, and says what they learn from."""

    name: str
    policy_name: str
    options: Mapping[str, Any]  # those that the operator has fixed
    policy: Policy
    arm: int | None = None
    rivals: tuple[int, ...] = ()  # the arms whose traffic it does not learn from
    serves_editors: bool = False  # it fills only the places that a request's `editors_slate` leaves


def of_site(settings: Settings) -> Lineage:
    """Return the lineage of the site's own policy."""
    options = settings.policy_options
    return Lineage(settings.policy, settings.policy, options, make_policy(settings.policy, options))


def of_arms(experiment: Experiment | None) -> list[Lineage]:
    """Return the lineages of an experiment's arms, if there is one. An editors' arm has none of its own."""
    return [_of_arm(experiment, arm) for arm in experiment.arms if arm.policy != EDITORS] if experiment else []


def serving_arms(experiment: Experiment | None, site: Lineage) -> list[Lineage]:
    """Return the lineage that serves each arm. An editors' arm borrows the site's, for requests that lack a slate."""
    own = {lineage.arm: lineage for lineage in of_arms(experiment)}
    arms = experiment.arms if experiment else []
    return [own.get(arm.id) or replace(site, arm=arm.id, serves_editors=True) for arm in arms]


def _of_arm(experiment: Experiment, arm: Arm) -> Lineage:
    rivals = tuple(other.id for other in experiment.arms if other is not arm and experiment.learn_from == "own")
    policy = make_policy(arm.policy, arm.options)
    return Lineage(experiment.lineage(arm), arm.policy, arm.options, policy, arm.id, rivals)
