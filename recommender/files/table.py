"""Gives a file's columns under our names, and traces faults back to a line and a column."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import duckdb

from recommender.bandit.features.attributes import NAMES, attribute_name
from recommender.errors import InvalidInput, quoted
from recommender.files import delimited, formats, json_rows, parquet, workbooks
from recommender.files.formats import Connection, literal
from recommender.files.options import FileOptions
from recommender.files.source import Column, Load, Source, require

_FETCH = 10_000
_NOTHING = r"('NULL', '\N', 'NaN', 'nan')"  # how databases and data frames write an empty cell
# These are how people and analytics tools write one. In an attribute they may be a value: NA is also Namibia.
NOT_GIVEN = "('na', 'n/a', '#n/a', '<na>', 'nat', 'nan', 'null', '\\n', 'none', 'undefined', '(not set)', '-')"
NO_DATE = "0000-00-00([ T]00:00:00[.0Z]*)?"  # how MySQL writes a time that is not set
_VERBATIM = ("id", "article_id", "title")
_SCALARS = (*_VERBATIM, "user_id", "url", "text")
_READERS = {"csv": delimited.load, "json": json_rows.load, "parquet": parquet.load, "xlsx": workbooks.load}


class Table:
    """Loads a file, whose records that are not blank are then in the view `cells`, numbered by `record`.

    `verbatim` keeps each cell as it was written as well. `shared` says that the options are for several files, so a
    column that they rename need not be in this one. `only_known` leaves out the columns that would be attributes.

    `left_out` counts, by the reason, the rows that have been taken out of the view. `notes` has sentences about what
    the user might not expect of how the file was read.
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
        self.left_out, self.notes, self._optional = Counter[str](), list[str](), optional
        renamed = {attribute_name(ours): theirs for ours, theirs in options.columns.items()}
        needed = [renamed.get(name, name) for name in required]

        def missing(header: Sequence[str]) -> list[str]:
            present = set(map(_loose, header))
            if shared:
                present |= {_loose(theirs) for ours, theirs in renamed.items() if _loose(ours) in present}
            return [name for name in needed if _loose(name) not in present]

        def missing_outermost(header: Sequence[str]) -> list[str]:
            outer = set(map(_loose, header))
            return [name for name in missing(header) if _loose(name.partition(".")[0]) not in outer]

        source = _load(Load(connection, path, scratch / "copy", options, missing_outermost, verbatim))
        self._locate, self.thousands_points, self._kept = source.locate, source.thousands_points, source.filled
        self.header = source.columns  # all of them, under the file's names
        columns = _with_nested(source.columns, list(renamed.values()))
        if shared:
            header = {_loose(column.name) for column in columns}
            renamed = {ours: theirs for ours, theirs in renamed.items() if _loose(theirs) in header}
            needed = [renamed.get(name, name) for name in required]
        needed += [name for name in renamed.values() if name not in needed]
        require([column.name for column in columns], missing)
        self.keep("true")

        known = {_loose(name): name for name in (*required, *optional, *NAMES, "age")}
        self.columns: dict[str, Column] = {}
        for column in columns:
            if new_names := [ours for ours, theirs in renamed.items() if _loose(theirs) == _loose(column.name)]:
                for name in new_names:
                    self._add(name, column)
            elif not self._ignored(column.name):
                if only_known and known.get(_loose(column.name)) not in (*required, *optional):
                    continue
                name = known.get(_loose(column.name)) or attribute_name(column.name)
                if name not in renamed:
                    self._add(name, column)
        require(list(self.columns), lambda names: [name for name in required if name not in names])
        self.attributes = [name for name in self.columns if name not in (*required, *optional)]
        if not shared:
            self.refuse_unknown([*options.lists, *options.as_text])
        for name, values in options.where.items():
            listed = values if isinstance(values, list) else [values]
            self.keep(self.holds(self._named(name), listed), f"rows with another {name.strip()}")
        self._refuse_nested()

    def text(self, name: str) -> str:
        """Return SQL for a column, which is NULL if the file does not have it."""
        if name not in self.columns:
            return "NULL::VARCHAR"
        cell = self.columns[name].text
        if name in _VERBATIM:
            return cell
        if name in self._optional:
            not_given = f"lower({cell}) IN {NOT_GIVEN} OR regexp_full_match({cell}, '{NO_DATE}')"
            return f"CASE WHEN strlen({cell}) > 30 THEN {cell} WHEN NOT ({not_given}) THEN {cell} END"
        return f"CASE WHEN {cell} NOT IN {_NOTHING} THEN {cell} END"

    def keep(self, condition: str, reason: str | None = None) -> None:
        """Narrow the view `cells` to the records where a condition holds, and count the others under `reason`."""
        condition = f"coalesce({condition}, false)"
        if reason:
            self.left_out += {reason: self.one(f"SELECT count(*) FROM cells WHERE NOT {condition}")[0]}
        self._kept += f" AND {condition}"
        view = f"FROM (SELECT rowid AS record, * FROM source) WHERE {self._kept}"
        self.connection.execute(f"CREATE OR REPLACE VIEW cells AS {view}")

    def holds(self, column: Column, values: Sequence[object]) -> str:
        """Return SQL that tells whether a column has one of some values, whatever the case. "" is an empty cell."""
        wanted = ", ".join(f"lower({literal(str(value).strip())})" for value in values)
        return f"(lower(coalesce({column.text}, '')) IN ({wanted}))" if values else "false"

    def setting(self, settings: Mapping[str, str], name: str) -> str | None:
        """Return what an option says of a column, which it may call by our name or by the file's."""
        names = (_loose(name), _loose(self.columns[name].name))
        return next((one for key, one in settings.items() if _loose(key) in names), None)

    def refuse_unknown(self, names: Sequence[str]) -> None:
        """Raise unless each name is that of a column, so that a misspelt option is not passed over."""
        for name in names:
            self._named(name)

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

    def _named(self, name: str) -> Column:
        """Return the column that an option calls by our name or by the file's, even if it is ignored."""
        columns = {column.name: column for column in self.header} | self.columns
        if found := {_loose(key): column for key, column in columns.items()}.get(_loose(name)):
            return found
        have = ", ".join(quoted(column.name) for column in self.header[:20])
        raise InvalidInput(f"has no column {quoted(name)}, only {have}")

    def _refuse_nested(self) -> None:
        """Refuse an object or a list where one value belongs, since its JSON would pass for text."""
        reason = "is not one value. To take a part of it, give the path, as in --column title=title.rendered"
        typed = {name: self.columns[name].json for name in _SCALARS if name in self.columns.keys() - self.attributes}
        if checks := [(name, f"{cell}[1] IN ('{{', '[')", reason) for name, cell in typed.items() if cell]:
            self.refuse("cells", checks)

    def _ignored(self, name: str) -> bool:
        name = name.strip().casefold()
        nameless = not name or re.fullmatch(r"unnamed: \d+", name)
        return bool(nameless) or any(matches(name, glob) for glob in self.options.ignore)

    def _add(self, name: str, column: Column) -> None:
        if first := self.columns.get(name):
            if column.json is None:
                raise InvalidInput(f"the columns {quoted(first.name)} and {quoted(column.name)} are both {name}")
            text, typed = f"coalesce({first.text}, {column.text})", f"coalesce({first.json}, {column.json})"
            column = Column(first.name, text, typed, absent=f"{first.absent} AND {column.absent}")
        self.columns[name] = column


