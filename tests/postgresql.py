"""A PostgreSQL server and a PgBouncer of the tests' own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import sqlalchemy as sa

from tests.helpers import eventually, free_port
from tests.programs import installed


def find_programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Cluster:
    def __init__(self, programs, *initdb_options):
        self.options = (
            "--username=test",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
            *initdb_options,
        )
        self.programs, self.port, self.names = programs, free_port(), itertools.count()
        self.server = f"postgresql://test:p%25ss@127.0.0.1:{self.port}"
        self.user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="recommender-postgresql-")
        if self.user:
            shutil.chown(self.folder, self.user)
        self.run("initdb", *self.options)
        rules = Path(self.folder, "data", "pg_hba.conf")  # these two roles must give their passwords
        rules.write_text(f"host all guarded,guarded-analyst 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        # A time zone far from UTC shows any view that depends on it.
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c timezone=Pacific/Auckland"
        options += " -c fsync=off -c full_page_writes=off"  # the tests kill processes, and never the machine
        self.run("pg_ctl", "start", "--wait", "--log", f"{self.folder}/log", "--options", options)

    def stop(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self, template="template1"):
        name = f"test{next(self.names)}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"{self.server}/{name}"

    def drop_database(self, url):
        """Delete a database before its files are written out, which would hold up other tests' commits."""
        self._execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(f"{self.server}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def as_role(self, url, role, password=None):
        return sa.make_url(url).set(username=role, password=password).render_as_string(hide_password=False)

    def run(self, program, *arguments):
        command = [self.programs / program, "--pgdata", f"{self.folder}/data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def pgbouncer(cluster, url, **settings):
    """Gives the URL of a database through PgBouncer, in transaction mode unless the settings say otherwise."""
    program, port = installed("pgbouncer"), free_port()
    settings = {"pool_mode": "transaction", "auth_type": "any", "unix_socket_dir": "", **settings}
    lines = [
        f"{name} = {value}" for name, value in {"listen_addr": "127.0.0.1", "listen_port": port, **settings}.items()
    ]
    file = Path(cluster.folder, f"pgbouncer-{port}.ini")
    server = f"* = host=127.0.0.1 port={cluster.port} user=test"
    file.write_text("\n".join(["[databases]", server, "[pgbouncer]", *lines]))
    file.chmod(0o644)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "--quiet", file], user=cluster.user, cwd=cluster.folder) as process:
        try:
            eventually(listening)
            yield url.replace(f":{cluster.port}/", f":{port}/")
        finally:
            process.kill()
