"""Latency at a steady rate of requests on 50,000 live articles, while the jobs refresh the model."""

import asyncio
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import RECOMMENDER, Archive, header, row, server
from recommender import Recommender
from recommender.jobs.schedule import jobs
from recommender.simulation import news

SECONDS, READERS, CONNECTIONS = 125, 20_000, 200


def latency(arguments):
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/ours.db"
        key = Archive(folder, 50_000).state(url, 500_000)
        with Recommender(url) as service:  # or the server would begin by catching up on last night's
            service.run_job("refit", jobs(service.settings)[1].period(time.time()))
        variables = {
            "RECOMMENDER_DATABASE_URL": url,
            "RECOMMENDER_CLICK_WINDOW_SECONDS": "10",
            "RECOMMENDER_TUNE_SECONDS": "0.001",
        }
        with server([*RECOMMENDER, "serve"], variables, cores="0,1") as (port, process):
            seconds, versions = asyncio.run(_load(port, key, arguments.rate))
            children = [
                one
                for task in Path(f"/proc/{process.pid}/task").iterdir()
                for one in (task / "children").read_text().split()
            ]
            peak = max(
                int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{one}/status").read_text())[1]) for one in children
            )
    header("Median", "99th percentile", "Slowest", "Model swaps", "Largest process")
    row(
        *(f"{1000 * one:.1f} ms" for one in np.quantile(seconds, [0.5, 0.99, 1])),
        len(versions) - 1,
        f"{peak / 1024:,.0f} MB",
    )


async def _load(port, key, rate):
    """Each request is timed from when it was due, so a stall counts against every request that it delays."""
    rng, profiles, idle = np.random.default_rng(0), news.profile_attributes(), asyncio.Queue()
    readers, seconds, versions = rng.integers(len(profiles), size=READERS), [], set()
    for _ in range(CONNECTIONS):
        idle.put_nowait(await asyncio.open_connection("127.0.0.1", port))

    async def post(path, body):
        reader, writer = await idle.get()
        text, headers = json.dumps(body), f"Host: 127.0.0.1\r\nAuthorization: Bearer {key}"
        writer.write(f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head[9:10] == b"2", head
        length = re.search(rb"content-length: (\d+)", head)
        answer = await reader.readexactly(int(length[1]) if length else 0)
        idle.put_nowait((reader, writer))
        return answer

    async def visit(due, reader, clicks):
        answer = json.loads(
            await post("/v1/recommendations", {"user_id": f"r{reader}", "user": profiles[readers[reader]]})
        )
        seconds.append(time.perf_counter() - due)
        versions.add(answer["model_version"])
        if clicks:
            await post("/v1/clicks", {"impression_id": answer["items"][0]["impression_id"]})

    started = time.perf_counter()
    async with asyncio.TaskGroup() as visits:
        for number in range(rate * SECONDS):
            due = started + number / rate
            await asyncio.sleep(due - time.perf_counter())
            visits.create_task(visit(due, int(rng.integers(READERS)), rng.random() < 0.08))
    return seconds[5 * rate :], versions  # without the first seconds after the start
