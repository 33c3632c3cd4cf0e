"""Reads the impressions of some batches as arrays, from the database or the archive alike, with raw bulk SQL."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Database, Session
from recommender.store.log import exclusions, logged_histories, named_outcomes
from recommender.store.log.batches import Batches, still_there, truncated
from recommender.store.log.readers import READER, reader_digests

Columns = dict[str, np.ndarray]
T = TypeVar("T")

# Fractions travel as whole numbers of these parts, after adding the second figure.
_UNITS = {"reward": (2**24, 0), "propensity": (2**60, 0), "shown_at": (1000, 0.5)}
_UNITS |= {"predicted_ctr": (2**30, 0), "weight": (2**20, 0)}
SQL = {
    "reward": "coalesce(o.reward, 0)",
    "propensity": "coalesce(i.propensity, 0)",
    "predicted_ctr": "coalesce(i.predicted_ctr, 0)",
    "weight": "coalesce(i.weight, 1)",
    "eligible_set": "coalesce(i.eligible_set, 0)",
    "eligible_count": "coalesce(i.eligible_count, 0)",
    "history": "coalesce(i.history, 0)",
    "signals": "coalesce(i.signals, 0)",
    "variant_number": "coalesce(i.variant_number, 0)",
    "variant_cohort": "coalesce(i.variant_cohort, 0)",
    "named": "CASE WHEN i.user_id IS NULL THEN 0 ELSE 1 END",
    "chosen": "CASE WHEN i.policy IN ('imported', 'pinned', 'apprentice') THEN 0 ELSE 1 END",  # by a policy of ours
}
OUTCOME = """LEFT JOIN outcomes o ON o.impression = i.id
    AND o.batch NOT IN (SELECT id FROM batches WHERE epoch IS NULL AND staged = 1)"""


def impressions(database: Database, batches: Batches, names: Sequence[str], every: bool = False) -> Columns:
    """Return columns of the impressions that may be learnt from, or with `every` of all.

    Each has shape (n,). `batch` is an index of `batches`, and what is missing is 0.

    `reader` is a digest of the user id or, without one, of the request. `reward` is all that has come so far.
    `excluded` is 1 where an exclusion covers the impression. `outcome NAME` is the value of a named outcome.
    """
    return _read(database, batches, names, False, every)


def outcomes(database: Database, batches: Batches, names: Sequence[str], every: bool = False) -> Columns:
    """Return the impressions whose reward is in these batches. A late one is in another batch than its impression."""
    return _read(database, batches, names, True, every)


def events(database: Database, batches: Batches, names: Sequence[str], every: bool = False) -> Columns:
    """Return the `impressions` and then the `outcomes`, with `is_shown` true for the former, whose `reward` is 0."""
    shown, told = impressions(database, batches, names, every), outcomes(database, batches, (*names, "reward"), every)
    sizes = len(shown[names[0]]), len(told["reward"])
    shown["reward"] = np.zeros(sizes[0])
    return {name: np.append(shown[name], told[name]) for name in shown} | {"is_shown": np.repeat([True, False], sizes)}


def with_user_ids(session: Session, batches: Batches, names: Sequence[str]) -> tuple[Columns, list[str | None]]:
    """Return columns of the impressions in the database that allow learning, excluded or not, and their user ids.

    Here `batch` is an id.
    """
    here = batches[batches.files == 0]
    *read, user_ids = _query(session, here, names, "i.user_id", "AND i.learn = 1")
    return {name: _from_units(name, one) for name, one in zip(names, read, strict=True)}, user_ids


def histories(database: Database, batches: Batches) -> dict[int, bytes]:
    """Return the packed histories that the batches' impressions point at, by the id in their column `history`.

    One is missing if its reader has been erased since that column was read.
    """

    def select(session: Session, piece: Batches) -> dict[int, bytes]:
        return logged_histories.by_id(session, _select(["history"], False, True, session, piece)["history"])

    found, moved = _from_database(database, batches, select)
    if moved:
        from recommender.store.archive import archived

        with database.read() as session:
            places = archived.places(session, moved)
        for place in places:
            found |= archived.histories(place)
    return found


def imported_versions(database: Database, since: float, until: float, batches: Batches) -> np.ndarray:
    """Return the article versions that imported impressions of a period have."""

    def select(session: Session, piece: Batches) -> np.ndarray:
        which, parameters = session.among("batch", piece.ids)
        sql = f"""SELECT DISTINCT article_version FROM impressions
            WHERE {which} AND eligible_set IS NULL AND shown_at >= :since AND shown_at < :until"""
        return np.array(session.run(sql, since=since, until=until, **parameters).scalars().all(), np.int64)

    found, archived = _from_database(database, batches, select)
    for part in _from_archive(database, archived, ("article_version", "eligible_set", "shown_at"), False, True):
        wanted = (part["eligible_set"] == 0) & (part["shown_at"] >= since) & (part["shown_at"] < until)
        found = np.union1d(found, part["article_version"][wanted])
    return found


def _read(database: Database, batches: Batches, names: Sequence[str], of_outcomes: bool, every: bool) -> Columns:
    found, archived = _from_database(database, batches, partial(_select, names, of_outcomes, every))
    parts = _from_archive(database, archived, names, of_outcomes, every)
    columns = {}
    for name in names:
        unit, shift = _units(name)
        more = [(part[name] * unit + shift).astype(np.int64) if unit else part[name] for part in parts]
        columns[name] = _from_units(name, np.concatenate([found[name], *more]) if more else found[name])
    if "batch" in names:
        columns["batch"] = batches.index_of(columns["batch"])
    return columns


def _from_database(database: Database, batches: Batches, select: Callable[[Session, Batches], T]) -> tuple[T, Batches]:
    """Return what `select` reads, and the batches that are in the archive.

    Rows outlive their batch, so a batch that is still there afterwards was read whole.
    """
    here = batches.files == 0
    with database.read() as session:
        while True:
            found = select(session, batches[here])
            if (stayed := still_there(session, batches.ids[here])).all():
                return found, batches[~here]
            here[here] = stayed


def _from_archive(
    database: Database, batches: Batches, names: Sequence[str], of_outcomes: bool, every: bool
) -> list[Columns]:
    if not batches:
        return []
    from recommender.store.archive import archived

    with database.read() as session:
        rules = exclusions.rules(session, float(batches.seconds.min() - DAY), float(batches.seconds.max() + 1))
        places = archived.places(session, batches)
    return [archived.columns(place, names, of_outcomes, rules, every) for place in places]


def _select(names: Sequence[str], of_outcomes: bool, every: bool, session: Session, batches: Batches) -> Columns:
    numbers, text = [name for name in names if name != "reader"], READER if "reader" in names else None
    included = exclusions.condition(session)
    excluded = f"CASE WHEN coalesce(i.weight, 1) > 0 {included} THEN 0 ELSE 1 END"
    only = "" if every else f"AND i.learn = 1 {included}"
    read = _query(session, batches, numbers, text, only, of_outcomes, excluded=excluded)
    return dict(zip(numbers, read, strict=False)) | ({"reader": reader_digests(read[-1])} if text else {})


def _query(
    session: Session,
    batches: Batches,
    names: Sequence[str],
    text: str | None,
    only: str,
    of_outcomes: bool = False,
    **more: str,
) -> list[Any]:
    """Return columns as whole numbers, and then a list for the SQL `text` if there is one.

    `only` is a condition that begins with AND, and `more` has the SQL of further columns.
    """
    batch = "o.batch" if of_outcomes else "i.batch"
    which, parameters = session.among(batch, batches.ids)
    which += f" AND i.deferred = 0 {only}"
    if of_outcomes:
        source = f"FROM outcomes o CROSS JOIN impressions i WHERE {which} AND i.id = o.impression"
    else:
        source = f"FROM impressions i {OUTCOME * ('reward' in names)} WHERE {which}"
    sql = SQL | {"batch": batch} | more
    integers = [_integer(session, sql, name) for name in names]
    return session.columns(integers, source, text, **parameters)


def _integer(session: Session, sql: dict[str, str], name: str) -> str:
    """Return SQL for a column as a whole number. `sql` has the columns that are not simply the impression's."""
    outcome, (unit, shift) = named_outcomes.name_in(name), _units(name)
    value = named_outcomes.value_sql(outcome) if outcome else sql.get(name, f"i.{name}")
    return truncated(session, f"{value} * {unit} + {shift}") if unit else value


def _from_units(name: str, whole: np.ndarray) -> np.ndarray:
    return whole / unit if (unit := _units(name)[0]) else whole


def _units(name: str) -> tuple[float, float]:
    return (2**23, 0.5) if named_outcomes.name_in(name) else _UNITS.get(name, (0, 0))
