"""Tells a file's format from its name, and opens it, be it gzipped, a pipe or standard input."""

import gzip
import io
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import duckdb

from recommender.errors import InvalidInput, quoted
from recommender.files.options import FileOptions, Format

STANDARD_INPUT = Path("-")
LONGEST_LINE = 2**21
_SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "xlsx"),
    ".dsjson": "dsjson",
}

Connection = duckdb.DuckDBPyConnection


def format_of(path: Path, options: FileOptions) -> Format | None:
    """Return the format that the options or the file's name tell, if either does."""
    if ".parquet" in Path(path.name.lower()).suffixes:  # pandas' examples end in .parquet.gzip
        return options.format or "parquet"
    return options.format or _SUFFIXES.get(suffix(path))


def suffix(path: Path) -> str:
    """Return a file's suffix in lower case, passing over `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def name_of(path: Path) -> str:
    """Return what a message calls a file."""
    return "standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[Any]:
    """Open a file unpacked, as text or, without an encoding, as bytes. A failure to read it is `InvalidInput`."""
    try:
        with _unpacked(path) as file:
            if encoding is None:
                yield file
                return
            try:
                text = io.TextIOWrapper(file, encoding)
            except LookupError:
                raise InvalidInput(f"there is no text encoding {quoted(encoding)}") from None
            try:
                yield text
            finally:
                text.detach()  # or it would close standard input
    except UnicodeError:
        name = str(encoding).removesuffix("-sig")
        raise InvalidInput(f"is not {name} text; name its --encoding, such as cp1252 or utf-16") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def copy(path: Path, target: Path, encoding: str | None) -> Path:
    """Copy a file unpacked, and return the copy. With an encoding, it is put in UTF-8 with one kind of line end."""
    with (
        opened(path, encoding) as original,
        target.open("wb") if encoding is None else target.open("w", encoding="utf-8", newline="") as plain,
    ):
        shutil.copyfileobj(original, plain, 2**20)
    return target


def rereadable(path: Path, scratch: Path) -> Path:
    """Return the file itself or, for a pipe, which can be read only once, a copy with the same suffix."""
    return path if _is_file(path) else copy(path, scratch / f"piped{suffix(path)}", None)


def beginning(path: Path, encoding: str) -> str:
    """Return enough of a text file to tell its kind. A pipe gives nothing, and so does a file that is not text."""
    if _is_file(path):
        with suppress(InvalidInput), opened(path, encoding) as text:  # loading it names the fault
            return text.read(LONGEST_LINE)
    return ""


def literal(text: object) -> str:
    """Return text as an SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def _unpacked(path: Path) -> AbstractContextManager[Any]:
    if path != STANDARD_INPUT:
        return gzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb")
    if sys.stdin is None:
        raise InvalidInput("is closed")
    return nullcontext(sys.stdin.buffer)


def _is_file(path: Path) -> bool:
    return path != STANDARD_INPUT and path.is_file()
