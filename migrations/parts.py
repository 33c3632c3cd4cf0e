"""Provides shorthand that the migrations share. Released migrations use it, so what a function does never changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Byte order keeps PostgreSQL's indexes on these quick, and independent of the server's locale.
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

SEGMENT = ("gender", "age_band", "device", "region", "placement")
_IN_SEGMENT = " AND ".join(
    [
        *(f"(x.{name} IS NULL OR x.{name} = coalesce(p.{name}, ''))" for name in SEGMENT),
        "(x.article_id IS NULL OR x.article_id = a.article_id)",
    ]
)


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    """Return columns of one type that cannot be null."""
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    """Return columns of one type that can be null."""
    return [sa.Column(name, kind) for name in names]


def numbered(table: str, *columns: Any) -> None:
    """Create a table whose rows get rising ids that are never used again."""
    op.create_table(table, sa.Column("id", Id, primary_key=True), *columns, sqlite_autoincrement=True)


def keyed(table: str, key: str, kind: Any, *columns: Any) -> None:
    """Create a table whose primary key the writer supplies."""
    op.create_table(table, sa.Column(key, kind, primary_key=True, autoincrement=False), *columns)


def index(table: str, *columns: str, unique: bool = False) -> None:
    """Create an index that is named after its table and its first column."""
    op.create_index(f"{table}_by_{columns[0]}", table, list(columns), unique=unique)


def on_postgresql() -> bool:
    """Tell whether the database being migrated is PostgreSQL."""
    return op.get_bind().dialect.name == "postgresql"


def moment(seconds: str) -> str:
    """Return SQL that shows seconds since 1970 as a time."""
    return f"to_timestamp({seconds})" if on_postgresql() else f"strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')"


def json(text: str) -> str:
    """Return SQL that shows text as JSON, where the database has a type for it."""
    return f"CAST({text} AS jsonb)" if on_postgresql() else text


def replace_view(name: str, query: str) -> None:
    """Give a view a new query, in which new columns must go last.

    PostgreSQL then keeps the view's grants, and the views that analysts have built on it.
    """
    if not on_postgresql():
        op.execute(f"DROP VIEW {name}")
    op.execute(f"CREATE {'OR REPLACE ' * on_postgresql()}VIEW {name} AS {query}")


def rule(column: str, which: str, time: str) -> str:
    """Return SQL for a column of the first exclusion in force that meets a condition and covers a time."""
    return f"""(SELECT {column} FROM exclusions x WHERE {which} AND x.lifted_at IS NULL
        AND (x.since IS NULL OR {time} >= x.since) AND (x.until IS NULL OR {time} < x.until) ORDER BY x.id LIMIT 1)"""


def of_impression(column: str) -> str:
    """Return SQL for a column of the exclusion that covers the impression `i`, if any does."""
    either = "x.user_id = i.user_id", f"x.user_id IS NULL AND {_IN_SEGMENT}"
    return f"coalesce({', '.join(rule(column, which, 'i.shown_at') for which in either)})"
