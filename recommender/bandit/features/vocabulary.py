"""Numbers the indicator features of one side, visitors or articles, within fixed bounds."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, filterfalse, pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.attributes import NAMES, Attributes, Value, as_number, values_of

MOST_ATTRIBUTES = 256
MOST_LISTED = 64  # features from all the lists of one visitor or article
OVERFLOW_BUCKETS = 32
QUANTILE_BINS = 8
FEW_NUMBERS = 32  # up to here each number is a value of its own, as the hours of a day should be
RECURRING = 3  # impressions that earn a value its own feature when there is no room for all

_BIN_LABELS = [f"\0bin {index}" for index in range(128)]
_BUCKET_LABELS = [f"\0bucket {index}" for index in range(OVERFLOW_BUCKETS)]


@dataclass
class Attribute:
    """Maps the values of one attribute to features."""

    index: int
    cuts: list[float] = field(default_factory=list)
    overflowed: bool = False
    features: dict[str, int] = field(default_factory=dict)

    def label(self, value: Value) -> str:
        """Return the key in `features` for a value. Bins and buckets start with NUL, which no value holds."""
        if self.cuts and (number := as_number(value)) is not None:
            return _BIN_LABELS[bisect_right(self.cuts, number)]
        text = str(value)
        if self.overflowed and text not in self.features:
            return _BUCKET_LABELS[zlib.crc32(text.encode()) % OVERFLOW_BUCKETS]
        return text

    def features_of(self, values: list[Value]) -> tuple[list[int], bool]:
        """Return the sorted features of some values, and whether any value has none."""
        get: Callable[[Any], int | None] = self.features.get
        found = set(map(get, map(self.label, values) if self.cuts else values))
        if None in found and not self.cuts:  # the slow way, for numbers and for text without a feature of its own
            found.remove(None)
            found.update(map(get, map(self.label, filterfalse(self.features.__contains__, values))))
        return sorted(filter(None, found)), None in found

    def plain_features(self, values: list[Any]) -> np.ndarray | list[int]:
        """Return quickly the feature of each value that is known text or a number to cut, else -1."""
        if not self.cuts:
            return [self.features.get(value, -1) if type(value) is str else -1 for value in values]
        numbers = np.array([value if type(value) in (float, int) else np.nan for value in values], float)
        return np.where(np.isnan(numbers), -1, self.bins()[np.searchsorted(self.cuts, numbers, side="right")])

    def bins(self) -> np.ndarray:
        """Return the feature of each quantile bin, from the lowest, or -1 for one that has had no data."""
        return np.array([self.features.get(label, -1) for label in _BIN_LABELS[: len(self.cuts) + 1]])


@dataclass
class Vocabulary:
    """Numbers the features of one side.

    Features are only ever appended, so a refresh keeps the numbers of the version that it starts from.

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
        """Return the number of attributes, the reserved ones included."""
        return self.first_attribute + len(self.attributes)

    def copy(self) -> "Vocabulary":
        """Return a copy that can be extended without changing this vocabulary."""
        attributes = {name: replace(one, features=dict(one.features)) for name, one in self.attributes.items()}
        return replace(self, owners=list(self.owners), attributes=attributes)

    def encode(self, attributes: Attributes) -> tuple[int, ...]:
        """Return the sorted features of those values that have been seen before. Long lists are cut short."""
        single, lists = [], []
        for name, value in attributes.items():
            if known := self.attributes.get(name):
                if isinstance(value, list):
                    lists.append(known.features_of(value)[0])
                elif (feature := known.features.get(known.label(value))) is not None:
                    single.append(feature)
        return tuple(sorted(single + _shortened(lists) if lists else single))

    def encode_many(self, rows: Sequence[Attributes]) -> tuple[sp.csr_array, sp.csr_array]:
        """Return (rows, features) with the constant, and (rows, attributes) marking values never seen before."""
        wide = np.fromiter(map(len, rows), int, len(rows)) > MOST_LISTED
        if wide.all() or not wide.any():
            return self._encode_alike(rows)
        # Wide rows are encoded apart, so that their names are not looked for in all the others.
        parts = (self._encode_alike(list(compress(rows, wide == kind))) for kind in (False, True))
        order = np.argsort(np.argsort(wide, kind="stable"))
        features, unseen = (sp.vstack(both, "csr")[order] for both in zip(*parts, strict=True))
        return features, unseen

    def _encode_alike(self, rows: Sequence[Attributes]) -> tuple[sp.csr_array, sp.csr_array]:
        names = sorted(self.attributes.keys() & set(chain.from_iterable(rows)))
        grid = np.zeros((len(rows), 1 + len(names)), np.int32)  # a feature for each cell, or -1
        lists: defaultdict[int, list[list[int]]] = defaultdict(list)
        unseen: defaultdict[int, list[int]] = defaultdict(list)
        for column, name in enumerate(names, 1):
            known, values = self.attributes[name], [row.get(name) for row in rows]
            grid[:, column] = known.plain_features(values)
            for row in np.flatnonzero(grid[:, column] < 0).tolist():
                if (value := values[row]) is None:
                    continue
                if isinstance(value, list):
                    listed, lacking = known.features_of(value)
                    lists[row].append(listed)
                else:
                    feature = grid[row, column] = known.features.get(known.label(value), -1)
                    lacking = feature < 0
                if lacking:
                    unseen[row].append(known.index)
        starts = np.append(0, np.cumsum((grid >= 0).sum(axis=1))).astype(np.int32)
        shape = len(rows), len(self.owners)
        features = sp.csr_array((np.ones(starts[-1], np.float32), grid[grid >= 0], starts), shape=shape)
        features.sort_indices()
        if lists:
            features += _marks({row: _shortened(found) for row, found in lists.items()}, shape)
        return features, _marks(unseen, (len(rows), self.attribute_count))

    def extend(self, rows: Sequence[Attributes], impressions: Sequence[int]) -> None:
        """Give features to new values, busiest first. An attribute's cuts are fixed when it is first seen."""
        seen: defaultdict[str, defaultdict[Value, float]] = defaultdict(lambda: defaultdict(float))
        # Nothing can be added to these, and in a stream of numbers they are nearly all of the work.
        complete = {name for name, known in self.attributes.items() if known.cuts and known.bins().min() >= 0}
        # Nor can text that has its feature, which in a refresh is nearly all of the rest.
        labels = {name: known.features for name, known in self.attributes.items() if not known.cuts}
        for attributes, weight in zip(rows, map(_weight, rows, impressions), strict=True):
            for name, value in attributes.items():
                if type(value) is str and value in labels.get(name, ()):
                    continue
                if name not in complete or type(value) not in (float, int):
                    weights = seen[name]
                    for one in values_of(value):
                        weights[one] += weight
        totals = {name: sum(weights.values()) for name, weights in seen.items()}
        for name in sorted(seen, key=lambda name: (-totals[name], name)):
            wanted = totals[name] >= 1 and (self.only is None or name in self.only)
            if wanted and name not in self.attributes and len(self.attributes) < MOST_ATTRIBUTES:
                cuts = [] if name in NAMES else _cuts(seen[name], self.bins)
                self.attributes[name] = Attribute(self.attribute_count, cuts)
            if name in self.attributes:
                self._add_values(self.attributes[name], seen[name])

    def _add_values(self, attribute: Attribute, seen: Mapping[Value, float]) -> None:
        """Give features to an attribute's new values, or hash buckets once it has no room for them all."""

        def new_labels() -> list[tuple[str, float]]:
            labels: defaultdict[str, float] = defaultdict(float)
            for value, weight in seen.items():
                if (label := attribute.label(value)) not in attribute.features:
                    labels[label] += weight
            return sorted((item for item in labels.items() if item[1] >= 1), key=lambda item: (-item[1], item[0]))

        def add(labels: list[tuple[str, float]]) -> None:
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
    """Return a (rows, width) matrix with a 1 at each listed column."""
    starts = np.cumsum([0, *map(len, rows)])
    columns = np.fromiter(chain.from_iterable(rows), np.int32, starts[-1])
    return sp.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(rows), width))


