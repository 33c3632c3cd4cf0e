"""How we choose, given a belief. A policy is one file and one line of `POLICIES`."""

from collections.abc import Mapping
from typing import Any

from recommender.errors import InvalidInput, quoted
from recommender.policies.base import Policy
from recommender.policies.interval import Interval
from recommender.policies.linucb import LinUCB
from recommender.policies.thompson import Thompson
from recommender.policies.uniform import Uniform
from recommender.records import convert

POLICIES: dict[str, type[Policy]] = {
    "thompson": Thompson,
    "interval": Interval,
    "linucb": LinUCB,
    "uniform": Uniform,
}


def make_policy(name: str, options: Mapping[str, Any] | None = None) -> Policy:
    if name not in POLICIES:
        raise InvalidInput(f"{quoted(name)} is not one of {', '.join(POLICIES)}", "policy")
    valid = POLICIES[name].__struct_fields__
    for option in options or {}:
        if option not in valid:
            raise InvalidInput(f"{name} has no option {quoted(option)}; it has {', '.join(valid)}", "policy_options")
    try:
        return convert(options or {}, POLICIES[name])
    except InvalidInput as error:
        raise error.within("policy_options") from None
