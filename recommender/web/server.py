"""Runs the app on granian."""

import multiprocessing
import os
import resource
import socket
import sys
import tempfile
from contextlib import suppress
from typing import Any

import structlog
from granian import Granian
from granian.constants import Interfaces, Loops
from granian.log import LogLevels

from recommender import processes
from recommender.errors import InvalidInput

SWITCH_SECONDS = 0.0002  # the longest that building the next shelf keeps the GIL from a request
DRAIN_SECONDS = 10
CONNECTIONS = 65_536  # for each worker, if the system allows so many open files

log = structlog.get_logger()


def claim(host: str, port: int) -> str:
    """The host's address, if the port is free there. Granian itself would share a taken port without complaint."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise InvalidInput(f"cannot listen on {host}:{port}: {cause}") from None
    return str(address[0])


def serve(address: str, port: int, workers: int) -> None:
    """Until SIGTERM or SIGINT. Workers read their settings as this process did."""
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
        log.info("serving", url=f"http://{f'[{address}]' if ':' in address else address}:{port}", workers=workers)
        server.serve(target_loader=_load_app, wrap_loader=False)


def _load_app() -> Any:
    from recommender.web.worker import Worker

    processes.prepare()
    app = Worker()
    sys.setswitchinterval(SWITCH_SECONDS)
    return app
