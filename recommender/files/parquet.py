"""Loads a Parquet file."""

import re

import duckdb

from recommender.errors import InvalidInput
from recommender.files import formats
from recommender.files.formats import literal
from recommender.files.source import Column, Load, Source, check_width, trimmed


def load(file: Load) -> Source:
    """Load a file whose columns keep their types."""
    connection, path = file.connection, formats.copy(file.path, file.copy, None)
    try:
        names = connection.read_parquet(str(path)).columns
        check_width(len(names))
        cells = ", ".join(f"#{index + 1} AS c{index}" for index in range(len(names)))
        connection.execute(
            f"CREATE TABLE source AS SELECT {cells} FROM read_parquet({literal(path)}, binary_as_string = true)"
        )
    except duckdb.Error:
        raise InvalidInput("is not a whole Parquet file") from None
    columns = [
        Column(name, trimmed(f"c{index}::VARCHAR"), f"nullif(to_json(c{index})::VARCHAR, 'NaN')", f"c{index}")
        for index, name in enumerate(names)
        if not re.fullmatch(r"__index_level_\d+__", name)  # how pandas saves an index that has no name
    ]
    filled = " OR ".join(f"c{index} NOT NULL" for index in range(len(names)))
    return Source(columns, f"({filled})", lambda record: f"row {record + 1}")
