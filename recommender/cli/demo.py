"""Define `demo`, which runs the real server on a database of its own, with simulated readers and a news site."""

import json
import logging
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recommender.service import Recommender

if TYPE_CHECKING:
    from recommender.cli.demo_readers import Client

HOST = "127.0.0.1"
LONGEST_SECONDS = 3600  # then the readers leave, so that a forgotten demo does not fill the disk
QUERY = (
    "SELECT gender, category, count(*) AS shown, round(avg(clicked), 3) AS ctr"
    " FROM impression_log GROUP BY 1, 2 ORDER BY shown DESC LIMIT 6"
)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="By default 8000, or any free port if that is taken.")
@click.option("--seconds", type=click.FloatRange(min=0), help="Stop after serving for this long, and not at Ctrl-C.")
def demo(port: int | None, seconds: float | None) -> None:
    """Watch the service learn what a simulated news site's readers like."""
    from recommender.cli import demo_readers  # with Flask, which the other commands do without
    from recommender.web.server import claim

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    port = port or _free_port()
    url, secret, readers = f"http://{claim(HOST, port)}:{port}", secrets.token_hex(32), demo_readers.SimulatedReaders()
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="recommender-demo-") as folder,
        Recommender(f"sqlite:///{Path(folder, 'demo.db')}") as service,
        _news_site(url, secret, service) as site_url,
    ):
        settings = {
            "database_url": service.settings.database_url,
            "archive_url": str(Path(folder, "archive")),  # and not one that the environment names
            "click_window_seconds": 1,  # simulated readers click at once
            "refresh_seconds": 10,
            "tune_seconds": 5,
            "uniform_share": 0.02,  # the user's own page is a random one this often
            "objective": {"click": 1, "read_seconds": 0.02},
            "feeds": [f"{site_url}/feed.json"],
            "token_secret": secret,
            "cors_origins": [site_url],
        }
        past = settings | {"uniform_share": 0.1}  # so that the lift is clear from the start
        client = demo_readers.Client(url, demo_readers.play_the_past(readers, site_url, past))
        command = _write_command(Path(folder), settings)
        with _server(command, client, port) as server:
            _hints(client, command, site_url, server.pid, port)
            demo_readers.visit(readers, client, LONGEST_SECONDS if seconds is None else seconds)
            if seconds is None:
                click.echo("The readers have left. The rest stays up until Ctrl-C.")
                threading.Event().wait()


def _free_port() -> int:
    try:
        listener = socket.create_server((HOST, 8000))
    except OSError:
        listener = socket.create_server((HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


@contextmanager
def _news_site(service_url: str, secret: str, service: Recommender) -> Iterator[str]:
    """Serve the news site from a thread, and yield its address."""
    from werkzeug.serving import make_server

    from recommender.cli.demo_site import news_site

    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would print each request
    site = make_server(HOST, 0, news_site(service_url, secret, service), threaded=True)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    try:
        yield f"http://{HOST}:{site.server_port}"
    finally:
        site.shutdown()


def _write_command(folder: Path, settings: dict[str, Any]) -> Path:
    """Write a script that runs `recommender` with the demo's settings, and return its path."""
    variables = {
        f"RECOMMENDER_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in settings.items()
    } | {"TMPDIR": str(folder), "no_proxy": HOST}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    command = folder / "recommender"
    command.write_text(f'#!/bin/sh\n{exports}exec {shlex.quote(sys.executable)} -m recommender "$@"\n')
    command.chmod(0o700)
    return command


@contextmanager
def _server(command: Path, client: "Client", port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run `recommender serve` in a child process, and yield that once it is ready."""
    # It goes through the shell, because a temporary folder may be mounted so that nothing in it can be run.
    serve, log = ["/bin/sh", str(command), "serve", "--port", str(port)], command.with_name("server.log")
    with (
        log.open("wb") as output,
        subprocess.Popen(serve, stdout=output, stderr=output, start_new_session=True) as server,
    ):
        try:
            while '"serving"' not in log.read_text() or not _ready(client):
                if server.poll() is not None:
                    raise click.ClickException(log.read_text().removeprefix("Error: "))
                time.sleep(0.1)
            yield server
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for one that has ended
                os.killpg(server.pid, signal.SIGKILL)  # its database is about to be thrown away
            server.wait()


def _ready(client: "Client") -> bool:
    try:
        return bool(client.call("/readyz"))
    except OSError:
        return False


def _hints(client: "Client", command: Path, site_url: str, server: int, port: int) -> None:
    """Print what the user can try while the demo runs."""
    body = json.dumps({"user_id": "me", "user": {"gender": "female", "age": 34}, "count": 3})
    run, database = (shlex.quote(str(path)) for path in (command, command.with_name("demo.db")))
    click.echo(f"""
Try in another terminal, or open {client.url}/docs:

  curl {client.url}/v1/recommendations -H 'Content-Type: application/json' \\
    -H 'Authorization: Bearer {client.key}' \\
    -d '{body}'

  sqlite3 -header -column {database} \\
    "{QUERY}"

A plain `recommender` does not use the demo's database. This one does, and takes any command:

  {run} status

To see the news site without its service, and then with it again:

  kill {server}
  {run} serve --port {port}

Dashboard:     {client.url}/
Sign in with:  {client.key}
News site:     {site_url}/

Read three cycling stories on the news site, and watch its front page change.
The readers keep coming, now over HTTP. Ctrl-C stops and removes it all.
""")
