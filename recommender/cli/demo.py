"""The real server, on a database of its own, with simulated readers calling it over HTTP."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.special import expit

from recommender.service import Recommender
from recommender.simulation import news

HOST = "127.0.0.1"
ARTICLES = 60
READERS_A_SECOND = 1000
BATCH = 100
REPORT_SECONDS = 3
SHOW_SECONDS = 30
LONGEST_SECONDS = 900  # then the readers leave, so that a forgotten demo does not fill the disk
QUERY = (
    "SELECT gender, category, count(*) AS shown, round(avg(clicked), 3) AS ctr"
    " FROM impression_log GROUP BY 1, 2 ORDER BY shown DESC LIMIT 6"
)


class Client:
    def __init__(self, port: int, key: str) -> None:
        self.url, self.key = f"http://{HOST}:{port}", key
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Authorization": f"Bearer {self.key}"})
        with self._opener.open(request, timeout=30) as response:
            return json.loads(response.read() or "null")


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="By default 8000, or any free port if that is taken.")
@click.option("--seconds", type=click.FloatRange(min=0), help="Stop after this long, and not at Ctrl-C.")
def demo(port: int | None, seconds: float | None) -> None:
    """Watch the service learn what a simulated news site's readers like."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    newsroom, port = news.Newsroom(np.random.default_rng(1), ARTICLES, ctr=0.04), port or _free_port()
    with tempfile.TemporaryDirectory(prefix="recommender-demo-") as folder:
        database = Path(folder, "demo.db")
        with Recommender(f"sqlite:///{database}") as service:
            service.put_articles(
                {"id": f"a{number}", "title": f"{one['category']}: story {number}".capitalize(), "attributes": one}
                for number, one in enumerate(newsroom.attributes)
            )
            client = Client(port, service.keys.create("admin", "demo"))
        try:
            with _server(database, client, port) as server:
                click.echo(f"Serving {ARTICLES} simulated articles at {client.url}. Ctrl-C stops and removes it all.")
                _hints(client, database)
                _visit(newsroom, client, database, LONGEST_SECONDS if seconds is None else seconds)
                if seconds is None:
                    click.echo("The readers have left. The server stays up until Ctrl-C.")
                    server.wait()
        except KeyboardInterrupt:
            pass


def _free_port() -> int:
    try:
        listener = socket.create_server((HOST, 8000))
    except OSError:
        listener = socket.create_server((HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


@contextmanager
def _server(database: Path, client: Client, port: int) -> Iterator[subprocess.Popen[bytes]]:
    # Simulated readers click at once, so the demo need not wait minutes for clicks or for the next refresh.
    settings = {"DATABASE_URL": f"sqlite:///{database}", "CLICK_WINDOW_SECONDS": "1", "REFRESH_SECONDS": "2"}
    environment = os.environ | {f"RECOMMENDER_{name}": value for name, value in settings.items()}
    environment["TMPDIR"] = str(database.parent)
    command, log = [sys.executable, "-m", "recommender", "serve", "--port", str(port)], database.with_name("server.log")
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True) as server,
    ):
        try:
            while '"serving"' not in log.read_text() or not _ready(client):
                if server.poll() is not None:
                    raise click.ClickException(log.read_text().removeprefix("Error: "))
                time.sleep(0.1)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # its database is about to be thrown away
            server.wait()


def _ready(client: Client) -> bool:
    try:
        return bool(client.call("/readyz"))
    except OSError:
        return False


def _visit(newsroom: news.Newsroom, client: Client, database: Path, seconds: float) -> None:
    click.echo("seconds  readers  model     CTR  random    best")
    rng, profiles = np.random.default_rng(2), news.profile_attributes()
    numbers = {f"a{number}": number for number in range(ARTICLES)}
    started, total, reported = time.monotonic(), 0, 0.0
    recent: list[tuple[bool, float, float]] = []
    while (elapsed := time.monotonic() - started) < seconds:
        time.sleep(max(total / READERS_A_SECOND - elapsed, 0))
        readers = rng.choice(len(profiles), BATCH, p=news.PROFILE_SHARES)
        requests = [{"user_id": f"reader-{rng.integers(10**7)}", "user": profiles[one]} for one in readers]
        answers = client.call("/v1/recommendations/batch", {"requests": requests})["answers"]
        for rates, answer in zip(
            expit(newsroom.utilities(readers[:, None], np.arange(ARTICLES))), answers, strict=True
        ):
            for item in answer["items"]:
                # An article that the user has put is unknown to the simulated readers, who pass it by.
                if clicked := item["article_id"] in numbers and rng.random() < rates[numbers[item["article_id"]]]:
                    client.call("/v1/clicks", {"impression_id": item["impression_id"]})
                recent.append((clicked, rates.mean(), rates.max()))
        total += BATCH
        if recent and elapsed >= reported + (REPORT_SECONDS if reported < SHOW_SECONDS else SHOW_SECONDS):
            ours, random, best = np.mean(recent, axis=0)
            bar = "#" * round(30 * ours / best)
            version = answers[-1]["model_version"]
            click.echo(f"{elapsed:7.0f} {total:8,} {version:6} {ours:7.1%} {random:7.1%} {best:7.1%}  {bar}")
            if reported < SHOW_SECONDS <= elapsed:
                click.echo(f"\nReaders now click {ours / random:.1f} times as often as on random articles.")
                _hints(client, database)
            reported, recent = elapsed, []


def _hints(client: Client, database: Path) -> None:
    body = json.dumps({"user_id": "me", "user": {"gender": "female", "age": 34}, "count": 3})
    click.echo(f"""
Try in another terminal, or open {client.url}/docs:

  curl {client.url}/v1/recommendations -H 'Content-Type: application/json' \\
    -H 'Authorization: Bearer {client.key}' \\
    -d '{body}'

  sqlite3 -header -column {database} \\
    "{QUERY}"
""")
