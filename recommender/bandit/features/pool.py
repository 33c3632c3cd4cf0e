"""Holds the articles that can be shown at one moment."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from recommender.bandit.features.attributes import Attributes, values_of
from recommender.bandit.readers.history import article_keys
from recommender.bandit.readers.signals import packed

Where = Mapping[str, list[str]]


@dataclass(frozen=True)
class Pool:
    """Lists articles. An article's place in these sequences is its *column* in every table of scores."""

    ids: list[str]
    attributes: list[Attributes]
    values: np.ndarray
    age_seconds: np.ndarray
    signals: np.ndarray | None = None  # (articles, signals): those that a first-time reader has, unless all are 0
    ranked_whole: bool = False  # it has no shortlist, however large it is

    def __len__(self) -> int:
        return len(self.ids)

    def aged(self, age_seconds: np.ndarray) -> "Pool":
        """Return the same articles at other ages. Unlike `replace`, this keeps the indexes that have been made."""
        aged = copy(self)
        object.__setattr__(aged, "age_seconds", age_seconds)
        return aged

    def passing(self, candidates: list[str] | None, where: Where, where_not: Where | None = None) -> np.ndarray:
        """Return whether each column is a candidate, with a wanted value of each attribute and no unwanted one."""
        passing = np.full(len(self), candidates is None)
        passing[self.columns_of(candidates or [])] = True
        for name, wanted in where.items():
            passing &= self._having(name, wanted)
        for name, unwanted in where_not.items() if where_not else ():
            passing &= ~self._having(name, unwanted)
        return passing

    def known_values(self, where: Where) -> Where:
        """Return the filter without the values that no article here has."""
        return {name: [one for one in wanted if (name, one) in self._by_value] for name, wanted in where.items()}

    def columns_of(self, article_ids: Iterable[str]) -> list[int]:
        """Return the sorted columns of some articles.

        An article has none if it is not here, and in an evaluation one for each of its versions.
        """
        return sorted({column for name in article_ids for column in self._by_id.get(name, ())})

    def columns_of_keys(self, keys: np.ndarray) -> list[int]:
        """Return the columns of the articles that have these keys, once for each time that a key is given."""
        return list(chain.from_iterable(filter(None, map(self._by_key.get, keys.tolist()))))

    @cached_property
    def keys(self) -> np.ndarray:
        """Return the (articles,) keys by which readers' histories name them."""
        return article_keys(self.ids)

    @cached_property
    def signal_codes(self) -> np.ndarray:
        """Return the (articles,) codes of `signals`."""
        return np.zeros(len(self), np.int64) if self.signals is None else packed(self.signals)

    def _having(self, name: str, values: list[str]) -> np.ndarray:
        having = np.zeros(len(self), bool)
        for value in values:
            having[self._by_value.get((name, value), [])] = True
        return having

    @cached_property
    def _by_key(self) -> Mapping[int, tuple[int, ...]]:
        return dict(zip(self.keys.tolist(), map(self._by_id.__getitem__, self.ids), strict=True))

    @cached_property
    def _by_id(self) -> Mapping[str, tuple[int, ...]]:
        columns: dict[str, tuple[int, ...]] = {}
        for column, name in enumerate(self.ids):
            columns[name] = (*columns.get(name, ()), column)
        return columns

    @cached_property
    def _by_value(self) -> Mapping[tuple[str, str], Sequence[int]]:
        columns = defaultdict[tuple[str, str], "array[int]"](partial(array, "q"))  # numpy reads these without a copy
        for column, attributes in enumerate(self.attributes):
            for name, value in attributes.items():
                for one in values_of(value):
                    columns[name, str(one)].append(column)
        return columns
