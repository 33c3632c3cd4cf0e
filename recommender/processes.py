"""What the long-running processes have in common."""

import ctypes
import multiprocessing
import os
import signal
import threading
from contextlib import suppress

from threadpoolctl import threadpool_limits

from recommender import logs

_GRACE_SECONDS = 10


def prepare() -> None:
    """Set up logs, keep BLAS to one core, and arrange to end with the parent even if that is killed outright."""
    logs.configure()
    threadpool_limits(1)
    if parent := multiprocessing.parent_process():

        def follow() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait(_GRACE_SECONDS)
            os._exit(1)

        threading.Thread(target=follow, name="recommender-orphan-guard", daemon=True).start()


def give_back_memory() -> None:
    """glibc keeps what each thread has freed, so a pool of threads comes to hold one fit's peak for every thread."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
