"""Gives a file's columns under our names, and traces faults back to a line and a column."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import duckdb

from recommender.bandit.features.attributes import NAMES, attribute_name
from recommender.errors import InvalidInput, quoted
from recommender.files import formats
from recommender.files.formats import Column, Connection
from recommender.files.options import FileOptions

_FETCH = 10_000
_NOTHING = r"('NULL', '\N', 'NaN', 'nan')"  # how databases and data frames write an empty cell
_VERBATIM = ("id", "article_id", "title")


class Table:
    """Loads a file, whose records that are not blank are then in the view `cells`, numbered by `record`.

    `verbatim` keeps each cell as it was written as well. `shared` says that the options are for several files, so a
    column that they rename need not be in this one. `only_known` leaves out the columns that would be attributes.
    """

    def __init__(
        self,
        connection: Connection,
        path: Path,
        scratch: Path,
        options: FileOptions,
        required: Sequence[str],
        optional: Sequence[str],
        verbatim: bool = False,
        shared: bool = False,
        only_known: bool = False,
    ) -> None:
        self.connection, self.options, self.scratch = connection, options, scratch
        renamed = {attribute_name(ours): theirs for ours, theirs in options.columns.items()}
        needed = [renamed.get(name, name) for name in required]

        def missing(header: Sequence[str]) -> list[str]:
            present = set(map(_loose, header))
            if shared:
                present |= {_loose(theirs) for ours, theirs in renamed.items() if _loose(ours) in present}
            return [name for name in needed if _loose(name) not in present]

        source = formats.load(connection, path, scratch, options.encoding, missing, verbatim)
        if shared:
            header = {_loose(column.name) for column in source.columns}
            renamed = {ours: theirs for ours, theirs in renamed.items() if _loose(theirs) in header}
            needed = [renamed.get(name, name) for name in required]
        needed += [name for name in renamed.values() if name not in needed]
        formats.require([column.name for column in source.columns], missing)
        self._locate, self.semicolons = source.locate, source.semicolons
        self.header = source.columns  # all of them, under the file's names
        connection.execute(f"CREATE VIEW cells AS SELECT rowid AS record, * FROM source WHERE {source.filled}")

        known = {_loose(name): name for name in (*required, *optional, *NAMES, "age")}
        self.columns: dict[str, Column] = {}
        for column in source.columns:
            if new_names := [ours for ours, theirs in renamed.items() if _loose(theirs) == _loose(column.name)]:
                for name in new_names:
                    self._add(name, column)
            elif not self._ignored(column.name):
                if only_known and known.get(_loose(column.name)) not in (*required, *optional):
                    continue
                name = known.get(_loose(column.name)) or attribute_name(column.name)
                if name not in renamed:
                    self._add(name, column)
        formats.require(list(self.columns), lambda names: [name for name in required if name not in names])
        self.attributes = [name for name in self.columns if name not in (*required, *optional)]

    def text(self, name: str) -> str:
        """Return SQL for a column, which is NULL if the file does not have it."""
        if name not in self.columns:
            return "NULL::VARCHAR"
        cell = self.columns[name].text
        return cell if name in _VERBATIM else f"CASE WHEN {cell} NOT IN {_NOTHING} THEN {cell} END"

    def one(self, sql: str) -> tuple[Any, ...]:
        """Return the first row of a query."""
        return self.connection.execute(sql).fetchall()[0]

    def chunks(self, sql: str, size: int = _FETCH) -> Iterator[list[Any]]:
        """Yield a query's rows, `size` at a time."""
        return chunks(self.connection, sql, size)

    def fault(self, record: int, name: str | None, reason: str) -> InvalidInput:
        """Return an error that names a record's line and, if `name` is given, the column as the file spells it."""
        column = f", column {quoted(self.columns[name].name.strip() if name in self.columns else name)}" if name else ""
        return InvalidInput(f"{self._locate(record)}{column}: {reason}")

    def attribute_fault(self, record: int, error: InvalidInput) -> InvalidInput:
        """Return an error about a record's attributes as a `fault`, with a hint on leaving the column out."""
        name = error.field and error.field.removeprefix("attributes.")
        if name and name not in self.columns:
            name = re.sub(r"(\[\d+])+$", "", name)  # a place within a list
        hint = " (--ignore leaves a column out)" if not name or name in self.attributes else ""
        return self.fault(record, name, error.reason + hint)

    def refuse(self, view: str, checks: Sequence[tuple[str, str, str]]) -> None:
        """Raise for the first record of a view where a check holds. A check is (column, SQL for "bad", reason)."""
        firsts = self.one(f"SELECT {', '.join(f'min(record) FILTER ({bad})' for _, bad, _ in checks)} FROM {view}")
        if found := [(record, index) for index, record in enumerate(firsts) if record is not None]:
            record, index = min(found)
            name, _, reason = checks[index]
            (value,) = self.one(f"SELECT {self.text(name)} FROM cells WHERE record = {record}")
            raise self.fault(record, name, "is empty" if value is None else f"{quoted(value)} {reason}")

    def _ignored(self, name: str) -> bool:
        name = name.strip().casefold()
        nameless = not name or re.fullmatch(r"unnamed: \d+", name)
        return bool(nameless) or any(matches(name, glob) for glob in self.options.ignore)

    def _add(self, name: str, column: Column) -> None:
        if first := self.columns.get(name):
            if column.json is None:
                raise InvalidInput(f"the columns {quoted(first.name)} and {quoted(column.name)} are both {name}")
            text, typed = f"coalesce({first.text}, {column.text})", f"coalesce({first.json}, {column.json})"
            column = Column(first.name, text, typed)
        self.columns[name] = column


