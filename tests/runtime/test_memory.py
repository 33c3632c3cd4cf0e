"""A worker collects garbage seldom, and its memory stays bounded all the same."""

import gc
import subprocess
import sys

from tests.helpers import articles, sqlite_only, traffic

CYCLE = """
import threading, weakref
from recommender.runtime import memory

class Call:
    pass

threading.Thread(target=memory.keep_tidy, daemon=True).start()
freed = threading.Event()
for _ in range(60):
    call = Call()
    call.itself, call.body = call, b"x" * 2**23
    weakref.finalize(call, freed.set)
    if freed.wait(memory.LOOK_SECONDS):
        break
assert freed.is_set()
"""


def test_cycles_of_few_objects_are_freed_if_they_are_large():
    assert subprocess.run([sys.executable, "-c", CYCLE], timeout=60).returncode == 0


@sqlite_only
def test_answered_requests_leave_no_cycles(service, clock):
    service.put_articles(articles(20))
    traffic(service, clock, lambda *_: 0.2, 100)
    service.refresh()
    service.recommend("first")
    gc.collect()
    gc.disable()
    try:
        for number in range(300):
            service.click(service.recommend(f"reader {number % 50}", count=3).items[0].impression_id)
        assert gc.collect() < 300
    finally:
        gc.enable()