def rows_of(matrix: sp.csr_array) -> list[tuple[int, ...]]:
    """Return the columns that each row of a matrix has, which undoes `indicator_matrix`."""
    columns = matrix.indices.tolist()
    return [tuple(columns[start:end]) for start, end in pairwise(matrix.indptr.tolist())]


def compacted(matrix: sp.csr_array) -> tuple[np.ndarray, sp.csr_array]:
    """Return the columns that are in use, and the matrix of those alone."""
    used, columns = np.unique(matrix.indices, return_inverse=True)
    data = matrix.data.astype(np.float32)
    return used, sp.csr_array((data, columns, matrix.indptr), shape=(matrix.shape[0], len(used)))


def _marks(columns: Mapping[int, list[int]], shape: tuple[int, int]) -> sp.csr_array:
    rows = np.repeat(np.fromiter(columns, np.int32), list(map(len, columns.values())))
    places = rows, np.fromiter(chain.from_iterable(columns.values()), np.int32, len(rows))
    return sp.csr_array((np.ones(len(rows), np.float32), places), shape=shape)


def _shortened(lists: list[list[int]]) -> list[int]:
    """Return the first-numbered, and so busiest, features of each list.

    The lists share the room evenly, and each keeps at least one.
    """
    room, lengths = MOST_LISTED, sorted(map(len, lists), reverse=True)
    while lengths and lengths[-1] * len(lengths) <= room:
        room -= lengths.pop()
    each = max(room // len(lengths), 1) if lengths else None
    return [feature for features in lists for feature in features[:each]]


def _weight(attributes: Attributes, impressions: int) -> float:
    """Return a row's claim to features. A very wide row's is weak, so that it takes no room from ordinary ones."""
    width = len(attributes) + sum([len(value) - 1 for value in attributes.values() if type(value) is list])
    return impressions if width <= MOST_LISTED else impressions**0.5 * (MOST_LISTED / width) ** 2


def _cuts(seen: Mapping[Value, float], bins: int) -> list[float]:
    """Return the edges of the quantile bins, or none if there are few enough numbers for each to be a value."""
    numbers = [(value, weight) for value, weight in seen.items() if not isinstance(value, str)]
    if len(numbers) <= FEW_NUMBERS:
        return []
    values, weights = np.array(numbers, dtype=float).T
    shares = np.arange(1, bins) / bins
    quantiles = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    # A cut just above a quantile leaves a very common value, such as 0, in a bin of its own.
    return np.nextafter(np.unique(quantiles), np.inf).tolist()
