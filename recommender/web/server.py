"""Runs the app on granian."""

import atexit
import gc
import multiprocessing
import os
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
from recommender.errors import InvalidInput, Unavailable
from recommender.service import Recommender
from recommender.settings import load_settings

SWITCH_SECONDS = 0.0002  # the longest that building the next shelf keeps the GIL from a request
DRAIN_SECONDS = 10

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
    with tempfile.TemporaryDirectory(prefix="recommender-metrics-") as metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics  # before any worker imports the client
        server = Granian(
            "recommender",
            address=address,
            port=port,
            interface=Interfaces.ASGINL,
            loop=Loops.uvloop,
            workers=workers,
            backpressure=1024,
            websockets=False,
            respawn_failed_workers=True,
            workers_kill_timeout=DRAIN_SECONDS,
            log_level=LogLevels.error,
            log_dictconfig={"loggers": {"_granian": {"handlers": [], "propagate": True}}},
        )
        log.info("serving", url=f"http://{f'[{address}]' if ':' in address else address}:{port}", workers=workers)
        server.serve(target_loader=_load_app, wrap_loader=False)


def _load_app() -> Any:
    from recommender.web.express import Express

    processes.prepare()
    # Workers that shared a seed would make the same choices at the same moments.
    seed = load_settings().seed
    service = Recommender(seed=None if seed is None else seed + os.getpid())
    with suppress(Unavailable):
        service.ready()
    atexit.register(service.close)
    app = Express(service)
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # the libraries' objects would otherwise be walked in every full collection
    return app
