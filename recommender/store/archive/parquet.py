"""Reads and writes the archive's files, wherever fsspec reaches. Arrow is slow to load, so import this late."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from recommender.bandit.features.attributes import ARTICLE_COLUMNS, VISITOR_COLUMNS
from recommender.errors import InvalidInput, RecommenderError, Unavailable
from recommender.runtime import disk
from recommender.store.archive import digests
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.log.impression_log import Impression

FORMAT = "1"
PART = ".part"  # ends the name of a file until it is verified, which keeps it out of `*.parquet`
GROUP = 100_000  # rows that are held, and stored, together
TIME = pa.timestamp("us", "UTC")
ERASED = -1  # in `named`, which is otherwise 1 if the impression has a user id and 0 if not
CONTENT = "history_content"  # what `history` points at, in only the first row of each group that has that id
WEIGHT = "reader_weight"  # which bounds the reader's influence, and is empty for 1
OUTCOMES = "outcomes"  # a JSON object of the named outcomes, which is empty if there are none
# Earlier releases' files lack these columns, which read as empty.
ADDED = (
    *("history", "signals", CONTENT, WEIGHT, OUTCOMES),
    *("variant_id", "variant_propensity", "variant_number", "variant_cohort"),
)

VISITOR = (*VISITOR_COLUMNS, "visitor_attributes")
ARTICLE = ("article_id", *ARTICLE_COLUMNS, "article_attributes")
SCHEMA = pa.schema(
    {
        # As in `impression_log`.
        **dict.fromkeys(("impression_id", "request_id"), pa.string()),
        "shown_at": TIME,
        **dict.fromkeys(("user_id", *VISITOR, *ARTICLE, "policy", "experiment", "arm"), pa.string()),
        **dict.fromkeys(("position", "eligible_count"), pa.int32()),
        **dict.fromkeys(("propensity", "predicted_ctr", "reward"), pa.float64()),
        "model_version": pa.int64(),
        "clicked_at": TIME,
        **dict.fromkeys(("clicked", "is_uniform", "learn"), pa.int8()),
        # For the service. `seconds` is `shown_at` to the last bit, and `minute` is that of the batch.
        "seconds": pa.float64(),
        **dict.fromkeys(("batch", "outcome_batch", "minute", "arm_id", "age_seconds"), pa.int64()),
        **dict.fromkeys(("profile", "article_version", "eligible_set", "reader"), pa.int64()),
        **dict.fromkeys(("named", "chosen"), pa.int8()),
        **dict.fromkeys(("history", "signals"), pa.int64()),
        CONTENT: pa.binary(),
        WEIGHT: pa.float64(),
        "variant_id": pa.string(),
        "variant_propensity": pa.float64(),
        **dict.fromkeys(("variant_number", "variant_cohort"), pa.int32()),
        OUTCOMES: pa.string(),
    }
)
# `FIELDS` gives the column that holds each field of `Impression`, and its weight. A deferred one is never archived.
_RENAMED = {"id": "impression_id", "shown_at": "seconds", "weight": WEIGHT}
FIELDS = {name: _RENAMED.get(name, name) for name in (*Impression._fields, "weight") if name != "deferred"}
_ENCODINGS = {
    **dict.fromkeys(("shown_at", "clicked_at", "batch", "outcome_batch", "history"), "DELTA_BINARY_PACKED"),
    **dict.fromkeys(("impression_id", "request_id"), "DELTA_BYTE_ARRAY"),
    **dict.fromkeys(("seconds", "age_seconds"), "BYTE_STREAM_SPLIT"),
    **dict.fromkeys(("user_id", "reader", CONTENT), "PLAIN"),
}


def folder(url: str) -> str:
    """Return a folder or URL as every process can use it. It is stored, so one that carries a secret is refused."""
    if not url.strip() or "\0" in url:
        raise InvalidInput("must be a folder or a URL", "archive_url")
    if re.search(r"://([^/@:]*:[^@]*@|.*\?)", url):
        reason = "must hold no password or query; give credentials in the environment, or in fsspec's configuration"
        raise InvalidInput(reason, "archive_url")
    try:
        system, path = fsspec.url_to_fs(url)
    except Exception as error:
        raise InvalidInput(f"cannot be opened: {_cause(error)}", "archive_url") from None
    return os.path.abspath(path) if isinstance(system, LocalFileSystem) else url.rstrip("/")


def begin(url: str) -> None:
    """Make the file's folder, and see that it can be written to."""
    with _failing(url, "written"):
        system, path = fsspec.url_to_fs(url)
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
        system.pipe_file(path + PART, b"")


