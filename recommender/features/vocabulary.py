"""Numbers the indicator features of one side, visitors or articles, within fixed bounds."""

import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from recommender.features.attributes import NAMES, Attributes, Value, as_number, values_of

MOST_ATTRIBUTES = 256
OVERFLOW_BUCKETS = 32
QUANTILE_BINS = 8
FEW_NUMBERS = 32  # up to here each number is a value of its own, as the hours of a day should be
RECURRING = 3  # impressions that earn a value its own feature when there is no room for all


@dataclass
class Attribute:
    index: int
    cuts: list[float] = field(default_factory=list)
    overflowed: bool = False
    features: dict[str, int] = field(default_factory=dict)

    def label(self, value: Value) -> str:
        """The key in `features` that stands for a value. Bins and buckets start with NUL, which no value holds."""
        if self.cuts and (number := as_number(value)) is not None:
            return f"\0bin {bisect_right(self.cuts, number)}"
        text = str(value)
        if self.overflowed and text not in self.features:
            return f"\0bucket {zlib.crc32(text.encode()) % OVERFLOW_BUCKETS}"
        return text


@dataclass
class Vocabulary:
    """Features are only ever appended, so a refresh keeps the numbers of the version that it starts from.

    The first features are reserved: `owners` holds the attribute of each feature, theirs included.
    """

    most_values: int
    first_attribute: int
    owners: list[int]
    attributes: dict[str, Attribute] = field(default_factory=dict)

    @property
    def attribute_count(self) -> int:
        return self.first_attribute + len(self.attributes)

    def encode(self, attributes: Attributes) -> tuple[int, ...]:
        """The sorted features of those values that have been seen before."""
        found = set()
        for name, value in attributes.items():
            if known := self.attributes.get(name):
                for one in values_of(value):
                    if (feature := known.features.get(known.label(one))) is not None:
                        found.add(feature)
        return tuple(sorted(found))

    def unseen(self, attributes: Attributes) -> list[int]:
        """The known attributes that have a value never seen before."""
        return [
            known.index
            for name, value in attributes.items()
            if (known := self.attributes.get(name))
            and any(known.label(one) not in known.features for one in values_of(value))
        ]

    def extend(self, rows: Sequence[Attributes], impressions: Sequence[float]) -> None:
        """Give features to new values, busiest first. An attribute's cuts are fixed when it is first seen."""
        seen: defaultdict[str, Counter[Value]] = defaultdict(Counter)
        for attributes, weight in zip(rows, impressions, strict=True):
            for name, value in attributes.items():
                for one in values_of(value):
                    seen[name][one] += weight  # type: ignore[assignment]
        for name in sorted(seen, key=lambda name: (-seen[name].total(), name)):
            if name not in self.attributes and len(self.attributes) < MOST_ATTRIBUTES:
                self.attributes[name] = Attribute(self.attribute_count, [] if name in NAMES else _cuts(seen[name]))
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


def _cuts(seen: Counter[Value]) -> list[float]:
    numbers = [(value, weight) for value, weight in seen.items() if not isinstance(value, str)]
    if len(numbers) <= FEW_NUMBERS:
        return []
    values, weights = np.array(numbers, dtype=float).T
    shares = np.arange(1, QUANTILE_BINS) / QUANTILE_BINS
    quantiles = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    # A cut just above a quantile leaves a very common value, such as 0, in a bin of its own.
    return np.nextafter(np.unique(quantiles), np.inf).tolist()
