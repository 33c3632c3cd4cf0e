"""Heavy libraries load only where they are used, so that commands start quickly and web workers stay small."""

import subprocess
import sys

import pytest

from tests.helpers import articles, environment, sqlite_only, traffic

HEAVY = {
    *("alembic", "dask", "distributed", "duckdb", "fsspec", "matplotlib", "psycopg", "pyarrow", "sklearn"),
    *("scipy.integrate", "scipy.interpolate", "scipy.optimize", "scipy.spatial", "scipy.stats"),
}
WEB = {"flask", "granian", "jwt", "prometheus_client"}

# Modules are never unloaded, so one process covers the import and both commands.
COMMANDS = """
import recommender
from recommender.cli import recommender as command

command(["--help"], standalone_mode=False)
command(["refresh"], standalone_mode=False)
"""
WORKER = """
import asyncio, ctypes, sys
import recommender.cli, recommender.web.server
from recommender.web.worker import Worker

async def receive():
    return {"type": "http.request", "body": body}

async def send(message):
    print(message)

body = b'{"user_id": "u"}'
headers = [(b"authorization", b"Bearer " + sys.argv[1].encode()), (b"content-length", b"%d" % len(body))]
scope = {"type": "http", "http_version": "1.1", "method": "POST", "path": "/v1/recommendations", "query_string": b""}
asyncio.run(Worker(ctypes.c_int())(scope | {"headers": headers}, receive, send))
"""


@sqlite_only
@pytest.mark.parametrize(
    ("script", "printed", "unwanted"),
    [(COMMANDS, "version 2", HEAVY | WEB), (WORKER, "impression_id", HEAVY)],
    ids=["commands", "web worker"],
)
def test_heavy_libraries_are_not_loaded(service, clock, url, script, printed, unwanted):
    service.put_articles(articles(4))
    traffic(service, clock, lambda user, item: 0.2, 50)
    service.refit()
    traffic(service, clock, lambda user, item: 0.2, 50)
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)", service.keys.create("serve")]
    # scikit-learn is used wherever a reader has a history.
    output = subprocess.check_output(command, env=environment(url, reader_history=0), text=True)
    assert printed in output
    assert set(output.splitlines()[-1].split()) & unwanted == set()