@contextmanager
def open_table(
    path: Path, options: FileOptions, required: Sequence[str], optional: Sequence[str], **how: bool
) -> Iterator[Table]:
    """Load a file as a `Table` that lasts for the block. `how` may set its flags, such as `verbatim`."""
    with workspace(path, options) as (connection, scratch):
        yield Table(connection, path, scratch, options, required, optional, **how)


@contextmanager
def workspace(path: Path, options: FileOptions) -> Iterator[tuple[Connection, Path]]:
    """Give DuckDB in a temporary folder, so that memory stays bounded. Errors are prefixed with the file's name."""
    config: dict[str, Any] = {"memory_limit": "1GB", "threads": 2, "autoinstall_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(f"{scratch}/file.duckdb", config=config) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        try:
            connection.execute(f"SET GLOBAL TimeZone = {formats.literal(options.timezone)}")
        except duckdb.Error:
            raise InvalidInput(f"{quoted(options.timezone)} is not a name such as Europe/Paris", "timezone") from None
        try:
            yield connection, Path(scratch)
        except InvalidInput as error:
            raise InvalidInput(str(error), str(path)) from None
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise InvalidInput(f"cannot be worked on in {scratch}: {str(error).splitlines()[0]}", str(path)) from None


def chunks(connection: Connection, sql: str, size: int) -> Iterator[list[Any]]:
    """Yield a query's rows, `size` at a time. The next chunk is fetched while the caller stores this one."""
    with connection.cursor() as cursor, ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(cursor.execute(sql).fetchmany, size)
        while rows := ahead.result():
            ahead = reader.submit(cursor.fetchmany, size)
            yield rows


def matches(name: str, glob: str) -> bool:
    """Tell whether a column's name matches a glob, whatever the case and the spaces around them."""
    return fnmatchcase(name.strip().casefold(), glob.strip().casefold())


def _loose(name: str) -> str:
    """Return a name in a form in which "Shown At", "shownAt" and "shown_at" are equal."""
    return re.sub(r"[\s_\-\ufeff]+", "", name.casefold())
