"""What the widget's tests do in a browser, and what they look up afterwards."""

import json

from playwright.sync_api import expect

from tests.helpers import eventually

MARKUP = "<img src=x onerror='document.title=1'> & <b>"
PATIENT = "data-timeout=30000"
STATE = "data-recommender-state"


def widget(signed, options="", where=("news",)):
    condition = json.dumps({"category": where})
    return f"<div data-recommender='{signed}' {options} data-where='{condition}' {PATIENT}><a href=/>Fallback</a></div>"


def publish(world, body, headers=None, service=None):
    """Make a page with the widget's script, and give its path."""
    script = f"<script src='{service or world.address}/widget.js' async></script>"
    world.pages["test"] = f"<!doctype html><title>Test</title>{script}{body}{script}", 200, headers
    return "/test"


def visit(world, page, body, headers=None, site=None):
    page.goto((site or world.site) + publish(world, body, headers))
    expect(page.locator(f"[data-recommender]:not([{STATE}=filled], [{STATE}=fallback])")).to_have_count(0)


def card_ids(page):
    return page.locator(".recommender-item").evaluate_all("cards => cards.map(card => card.dataset.articleId)")


def logged(world, reader):
    """Whether each impression that counts was clicked, by position."""
    query = "SELECT position, clicked FROM impression_log WHERE user_id = :reader"
    return dict(world.sql(query, reader=reader))


def wait(page, check):
    eventually(lambda: page.evaluate("true") and check())  # playwright handles routes only inside its own calls


def posts(page, call):
    """Return a list that collects the bodies which the page sends to one of the readers' calls."""
    bodies = []
    page.on("request", lambda sent: sent.url.endswith(f"/reader/{call}") and bodies.append(sent.post_data_json))
    return bodies


def record_reports(page):
    """Give a function that lists the reports begun so far. They are noted in the page, so none is still on its way."""
    page.add_init_script("""
        const send = fetch;
        window.reports = [];
        window.fetch = (url, options) => {
            if (options.keepalive) reports.push(url.pathname.split("/").pop());
            return send(url, options);
        };
        addEventListener("click", event => event.preventDefault());""")
    return lambda: page.evaluate("reports")
