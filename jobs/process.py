"""Run the scheduler as a process of its own."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import structlog

from recommender.jobs import schedule
from recommender.runtime import processes
from recommender.service import Recommender

FINISH_SECONDS = 5
RESPAWN_SECONDS = 3

log = structlog.get_logger()


def run() -> None:
    """Run the jobs until SIGTERM or SIGINT. A fit that cannot finish in time is left to the next scheduler."""
    processes.prepare()
    os.environ.setdefault("PGCONNECT_TIMEOUT", "15")  # nobody waits for a job, so it sits out a short silence
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    if multiprocessing.parent_process():  # Ctrl-C reaches the whole group, and the parent will say when to stop
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    import_module("sklearn.feature_extraction")  # at a low priority on a busy host, this would hold up the first job
    os.nice(10)  # requests on the same host come first
    with Recommender() as service:
        scheduler = schedule.start(service)
        log.info("jobs started", policy=service.settings.policy, refresh_seconds=service.settings.refresh_seconds)
        while not stop.wait(1):
            schedule.follow_clock(scheduler)
        deadline = threading.Timer(FINISH_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        scheduler.shutdown()


@contextmanager
def in_background() -> Iterator[None]:
    """Keep a child process running the jobs, so that a fit never shares an interpreter with requests.

    It is replaced when the server reloads its settings, so that it trains the policy that the workers serve.
    """
    stop, reloads = threading.Event(), processes.reloads()

    def supervise() -> None:
        while not stop.is_set():
            started_at = reloads.value
            child = multiprocessing.get_context("spawn").Process(target=run, name="recommender-jobs")
            child.start()
            while child.is_alive() and reloads.value == started_at and not stop.wait(0.2):
                pass
            child.terminate()
            child.join()
            if reloads.value == started_at and not stop.wait(RESPAWN_SECONDS):
                log.error("the jobs process ended, and is started again", exit_code=child.exitcode)

    supervisor = threading.Thread(target=supervise, name="recommender-jobs-supervisor")
    supervisor.start()
    try:
        yield
    finally:
        stop.set()
        supervisor.join()
