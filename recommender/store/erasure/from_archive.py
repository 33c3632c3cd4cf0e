"""Removes people from the archive's files, as `from_tables` does from the tables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recommender.store.archive import archived, moving, parquet
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.engine.database import Database
from recommender.store.erasure.from_tables import References, Replaced
from recommender.store.erasure.shared_rows import ARTICLE_VERSION, KINDS, PROFILE
from recommender.store.log import exclusions, impression_log
from recommender.store.log.readers import reader_digests

_PERSONAL = ("user_id", "request_id", "history", parquet.CONTENT)


class Survey(NamedTuple):
    """Says how many of a file's impressions name the readers, and what those and earlier erased ones point at."""

    impressions: int
    keys: dict[str, np.ndarray]

    def needs_rewriting(self, replaced: Replaced) -> bool:
        """Tell whether the file has a name or a shared row that must go."""
        return bool(self.impressions) or any(
            key in replaced[kind] for kind, keys in self.keys.items() for key in keys.tolist()
        )


def survey(file: ArchiveFile, user_ids: Sequence[str], references: References) -> Survey:
    """Note in `references` what a file's impressions point at, counting these readers as erased."""
    table = parquet.read(file, ["reader", "named", *KINDS])
    theirs, named = np.isin(table["reader"].to_numpy(), reader_digests(user_ids)), table["named"].to_numpy()
    if theirs.any():
        theirs = _among(parquet.read(file, ["user_id"]), "user_id", user_ids)
    keys = {kind: table[kind].fill_null(0).to_numpy() for kind in KINDS}
    # Before schema 0009 nothing marked them, but an impression that we served has had a name.
    if (unmarked := (named == 0) & (keys["eligible_set"] != 0)).any():
        unmarked &= ~_among(parquet.read(file, ["policy"]), "policy", [impression_log.IMPORTED])
    erased = theirs | unmarked | (named == parquet.ERASED)
    references.add(keys, erased)
    return Survey(int(theirs.sum()), {kind: np.unique(ids[erased]) for kind, ids in keys.items()})


def redacted(database: Database, file: ArchiveFile, user_ids: Sequence[str], replaced: Replaced) -> Iterator[pa.Table]:
    """Yield the file's rows without these readers' names and histories, and with the replacements of shared rows."""
    with database.read() as session:
        rules = [rule for rule in exclusions.rules(session) if rule.user_id in user_ids]
    for table in parquet.groups(file):
        theirs = _among(table, "user_id", user_ids)
        reader = table["reader"].to_numpy().copy()
        reader[theirs] = reader_digests(table["impression_id"].filter(theirs).to_pylist())
        excluded = archived.excluded(table, rules)
        new = {
            **{name: pc.if_else(theirs, None, table[name]) for name in _PERSONAL},
            "reader": reader,
            "named": np.where(theirs, np.int8(parquet.ERASED), table["named"].to_numpy()),
            "learn": table["learn"].to_numpy() * ~excluded,
            parquet.WEIGHT: pc.if_else(excluded, 0.0, table[parquet.WEIGHT]),
        }
        for kind, mapping in replaced.items():
            index = pc.index_in(table[kind], pa.array(list(mapping), pa.int64()))
            new[kind] = pc.coalesce(pa.array(list(mapping.values()), pa.int64()).take(index), table[kind])
        for kind in (PROFILE, ARTICLE_VERSION):
            if (changed := _among(table, kind, list(replaced[kind]))).any():
                with database.read() as session:
                    plain = moving.described(session, kind, new[kind].filter(changed).to_numpy())
                for name, values in plain.items():
                    new[name] = pc.replace_with_mask(table[name].combine_chunks(), changed, values)
        yield pa.table({name: new.get(name, table[name]) for name in parquet.SCHEMA.names}, parquet.SCHEMA)


def _among(table: pa.Table, name: str, values: Sequence[object]) -> np.ndarray:
    return pc.is_in(table[name], pa.array(values, table[name].type)).to_numpy()
