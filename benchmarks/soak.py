"""A server with its jobs under steady load on loopback, with articles coming and going. Does its memory level off?"""

import http.client
import json
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

import sqlalchemy as sa

from benchmarks.common import RECOMMENDER, Archive, header, row, server
from recommender.simulation.news import profile_attributes

MINUTES, PARTS, READERS, COUNT = 10, 10, 16, 3
ARTICLE_SECONDS = 60  # how long each lives; one is published every second


def soak(arguments):
    seconds = 60 * (getattr(arguments, "minutes", None) or MINUTES)
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.postgresql or f"sqlite:///{folder}/site.db"
        Archive(folder, 1000).state(url, 50_000)
        settings = {"DATABASE_URL": url, "REFRESH_SECONDS": "3", "CLICK_WINDOW_SECONDS": "5", "TUNE_SECONDS": "5"}
        variables = {f"RECOMMENDER_{name}": value for name, value in settings.items()}
        key = subprocess.check_output(
            [*RECOMMENDER, "keys", "create", "--role", "admin"], env=os.environ | variables, text=True
        ).strip()
        with server([*RECOMMENDER, "serve"], variables, cores="0,1") as (port, process):
            site = _Site(port, key, time.monotonic() + seconds)
            with ThreadPoolExecutor(READERS + 1) as pool:
                running = [pool.submit(site.publish), *(pool.submit(site.read, seed) for seed in range(READERS))]
                header("Minute", "Requests", "Model version", "Worker, MB", "Jobs, MB")
                for part in range(1, PARTS + 1):
                    samples = []
                    while time.monotonic() < site.until - seconds * (1 - part / PARTS) or not samples:
                        samples.append(_worker_and_jobs(process.pid))
                        time.sleep(0.5)
                    memory = (f"{median(one):.0f}" for one in zip(*samples, strict=True))
                    row(f"{seconds * part / PARTS / 60:g}", f"{sum(site.requests):,}", site.version, *memory)
            for one in running:
                one.result()
        engine = sa.create_engine(url, poolclass=sa.NullPool)
        with engine.connect() as connection:
            sql = "SELECT count(*), sum(clicked) FROM impression_log WHERE policy <> 'imported'"
            logged = tuple(connection.exec_driver_sql(sql).one())
            failed = connection.exec_driver_sql("SELECT count(*) FROM job_runs WHERE status = 'failed'").scalar()
    acknowledged = COUNT * sum(site.requests), sum(site.clicks)
    if logged != acknowledged or failed:
        raise SystemExit(f"acknowledged {acknowledged} and logged {logged}; {failed} runs of jobs failed")
    print(f"\nNo call or job failed, and the log has exactly the {logged[0]:,} impressions and {logged[1]:,} clicks.")


def megabytes(pid):
    """Resident in a process and its children."""
    return sum(size for size, _, _ in _family(pid))


def _worker_and_jobs(pid):
    spawned = sorted((nice, size) for size, nice, command in _family(pid) if "spawn_main" in command)
    return [size for _, size in spawned]  # the jobs have the lower priority


def _family(pid):
    listing = subprocess.check_output(["ps", "-ww", "-o", "rss=,nice=,args=", f"-p{pid}", f"--ppid={pid}"], text=True)
    rows = [line.split(None, 2) for line in listing.splitlines()]
    return [(int(size) / 1024, int(nice), command) for size, nice, command in rows]


class _Site:
    def __init__(self, port, key, until):
        self.port, self.headers, self.until = port, {"Authorization": f"Bearer {key}"}, until
        self.requests, self.clicks, self.version = [0] * READERS, [0] * READERS, 0
        self.profiles = profile_attributes()

    def read(self, seed):
        rng = random.Random(seed)
        for call in self._calls():
            request = {"user_id": f"u{rng.randrange(10**6)}", "user": rng.choice(self.profiles), "count": COUNT}
            answer = call("POST", "/v1/recommendations", request | {"request_id": f"{rng.getrandbits(64):x}"})
            self.requests[seed] += 1
            self.version = answer["model_version"]
            if rng.random() < 0.1:
                call("POST", "/v1/clicks", {"impression_id": rng.choice(answer["items"])["impression_id"]})
                self.clicks[seed] += 1

    def publish(self):
        for number, call in enumerate(self._calls()):
            expires_at = (datetime.now(UTC) + timedelta(seconds=ARTICLE_SECONDS)).isoformat()
            call("PUT", "/v1/articles", {"articles": [{"id": f"new{number}", "expires_at": expires_at}]})
            call("GET", "/metrics", None)
            time.sleep(1)

    def _calls(self):
        """A way to call the server, over and over until the time is up."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:

            def call(method, path, body):
                connection.request(method, path, body and json.dumps(body).encode(), self.headers)
                response = connection.getresponse()
                text = response.read()
                if response.status >= 300:
                    raise RuntimeError(f"{method} {path} gave {response.status}: {text}")
                return json.loads(text) if text.startswith(b"{") else None

            while time.monotonic() < self.until:
                yield call
