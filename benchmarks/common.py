import csv
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
from scipy.special import expit

from recommender import Recommender
from recommender.simulation import news

HERE = Path(__file__).parent
RECOMMENDER = [sys.executable, "-m", "recommender"]


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    row(*names)
    print("|" + "---|" * len(names))


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class Archive:
    """The simulated news site as files: articles of Zipf popularity, and a week of their impressions."""

    def __init__(self, folder, size):
        self.folder, self.rng = Path(folder), np.random.default_rng(size)
        self.newsroom, self.popularity = news.Newsroom(self.rng, size, ctr=0.03), 1 / np.arange(1, size + 1)
        self.popularity /= self.popularity.sum()
        self.articles = self.folder / "articles.csv"
        with self.articles.open("w", newline="") as file:
            writer = csv.DictWriter(file, ["id", *news.ARTICLES])
            writer.writeheader()
            writer.writerows({"id": f"a{number}", **one} for number, one in enumerate(self.newsroom.attributes))

    def sample(self, count):
        profiles = self.rng.choice(len(news.PROFILES), count, p=news.PROFILE_SHARES)
        articles = self.rng.choice(len(self.popularity), count, p=self.popularity)
        return profiles, articles, expit(self.newsroom.utilities(profiles, articles))

    def log(self, count):
        profiles, articles, rates = self.sample(count)
        columns = {name: news.PROFILES[profiles, index] + 1 for index, name in enumerate(news.VISITORS)}
        columns |= {"at": time.time() - 7 * 86_400 * (1 - np.arange(count) / count), "article": articles}
        columns |= {
            "propensity": self.popularity[articles],
            "clicked": (self.rng.random(count) < rates).astype(np.int8),
            "reader": self.rng.integers(10**6, size=count),
        }
        visitor = ", ".join(f"{list(values)}[{name}] AS {name}" for name, values in news.VISITORS.items())
        path = self.folder / "log.csv"
        duckdb.connect().register("events", columns).execute(f"""
            COPY (SELECT make_timestamp(("at" * 1e6)::BIGINT) AS shown_at, 'a' || article AS article_id,
                clicked, propensity,
                'u' || reader AS user_id, {visitor} FROM events) TO '{path}'""")
        return path

    def state(self, url, impressions):
        """Returns a key."""
        with Recommender(url) as service:
            service.import_articles(self.articles)
            service.import_log(self.log(impressions))
            service.refit()
            return service.keys.create("serve")


@contextmanager
def server(command, variables, cores="0"):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["taskset", "-c", cores, *command, "--port", str(port)]
    with subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz", timeout=5):
                    break
                time.sleep(0.1)
            yield port, process
        finally:
            process.terminate()


def rate(port, key="", count=1, seconds=6, path="/v1/recommendations", script="readers.lua", readers=10**6):
    """Requests a second from 32 connections on the second core, after a warm-up."""
    for duration in (2, seconds):
        command = ["taskset", "-c", "1", "wrk", "-t1", "-c32", f"-d{duration}s", "--timeout", "30s"]
        command += ["-s", HERE / script, f"http://127.0.0.1:{port}{path}", "--", key, str(count), str(readers)]
        report = subprocess.check_output(command, text=True)
    if re.search("Non-2xx|Socket errors", report):
        raise SystemExit(report)
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


def our_rate(url, key, count=1, seconds=6, policy="thompson", readers=10**6):
    with server(
        [*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url, "RECOMMENDER_POLICY": policy}
    ) as (port, _):
        return rate(port, key, count, seconds, readers=readers)


def words(attributes):
    """As Vowpal Wabbit reads them."""
    return " ".join(f"{name}={value}".replace(" ", "_") for name, value in attributes.items())
