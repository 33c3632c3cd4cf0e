import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from recommender import InvalidInput, Unavailable
from recommender.evaluation import off_policy
from recommender.runtime import cluster
from recommender.store.log import evidence
from tests.helpers import ROOT, articles, free_port, sqlite_only, traffic
from tests.store.history import assert_same, results

distributed = pytest.importorskip("distributed")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start_one(*words):
            command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            variables = os.environ | {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
            process = stack.enter_context(subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        yield start_one


def dies_once(folder, work, piece):
    """The third piece to be begun takes its worker with it."""
    for turn in range(10_000):
        try:
            os.symlink(str(os.getpid()), f"{folder}/{turn}")
            break
        except FileExistsError:
            continue
    if turn == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.02)
    return work(piece)


@sqlite_only
@pytest.mark.slow
def test_results_are_the_same_on_a_cluster_that_loses_a_worker(start, open_service, sql, monkeypatch, request):
    port = free_port()
    address, scheduler = f"tcp://127.0.0.1:{port}", start("scheduler", "--port", str(port))
    workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
    site = request.getfixturevalue("site")
    site.archive.move()
    monkeypatch.setattr(off_policy, "PIECE", 400)
    monkeypatch.setattr(evidence, "CHUNK", 400)
    monkeypatch.setattr("recommender.bandit.training.learning_step.CHUNK", 400)
    before = results(site, sql)
    with distributed.Client(address, timeout=60, set_as_default=False) as client:
        client.wait_for_workers(2, 60)

    (turns := Path("turns").resolve()).mkdir()
    real = cluster.Cluster.map
    monkeypatch.setattr(cluster.Cluster, "map", lambda it, work, some: real(it, partial(dies_once, turns, work), some))
    service = open_service(scheduler_address=address, uniform_share=0.3)
    assert_same(before, results(service, sql))
    assert {int(os.readlink(one)) for one in turns.iterdir()} == {one.pid for one in workers}
    assert {one.poll() for one in workers} == {None, -signal.SIGKILL}

    Path(site.archive.files()[0].url).unlink()
    with pytest.raises(Unavailable, match="is missing"):
        service.evaluate("uniform")
    for one in workers:
        one.kill()
    monkeypatch.setattr(cluster, "IDLE_SECONDS", 0.5)
    with pytest.raises(Unavailable, match="no workers"):
        service.evaluate("uniform")
    monkeypatch.setattr(cluster, "IDLE_SECONDS", 60)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    wait = cluster.Cluster._result
    monkeypatch.setattr(cluster.Cluster, "_result", lambda *sent: (scheduler.kill(), wait(*sent)))
    with pytest.raises(Unavailable, match="was lost"):
        service.evaluate("uniform")


@sqlite_only
def test_only_a_refit_and_analyses_need_the_scheduler(open_service, clock, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    service = open_service(scheduler_address=f"tcp://127.0.0.1:{free_port()}")
    service.put_articles(articles(3))
    traffic(service, clock, lambda *_: 0.2, 100)
    assert service.refresh().kind == "refit"
    with pytest.raises(Unavailable, match="does not answer"):
        service.refit()
    with pytest.raises(InvalidInput, match="scheduler_address"):
        open_service(scheduler_address="127.0.0.1:port").refit()
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InvalidInput, match=r"\[cluster\]"):
        service.evaluate("uniform")
