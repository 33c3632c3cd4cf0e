"""Shorthand that the migrations share. Released migrations use it, so what a function does never changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Byte order keeps PostgreSQL's indexes on these quick, and independent of the server's locale.
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def numbered(table: str, *columns: Any) -> None:
    op.create_table(table, sa.Column("id", Id, primary_key=True), *columns, sqlite_autoincrement=True)


def keyed(table: str, key: str, kind: Any, *columns: Any) -> None:
    op.create_table(table, sa.Column(key, kind, primary_key=True, autoincrement=False), *columns)


def index(table: str, *columns: str, unique: bool = False) -> None:
    op.create_index(f"{table}_by_{columns[0]}", table, list(columns), unique=unique)


def on_postgresql() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def moment(seconds: str) -> str:
    return f"to_timestamp({seconds})" if on_postgresql() else f"strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')"


def json(text: str) -> str:
    return f"CAST({text} AS jsonb)" if on_postgresql() else text


def replace_view(name: str, query: str) -> None:
    """New columns go last. PostgreSQL then keeps the view's grants, and the views that analysts have built on it."""
    if not on_postgresql():
        op.execute(f"DROP VIEW {name}")
    op.execute(f"CREATE {'OR REPLACE ' * on_postgresql()}VIEW {name} AS {query}")
