"""Makes PostgreSQL roles that read the documented views and nothing else. Grants and catalogues need raw SQL."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import exc

from recommender.errors import Conflict, InvalidInput
from recommender.store.engine.session import Session

VIEWS = (
    "impression_log",
    "daily_ctr",
    "articles",
    "model_versions",
    "job_runs",
    "bid_log",
    "editorial_log",
    "read_log",
    "variant_results",
    "outcome_log",
    "counted_log",
)

_OURS = "c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"


def admit(session: Session, role: str) -> str | None:
    """Let a role read the views. If there is none of that name it is made, and its password returned."""
    if not session.postgresql:
        raise InvalidInput("SQLite has no roles; analysts open the file with `sqlite3 -readonly`, or a backup of it")
    if not re.fullmatch(r"[\w.@-]{1,63}", role, re.ASCII):
        raise InvalidInput("must be up to 63 letters, digits and any of _ . @ -", "role")
    password = None
    try:
        if not session.scalar("SELECT 1 FROM pg_roles WHERE rolname = :role", role=role):
            password = _create(session, role)
        database, schema = session.run("SELECT current_database(), current_schema()").one()
        _run(session, f"GRANT CONNECT ON DATABASE {_name(database)} TO {_name(role)}")
        _run(session, f"GRANT USAGE ON SCHEMA {_name(schema)} TO {_name(role)}")
        _grant(session, role)
    except exc.ProgrammingError as error:
        cause = str(error.orig).partition("\n")[0]
        raise InvalidInput(f"{cause}; an administrator can make the role first, with CREATE ROLE", "role") from None
    sql = f"""SELECT min(c.relname) FROM pg_class c WHERE {_OURS} AND c.relkind = 'r' AND (
        has_any_column_privilege(:role, c.oid, 'SELECT, INSERT, UPDATE')
        OR has_table_privilege(:role, c.oid, 'DELETE, TRUNCATE') OR pg_has_role(:role, c.relowner, 'MEMBER'))"""
    if table := session.scalar(sql, role=role):
        raise Conflict(f"the role {role} has rights to the table {table}, so it would not be limited to the views")
    return password


@contextmanager
def kept(session: Session) -> Iterator[None]:
    """Keep analysts' rights through an upgrade.

    Whoever was granted all the views has all of them afterwards, new and remade ones too.
    """
    views = f"pg_class c WHERE {_OURS} AND c.relkind = 'v' AND c.relname IN :views"
    sql = f"""SELECT r.rolname FROM pg_roles r WHERE (
            SELECT bool_and(c.relowner <> r.oid AND EXISTS (
                SELECT 1 FROM aclexplode(c.relacl) WHERE grantee = r.oid AND privilege_type = 'SELECT'
            )) FROM {views})"""
    roles = session.run(sql, views=VIEWS).scalars().all() if session.postgresql else []
    yield
    for role in roles:
        _grant(session, role)


def _create(session: Session, role: str) -> str:
    """Create a role that can log in, and return its password."""
    driver: Any = session.connection.connection.driver_connection
    password = secrets.token_urlsafe(24)
    # It is hashed here, so that it is in none of the server's logs.
    hashed = driver.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256").decode()
    _run(session, f"CREATE ROLE {_name(role)} LOGIN PASSWORD '{hashed}'")
    # A forgotten transaction would hold up vacuum and upgrades for good.
    _run(session, f"ALTER ROLE {_name(role)} SET idle_in_transaction_session_timeout = '10min'")
    return password


def _grant(session: Session, role: str) -> None:
    _run(session, f"GRANT SELECT ON {', '.join(VIEWS)} TO {_name(role)}")


def _run(session: Session, sql: str) -> None:
    session.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
