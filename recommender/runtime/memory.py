"""Keep a long-running process's memory near what it uses."""

import ctypes
import gc
import itertools
import time
from contextlib import suppress

import psutil

# Each group of requests passes Python's own threshold of 700 objects, and collecting then takes a twentieth of a busy
# worker's time and a third of an overloaded one's. Yet answered requests and model swaps leave no cycles to find.
THRESHOLDS = 250_000, 4, 4
GROWTH = 1.2  # A refused call can leave a cycle of a few objects that holds a large body.
LOOK_SECONDS, LOOKS_PER_TRIM = 0.25, 40


def keep_tidy() -> None:
    """Collect garbage when the memory has grown, rather than whenever the process is busy. This never returns."""
    gc.set_threshold(*THRESHOLDS)
    process = psutil.Process()
    collected_at = process.memory_info().rss
    for look in itertools.count(1):
        time.sleep(LOOK_SECONDS)
        if process.memory_info().rss > GROWTH * collected_at:
            gc.collect()
            give_back()
            collected_at = process.memory_info().rss
        elif look % LOOKS_PER_TRIM == 0:
            give_back()
            collected_at = min(collected_at, process.memory_info().rss)


def give_back() -> None:
    """Return freed memory to the operating system.

    glibc keeps what each thread has freed, so a pool of threads comes to hold one fit's peak for every thread.
    """
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
