"""Looks up a column of the profiles or the article versions that many impressions point at, with raw bulk SQL."""

from collections.abc import Callable
from functools import cache

import numpy as np

from recommender.store import catalogue
from recommender.store.engine.database import Database

Labelled = tuple[np.ndarray, np.ndarray]  # distinct labels, and each event's index among them


def labeller(database: Database, table: str, ids: np.ndarray, length: int | None = None) -> Callable[[str], Labelled]:
    """Return a function that gives a column's labels for these row ids, shape (n,). A missing one is "".

    Each is one bulk read, when asked. Attributes are cut to `length`, if there is one.
    """
    distinct, index = np.unique(ids, return_inverse=True)

    @cache
    def labels(name: str) -> Labelled:
        text = name if name == "article_id" or length is None else f"substr({name}, 1, {length})"
        with database.read() as session:
            which, parameters = session.among("id", distinct)
            stored, texts = session.columns(["id"], f"FROM {table} WHERE {which}", text, **parameters)
        numbers, codes = {"": 0}, np.zeros(len(distinct), int)
        codes[np.searchsorted(distinct, stored)] = [numbers.setdefault(one or "", len(numbers)) for one in texts]
        return np.array(list(numbers), object), codes[index]

    return labels


def variant_ids(database: Database, versions: np.ndarray, numbers: np.ndarray) -> Labelled:
    """Return the ids of the variants that have these numbers in these article versions. Number 0 is "no variant"."""
    stored, story = labeller(database, "article_versions", versions * (numbers > 0))("variants")
    ids = [["", *(one.id for one in catalogue.variants_of(text))] for text in stored]
    starts = np.cumsum([0, *map(len, ids)])
    distinct, index = np.unique(np.array([one for some in ids for one in some], object), return_inverse=True)
    return distinct, index[starts[story] + numbers]
