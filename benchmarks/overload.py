"""One worker that is offered ten times what it can serve, on loopback."""

import os
import re
import resource
import subprocess
import tempfile
import time
import urllib.request

from benchmarks.common import HERE, RECOMMENDER, Archive, header, rate, row, server, timed
from benchmarks.soak import megabytes
from recommender.runtime.group_commit import WAIT_SECONDS

COUNT, CONNECTIONS, SECONDS = 50, 4000, 20  # long slates, so that a second core can offer ten times as many


def overload(_arguments):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/site.db"
        key = Archive(folder, 1000).state(url, 50_000)
        with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url}) as (port, process):
            capacity = rate(port, key, COUNT)
            header("Load", "Offered a second", "Served", "503s", "Slowest `/healthz`, s", "Most memory, MB")
            row("At capacity", f"{capacity:,.0f}", f"{capacity:,.0f}", 0, "", f"{megabytes(process.pid):.0f}")
            for name in ("Overloaded", "Overloaded again"):
                row(name, *_flood(port, key, 10 * capacity, process.pid))
            after = rate(port, key, COUNT)
            row("Afterwards", f"{after:,.0f}", f"{after:,.0f}", 0, "", f"{megabytes(process.pid):.0f}")


def _flood(port, key, wanted, pid):
    pause = 1000 * (CONNECTIONS - 1024) / wanted  # between the calls of a connection that is not being served
    command = ["taskset", "-c", "1", "wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "--timeout", "30s"]
    command += ["-s", HERE / "overload.lua", f"http://127.0.0.1:{port}/v1/recommendations", "--", key, str(COUNT)]
    variables = os.environ | {"READERS": str(HERE / "readers.lua"), "PAUSE": str(int(pause))}
    memory, slowest = 0, 0
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as load:
        while load.poll() is None:
            check = timed(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz", timeout=30).close())
            memory, slowest = max(memory, megabytes(pid)), max(slowest, check)
            time.sleep(0.25)
        report = load.stdout.read()
    time.sleep(WAIT_SECONDS)  # The calls that it left queued would otherwise count against the next load.
    if re.search("Socket errors|Unexpected", report):
        raise SystemExit(report)
    calls, refused = (
        int(re.search(r"(\d+) requests in", report)[1]),
        int(re.search(r"responses: (\d+)|$", report)[1] or 0),
    )
    return *(f"{one / SECONDS:,.0f}" for one in (calls, calls - refused, refused)), f"{slowest:.2f}", f"{memory:.0f}"
