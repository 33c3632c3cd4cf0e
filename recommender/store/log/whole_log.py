"""Reads every impression of a period, from the archive and then the database, as Arrow tables."""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import pyarrow as pa

from recommender.errors import Conflict
from recommender.store.archive import archive_index, archived, moving, parquet
from recommender.store.engine.database import Database
from recommender.store.log import batches, exclusions

SCHEMA = parquet.SCHEMA.append(pa.field("settled", pa.int8())).append(pa.field("excluded", pa.int8()))


def tables(
    database: Database, since: float, until: float, now: float, progress: Callable[[int, int], None]
) -> Generator[pa.Table, None, None]:
    """Yield the tables, each in order of time. The caller keeps archiving from running meanwhile."""
    with database.read() as session:
        files, stored = archive_index.files(session, since, until), batches.touching(session, since, until)
        pending = session.columns(["id"], "FROM batches WHERE epoch IS NULL AND settles_at > :now", now=now)[0]
        rules = exclusions.rules(session)

    def groups() -> Iterator[pa.Table]:
        for file in files:
            yield from parquet.groups(file)
        try:
            for start in range(0, len(stored), moving.FILE_BATCHES):
                yield from moving.groups(database, stored[start : start + moving.FILE_BATCHES])
        except Conflict:
            raise Conflict("impressions were erased while the log was being read; try again") from None

    done, total = 0, stored.size + sum(file.impressions for file in files)
    for group in groups():
        seconds = group["seconds"].to_numpy()
        table = group.filter((seconds >= since) & (seconds < until))
        if len(table):
            table = table.sort_by([(name, "ascending") for name in ("seconds", "request_id", "position")])
            flags = ~np.isin(table["batch"].to_numpy(), pending), archived.excluded(table, rules)
            yield pa.table([*table.columns, *(one.astype(np.int8) for one in flags)], schema=SCHEMA)
        done += len(group)
        progress(done, max(total, done))
