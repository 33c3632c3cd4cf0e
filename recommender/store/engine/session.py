"""Runs statements on one connection, and hides how SQLite and PostgreSQL differ.

Bulk reads and writes are raw SQL, because they use each driver's quickest way.
"""

import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

# The drivers keep statements prepared, and a long one takes megabytes. So long ones come in powers of two.
_FEW = 32
_IDS_PER_QUERY = 4096
_PARAMETERS_PER_INSERT = 24_000

Statement = sa.Executable | str


class Session:
    """Runs statements of SQLAlchemy Core, or SQL with `:named` parameters in which `IN :name` takes a list."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.postgresql = connection.dialect.name == "postgresql"

    def run(self, sql: Statement, **parameters: Any) -> sa.CursorResult[*tuple[Any, ...]]:
        """Run a statement. For a Core insert or update, the parameters can also be the columns to write."""
        return self.connection.execute(_statement(sql) if isinstance(sql, str) else sql, parameters)

    def fetch(self, sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
        """Return a query's rows as plain tuples, in a fraction of the time that `run` takes. It takes no `IN :name`."""
        return self._on_driver(_for_psycopg(sql) if self.postgresql else sql, parameters).fetchall()

    def run_each(self, sql: str, parameters: Sequence[Mapping[str, Any]]) -> None:
        """Run a statement once for each set of parameters. There must be at least one."""
        self.connection.execute(_statement(sql), parameters)

    def scalar(self, sql: Statement, **parameters: Any) -> Any:
        """Return the first column of a query's first row, or None if it has no row."""
        return self.run(sql, **parameters).scalar()

    def for_ids(self, sql: str, ids: Sequence[Any], **parameters: Any) -> Iterator[Any]:
        """Yield the rows of a query with `IN :ids`, however many ids there are."""
        for part in _parts(ids):
            yield from self.run(sql, ids=part, **parameters).all()

    def change_ids(self, sql: str, ids: Sequence[Any], **parameters: Any) -> None:
        """Run an UPDATE or DELETE with `IN :ids`, however many ids there are."""
        for part in _parts(ids):
            self.run(sql, ids=part, **parameters)

    def among(self, column: str, ids: np.ndarray) -> tuple[str, dict[str, Any]]:
        """Return a condition, with parameters, that an indexed column is in `ids`, a 1-D array of distinct integers."""
        low, high = int(ids.min(initial=2**62)), int(ids.max(initial=-1))
        between, bounds = f"{column} BETWEEN :low AND :high", {"low": low, "high": high}
        if len(ids) >= high - low + 1:
            return between, bounds
        listed = msgspec.json.encode(np.sort(ids).tolist()).decode()
        if self.postgresql:
            return f"{between} AND {column} = ANY(CAST(:among AS bigint[]))", bounds | {"among": f"{{{listed[1:-1]}}}"}
        return f"{column} IN (SELECT value FROM json_each(:among))", {"among": listed}

    def each(self, name: str) -> str:
        """Return SQL for a table `u` of a `listed` parameter's items, each a `value` with a `key` that rises."""
        if self.postgresql:
            # The condition makes the planner expect one item. For its usual guess of 100 it would spend 30 ms
            # compiling a query that takes less than one to run.
            items = f"json_array_elements_text(CAST(:{name} AS json)) WITH ORDINALITY items (value, key)"
            return f"(SELECT * FROM {items} WHERE key + 0 = key) u"
        return f"json_each(:{name}) u"

    @staticmethod
    def listed(items: Collection[str] | Collection[int]) -> str:
        """Return any number of items as one parameter, for `each`."""
        return msgspec.json.encode(items).decode()

    def joined(self, integer: str) -> str:
        """Return SQL that aggregates a 64-bit integer of each row into one value, which `split` reads."""
        return f"string_agg(int8send({integer}), '')" if self.postgresql else f"group_concat({integer})"

    def split(self, joined: Any) -> np.ndarray:
        """Return the integers of a `joined` value as a 1-D array."""
        if self.postgresql:
            return np.frombuffer(joined or b"", ">i8").astype(np.int64)
        return np.fromstring(joined or "", np.int64, sep=",")

    def columns(self, integers: Sequence[str], source: str, text: str | None = None, **parameters: Any) -> list[Any]:
        """Run `SELECT integers, text source`, and return a 1-D array for each of `integers` and a list for `text`.

        Each column comes from the database as one value, which is quicker than rows.
        """
        listed = f", CAST(json_agg({text}) AS text)" if self.postgresql else f", json_group_array({text})"
        sql = f"SELECT {', '.join(map(self.joined, integers))}{listed if text else ''} {source}"
        row = self.run(sql, **parameters).one()
        arrays = [self.split(one) for one in row[: len(integers)]]
        return [*arrays, msgspec.json.decode(row[-1] or "[]")] if text else arrays

    def create(self, table: str, **row: Any) -> int:
        """Insert one row, and return its new id."""
        values = ", ".join(f":{name}" for name in row)
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values})"
        return (
            self.fetch(f"{sql} RETURNING id", **row)[0][0] if self.postgresql else self._on_driver(sql, row).lastrowid
        )

    def upsert(
        self, table: sa.Table, key: Mapping[str, Any], values: Mapping[str, Any], where: Any = None, **changes: Any
    ) -> bool:
        """Insert a row or, where its key is taken, update the stored one. Return whether a row was written.

        An update happens only if the stored row meets `where`. It sets `values`, with `changes` in place of some.
        """
        insert = import_module(f"sqlalchemy.dialects.{self.connection.dialect.name}").insert(table)
        updated = {name: insert.excluded[name] for name in values} | changes
        statement = insert.on_conflict_do_update(index_elements=list(key), set_=updated, where=where)
        return bool(self.run(statement.execution_options(preserve_rowcount=True), **key, **values).rowcount)

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], if_new: bool = False) -> None:
        """Insert many rows. With `if_new`, those whose key is taken are skipped."""
        if not rows:
            return
        target = f"{table} ({', '.join(columns)})"
        if self.postgresql and not if_new:
            with self.connection.connection.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:  # type: ignore[attr-defined]
                for row in rows:
                    copy.write_row(row)
        else:
            self._insert(target, len(columns), rows, "ON CONFLICT DO NOTHING" if if_new else "")

    def insert_or(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], conflict: str) -> int:
        """Insert rows with distinct keys under an ON CONFLICT clause, and return how many were written."""
        names = ", ".join(columns)
        if not self.postgresql or len(rows) <= _FEW:
            return self._insert(f"{table} ({names})", len(columns), rows, conflict)
        # PostgreSQL's driver is slow to bind thousands of parameters, so the rows travel as one.
        records = [dict(zip(columns, row, strict=True)) for row in rows]
        for name in [name for name, value in records[0].items() if isinstance(value, bytes)]:
            for record in records:
                record[name] = f"\\x{record[name].hex()}"
        source = f"json_populate_recordset(CAST(NULL AS {table}), CAST(:rows AS json))"
        sql = f"INSERT INTO {table} ({names}) SELECT {names} FROM {source} {conflict}"
        return self.run(sql, rows=msgspec.json.encode(records).decode()).rowcount

    def add_up(self, table: str, key: Sequence[str], sums: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Insert rows with distinct keys or, where the key is taken, add to that row's sums."""
        added = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in sums)
        ending = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {added}"
        self._insert(f"{table} ({', '.join([*key, *sums])})", len(key) + len(sums), rows, ending)

    def _insert(self, target: str, width: int, rows: Sequence[Sequence[Any]], ending: str) -> int:
        # A statement has many rows: the driver gives up the GIL for each, and would queue to get it back.
        marks, step = f"({','.join(['%s' if self.postgresql else '?'] * width)})", _PARAMETERS_PER_INSERT // width
        done = written = 0
        while left := min(len(rows) - done, step):
            size = left if left <= _FEW else 1 << left.bit_length() - 1
            part, done = rows[done : done + size], done + size
            sql = f"INSERT INTO {target} VALUES {','.join([marks] * len(part))} {ending}"
            written += self._on_driver(sql, tuple(chain.from_iterable(part))).rowcount
        return written

    def _on_driver(self, sql: str, parameters: Any) -> Any:
        """Run a statement on the driver's own cursor, and return that. Errors are raised as SQLAlchemy's are."""
        dialect, cursor = self.connection.dialect, self.connection.connection.cursor()
        try:
            cursor.execute(sql, parameters)
        except dialect.loaded_dbapi.Error as error:
            if dialect.is_disconnect(error, self.connection.connection, cursor):
                self.connection.invalidate(error)
            raise sa.exc.DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from error
        return cursor

    def roll_back(self) -> None:
        """End the transaction without its changes, or else close the connection, which has the same effect."""
        try:
            self.connection.connection.cursor().execute("ROLLBACK")
        except Exception:
            self.connection.invalidate()

    def lock(self, name: str, shared: bool = False) -> None:
        """Take a lock until the transaction ends. On SQLite this does nothing, because a writer is alone anyway."""
        if self.postgresql:
            self.fetch(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}(:key)", key=lock_key(name))


def _parts(ids: Sequence[Any]) -> Iterator[list[Any]]:
    """Split ids into lists for one statement each. A long list repeats its last id up to a power of two."""
    for start in range(0, len(ids), _IDS_PER_QUERY):
        part = list(ids[start : start + _IDS_PER_QUERY])
        if len(part) > _FEW:
            part += part[-1:] * ((1 << (len(part) - 1).bit_length()) - len(part))
        yield part


def lock_key(name: str) -> int:
    """Return the number of PostgreSQL's advisory lock for a name."""
    return 0x7265636F << 32 | zlib.crc32(name.encode())


@lru_cache(maxsize=512)
def _for_psycopg(sql: str) -> str:
    return str(sa.text(sql).compile(dialect=import_module("sqlalchemy.dialects.postgresql.psycopg").dialect()))


@lru_cache(maxsize=512)
def _statement(sql: str) -> sa.TextClause:
    return sa.text(sql).bindparams(*(sa.bindparam(name, expanding=True) for name in re.findall(r"IN :(\w+)", sql)))
