"""Numbers the indicator features of one side, visitors or articles, within fixed bounds."""

import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender.features.attributes import NAMES, Attributes, Value, as_number, values_of

MOST_ATTRIBUTES = 256
OVERFLOW_BUCKETS = 32
QUANTILE_BINS = 8
FEW_NUMBERS = 32  # up to here each number is a value of its own, as the hours of a day should be
RECURRING = 3  # impressions that earn a value its own feature when there is no room for all

_BIN_LABELS = [f"\0bin {index}" for index in range(128)]


@dataclass
class Attribute:
    index: int
    cuts: list[float] = field(default_factory=list)
    overflowed: bool = False
    features: dict[str, int] = field(default_factory=dict)

    def label(self, value: Value) -> str:
        """The key in `features` that stands for a value. Bins and buckets start with NUL, which no value holds."""
        if self.cuts and (number := as_number(value)) is not None:
            return _BIN_LABELS[bisect_right(self.cuts, number)]
        text = str(value)
        if self.overflowed and text not in self.features:
            return f"\0bucket {zlib.crc32(text.encode()) % OVERFLOW_BUCKETS}"
        return text

    def plain_features(self, values: list[Any]) -> np.ndarray | list[int]:
        """The quick way for the usual values, which are known text or a number to cut; -1 for any other."""
        if not self.cuts:
            return [self.features.get(value, -1) if type(value) is str else -1 for value in values]
        numbers = np.array([value if type(value) in (float, int) else np.nan for value in values], float)
        return np.where(np.isnan(numbers), -1, self.bins()[np.searchsorted(self.cuts, numbers, side="right")])

    def bins(self) -> np.ndarray:
        """The feature of each quantile bin, from the lowest; -1 for one that has had no data."""
        return np.array([self.features.get(label, -1) for label in _BIN_LABELS[: len(self.cuts) + 1]])


@dataclass
class Vocabulary:
    """Features are only ever appended, so a refresh keeps the numbers of the version that it starts from.

    The first features are reserved: `owners` holds the attribute of each feature, theirs included.
    """

    most_values: int
    first_attribute: int
    owners: list[int]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    bins: int = QUANTILE_BINS
    only: list[str] | None = None  # the attributes to use, if not all

    @property
    def attribute_count(self) -> int:
        return self.first_attribute + len(self.attributes)

    def copy(self) -> "Vocabulary":
        attributes = {name: replace(one, features=dict(one.features)) for name, one in self.attributes.items()}
        return replace(self, owners=list(self.owners), attributes=attributes)

    def encode(self, attributes: Attributes) -> tuple[int, ...]:
        """The sorted features of those values that have been seen before."""
        found = set()
        for name, value in attributes.items():
            if known := self.attributes.get(name):
                for one in values_of(value):
                    if (feature := known.features.get(known.label(one))) is not None:
                        found.add(feature)
        return tuple(sorted(found))

    def encode_many(self, rows: Sequence[Attributes]) -> tuple[sp.csr_array, sp.csr_array]:
        """(rows, features) with the constant, and (rows, attributes) marking where a value was never seen before."""
        grid = np.zeros((len(rows), 1 + len(self.attributes)), np.int32)  # a feature for each cell, or -1
        more: list[tuple[int, int]] = []
        unseen: list[tuple[int, int]] = []
        for column, (name, known) in enumerate(self.attributes.items(), 1):
            values = [row.get(name) for row in rows]
            grid[:, column] = known.plain_features(values)
            for row in np.flatnonzero(grid[:, column] < 0).tolist():
                if (value := values[row]) is not None:
                    found = {known.features.get(known.label(one)) for one in values_of(value)}
                    more += [(row, feature) for feature in found if feature is not None]
                    unseen += [(row, known.index)] * (None in found)
        places = np.hstack(
            [np.array([np.nonzero(grid >= 0)[0], grid[grid >= 0]]), np.array(more, int).reshape(-1, 2).T]
        )
        return (
            _marks(places, (len(rows), len(self.owners))),
            _marks(np.array(unseen, np.int64).reshape(-1, 2).T, (len(rows), self.attribute_count)),
        )

    def extend(self, rows: Sequence[Attributes], impressions: Sequence[int]) -> None:
        """Give features to new values, busiest first. An attribute's cuts are fixed when it is first seen."""
        seen: defaultdict[str, Counter[Value]] = defaultdict(Counter)
        # Nothing can be added to these, and in a stream of numbers they are nearly all of the work.
        complete = {name for name, known in self.attributes.items() if known.cuts and known.bins().min() >= 0}
        # Nor can text that has its feature, which in a refresh is nearly all of the rest.
        labels = {name: known.features for name, known in self.attributes.items() if not known.cuts}
        for attributes, weight in zip(rows, impressions, strict=True):
            for name, value in attributes.items():
                if type(value) is str and value in labels.get(name, ()):
                    continue
                if name not in complete or type(value) not in (float, int):
                    for one in values_of(value):
                        seen[name][one] += weight
        for name in sorted(seen, key=lambda name: (-seen[name].total(), name)):
            wanted = self.only is None or name in self.only
            if wanted and name not in self.attributes and len(self.attributes) < MOST_ATTRIBUTES:
                self.attributes[name] = Attribute(
                    self.attribute_count, [] if name in NAMES else _cuts(seen[name], self.bins)
                )
            if name in self.attributes:
                self._add_values(self.attributes[name], seen[name])

    def _add_values(self, attribute: Attribute, seen: Counter[Value]) -> None:
        def new_labels() -> list[tuple[str, int]]:
            labels: Counter[str] = Counter()
            for value, weight in seen.items():
                if (label := attribute.label(value)) not in attribute.features:
                    labels[label] += weight
            return sorted(labels.items(), key=lambda item: (-item[1], item[0]))

        def add(labels: list[tuple[str, int]]) -> None:
            for label, _ in labels:
                attribute.features[label] = len(self.owners)
                self.owners.append(attribute.index)

        labels, room = new_labels(), self.most_values - len(attribute.features)
        if not attribute.overflowed and len(labels) > room:
            add([item for item in labels[:room] if item[1] >= RECURRING])
            attribute.overflowed = True
            labels = new_labels()
        add(labels)


def indicator_matrix(rows: Sequence[Sequence[int]], width: int) -> sp.csr_array:
    """A (rows, width) matrix with a 1 at each listed column."""
    starts = np.cumsum([0, *map(len, rows)])
    columns = np.fromiter((column for row in rows for column in row), np.int32, starts[-1])
    return sp.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(rows), width))


def rows_of(matrix: sp.csr_array) -> list[tuple[int, ...]]:
    """The inverse of `indicator_matrix`."""
    columns = matrix.indices.tolist()
    return [tuple(columns[start:end]) for start, end in pairwise(matrix.indptr.tolist())]


def _marks(places: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(places.shape[1], np.float32), tuple(places.astype(np.int32))), shape=shape)


def _cuts(seen: Counter[Value], bins: int) -> list[float]:
    numbers = [(value, weight) for value, weight in seen.items() if not isinstance(value, str)]
    if len(numbers) <= FEW_NUMBERS:
        return []
    values, weights = np.array(numbers, dtype=float).T
    shares = np.arange(1, bins) / bins
    quantiles = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    # A cut just above a quantile leaves a very common value, such as 0, in a bin of its own.
    return np.nextafter(np.unique(quantiles), np.inf).tolist()
