"""An objective gives a weight to the click and to each named outcome. What is ranked and reported is their total."""

import re
from collections.abc import Mapping

import numpy as np

from recommender import limits
from recommender.errors import InvalidInput, quoted

CLICK, OBJECTIVE = "click", "objective"  # No named outcome may have these names.

Objective = Mapping[str, float]

_NAME = re.compile(rf"[A-Za-z0-9_.-]{{1,{limits.OUTCOME_NAME_LENGTH}}}")


def check_name(name: object, field: str | None = None) -> str:
    """Return the name of an outcome, if it is a valid one. A valid name is safe to write into SQL."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        allowed = f"1 to {limits.OUTCOME_NAME_LENGTH} letters, digits, underscores, dots or hyphens"
        raise InvalidInput(f"{quoted(name)} is not valid, as each name must be {allowed}", field)
    if name in (CLICK, OBJECTIVE):
        raise InvalidInput(f"{quoted(name)} is reserved, and cannot be the name of an outcome", field)
    return str(name)


def names_in(*objectives: Objective) -> list[str]:
    """Return in order the named outcomes to which any of the objectives gives a weight."""
    return sorted({name for one in objectives for name, weight in one.items() if weight and name != CLICK})


def total(objective: Objective, clicks: np.ndarray, outcomes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the weighted total of (n,) clicks and of each named outcome's (n,) values."""
    return sum((objective[name] * outcomes[name] for name in names_in(objective)), objective.get(CLICK, 0) * clicks)
