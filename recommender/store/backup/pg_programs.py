"""Runs PostgreSQL's client programs."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from typing import IO

from recommender.errors import InvalidInput, NotFound, Unavailable
from recommender.store.engine import urls
from recommender.store.engine.database import Database

CONNECT_SECONDS = 15  # for each host; libpq's default is to wait for ever


def run(name: str, *arguments: str, database: Database | None = None) -> str:
    """Run a program, connected to `database` if given, and return its output. Raise `Unavailable` if it fails."""
    done = attempt(name, *arguments, database=database)
    _check(name, done.returncode, done.stderr)
    return done.stdout


def attempt(name: str, *arguments: str, database: Database | None = None) -> subprocess.CompletedProcess[str]:
    """Run a program as `run` does, and return how it went."""
    command, variables = _command(name, database)
    return subprocess.run([*command, *arguments], env=variables, capture_output=True, text=True, errors="replace")


def restore_in_one_transaction(database: Database, *arguments: str) -> None:
    """Run pg_restore's script through psql. Its last line commits, so a script that is cut short changes nothing.

    pg_restore could connect for itself, but from version 17 it sets `transaction_timeout`, which older servers refuse.
    """
    (write, _), (apply, variables) = _command("pg_restore", None), _command("psql", database)
    write += ["--single-transaction", "--file=-", *arguments]
    apply += ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with (
            subprocess.Popen(write, stdout=subprocess.PIPE, stderr=errors) as writer,
            suppress(BrokenPipeError),  # psql has stopped, and has said why
            subprocess.Popen(
                apply, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=errors, env=variables
            ) as applier,
        ):
            assert writer.stdout
            assert applier.stdin
            _copy_script(writer.stdout, applier.stdin)
        errors.seek(0)
        status = applier.wait() or writer.returncode
        _check("pg_restore", status, "".join(line for line in errors if not line.startswith(("NOTICE", "WARNING"))))


def check_direct(database: Database) -> None:
    """Refuse a pooler in transaction mode, where the programs' settings would pass to the pooler's other clients."""
    with database.read() as one, database.read() as other:
        ours, theirs = set(), set()
        for _ in range(10):
            ours |= {one.scalar("SELECT pg_backend_pid()") for _ in range(2)}
            theirs.add(other.scalar("SELECT pg_backend_pid()"))
    if len(ours) > 1 or len(theirs) > 1 or ours == theirs:
        reason = "backup and restore need a direct connection to PostgreSQL, and this is a pooler in transaction mode"
        raise InvalidInput(reason, urls.FIELD)


def _copy_script(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy a restore's script, rewriting the one setting that servers before version 17 refuse."""
    for line in source:
        if line.startswith(b"SET transaction_timeout "):
            line = b"SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout';\n"
        target.write(line)
        if line.startswith(b"SET client_encoding "):  # it follows the timeouts, and comes before any data
            break
    shutil.copyfileobj(source, target)


def _command(name: str, database: Database | None) -> tuple[list[str], dict[str, str]]:
    """Return how a command begins, and its environment. The password goes there, as anyone can read a command line."""
    from psycopg.conninfo import make_conninfo

    if not (program := shutil.which(name)):
        raise NotFound(f"{name} is not on the PATH; install PostgreSQL's client, no older than the server")
    variables = {"PGCONNECT_TIMEOUT": str(CONNECT_SECONDS), **os.environ, "LC_ALL": "C"}  # we read its messages
    if not database:
        return [program], variables
    parameters = urls.parameters(database.engine.url)
    if "sslpassword" in parameters:
        raise InvalidInput(f"{name} can be given sslpassword only in a service file", urls.FIELD)
    if "password" in parameters:
        variables["PGPASSWORD"] = str(parameters.pop("password"))
    return [program, "--no-password", f"--dbname={make_conninfo(**parameters)}"], variables


def _check(name: str, status: int, errors: str) -> None:
    if status:
        # Only the first line: later ones can quote a row, and with it a user id.
        raise Unavailable(errors.partition("\n")[0] or f"{name} ended with the status {status}")
