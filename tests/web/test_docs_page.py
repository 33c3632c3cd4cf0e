"""The OpenAPI document's examples, and the page that sends them."""

import random
import re
import threading

import pytest
from openapi_spec_validator import validate
from playwright.sync_api import expect
from werkzeug.serving import make_server

from recommender.cli.demo_stories import stories
from recommender.web.app import create_app
from tests.helpers import sqlite_only
from tests.web.widget.signing import SECRET

pytestmark = sqlite_only


@pytest.fixture
def service(open_service):
    return open_service(clock=None, token_secret=SECRET)


@pytest.fixture
def client(service):
    return create_app(service).test_client()


@pytest.fixture
def phone(service, browser):
    """The page at a phone's width, with an admin key entered."""
    server = make_server("127.0.0.1", 0, create_app(service), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with browser.new_context(viewport={"width": 360, "height": 740}, is_mobile=True) as context:
        (page := context.new_page()).goto(f"http://127.0.0.1:{server.server_port}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").fill(service.keys.create("admin"))
        page.locator(".auth-container .authorize").click()
        page.locator(".auth-container .btn-done").click()
        yield page
    server.shutdown()


def operations(client):
    return [one for methods in client.get("/openapi.json").json["paths"].values() for one in methods.values()]


def execute(page, name):
    """Open a call, send its example, and return the status. The call stays open."""
    block = page.locator(f".opblock[id$='-{name}']")
    block.locator(".opblock-summary-control").dispatch_event("click")
    block.locator(".responses-table").wait_for()  # the call's description has been resolved
    block.locator(".execute").dispatch_event("click")
    return block.locator(".live-responses-table tbody .response-col_status").inner_text().split()[0]


def test_the_document_is_valid_and_every_call_has_an_example(client):
    validate(document := client.get("/openapi.json").json)
    for one in operations(client):
        assert all("example" in part for part in one["parameters"] if part["in"] == "path"), one["operationId"]
        if "requestBody" in one:
            name = one["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            assert "examples" in document["components"]["schemas"][name], name


def test_the_page_loads_nothing_from_elsewhere(client):
    with client.get("/docs") as page:
        sources = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert sources
    for source in sources:
        assert source.startswith("/docs/")
        with client.get(source) as response:
            assert response.status_code == 200


def test_the_examples_token_needs_a_key(client):
    assert client.post("/docs/token").status_code == 401
    assert client.post("/docs/token", headers={"Authorization": "Bearer wrong"}).status_code == 401


@pytest.mark.slow
def test_every_example_succeeds_on_a_phone_in_any_order_and_leaves_the_demo_alone(service, client, phone, sql):
    service.put_articles(stories("http://127.0.0.1"))
    service.editorial.cap_frequency(5)
    rules, before = service.editorial.cap_category("sports", 1), service.article_page("", 1000).articles
    expect(phone.get_by_text("A site needs three calls")).to_be_visible()

    names, failed, too_wide = [one["operationId"] for one in operations(client)], {}, []
    for name in random.Random(1).sample(names, len(names)):
        if (status := execute(phone, name)) not in ("200", "204"):
            failed[name] = status
        if phone.evaluate("document.documentElement.scrollWidth") > 360:
            too_wide.append(name)
        phone.locator(".is-open > .opblock-summary .opblock-summary-control").dispatch_event("click")
    assert (failed, too_wide) == ({}, [])

    assert [one for one in service.article_page("", 1000).articles if not one.id.startswith("example")] == before
    after = service.editorial.rules()
    assert (after.frequency_cap, after.category_caps) == (rules.frequency_cap, rules.category_caps)
    assert all(name.startswith("example") for name in (*after.blocks, *(pin.article_id for pin in after.pins)))
    assert {one.article_id for one in service.recommend("u", count=500).items} <= {one.id for one in before}
    assert sql("SELECT DISTINCT article_id FROM impression_log WHERE reward > 0") == [("example-inline",)]
