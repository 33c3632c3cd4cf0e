"""Writes files whole or not at all, and the rows of a DuckDB query as CSV or Parquet."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from recommender.errors import InvalidInput
from recommender.files.formats import Connection, literal
from recommender.runtime import disk

_FORMATS = {
    ".csv": "FORMAT csv, HEADER false, COMPRESSION none",
    ".csv.gz": "FORMAT csv, HEADER false, COMPRESSION gzip",
    ".parquet": "FORMAT parquet",
}
FORMULA = r"(\s*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]|[\t\r])"  # how one begins, in full width too
# Signed numbers in any country's spelling, and a lone dash, can run nothing.
HARMLESS = r"(?i)\s*[-+]([$€£]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(e[-+]?\d+)?[%$€£]?|inf|infinity)?\s*"


def check_target(path: Path, inputs: Sequence[Path] = ()) -> None:
    """Raise unless `write` could write to a path. Call it before long work, so that a bad path does not waste that."""
    _format(path)
    check_place(path, inputs)


def check_place(path: Path, inputs: Sequence[Path]) -> None:
    """Raise unless a path is a file in a writable folder, and is none of the `inputs`."""
    if (path.exists() and not path.is_file()) or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InvalidInput(f"{path} is not a file in a folder that can be written to")
    if any(
        path.resolve() == one.resolve() or (path.exists() and one.exists() and path.samefile(one)) for one in inputs
    ):
        raise InvalidInput(f"{path} is one of the files being read; write to another")


def write(
    connection: Connection, query: str, path: Path, names: Sequence[str] | None = None, inputs: Sequence[Path] = ()
) -> int:
    """Write a query's rows in the format that the suffix tells, and return how many.

    `inputs` are the files that must not be replaced.

    `names` replace the query's own. In CSV they may be empty or repeat, which those of a query cannot.
    """
    check_target(path, inputs)
    names = connection.sql(query).columns if names is None else names
    columns = [f"#{number}" for number in range(1, len(names) + 1)]
    as_csv = "csv" in _format(path)
    if as_csv:
        header = ", ".join(_inert(literal(name)) if name else "NULL" for name in names)
        cells = ", ".join(_inert(f"{column}::VARCHAR") for column in columns)
        query = f"SELECT {header} UNION ALL SELECT {cells} FROM ({query})"
    else:
        cells = ", ".join(
            f"{column} AS {_identifier(name or column)}" for column, name in zip(columns, names, strict=True)
        )
        query = f"SELECT {cells} FROM ({query})"
    with drafted(path) as draft:
        try:
            [(rows,)] = connection.execute(f"COPY ({query}) TO {literal(draft)} ({_format(path)})").fetchall()
        except duckdb.IOException as error:
            raise OSError(f"{path} cannot be written: {str(error).splitlines()[0]}") from None
    return rows - as_csv


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Give a file to write, which becomes `path` if the block ends well."""
    path = path.resolve()  # the draft goes beside the real file, as a rename is atomic only within one file system
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
        yield (draft := Path(folder) / "draft")
        disk.sync(draft)
        draft.replace(path)


def _format(path: Path) -> str:
    for suffix, options in _FORMATS.items():
        if path.name.lower().endswith(suffix):
            return options
    raise InvalidInput(f"{path} must end in one of {', '.join(_FORMATS)}")


def _inert(text: str) -> str:
    """Return SQL that puts an apostrophe before text that a spreadsheet would take for a formula."""
    risky = f"regexp_matches({text}, {literal('^' + FORMULA)}) AND NOT regexp_full_match({text}, {literal(HARMLESS)})"
    return f"CASE WHEN {risky} THEN '''' || {text} ELSE {text} END"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
