"""Reads, with raw bulk SQL, the rows that impressions share: profiles, eligible sets and article versions.

Each kind goes by the name of its column in `impressions`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from recommender.store import catalogue
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure import terms
from recommender.store.erasure.id_set import IdSet
from recommender.store.erasure.terms import Term
from recommender.store.log import impression_log

PROFILE, ELIGIBLE_SET, ARTICLE_VERSION = "profile", "eligible_set", "article_version"
_AT_ONCE = 1000


class Kind(NamedTuple):
    """Says where rows of one kind are kept, how to read them by id, and which terms one has."""

    table: str
    read: Callable[[Session, Sequence[int]], Mapping[int, Any]]
    side: str
    terms: Callable[[Any], Iterable[Term]]


KINDS = {
    PROFILE: Kind("profiles", impression_log.profiles, terms.VISITOR, terms.of_profile),
    ARTICLE_VERSION: Kind("article_versions", catalogue.by_number, terms.ARTICLE, terms.of_article),
    ELIGIBLE_SET: Kind("eligible_sets", impression_log.eligible_sets, terms.ARTICLE, terms.of_eligible_set),
}


def ids(database: Database, kind: str, which: str = "true") -> np.ndarray:
    """Return in order the ids of the stored rows that meet an SQL condition."""
    table, found = KINDS[kind].table, IdSet()
    for bounds in steps.ranges(database, table, "id", -(2**63)):
        with database.read() as session:
            found.add(*session.columns(["id"], f"FROM {table} WHERE id > :low AND id <= :high AND {which}", **bounds))
    return found.array()


def read(database: Database, kind: str, wanted: np.ndarray) -> Iterator[tuple[int, Any]]:
    """Yield each of these rows that exists with its id, reading a few at a time."""
    for start in range(0, len(wanted), _AT_ONCE):
        with database.read() as session:
            found = KINDS[kind].read(session, wanted[start : start + _AT_ONCE].tolist())
        yield from found.items()


def inline_in(session: Session, sets: np.ndarray) -> Iterator[list[int]]:
    """Yield the inline article versions that each of these eligible sets lists, if it has any."""
    sql = "SELECT definition FROM eligible_sets WHERE id IN :ids AND definition LIKE :pattern"
    for start in range(0, len(sets), _AT_ONCE):
        for (text,) in session.for_ids(sql, sets[start : start + _AT_ONCE].tolist(), pattern='%"offered":[%'):
            yield msgspec.json.decode(text, type=impression_log.EligibleSet).offered or []


def absent(database: Database, wanted: Iterable[Term], among: Callable[[str], np.ndarray] | None = None) -> set[Term]:
    """Return the terms that no shared row has. `among` gives the ids of the rows that count, if not all do."""
    left: dict[str, set[Term]] = {terms.VISITOR: set(), terms.ARTICLE: set()}
    for term in wanted:
        left[term[0]].add(term)
    for name, kind in KINDS.items():
        if sought := left[kind.side]:
            counted = among(name) if among else ids(database, name)
            for _, row in read(database, name, counted[::-1]):  # the latest articles are the likeliest to be named
                sought.difference_update(kind.terms(row))
                if not sought:
                    break
    return left[terms.VISITOR] | left[terms.ARTICLE]
