"""The real server, in processes of its own."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from recommender import limits
from recommender.web.app import create_app
from tests.helpers import COMMAND, Server, articles, environment, eventually, sqlite_only

RECOMMEND = "/v1/recommendations"


@pytest.fixture
def key(service):
    service.put_articles(articles(20))
    return service.keys.create("serve")


def test_it_learns_by_itself_and_keeps_readers_out_of_its_log(url, key, sql):
    with Server(url, key, "--workers", "2", refresh_seconds=0.5, click_window_seconds=0.2, access_log=True) as server:
        first = eventually(
            lambda: sql("SELECT model_version FROM job_runs WHERE job = 'refit' AND status = 'succeeded'")
        )[0][0]
        eventually(lambda: server.call("POST", RECOMMEND, {"user_id": "secret-reader"})[1]["model_version"] > first + 1)
        for _ in range(10):
            assert server.call("POST", RECOMMEND, {"user_id": "secret-reader", "count": 0})[0] == 400
        server.call("GET", f"/v1/secret-reader?key={key}")
        _, metrics = server.call("GET", "/metrics")
    assert 'recommender_http_requests_total{method="POST",route="/v1/recommendations",status="400"} 10.0' in metrics
    assert re.search(r'recommender_job_timestamp_seconds{job_name="refresh",status="succeeded"} 1', metrics)
    text = server.log.read_text()
    assert {json.loads(line)["event"] for line in text.splitlines()} == {
        "serving",
        "jobs started",
        "job succeeded",
        "request",
    }
    assert "secret-reader" not in text + metrics
    assert key not in text + metrics


@sqlite_only
def test_the_first_call_chunked_bodies_a_taken_port_and_orphans(url, key, sql):
    server = Server(url, key)
    with ExitStack() as stack:
        stack.push(server)  # without waiting until it is ready: the log line must be enough
        eventually(lambda: '"serving"' in server.log.read_text())
        body = [b'{"user_id":', b'"u"}']
        assert server.call("POST", RECOMMEND, iter(body))[0] == 200
        assert server.call("POST", RECOMMEND, iter([*body, b" " * limits.BODY_BYTES]))[0] == 413
        assert sql.count("impression_log") == 1

        second = subprocess.run(
            [*COMMAND, "serve", "--port", str(server.port)],
            env=environment(url),
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert second.returncode == 1
        assert re.fullmatch(r"Error: cannot listen on 127.0.0.1:\d+: Address already in use\n", second.stderr)

        server.process.kill()  # the parent alone
        eventually(lambda: not server.ready())


@sqlite_only
def test_the_docs_page_renders_in_a_browser(url, key, tmp_path):
    if not (browser := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    command = [
        browser,
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path}/browser",
    ]
    command += ["--virtual-time-budget=10000", "--dump-dom", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    with Server(url, key, "--no-jobs") as server:
        page = subprocess.run(
            [*command, f"http://127.0.0.1:{server.port}/docs"], capture_output=True, text=True, timeout=120
        ).stdout
    assert "Pick articles for a reader" in page


@sqlite_only
def test_the_server_answers_as_the_flask_app_does(url, service, key):
    client, admin = create_app(service).test_client(), service.keys.create("admin")
    retry = {"user_id": "u", "request_id": "r"}
    calls = [
        ("POST", RECOMMEND, retry),
        ("POST", RECOMMEND, retry | {"count": 2}),
        ("POST", RECOMMEND, {"user_id": "u", "user": {"age": -1}}),
        ("POST", RECOMMEND, None),
        ("GET", RECOMMEND, None),
        ("POST", f"{RECOMMEND}/batch", {"requests": [retry] * 5000}),
        ("POST", "/v1/clicks", {"impression_id": "made up"}),
        ("PUT", "/v1/articles", {"articles": [{"id": "é/ü"}]}),
        ("GET", "/v1/articles/%C3%A9%2F%C3%BC", None),
    ]
    with Server(url, key, "--no-jobs") as server:
        for server.key in ("wrong", key, admin):
            for method, path, body in calls:
                expected = client.open(
                    path, method=method, json=body, headers={"Authorization": f"Bearer {server.key}"}
                )
                assert server.call(method, path, body) == (expected.status_code, expected.json)
        for path in ("/v1/articles", f"{RECOMMEND}/batch"):
            method = "PUT" if "articles" in path else "POST"
            assert server.call(method, path, iter([b"{}", b" " * limits.BODY_BYTES]))[0] == 413