def _load(file: Load) -> Source:
    """Load a file with the reader of its format, which is CSV if nothing tells it."""
    if (kind := formats.format_of(file.path, file.options)) == "dsjson":
        raise InvalidInput("is DSJSON, which only log import reads")
    if formats.suffix(file.path) == ".zip" and not kind:
        raise InvalidInput("is a zip archive; unpack it first")
    if file.options.sheet is not None and kind not in ("xlsx", "json"):
        raise InvalidInput("has no sheets, as it is neither a workbook nor JSON")
    try:
        return _READERS[kind or "csv"](file)
    except InvalidInput as error:
        if not kind:
            error.args = (f"{error}. It was read as CSV; --format names another format",)
        raise


def _with_nested(columns: list[Column], paths: Sequence[str]) -> list[Column]:
    """Return the columns, with those that paths such as `title.rendered` lead into replaced by those parts."""
    named, parts = {_loose(column.name): column for column in columns}, dict[str, list[Column]]()
    for path in dict.fromkeys(paths):
        head, *keys = path.split(".")
        if _loose(path) not in named and (outer := named.get(_loose(head))) and outer.json:
            parts.setdefault(outer.name, []).append(
                json_rows.part(path, outer.json, keys)._replace(absent=outer.absent)
            )
    return [one for column in columns for one in parts.get(column.name, [column])]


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
            connection.execute(f"SET GLOBAL TimeZone = {literal(options.timezone)}")
        except duckdb.Error:
            raise InvalidInput(f"{quoted(options.timezone)} is not a name such as Europe/Paris", "timezone") from None
        try:
            yield connection, Path(scratch)
        except InvalidInput as error:
            raise InvalidInput(str(error), formats.name_of(path)) from None
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            reason = f"cannot be worked on in {scratch}: {str(error).splitlines()[0]}"
            raise InvalidInput(reason, formats.name_of(path)) from None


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
