"""Streams the log into an open file, in any of the formats."""

import gzip
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recommender.files import exported
from recommender.files.exporting import Exported
from recommender.files.exporting.decisions import Decisions, Times
from recommender.files.importing import Progress
from recommender.store.engine.database import Database
from recommender.store.log import whole_log

SCHEMA = pa.schema(map(whole_log.SCHEMA.field, exported.COLUMNS))


def write(
    database: Database, path: Path, format: str, zipped: bool, times: Times, actions: int, progress: Progress
) -> Exported:
    """Write the impressions of a period to a path. A line of DSJSON has at most `actions` articles."""
    with ExitStack() as stack:
        tables = stack.enter_context(closing(whole_log.tables(database, *times, progress)))
        file: Any = stack.enter_context(path.open("wb"))
        if zipped:
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=3, fileobj=file))
        if format == "dsjson":
            decisions = Decisions(database, times, actions)
            for table in tables:
                file.writelines(decisions.lines(table))
            return Exported(format, decisions.written, 0, dict(+decisions.left_out), decisions.sampled)

        rows = settled = 0
        if format == "csv":
            add = exported.begin_csv(file, SCHEMA)
        else:
            add = stack.enter_context(pq.ParquetWriter(file, SCHEMA, compression="zstd")).write_table
        for table in tables:
            rows, settled = rows + len(table), settled + int(table["settled"].to_numpy().sum())
            add(table.select(SCHEMA.names))
        return Exported(format, rows, rows - settled, {}, 0)
