import gc
import json
import os
import shlex
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from recommender import Recommender
from recommender.cli import main
from tests.helpers import Clock, Sql
from tests.postgresql import Cluster, find_programs
from tests.programs import installed, required

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
threadpool_limits(1)


def pytest_itemcollected(item):
    if item.path.parent.name == "faults":
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # Every full collection would otherwise walk all the libraries that the tests import.


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's own settings or database."""
    for name in [name for name in os.environ if name.startswith("RECOMMENDER_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cluster():
    with Cluster(required(find_programs(), "PostgreSQL's server")) as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = installed("chromium")
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "migrated.db"
    Recommender(f"sqlite:///{path}").close()
    return path


@pytest.fixture(scope="session")
def migrated_database(cluster):
    Recommender(url := cluster.new_database()).close()
    return url.rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """An empty database. A test that opens a service gets a copy of a migrated one, unless it is marked `no_schema`."""
    fixture = request.getfixturevalue
    migrated = "open_service" in request.fixturenames and not request.node.get_closest_marker("no_schema")
    if request.param == "postgresql":
        cluster = fixture("cluster")
        yield (made := cluster.new_database(fixture("migrated_database") if migrated else "template1"))
        cluster.drop_database(made)
    else:
        if migrated:
            shutil.copy(fixture("migrated_file"), tmp_path / "test.db")
        yield f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def sql(url):
    with Sql(url) as run:
        yield run


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_service(url, clock):
    opened = []

    def open_one(**settings):
        opened.append(Recommender(url, **{"clock": clock, "seed": 1, **settings}))
        return opened[-1]

    yield open_one
    for service in opened:
        service.close()


@pytest.fixture
def service(open_service):
    return open_service()


@pytest.fixture
def command_line(monkeypatch, capsys):
    """Runs `recommender` in this process. Gives its output, parsed under `--json`, or its error if it `fails`."""

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["recommender", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert bool(ended.value.code) == fails, printed.err
        return printed.err if fails else json.loads(printed.out) if "--json" in line else printed.out

    return run
