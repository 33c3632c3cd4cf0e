"""Encode a user's columns for the models: as small codes for the tree, and as a scaled matrix for the rest."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recommender.errors import InvalidInput, quoted

Columns = Mapping[str, ArrayLike]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

BINS = 32
MOST_LEVELS = 100
RAREST_LEVEL = 10
MISSING, OTHER = 0, 1  # codes; a number's bins follow MISSING, and a category's levels follow OTHER


def label(value: object) -> str:
    """Return one spelling for a category, whatever its case, spacing and Unicode form, or a trip through floats."""
    text = "" if value is None or str(value) in ("nan", "<NA>", "NaT") else str(value)
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


@dataclass(frozen=True)
class Quantity:
    """A quantity is a numeric column. Its bins end at round numbers, so that rules are easy to read."""

    name: str
    edges: Floats
    limits: tuple[float, float]
    centre: float
    scale: float
    gaps: bool
    steps: Floats | None  # the values, if each has a bin of its own

    @classmethod
    def learn(cls, name: str, values: Floats) -> Self:
        """Choose the bins and the scale from `values` (rows,), in which NaN is missing."""
        known = values[~np.isnan(values)]
        distinct = np.unique(known)
        low, high = np.quantile(known, [0.002, 0.998], method="nearest")  # so that a wild value cannot set the scale
        low, high = (low, high) if low < high else (distinct[0], distinct[-1])
        edges = distinct[:-1]
        if len(distinct) > BINS:
            cuts = np.unique([low, *np.quantile(known, np.arange(1, BINS) / BINS, method="lower"), high])
            digits = -np.floor(np.log10(np.diff(cuts) / 2))
            edges = np.unique([round(float(cut), int(places)) for cut, places in zip(cuts, digits, strict=False)])
        kept = known.clip(low, high)
        steps = distinct if len(distinct) <= BINS else None
        return cls(name, edges, (low, high), kept.mean(), kept.std() or 1.0, len(known) < len(values), steps)

    @property
    def size(self) -> int:
        """Return the number of codes."""
        return len(self.edges) + 2

    @property
    def width(self) -> int:
        """Return the number of columns that it takes in the matrix."""
        return 1 + self.gaps

    def encode(self, column: ArrayLike, matrix: Floats) -> NDArray[np.intp]:
        """Fill `matrix` (rows, width) from `column` (rows,), and return the codes (rows,)."""
        values = _numbers(_array(self.name, column))
        if values is None:
            raise InvalidInput("holds text, where the model was fitted on numbers", self.name)
        missing = np.isnan(values)
        matrix[:, 0] = np.where(missing, 0, (values.clip(*self.limits) - self.centre) / self.scale)
        matrix[:, 1:] = missing[:, None]
        # If the trial had no gaps, nothing is known of them, and they are taken for the mean.
        bins = 1 + np.searchsorted(self.edges, np.where(missing, self.centre, values))
        return np.where(missing & self.gaps, MISSING, bins)

    def rule(self, allowed: Flags) -> str:
        """Describe in words the codes that `allowed` (size,) marks."""
        bins = np.flatnonzero(allowed[1:])
        if not len(bins):
            return f"{self.name} is missing"
        if len(bins) == self.size - 1:
            return f"{self.name} is not missing"
        first, last = bins[0], bins[-1]
        if self.steps is not None and first == last:
            text = f"{self.name} = {self.steps[first]:.12g}"
        elif last == len(self.edges):
            text = f"{self.name} > {self.edges[first - 1]:.12g}"
        else:
            text = (f"{self.edges[first - 1]:.12g} < " if first else "") + f"{self.name} <= {self.edges[last]:.12g}"
        return f"({text} or missing)" if self.gaps and allowed[MISSING] else text


@dataclass(frozen=True)
class Category:
    """A category is a column of text. Rare values and those never seen are one level, OTHER."""

    name: str
    levels: dict[str, str]  # label -> as it was spelt
    gaps: bool
    others: bool  # whether the trial had rare values

    @classmethod
    def learn(cls, name: str, values: NDArray[Any]) -> Self:
        """Take the commonest of `values` (rows,) as the levels."""
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for value, count in Counter(map(str, _without_none(values))).most_common():
            counts[key := label(value)] += count
            spellings.setdefault(key, value.strip())
        gaps = counts.pop("", 0) > 0
        common = sorted(counts, key=lambda key: (-counts[key], key))[:MOST_LEVELS]
        levels = {key: spellings[key] for key in sorted(common) if counts[key] >= RAREST_LEVEL}
        return cls(name, levels, gaps, len(levels) < len(counts))

    @property
    def size(self) -> int:
        """Return the number of codes."""
        return len(self.levels) + 2

    @property
    def width(self) -> int:
        """Return the number of columns that it takes in the matrix."""
        return len(self.levels) + self.gaps

    def codes(self, column: ArrayLike) -> NDArray[np.intp]:
        """Return the code of each value in `column` (rows,)."""
        known = {key: code for code, key in enumerate(self.levels, 2)} | {"": MISSING if self.gaps else OTHER}
        cells = list(map(str, _without_none(_array(self.name, column))))
        found = {cell: known.get(label(cell), OTHER) for cell in set(cells)}
        return np.fromiter(map(found.__getitem__, cells), np.intp, len(cells))

    def encode(self, column: ArrayLike, matrix: Floats) -> NDArray[np.intp]:
        """Fill `matrix` (rows, width) from `column` (rows,), and return the codes (rows,)."""
        codes = self.codes(column)
        matrix[:] = codes[:, None] == np.array([*range(2, self.size), *[MISSING] * self.gaps])
        return codes

    def rule(self, allowed: Flags) -> str:
        """Describe in words the codes that `allowed` (size,) marks."""
        names = dict(enumerate(map(quoted, self.levels.values()), 2)) | ({MISSING: "missing"} if self.gaps else {})
        inside, outside = ([name for code, name in names.items() if side[code]] for side in (allowed, ~allowed))
        # "Not" takes in the rare and unseen values, which have no names to list.
        if allowed[OTHER] and (self.others or len(outside) < len(inside)):
            return f"{self.name} is {'neither' if len(outside) > 1 else 'not'} {' nor '.join(outside)}"
        return f"{self.name} is {' or '.join(inside)}"


Feature = Quantity | Category


@dataclass(frozen=True)
class EncodedRows:
    """These are the same rows in both forms, as codes and as a scaled matrix."""

    codes: NDArray[np.uint8]  # (rows, features)
    matrix: Floats  # (rows, the features' widths)

    def __getitem__(self, chosen: NDArray[Any]) -> "EncodedRows":
        return EncodedRows(self.codes[chosen], self.matrix[chosen])


@dataclass(frozen=True)
class Encoding:
    """An encoding turns columns into rows for the models. It never sees outcomes, so held-out rows may shape it."""

    features: list[Feature]
    left_out: dict[str, str]

    @classmethod
    def learn(cls, columns: Columns) -> Self:
        """Make a feature of each useful column, and note why the others are left out."""
        found = {name: _feature(name, _array(name, column)) for name, column in columns.items()}
        left_out = {name: why for name, why in found.items() if isinstance(why, str)}
        features = [feature for feature in found.values() if not isinstance(feature, str)]
        if not features:
            reasons = "".join(f"; {quoted(name)} {why}" for name, why in list(left_out.items())[:5])
            raise InvalidInput(f"no column is left by which to tell the rows apart{reasons}")
        return cls(features, left_out)

    def encode(self, columns: Columns) -> EncodedRows:
        """Encode the columns that the features need, and pass over the others."""
        if lacking := [feature.name for feature in self.features if feature.name not in columns]:
            raise InvalidInput(f"there is no column {' or '.join(map(quoted, lacking))}, which the model needs")
        arrays = [_array(feature.name, columns[feature.name]) for feature in self.features]
        if len(lengths := set(map(len, arrays))) > 1:
            raise InvalidInput(f"the columns differ in length, from {min(lengths):,} to {max(lengths):,}")
        starts = np.cumsum([0, *(feature.width for feature in self.features)])
        codes = np.empty((len(arrays[0]), len(arrays)), np.uint8)
        matrix = np.empty((len(codes), starts[-1]), np.float32)
        for index, (feature, values) in enumerate(zip(self.features, arrays, strict=True)):
            codes[:, index] = feature.encode(values, matrix[:, starts[index] : starts[index + 1]])
        return EncodedRows(codes, matrix)


def _feature(name: str, values: NDArray[Any]) -> Feature | str:
    """Return the feature for a column (rows,), or the reason why it is of no use."""
    numbers = _numbers(values)
    if numbers is None:
        category = Category.learn(name, values)
        if not category.levels:
            return "is text whose values seldom repeat, like an id"
        return category if category.width + category.others > 1 else "is constant"
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) + np.isnan(numbers).any() < 2:
        return "is constant" if len(distinct) else "is empty"
    # Whole numbers that never repeat may be amounts. An id also runs in sequence, or says what it is.
    unique = len(distinct) == len(numbers) and (distinct == distinct.round()).all()
    if unique and (np.ptp(distinct) < 4 * len(distinct) or re.search(r"(?i)(^|[\W_])id$", str(name))):
        return "numbers the rows, like an id"
    return Quantity.learn(name, numbers)


def _array(name: str, column: ArrayLike) -> NDArray[Any]:
    values = np.array(column.tolist(), object) if isinstance(column, np.ma.MaskedArray) else np.asarray(column)
    if values.ndim != 1:
        raise InvalidInput("must have one value for each row", name)
    return values


def _without_none(values: NDArray[Any]) -> list[Any]:
    return ["" if value is None else value for value in values.tolist()]


def _numbers(values: NDArray[Any]) -> Floats | None:
    """Return `values` (rows,) as floats with NaN for what is missing or infinite, or None if any is not a number."""
    if values.dtype.kind in "mM":
        seconds = values.astype(f"{values.dtype.kind}8[s]").astype(np.int64)
        return np.where(np.isnat(values), np.nan, seconds)
    if values.dtype.kind not in "biuf":
        numeric = (Real, Decimal, np.bool_)
        if not all(isinstance(value, numeric) or not label(value) for value in values):
            return None
        values = np.array([value if isinstance(value, numeric) else np.nan for value in values])
    numbers = values.astype(float)
    return np.where(np.abs(numbers) < 1e150, numbers, np.nan)  # their squares must be finite too