def write(url: str, groups: Iterable[pa.Table]) -> int:
    """Write a file, and return how many rows it has.

    It takes its name, whole, once every value has been read back and found equal.
    """
    with _failing(url, "written"):
        system, path = fsspec.url_to_fs(url)
        with system.open(path + PART, "wb") as stream, _writer(stream) as writer:
            written = []
            for group in filter(len, groups):
                writer.write_table(group, row_group_size=len(group))
                written.append(digests.of_columns(group))
            notes = {"format": FORMAT, "name": url.rpartition("/")[2], "digests": json.dumps(written)}
            writer.add_key_value_metadata(notes)
        with _opened(url + PART) as stored:
            read_back = [digests.of_columns(stored.read_row_group(index)) for index in range(stored.num_row_groups)]
            if read_back != written or _digests(stored) != written:
                raise OSError("what was read back differs")
            count = stored.metadata.num_rows
        if isinstance(system, LocalFileSystem):
            disk.sync(path + PART)
            os.replace(path + PART, path)
            disk.sync(*Path(path).parents[:3])
        else:
            system.mv(path + PART, path)
    return count


def remove(url: str) -> None:
    """Delete a file, or what was written of it."""
    with _failing(url, "removed"):
        system, path = fsspec.url_to_fs(url)
        for one in (path + PART, path):
            with suppress(FileNotFoundError, NotADirectoryError):
                system.rm_file(one)


def read(file: ArchiveFile, columns: Sequence[str], minutes: np.ndarray | None = None) -> pa.Table:
    """Return some columns of all rows, or at least of the rows of some `minutes`, shape (n,)."""

    def attempt() -> pa.Table:
        with _checked(file) as stored:
            sizes = [stored.metadata.row_group(index).num_rows for index in range(stored.num_row_groups)]
            wanted = np.arange(len(sizes))
            if minutes is not None:  # values are checked, which the footer's statistics are not
                minute = _whole(stored, wanted.tolist(), ["minute"])["minute"].to_numpy()
                wanted = np.unique(np.repeat(wanted, sizes)[np.isin(minute, minutes)])
            return _whole(stored, wanted.tolist(), columns)

    with suppress(Unavailable):  # on an object store, a file that is replaced while it is read looks damaged
        return attempt()
    return attempt()


def groups(file: ArchiveFile, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield all rows, a group at a time."""
    with _checked(file) as stored:
        for index in range(stored.num_row_groups):
            yield _whole(stored, [index], columns)


def _writer(stream: IO[bytes]) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        stream,
        SCHEMA,
        compression="zstd",
        use_dictionary=[name for name in SCHEMA.names if name not in _ENCODINGS],
        column_encoding=_ENCODINGS,
        write_statistics=["shown_at", "impression_id", "clicked", "is_uniform"],
        write_page_checksum=True,
    )


def _whole(stored: pq.ParquetFile, indexes: list[int], columns: Sequence[str] | None) -> pa.Table:
    """Read some row groups, and raise `OSError` unless they are as they were written."""
    names = list(dict.fromkeys(columns or SCHEMA.names))
    written, tables = _digests(stored), []
    for index in indexes:
        # The digests say which columns were written, so that one whose name is damaged is not taken for absent.
        had = stored.schema_arrow.names if written is None else written[index]
        present = [name for name in names if name in had or name not in ADDED]
        table, rows = (
            stored.read_row_group(index, present, use_threads=False),
            stored.metadata.row_group(index).num_rows,
        )
        if present and len(table) != rows:
            raise OSError("rows are missing")
        if written is not None and not digests.of_columns(table).items() <= written[index].items():
            raise OSError("its values are not those that were written")
        values = [table[name] if name in present else pa.nulls(rows, SCHEMA.field(name).type) for name in names]
        tables.append(pa.table(values, names))
    return pa.concat_tables(tables or [SCHEMA.empty_table().select(names)])


def _digests(stored: pq.ParquetFile) -> list[dict[str, str]] | None:
    """Return the digests of each group, if the file has them."""
    return json.loads(stored.metadata.metadata.get(b"digests", "null"))


@contextmanager
def _opened(url: str) -> Iterator[pq.ParquetFile]:
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()  # an erasure may have replaced the file
    with (
        system.open(path, "rb") as stream,
        closing(pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)) as stored,
    ):
        yield stored


@contextmanager
def _checked(file: ArchiveFile) -> Iterator[pq.ParquetFile]:
    with _failing(file.url, "read"), _opened(file.url) as stored:
        about = stored.metadata
        notes, rows = about.metadata or {}, sum(about.row_group(one).num_rows for one in range(about.num_row_groups))
        if notes.get(b"name") != file.name.rpartition("/")[2].encode() or rows != file.impressions:
            raise OSError("it is not the file that was written")
        if notes.get(b"format") != FORMAT.encode():
            raise OSError("it has another release's format")
        yield stored


@contextmanager
def _failing(url: str, done: str) -> Iterator[None]:
    try:
        yield
    except (RecommenderError, MemoryError):
        raise
    except Exception as error:  # each of fsspec's back ends has errors of its own
        raise Unavailable(f"the archive file {url} cannot be {done}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "it is missing"
    return re.sub(r"\?\S+", "", str(error).partition("\n")[0]) or type(error).__name__  # a signed URL is a secret
