"""The dashboard and the widget in Chromium, behind nginx with TLS."""

import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.helpers import ROOT, Server, articles, eventually, free_port, sqlite_only
from tests.programs import installed
from tests.web.dashboard.visitor import SIGN_IN, block, sign_in
from tests.web.widget.browsing import widget
from tests.web.widget.signing import SECRET, token

pytestmark = [pytest.mark.slow, sqlite_only]

CERTIFICATE = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path other; scgi_temp_path other;
    uwsgi_temp_path other;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem; ssl_certificate_key key.pem;
        {locations}
    }}
}}"""


@contextmanager
def nginx(locations):
    """Run nginx with a new certificate, from the test's own folder, and give its address."""
    program, port, file = installed("nginx"), free_port(), Path("nginx.conf").resolve()
    subprocess.run([installed("openssl"), *CERTIFICATE.split()], check=True, capture_output=True)
    file.write_text(CONFIGURATION.format(port=port, locations=locations))

    def listening():
        assert process.poll() is None, "nginx has stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-e", "stderr", "-p", file.parent, "-c", file]) as process:
        try:
            eventually(listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        yield context.new_page()


def sign_out_and_go_back(page):
    """Check that the browser's history brings back no page from before a sign-out."""
    for name in ("Rules", "Health"):
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        page.wait_for_url(f"**/{name.lower()}")
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url(f"**{SIGN_IN}")
    for name in ("health", "rules"):
        page.evaluate("setTimeout(() => history.back())")
        page.wait_for_url(f"**{SIGN_IN}?next={name}")
        expect(page.get_by_label("Admin key")).to_be_visible()


@pytest.mark.parametrize(
    "headers",
    ["", "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;"],
    ids=["bare", "forwarding"],
)
def test_an_editor_works_through_the_proxy_with_a_secure_cookie(page, url, service, headers):
    service.put_articles(articles(2))
    with (
        Server(url, None, "--no-jobs") as server,
        nginx(f"location / {{ proxy_pass http://127.0.0.1:{server.port}; {headers} }}") as address,
    ):
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        sign_in(page, link := f"{address}/dashboard/winners?days=30", service.keys.create("admin"))
        expect(page).to_have_url(link)
        [cookie] = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
        block(page, "a1")
        assert service.editorial.rules().blocks == ["a1"]
        sign_out_and_go_back(page)
        assert [one for one in asked if not one.startswith(f"{address}/")] == []


def test_the_docs_configuration_serves_the_widget_under_a_prefix_and_nothing_else(page, url, service, sql):
    [locations] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/widget.md").read_text(), re.DOTALL)
    service.put_articles(one | {"url": "/story"} for one in articles(1))
    html = f"<script src=/recommender/widget.js></script>{widget(token())}"
    Path("index.html").write_text(html)
    Path("story").write_text("The story")
    with (
        Server(url, None, "--no-jobs", token_secret=SECRET) as server,
        nginx(f"root .; {locations.replace(':8000', f':{server.port}')}") as address,
    ):
        page.goto(address)
        page.locator("a.recommender-link").click()
        expect(page.locator("body")).to_have_text("The story")
        eventually(lambda: sql("SELECT article_id, clicked FROM impression_log") == [("a0", 1)])
        for path in ("", "dashboard/sign-in", "v1/articles", "v1/go/..%2F..%2Fdocs"):
            assert page.goto(f"{address}/recommender/{path}").status == 404
