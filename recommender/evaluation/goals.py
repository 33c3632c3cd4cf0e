"""A goal says what an evaluated policy ranks by, and what it is judged by."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recommender.bandit.outcomes.objective import CLICK, OBJECTIVE, Objective, names_in, total
from recommender.errors import InvalidInput, quoted


@dataclass(frozen=True)
class Goal:
    """This holds the site's objective, and the weights of what is measured: the click, one outcome or the objective."""

    objective: Objective
    measure: Objective

    @classmethod
    def of(cls, outcome: object, objective: Objective, known: Sequence[str]) -> "Goal":
        """Return the goal of measuring an outcome. Raise `InvalidInput` unless it is one that the site has."""
        choices = [CLICK, OBJECTIVE, *sorted({*known, *names_in(objective)})]
        if not isinstance(outcome, str) or outcome not in choices:
            raise InvalidInput(f"{quoted(outcome)} is not one of {', '.join(choices)}", "outcome")
        return cls(objective, objective if outcome == OBJECTIVE else {outcome: 1})

    @property
    def names(self) -> list[str]:
        """Return the named outcomes that must be read."""
        return names_in(self.objective, self.measure)

    def measured(self, rewards: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Return what each row has earned, given its (rows,) reward and its (rows, names) outcomes."""
        return total(self.measure, rewards, dict(zip(self.names, outcomes.T, strict=True)))
