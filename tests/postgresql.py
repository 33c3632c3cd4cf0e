"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import sqlalchemy as sa

from tests.helpers import free_port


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
        options += " -c fsync=off"  # the tests kill processes, and never the machine
        self.run("pg_ctl", "start", "--wait", "--log", f"{self.folder}/log", "--options", options)

    def stop(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        name, server = f"test{next(self.names)}", f"postgresql://test:p%25ss@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def as_role(self, url, role, password=None):
        return sa.make_url(url).set(username=role, password=password).render_as_string(hide_password=False)

    def run(self, program, *arguments):
        command = [self.programs / program, "--pgdata", f"{self.folder}/data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
