"""Reads and checks `database_url`. No message from here shows its password."""

import os
import re
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa
from sqlalchemy import exc

from recommender.errors import InvalidInput, quoted

FIELD = "setting database_url"

_HOST = r"(\[[^\]]+\]|[^\[\]:/?@,]*)(?::(\d*))?"
_HOST_LIST = re.compile(rf"(?P<before>postgres[\w+]*://(?:[^/]*@)?)(?P<hosts>{_HOST}(,{_HOST})+)(?P<after>[/?].*)?")


def parse(url: str) -> sa.URL:
    """Check a URL, and return it as SQLAlchemy takes it."""
    malformed = InvalidInput("must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME", FIELD)
    try:
        address = _with_host_list(url)
    except (exc.ArgumentError, ValueError):
        raise malformed from None
    if address.get_backend_name() in ("postgres", "postgresql"):
        return _checked_for_postgresql(address.set(drivername="postgresql+psycopg"))
    if address.get_backend_name() != "sqlite" or address.host or address.port or address.username or address.password:
        raise malformed
    if address.query:
        raise InvalidInput(f"a SQLite URL takes no options, such as {quoted(min(address.query))}", FIELD)
    return address.set(drivername="sqlite")


def parameters(address: sa.URL) -> dict[str, Any]:
    """Return libpq's connection parameters for a PostgreSQL URL, password included."""
    _, given = address.get_dialect()().create_connect_args(address)
    return {name: value for name, value in given.items() if name != "context"}


def describe(address: sa.URL) -> str:
    """Name a PostgreSQL database and its server, for a message."""
    given = parameters(address)
    name = given.get("dbname") or "the default name"
    host = given.get("host") or given.get("hostaddr") or "the default host"
    return f"{name} on {host}" + (f", port {given['port']}" if "port" in given else "")


def _with_host_list(url: str) -> sa.URL:
    """Parse a URL that may have libpq's list of hosts, which SQLAlchemy takes only as options."""
    if not (parts := _HOST_LIST.fullmatch(url)):
        return sa.make_url(url)
    hosts, ports = zip(*(re.findall(_HOST, one)[0] for one in parts["hosts"].split(",")), strict=True)
    listed = {"host": ",".join(unquote(host.strip("[]")) for host in hosts)}
    if any(ports):
        listed["port"] = ",".join(ports)
    address = sa.make_url(parts["before"] + (parts["after"] or ""))
    return address.update_query_dict(listed | dict(address.query))


def _checked_for_postgresql(address: sa.URL) -> sa.URL:
    """Check a URL's options as libpq will, and have a list of hosts skip any standby."""
    import psycopg  # slow to import

    if "@" in (address.host or ""):  # a failure to connect would show the rest of the password as the host's name
        raise InvalidInput("write an @ in the password as %40", FIELD)
    if unknown := set(address.query) - {one.keyword.decode() for one in psycopg.pq.Conninfo.get_defaults()}:
        raise InvalidInput(f"PostgreSQL has no connection option {quoted(min(unknown))}", FIELD)
    try:
        given = parameters(address)
        psycopg.conninfo.timeout_from_conninfo(given)
    except (exc.ArgumentError, ValueError):
        raise InvalidInput("ports must be numbers, with one for each host", FIELD) from None
    except psycopg.ProgrammingError:
        raise InvalidInput("connect_timeout must be a number of seconds", FIELD) from None
    if repeated := [name for name, value in given.items() if isinstance(value, tuple)]:
        raise InvalidInput(f"the option {repeated[0]} is given more than once", FIELD)
    if "," in given.get("host", "") and "PGTARGETSESSIONATTRS" not in os.environ:
        # libpq would take the first host that answers, although it were a standby.
        return address.set(query={"target_session_attrs": "read-write", **address.query})
    return address
