"""Does long work on the database in steps so short that serving goes on between them.

These are bulk changes to tables and conditions that callers give as text, so they are raw SQL.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from recommender.store.engine.database import Database, Session

READ = 200_000  # rows that one statement looks at
WRITTEN = 2000  # rows that one transaction changes
STATEMENTS = 200  # rows that one transaction changes, where each takes statements of its own
_PAUSE_SECONDS = 0.002  # lets a server that is polling for SQLite's lock have its turn


@contextmanager
def write(database: Database) -> Iterator[Session]:
    """Give a transaction for one step, after a pause in which others can write."""
    time.sleep(_PAUSE_SECONDS)
    with database.write() as session:
        yield session


def for_ids(database: Database, sql: str, ids: Sequence[Any], **parameters: Any) -> None:
    """Run an UPDATE or DELETE with `IN :ids`, in one transaction for each `WRITTEN` ids."""
    for start in range(0, len(ids), WRITTEN):
        with write(database) as session:
            session.run(sql, ids=ids[start : start + WRITTEN], **parameters)


def by_weight(weighted: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
    """Cut pairs of an id and its number of rows into lists of ids that each have about `WRITTEN` rows."""
    ids, rows = [], 0
    for name, weight in weighted:
        ids.append(name)
        if (rows := rows + weight) >= WRITTEN:
            yield ids
            ids, rows = [], 0
    if ids:
        yield ids


def ranges(database: Database, table: str, key: str, low: Any, high: Any = None) -> Iterator[dict[str, Any]]:
    """Yield parameters for `key > :low AND key <= :high` that together cover an indexed column above `low`."""
    with database.read() as session:
        high = session.scalar(f"SELECT max({key}) FROM {table}") if high is None else high
    sql = f"SELECT {key} FROM {table} WHERE {key} > :low AND {key} < :high ORDER BY {key} LIMIT 1 OFFSET {READ}"
    while high is not None and low != high:
        with database.read() as session:
            edge = session.scalar(sql, low=low, high=high) or high
        yield {"low": low, "high": edge}
        low = edge


def delete(database: Database, table: str, key: str, which: str, **parameters: Any) -> None:
    """Delete the rows that meet a condition, from a table whose key is text."""
    for bounds in ranges(database, table, key, ""):
        with database.read() as session:
            sql = f"SELECT {key} FROM {table} WHERE {key} > :low AND {key} <= :high AND {which}"
            ids = session.run(sql, **bounds, **parameters).scalars().all()
        for_ids(database, f"DELETE FROM {table} WHERE {key} IN :ids", ids)
