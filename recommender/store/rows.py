"""The impressions of some batches, as arrays."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from recommender.store import exclusions
from recommender.store.batches import Batches
from recommender.store.database import Database

Columns = dict[str, np.ndarray]

# Fractions travel as whole numbers of these parts.
_UNITS = {"reward": 2**24, "propensity": 2**60, "shown_at": 1000}
_SQL = {
    "reward": f"CAST(coalesce(o.reward, 0) * {_UNITS['reward']} AS bigint)",
    "propensity": f"CAST(coalesce(i.propensity, 0) * {_UNITS['propensity']} AS bigint)",
    "shown_at": f"CAST(round(i.shown_at * {_UNITS['shown_at']}) AS bigint)",
    "eligible_set": "coalesce(i.eligible_set, 0)",
    "named": "CASE WHEN i.user_id IS NULL THEN 0 ELSE 1 END",
    "chosen": "CASE WHEN i.policy IN ('imported', 'pinned', 'apprentice') THEN 0 ELSE 1 END",  # by a policy of ours
}
_READER = "coalesce(i.user_id, i.request_id, i.id)"
_OUTCOME = """LEFT JOIN outcomes o ON o.impression = i.id
    AND o.batch NOT IN (SELECT id FROM batches WHERE epoch IS NULL AND staged = 1)"""


def impressions(database: Database, batches: Batches, names: Sequence[str], every: bool = False) -> Columns:
    """Those that may be learnt from, unless `every`. `batch` is an index of `batches`; what is missing is 0.

    `reader` is a digest of the user id or, without one, of the request. `reward` is all that has come so far.
    """
    source = f"FROM impressions i {_OUTCOME * ('reward' in names)} WHERE {{}}"
    return _read(database, batches, names, source, "i.batch", every)


def outcomes(database: Database, batches: Batches, names: Sequence[str], every: bool = False) -> Columns:
    """The impressions whose reward is in these batches. A late one is in another batch than its impression."""
    source = "FROM outcomes o CROSS JOIN impressions i WHERE {} AND i.id = o.impression"
    return _read(database, batches, names, source, "o.batch", every)


def imported_versions(database: Database, since: float, until: float, batches: Batches) -> np.ndarray:
    """The article versions that imported impressions of a period have."""
    with database.read() as session:
        which, parameters = session.among("batch", batches.ids)
        sql = f"""SELECT DISTINCT article_version FROM impressions
            WHERE {which} AND eligible_set IS NULL AND shown_at >= :since AND shown_at < :until"""
        return np.array(session.run(sql, since=since, until=until, **parameters).scalars().all(), np.int64)


def reader_digests(names: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64, len(names)).view(np.int64)


def _read(database: Database, batches: Batches, names: Sequence[str], source: str, batch: str, every: bool) -> Columns:
    numbers = [name for name in names if name != "reader"]
    with database.read() as session:
        which, parameters = session.among(batch, batches.ids)
        which += " AND i.deferred = 0" + ("" if every else f" AND i.learn = 1 {exclusions.condition(session)}")
        integers = [batch if name == "batch" else _SQL.get(name, f"i.{name}") for name in numbers]
        read = session.columns(
            integers, source.format(which), text=_READER if "reader" in names else None, **parameters
        )
    columns = {name: one / _UNITS[name] if name in _UNITS else one for name, one in zip(numbers, read, strict=False)}
    if "reader" in names:
        columns["reader"] = reader_digests(read[-1])
    if "batch" in names:
        order = np.argsort(batches.ids)
        columns["batch"] = order[np.searchsorted(batches.ids[order], columns["batch"])]
    return columns
