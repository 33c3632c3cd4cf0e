"""Provide what the long-running processes have in common."""

import ctypes
import multiprocessing
import os
import signal
import threading
from functools import cache

from threadpoolctl import threadpool_limits

from recommender.runtime import logs

_GRACE_SECONDS = 10


def prepare() -> None:
    """Set up logs, keep BLAS to one core, and arrange to end with the parent even if that is killed outright."""
    logs.configure()
    threadpool_limits(1)
    if parent := multiprocessing.parent_process():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it may be sent to the whole group, and the parent acts on it

        def follow() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait(_GRACE_SECONDS)
            os._exit(1)

        threading.Thread(target=follow, name="recommender-orphan-guard", daemon=True).start()


@cache
def reloads() -> ctypes.c_int:
    """Return the number of times that the server has accepted new settings, in memory that its children can share.

    Children poll it. A signal would kill one that is still starting, and has no handler yet.
    """
    return multiprocessing.RawValue(ctypes.c_int)
