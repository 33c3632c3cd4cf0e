"""Check and encode a randomised trial, and take the parts of it that a method learns from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recommender.errors import InvalidInput
from recommender.uplift.columns import Columns, EncodedRows, Encoding, Flags, Floats
from recommender.uplift.response import fit_response

SMALLEST_ARM = 20

Scorer = Callable[[EncodedRows], Floats]


@dataclass(frozen=True)
class Trial:
    """A trial holds encoded rows with their arms and outcomes, all (rows,). Indexing it selects rows."""

    encoding: Encoding
    rows: EncodedRows
    treated: Flags
    outcomes: Floats  # in units of `scale`, so that no setting depends on the user's units
    scale: float
    binary: bool
    expected: Floats  # the outcome whatever the arm, by a model that did not see the row

    @classmethod
    def of(cls, columns: Columns, treated: ArrayLike, outcomes: ArrayLike) -> Self:
        """Check and encode the columns, `treated` (rows,) and `outcomes` (rows,)."""
        flags, values = checked(treated, outcomes)
        for name, count in (("treated", flags.sum()), ("control", (~flags).sum())):
            if count < SMALLEST_ARM:
                size = f"has only {count} rows" if count else "is empty"
                raise InvalidInput(f"the {name} arm {size}; each arm needs at least {SMALLEST_ARM} rows")
        if not np.ptp(values):
            raise InvalidInput(f"the outcome is {values[0]:g} in every row, so there is no effect to model")
        encoding = Encoding.learn(columns)
        rows = encoding.encode(columns)
        if len(rows.codes) != len(flags):
            raise InvalidInput(f"the columns have {len(rows.codes):,} rows, and the outcomes {len(flags):,}")
        binary = bool(np.isin(values, (0, 1)).all())
        scale = 1.0 if binary else float(values.std())
        return cls(encoding, rows, flags, values / scale, scale, binary, np.zeros(len(flags)))

    def __len__(self) -> int:
        return len(self.treated)

    def __getitem__(self, chosen: NDArray[Any]) -> Self:
        parts = {name: getattr(self, name)[chosen] for name in ("rows", "treated", "outcomes", "expected")}
        return replace(self, **parts)

    def folds(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Draw a fold for each row, so that each fold has its share of both arms."""
        folds = np.empty(len(self), np.intp)
        folds[np.lexsort((rng.random(len(self)), self.treated))] = np.arange(len(self)) % count
        return folds

    def with_expectations(self, first: Flags, rng: np.random.Generator) -> Self:
        """Return a copy with `expected` outcomes: the `first` (rows,) predict those of the rest, and the reverse."""
        matrix, expected = self.rows.matrix, np.empty(len(self))
        for part in (first, ~first):
            expected[part] = fit_response(matrix[~part], self.outcomes[~part], self.binary, rng)(matrix[part])
        return replace(self, expected=expected)

    @property
    def smallest_arm(self) -> int:
        """Return the number of rows in the smaller arm."""
        return int(min(self.treated.sum(), (~self.treated).sum()))

    @property
    def residuals(self) -> Floats:
        """Return the outcomes less the expected ones. The arms' difference keeps its mean, and has less noise."""
        return self.outcomes - self.expected

    @property
    def average(self) -> float:
        """Return the average effect, in units of `scale`."""
        return self.residuals[self.treated].mean() - self.residuals[~self.treated].mean()

    def deviations(self) -> Floats:
        """Return, for each row, a noisy but unbiased reading of how far its effect is above the average one."""
        residuals, share = self.residuals, self.treated.mean()
        above, below = residuals - residuals[self.treated].mean(), residuals[~self.treated].mean() - residuals
        return np.where(self.treated, above / share, below / (1 - share))


def checked(treated: ArrayLike, outcomes: ArrayLike) -> tuple[Flags, Floats]:
    """Return `treated` (rows,) as booleans and `outcomes` (rows,) as floats, or raise `InvalidInput`."""
    try:
        flags, values = np.asarray(treated, float), np.asarray(outcomes, float)
    except (TypeError, ValueError):
        raise InvalidInput("the treated flags and the outcomes must be numbers or booleans") from None
    if flags.ndim != 1 or flags.shape != values.shape:
        raise InvalidInput("there must be one treated flag and one outcome for each row")
    if not np.isin(flags, (0, 1)).all():
        raise InvalidInput("must be true or false in every row", "treated")
    if len(bad := np.flatnonzero(~(np.abs(values) < 1e150))):
        raise InvalidInput(f"is {values[bad[0]]} at index {bad[0]}, which is not an amount", "outcomes")
    return flags == 1, values
