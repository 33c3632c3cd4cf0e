"""Runs the app on granian."""

import ctypes
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from typing import Any

import structlog
from granian import Granian
from granian.constants import Interfaces, Loops
from granian.log import LogLevels

from recommender.errors import InvalidInput, RecommenderError
from recommender.runtime import processes
from recommender.service import Recommender

SWITCH_SECONDS = 0.0002  # the longest that building the next snapshot keeps the GIL from a request
DRAIN_SECONDS = 10
CONNECTIONS = 65_536  # for each worker, if the system allows so many open files

log = structlog.get_logger()


def claim(host: str, port: int) -> str:
    """Return the host's address, if the port is free there. Granian would share a taken port without complaint."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise InvalidInput(f"cannot listen on {host}:{port}: {cause}") from None
    return str(address[0])


def serve(address: str, port: int, workers: int) -> None:
    """Serve until SIGTERM or SIGINT. Workers read their settings as this process did, and again on SIGHUP."""
    multiprocessing.set_start_method("spawn", force=True)
    with suppress(AttributeError, OSError):  # Linux only
        # Where a worker's threads share a core, one that wakes should wait its turn, and not cut in only to find the
        # GIL taken. That is worth a third more requests.
        if len(os.sched_getaffinity(0)) <= workers:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # the usual 1,024 would run out before any call could be told to come back
        wanted = CONNECTIONS if ceiling == resource.RLIM_INFINITY else min(CONNECTIONS, ceiling)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), ceiling))
    with tempfile.TemporaryDirectory(prefix="recommender-metrics-") as metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics  # before any worker imports the client
        server = Granian(
            "recommender",
            address=address,
            port=port,
            interface=Interfaces.ASGINL,
            loop=Loops.uvloop,
            workers=workers,
            backlog=4096,
            backpressure=CONNECTIONS,  # its own refusal is an empty 503, so `admission` must come first
            websockets=False,
            respawn_failed_workers=True,
            workers_kill_timeout=DRAIN_SECONDS,
            log_level=LogLevels.error,
            log_dictconfig={"loggers": {"_granian": {"handlers": [], "propagate": True}}},
        )
        # Granian's own answer to SIGHUP is to replace the workers, which drops the connections that each has.
        server.on_startup(lambda: signal.signal(signal.SIGHUP, lambda *_: _in_thread(_reload)))
        server.on_startup(lambda: _in_thread(partial(_announce, address, port, workers)))
        server.serve(target_loader=partial(_load_app, processes.reloads()), wrap_loader=False)


def _in_thread(task: Callable[[], None]) -> None:
    threading.Thread(target=task, daemon=True).start()


def _announce(address: str, port: int, workers: int) -> None:
    """Log `serving` once a call has been answered. Nothing listens until a worker has loaded its model."""
    while not _ready(address, port):
        time.sleep(0.05)
    log.info("serving", url=f"http://{f'[{address}]' if ':' in address else address}:{port}", workers=workers)


def _ready(address: str, port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(address, port, timeout=5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _reload() -> None:
    """Have the workers and the jobs read their settings again, unless the service cannot open with them."""
    try:
        Recommender().close()
    except RecommenderError as error:
        log.error("settings not reloaded", reason=str(error))
    else:
        processes.reloads().value += 1


def _load_app(reloads: ctypes.c_int) -> Any:
    from recommender.web.worker import Worker

    processes.prepare()
    app = Worker(reloads)
    sys.setswitchinterval(SWITCH_SECONDS)
    return app
