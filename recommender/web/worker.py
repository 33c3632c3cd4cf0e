"""The application in each of the server's processes."""

import atexit
import ctypes
import gc
import os
import threading
import time
from contextlib import ExitStack, suppress

import msgspec
import structlog
from a2wsgi import WSGIMiddleware
from flask import Response
from werkzeug.exceptions import ServiceUnavailable

from recommender.errors import Unavailable
from recommender.runtime import memory
from recommender.service import Recommender
from recommender.settings import load_settings
from recommender.web.admission import Admission, Message, Receive, Send, ThreadLimit, refusal, reply
from recommender.web.api.status import Status
from recommender.web.app import create_app
from recommender.web.fast_path import FastPath

CHECK_THREADS = 4
CHECK_CALLS = 64
POLL_SECONDS = 0.25

log = structlog.get_logger()


class Worker:
    """Passes calls to the service, which it opens anew whenever `reloads` changes, without closing a connection.

    Health checks and metrics are admitted apart, so overload does not stop them. A worker that starts while the
    database is away answers 503 and retries rather than exits, because a worker's exit can stop the server.
    """

    def __init__(self, reloads: ctypes.c_int) -> None:
        self._alive = reply(Response(msgspec.json.encode(Status("ok")), content_type="application/json"))
        waiting = ServiceUnavailable("the server is waiting for its database", retry_after=1)
        self._calls = self._checks = Admission(refusal(waiting))
        self._service: Recommender | None = None
        self._reloads, self._followed = reloads, -1
        try:
            self._open(reloads.value)
        except Unavailable as error:
            log.error("waiting for the database", exc_info=error)
        atexit.register(self._close)
        threading.Thread(target=self._keep_open, name="recommender-opener", daemon=True).start()
        threading.Thread(target=memory.keep_tidy, name="recommender-memory", daemon=True).start()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path == "/healthz" and scope["method"] == "GET":
            return await self._alive(scope, receive, send)
        return await (self._checks if path in ("/healthz", "/readyz", "/metrics") else self._calls)(
            scope, receive, send
        )

    def _open(self, reload: int) -> None:
        """Open a service with the present settings. It gets the calls once it has loaded its articles and model."""
        seed = load_settings().seed  # workers that shared one would make the same choices at the same moments
        with ExitStack() as on_failure:
            service = Recommender(seed=None if seed is None else seed + os.getpid() + (reload << 32))
            on_failure.callback(service.close)
            with suppress(Unavailable):
                service.ready()
            checks = WSGIMiddleware(create_app(service), workers=CHECK_THREADS)  # type: ignore[arg-type]
            apps = Admission(FastPath(service)), Admission(ThreadLimit(checks, CHECK_THREADS), CHECK_CALLS)
            on_failure.pop_all()
        self._switch(service, *apps)
        self._followed = reload
        gc.unfreeze()  # or a service that has been replaced would never be freed
        gc.collect()
        gc.freeze()  # the libraries' objects would otherwise be walked in every full collection

    def _switch(self, service: Recommender, calls: Admission, checks: Admission) -> None:
        """Send new calls to a service, and close the one before it once that has answered its own."""
        previous, apps = self._service, (self._calls, self._checks)
        self._service, self._calls, self._checks = service, calls, checks
        if previous:
            log.info("settings reloaded")
            time.sleep(POLL_SECONDS)  # a call may have picked its application and not yet entered it
            while not all(app.idle() for app in apps):
                time.sleep(POLL_SECONDS)
            previous.close()

    def _close(self) -> None:
        if self._service:
            self._service.close()

    def _keep_open(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            if (reload := self._reloads.value) == self._followed:
                continue
            try:
                self._open(reload)
            except Unavailable:
                pass
            except Exception:
                if not self._service:
                    log.exception("could not start")
                    os._exit(1)
                log.exception("settings not reloaded")
                self._followed = reload
