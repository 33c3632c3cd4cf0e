"""Stores impressions' named outcomes, such as seconds read. Clicks and rewards are in the table `outcomes`.

An outcome has a row for each time that its value rose, and the largest stands. The SQL is raw, as serving runs it and
bulk reads share it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recommender.store.engine.database import Session

# SQL that holds if no later row has replaced the row `n`.
STANDS = """NOT EXISTS (SELECT 1 FROM named_outcomes later
    WHERE later.impression = n.impression AND later.name = n.name AND later.value > n.value)"""
COLUMN = "outcome "  # With a name after it, this asks `rows` for that outcome's values.


class Rise(NamedTuple):
    """Records that an impression's outcome has a new value. `previous` is 0 for its first."""

    impression: str
    name: str
    value: float
    previous: float
    recorded_at: float
    batch: int


def add(session: Session, rises: Sequence[Rise]) -> None:
    """Store rises. Each must be in a batch that has not been sealed."""
    session.insert("named_outcomes", Rise._fields, rises, if_new=True)


def standing(session: Session, impression_ids: Sequence[str]) -> defaultdict[str, dict[str, float]]:
    """Return the outcomes of each of these impressions, by name."""
    sql = "SELECT impression, name, value FROM named_outcomes WHERE impression IN :ids"
    return _largest(session.for_ids(sql, impression_ids))


def of_batches(session: Session, batches: np.ndarray) -> defaultdict[str, dict[str, float]]:
    """Return by name the outcomes of those impressions of the (n,) batches that have any, however late they came."""
    which, parameters = session.among("i.batch", batches)
    sql = f"""SELECT i.id, n.name, n.value FROM impressions i CROSS JOIN named_outcomes n
        WHERE {which} AND n.impression = i.id"""
    return _largest(session.run(sql, **parameters) if names(session) else ())


def names(session: Session) -> list[str]:
    """Return in order the names that the site's outcomes have had, archived ones included."""
    return list(session.run("SELECT name FROM outcome_names ORDER BY name").scalars())


def names_to_extend(session: Session, wanted: Iterable[str]) -> set[str]:
    """Return the site's names. If a wanted one is new, nobody else can add any until the transaction ends."""
    if not (known := set(names(session))).issuperset(wanted):
        session.lock("outcome names")
        return set(names(session))
    return known


def add_names(session: Session, new: Iterable[str]) -> None:
    """Add to the site's names."""
    session.insert("outcome_names", ["name"], [[name] for name in sorted(new)], if_new=True)


def name_in(column: str) -> str | None:
    """Return the outcome whose values a column has, or None if it is another kind of column."""
    return column.removeprefix(COLUMN) if column.startswith(COLUMN) else None


def value_sql(name: str) -> str:
    """Return SQL for the value of the impression `i`'s outcome, or 0. The name must have been checked."""
    return f"coalesce((SELECT max(n.value) FROM named_outcomes n WHERE n.impression = i.id AND n.name = '{name}'), 0)"


def _largest(rows: Iterable[Any]) -> defaultdict[str, dict[str, float]]:
    found = defaultdict[str, dict[str, float]](dict)
    for impression, name, value in rows:
        found[impression][name] = max(value, found[impression].get(name, 0.0))
    return found
