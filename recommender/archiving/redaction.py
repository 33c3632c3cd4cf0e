"""Removing people from the archive's files, as `store/erasing.py` does from the tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recommender.store import archived, exclusions, moving, parquet
from recommender.store.archive_index import ArchiveFile
from recommender.store.database import Database
from recommender.store.readers import reader_digests


def of_readers(file: ArchiveFile, user_ids: Sequence[str], kinds: Sequence[str]) -> tuple[int, dict[str, set[int]]]:
    """How many impressions they have there, and what those point at."""
    if not np.isin(parquet.read(file, ["reader"])["reader"].to_numpy(), reader_digests(user_ids)).any():
        return 0, {}
    table = parquet.read(file, ["user_id", *kinds])
    table = table.filter(_among(table, "user_id", user_ids))
    return len(table), {kind: _distinct(table, kind) for kind in kinds}


def uses(file: ArchiveFile, kind: str, ids: set[int], user_ids: Sequence[str]) -> tuple[set[int], set[int]]:
    """Those of `ids` that other readers point at, and those that readers who were erased do."""
    if not _among(parquet.read(file, [kind]), kind, list(ids)).any():
        return set(), set()
    table = parquet.read(file, [kind, "user_id", "named", "eligible_set"])
    table = table.filter(_among(table, kind, list(ids)) & ~_among(table, "user_id", user_ids))
    erased = pc.and_(pc.is_null(table["user_id"]), pc.is_valid(table["eligible_set"]))  # served, so it had a name
    return _distinct(table.filter(pc.invert(erased)), kind), _distinct(table.filter(erased), kind)


def redacted(
    database: Database, file: ArchiveFile, user_ids: Sequence[str], replaced: Mapping[str, Mapping[int, int]]
) -> Iterator[pa.Table]:
    """The file's rows without these readers' names, and with other profiles and eligible sets for some."""
    with database.read() as session:
        rules = [rule for rule in exclusions.rules(session) if rule.user_id in user_ids]
    for table in parquet.groups(file):
        theirs = _among(table, "user_id", user_ids)
        reader = table["reader"].to_numpy().copy()
        reader[theirs] = reader_digests(table["impression_id"].filter(theirs).to_pylist())
        new = {
            **{name: pc.if_else(theirs, None, table[name]) for name in ("user_id", "request_id")},
            "reader": reader,
            "named": table["named"].to_numpy() * ~theirs,
            "learn": table["learn"].to_numpy() * ~archived.excluded(table, rules),
        }
        for kind, mapping in replaced.items():
            index = pc.index_in(table[kind], pa.array(list(mapping), pa.int64()))
            new[kind] = pc.coalesce(pa.array(list(mapping.values()), pa.int64()).take(index), table[kind])
        if (changed := _among(table, "profile", list(replaced["profile"]))).any():
            with database.read() as session:
                plain = moving.described(session, "profile", new["profile"].filter(changed).to_numpy())
            name = "visitor_attributes"
            new[name] = pc.replace_with_mask(table[name].combine_chunks(), changed, plain[name])
        yield pa.table({name: new.get(name, table[name]) for name in parquet.SCHEMA.names}, parquet.SCHEMA)


def _among(table: pa.Table, name: str, values: Sequence[object]) -> np.ndarray:
    return pc.is_in(table[name], pa.array(values, table[name].type)).to_numpy()


def _distinct(table: pa.Table, name: str) -> set[int]:
    return set(table[name].unique().drop_null().to_pylist())
