"""The dashboard in Chromium, on PostgreSQL with two workers."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import psutil
import pytest

from recommender.web.dashboard.guard import COOKIE
from tests.helpers import Server, articles, eventually, postgresql_only, traffic
from tests.web.dashboard.visitor import block, sign_in


class Workers:
    """Calls each of a server's workers, over a connection that is seen to end in its process."""

    def __init__(self, server, count):
        self.server, self.count = server, count

    def call(self, method, path, body=None, headers=None):
        """Give the status and the body of each worker's answer."""
        answers, headers = {}, headers or {"Authorization": f"Bearer {self.server.key}"}

        def ask_any():
            with closing(HTTPConnection("127.0.0.1", self.server.port, timeout=60)) as connection:
                connection.request(method, path, body and json.dumps(body), headers)
                own, response = connection.sock.getsockname(), connection.getresponse()
                answer = response.status, response.read()
                for worker in psutil.Process(self.server.process.pid).children():
                    if any(one.raddr == own for one in worker.net_connections()):
                        answers[worker.pid] = answer
            return len(answers) == self.count

        eventually(ask_any)
        return list(answers.values())

    def serve(self):
        """Give the model version and the articles that each worker serves."""
        answers = self.call("POST", "/v1/recommendations", {"user_id": "probe", "count": 3, "learn": False})
        slates = [json.loads(body) for _, body in answers]
        return [(one["model_version"], sorted(item["article_id"] for item in one["items"])) for one in slates]

    def show_overview(self, cookie):
        return [status for status, _ in self.call("GET", "/", headers={"Cookie": f"{COOKIE}={cookie}"})]


@pytest.mark.slow
@postgresql_only
def test_a_sign_in_a_rule_and_a_rollback_reach_both_workers(browser, url, service, clock):
    clock.now = datetime.now(UTC) - timedelta(hours=1)
    service.put_articles(articles(3))
    for _ in range(2):
        traffic(service, clock, lambda user, item: 0.2, 200)
        service.refresh()
    key = service.keys.create("admin")

    with Server(url, key, "--no-jobs", "--workers", "2") as server, browser.new_context() as context:
        page, workers = context.new_page(), Workers(server, 2)
        assert workers.serve() == [(2, ["a0", "a1", "a2"])] * 2
        sign_in(page, f"http://127.0.0.1:{server.port}/", key)
        [cookie] = (one["value"] for one in context.cookies())
        assert workers.show_overview(cookie) == [200, 200]

        block(page, "a1")
        eventually(lambda: workers.serve() == [(2, ["a0", "a2"])] * 2)

        page.get_by_role("navigation").get_by_role("link", name="Health").click()
        page.get_by_role("button", name=re.compile(r"^Roll back.* 1\b")).click()
        eventually(lambda: workers.serve() == [(1, ["a0", "a2"])] * 2)
        page.get_by_role("button", name="Resume").click()
        eventually(lambda: workers.serve() == [(2, ["a0", "a2"])] * 2)

        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("Admin key").wait_for()
        assert workers.show_overview(cookie) == [303, 303]
