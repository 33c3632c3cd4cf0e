"""Searching every store for some text, without the service's help."""

import re
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import sqlalchemy as sa


def stores(sql):
    """Return the contents of each column of each table and archive file, and the bytes of SQLite's files."""
    found = {}
    with sql.engine.connect() as connection:
        for table in sa.inspect(connection).get_table_names():
            rows = connection.execute(sa.text(f"SELECT * FROM {table}"))
            # A model's payload is MessagePack, which holds text as it is.
            for column, values in zip(rows.keys(), zip(*rows.all(), strict=True), strict=False):
                found[f"{table}.{column}"] = str(values)
    for path in Path().glob("archive/*/*"):
        found |= {f"{path}.{name}": str(values) for name, values in pq.ParquetFile(path).read().to_pydict().items()}
    if sql.engine.name == "sqlite":  # closing the file in this process would release the service's locks on it
        paths = list(Path().glob(f"{Path(sql.engine.url.database).name}*"))
        found["bytes"] = subprocess.run(["cat", *paths], capture_output=True, check=True).stdout.decode("latin-1")
    return found


def traces(sql, pattern):
    """Return the stores in which a regular expression matches, in either case."""
    return {name for name, text in stores(sql).items() if re.search(pattern, text.lower())}
