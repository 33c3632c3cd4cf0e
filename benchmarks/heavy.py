"""How long a lone reader waits beside the heaviest legal calls, on a real server with one worker."""

import http.client
import json
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.common import RECOMMENDER, header, row, server
from recommender import Recommender

ARTICLES = 10_000


def heavy_calls(rng):
    """Yield each call's name, method, path and body."""

    def tags(count, vocabulary=500):
        return [f"t{tag}" for tag in rng.choice(vocabulary, count, replace=False)]

    def batch(count, fields):
        requests = [{"user_id": f"u{number}", **fields()} for number in range(count)]
        return "POST", "/v1/recommendations/batch", {"requests": requests}

    def articles(prefix, count, tagged):
        return [{"id": f"{prefix}{number}", "attributes": {"tags": tags(tagged)}} for number in range(count)]

    yield "A PUT of 10,000 articles", "PUT", "/v1/articles", {"articles": articles("a", ARTICLES, 5)}
    yield "10,000 requests, each with its own `where`", *batch(10_000, lambda: {"where": {"tags": tags(30)}})
    yield "10,000 slates of 20, with request ids", *batch(10_000, lambda: {"count": 20, "request_id": "r"})
    inline = {"user_id": "u", "user": {"tags": tags(1024, 5000)}, "articles": articles("i", 5000, 20), "count": 500}
    yield "1,024 reader tags, and 5,000 inline articles of 20", "POST", "/v1/recommendations", inline
    ids = [f"p{number}" for number in range(5000)]
    slots = [{"id": name, "baselineAction": name, "excludedActions": ids[100:]} for name in ids[:100]]
    event = {"actions": [{"id": name} for name in ids], "slots": slots}
    yield "An event of 100 slots and 5,000 actions", "POST", "/personalizer/multislot/rank", event
    large = [{"id": f"a{number}", "metadata": {"body": "x" * 64_000}} for number in range(500)]
    yield "A PUT of 500 articles of 64 KB", "PUT", "/v1/articles", {"articles": large}
    candidates = [one["id"] for one in large]
    yield "400 slates of those 500", *batch(400, lambda: {"count": 500, "candidates": candidates})
    yield "A PUT of 100,000 articles", "PUT", "/v1/articles", {"articles": articles("b", 100_000, 5)}


def timed_call(port, key, method, path, body):
    """Return the call's status and seconds."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        started = time.perf_counter()
        connection.request(method, path, body, {"Authorization": f"Bearer {key}", "Ocp-Apim-Subscription-Key": key})
        response = connection.getresponse()
        response.read()
        return response.status, time.perf_counter() - started


def longest_wait(port, key, heavy_call):
    """Ask as a lone reader every 20 ms until the heavy call has ended, and return the slowest answer's seconds."""
    waits = []
    while not waits or heavy_call.is_alive():
        status, seconds = timed_call(port, key, "POST", "/v1/recommendations", '{"user_id": "lone"}')
        assert status == 200
        waits.append(seconds)
        time.sleep(0.02)
    return max(waits)


def peak_megabytes(process):
    children = " ".join(path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children")).split()
    statuses = (Path(f"/proc/{child}/status").read_text() for child in children)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1000


def heavy(arguments):
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.postgresql or f"sqlite:///{folder}/ours.db"
        with Recommender(url) as service:
            key = service.keys.create("admin")
        header("Call", "Status", "Seconds", "A lone reader's longest wait, s", "Worker's peak so far, MB")
        with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url}) as (port, process):
            for name, method, path, body in heavy_calls(np.random.default_rng(0)):
                results, call = [], (port, key, method, path, json.dumps(body))
                thread = threading.Thread(target=lambda into=results, call=call: into.extend(timed_call(*call)))
                thread.start()
                wait = longest_wait(port, key, thread)
                row(name, results[0], f"{results[1]:.1f}", f"{wait:.2f}", f"{peak_megabytes(process):,.0f}")
