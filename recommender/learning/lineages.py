"""A line is a policy with its own succession of model versions: the site's, or that of an experiment's arm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.settings import Settings
from recommender.store.experiments import Experiment


@dataclass(frozen=True)
class Lineage:
    name: str
    policy_name: str
    options: Mapping[str, Any]  # those that the operator has fixed
    policy: Policy
    arm: int | None = None
    rivals: tuple[int, ...] = ()  # the arms whose traffic it does not learn from


def of_site(settings: Settings) -> Lineage:
    options = settings.policy_options
    return Lineage(settings.policy, settings.policy, options, make_policy(settings.policy, options))


def of_arms(experiment: Experiment | None) -> list[Lineage]:
    if experiment is None:
        return []
    apart = [arm.id for arm in experiment.arms] if experiment.learn_from == "own" else []
    return [
        Lineage(
            experiment.lineage(arm),
            arm.policy,
            arm.options,
            make_policy(arm.policy, arm.options),
            arm.id,
            tuple(one for one in apart if one != arm.id),
        )
        for arm in experiment.arms
    ]
