"""Reads every impression of a period, from the archive and then the database, as Arrow tables."""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recommender.errors import Conflict
from recommender.store.archive import archive_index, archived, moving, parquet
from recommender.store.engine.database import Database
from recommender.store.log import batches, exclusions

_CONTENT = pa.field(parquet.CONTENT, pa.dictionary(pa.int32(), pa.binary()))
_STORED = [name for name in parquet.SCHEMA.names if name != parquet.CONTENT]
SCHEMA = pa.schema([*map(parquet.SCHEMA.field, _STORED), _CONTENT, ("settled", pa.int8()), ("excluded", pa.int8())])


def tables(
    database: Database, since: float, until: float, now: float, progress: Callable[[int, int], None]
) -> Generator[pa.Table, None, None]:
    """Yield the tables, each in order of time. The caller keeps archiving from running meanwhile.

    Every row that has a `history` has it packed in `history_content`.
    """
    with database.read() as session:
        files, stored = archive_index.files(session, since, until), batches.touching(session, since, until)
        pending = session.columns(["id"], "FROM batches WHERE epoch IS NULL AND settles_at > :now", now=now)[0]
        rules = exclusions.rules(session, since, until)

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
        table = group.select(_STORED).filter((seconds >= since) & (seconds < until))
        if len(table):
            table = table.sort_by([(name, "ascending") for name in ("seconds", "request_id", "position")])
            flags = ~np.isin(table["batch"].to_numpy(), pending), archived.excluded(table, rules)
            contents = _contents(group, table["history"])
            yield pa.table([*table.columns, contents, *(one.astype(np.int8) for one in flags)], schema=SCHEMA)
        done += len(group)
        progress(done, max(total, done))


def _contents(group: pa.Table, ids: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return the history that each id stands for in a group, without a copy for each impression of a slate."""
    held = group.select(["history", parquet.CONTENT]).drop_null()
    places = pc.index_in(ids.combine_chunks(), held["history"].combine_chunks())
    return pa.DictionaryArray.from_arrays(places, held[parquet.CONTENT].combine_chunks())
