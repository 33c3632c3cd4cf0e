"""A site on one origin that calls a real server on another, and a page of a browser to visit it with."""

import json
import os
import threading
from contextlib import chdir
from types import SimpleNamespace

import pytest
from flask import Response
from werkzeug.serving import make_server

from recommender import Recommender
from recommender.cli.demo_site import news_site
from recommender.cli.demo_stories import stories
from tests.helpers import Server, Sql, free_port
from tests.web.widget.browsing import (
    MARKUP,
)
from tests.web.widget.signing import SECRET

ODD = [
    {"id": "script", "title": MARKUP, "url": "/articles/script", "metadata": {"image": "data:,", "teaser": MARKUP}},
    {"id": "bare", "url": "/articles/bare", "metadata": {"image": 7, "teaser": {"a": 1}}},
    {"id": "relative", "title": "Near", "url": "/articles/near", "metadata": {"image": "/missing.png"}},
]
UNLINKED = [
    {"id": "none", "attributes": {"category": "unlinked"}},
    {"id": "javascript", "url": " Java\nScript:void 0", "attributes": {"category": "unlinked"}},
    {"id": "malformed", "url": "https://[", "attributes": {"category": "malformed"}},
]


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The tests share it, so each has readers of its own."""
    folder, port, pages = tmp_path_factory.mktemp("widget"), free_port(), {}
    url, site = f"sqlite:///{folder}/test.db", f"http://127.0.0.1:{port}"
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        for name in [name for name in os.environ if name.startswith("RECOMMENDER_")]:
            patch.delenv(name)
        service = Recommender(url, token_secret=SECRET, cors_origins=[site])
        server = Server(url, None, "--no-jobs", token_secret=SECRET, cors_origins=json.dumps([site]))
    with service, server, Sql(url) as sql:
        service.put_articles([*stories(site), *UNLINKED, *(one | {"attributes": {"category": "odd"}} for one in ODD)])
        address = f"http://127.0.0.1:{server.port}"
        app = news_site(address, SECRET, service)
        app.add_url_rule("/test", "test", lambda: Response(*pages["test"]))
        web = make_server("127.0.0.1", port, app, threaded=True)
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        yield SimpleNamespace(site=site, address=address, sql=sql, pages=pages, service=service)
        web.shutdown()


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
