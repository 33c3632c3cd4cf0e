"""The application in each of the server's processes."""

import atexit
import gc
import os
import threading
import time
from contextlib import suppress

import msgspec
import structlog
from a2wsgi import WSGIMiddleware
from flask import Response
from werkzeug.exceptions import ServiceUnavailable

from recommender import processes
from recommender.errors import Unavailable
from recommender.service import Recommender
from recommender.settings import load_settings
from recommender.web.admission import Admission, App, Message, Receive, Send, Turns, refusal, reply
from recommender.web.app import create_app
from recommender.web.express import Express
from recommender.web.status import Status

CHECK_THREADS = 4
CHECK_CALLS = 64
TRIM_SECONDS = 10

log = structlog.get_logger()


class Worker:
    """Health checks and metrics have a lane of their own, which overload does not fill.

    One that starts while the database is away answers 503 until it is back. Were it to end, so would the server.
    """

    def __init__(self) -> None:
        self._alive = reply(Response(msgspec.json.encode(Status("ok")), content_type="application/json"))
        self._calls: App = refusal(ServiceUnavailable("the server is waiting for its database", retry_after=1))
        self._checks = self._calls
        try:
            self._open()
        except Unavailable as error:
            log.error("waiting for the database", exc_info=error)
            threading.Thread(target=self._keep_trying, name="recommender-opener", daemon=True).start()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path == "/healthz" and scope["method"] == "GET":
            return await self._alive(scope, receive, send)
        return await (self._checks if path in ("/healthz", "/readyz", "/metrics") else self._calls)(
            scope, receive, send
        )

    def _open(self) -> None:
        seed = load_settings().seed  # workers that shared one would make the same choices at the same moments
        service = Recommender(seed=None if seed is None else seed + os.getpid())
        atexit.register(service.close)
        with suppress(Unavailable):
            service.ready()
        checks = WSGIMiddleware(create_app(service), workers=CHECK_THREADS)  # type: ignore[arg-type]
        self._calls = Admission(Express(service))
        self._checks = Admission(Turns(checks, CHECK_THREADS), CHECK_CALLS)
        threading.Thread(target=_keep_trimming, name="recommender-trimmer", daemon=True).start()
        gc.freeze()  # the libraries' objects would otherwise be walked in every full collection

    def _keep_trying(self) -> None:
        while True:
            time.sleep(0.5)
            try:
                return self._open()
            except Unavailable:
                pass
            except Exception:
                log.exception("could not start")
                os._exit(1)


def _keep_trimming() -> None:
    """Each model swap frees its tables, in whichever threads made them."""
    while True:
        time.sleep(TRIM_SECONDS)
        processes.give_back_memory()
