"""Streams the log into an open file, in any of the formats."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from recommender.files import exported
from recommender.files.exporting import Exported
from recommender.files.exporting.decisions import Decisions
from recommender.store.engine.database import Database
from recommender.store.log import whole_log

SCHEMA = pa.schema(map(whole_log.SCHEMA.field, exported.COLUMNS))


def write(
    database: Database,
    path: Path,
    format: str,
    zipped: bool,
    times: tuple[float, float, float],
    actions: int,
    progress: Callable[[int, int], None],
) -> Exported:
    """`times` are since, until and now."""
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

        def counted() -> Iterator[pa.Table]:
            nonlocal rows, settled
            for table in tables:
                rows, settled = rows + len(table), settled + int(table["settled"].to_numpy().sum())
                yield table.select(SCHEMA.names)

        (exported.write_csv if format == "csv" else exported.write_parquet)(file, SCHEMA, counted())
        return Exported(format, rows, rows - settled, {}, 0)
