"""The clicks, page views and reading times that the widget reports from Chromium."""

import json

from playwright.sync_api import expect

from tests.helpers import eventually
from tests.web.widget.browsing import (
    card_ids,
    logged,
    posts,
    record_reports,
    visit,
    wait,
    widget,
)
from tests.web.widget.signing import token


def test_every_way_of_following_a_link_is_reported(world, page):
    policy = f"default-src 'self'; script-src {world.address}; connect-src {world.address}"
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    visit(world, page, widget(token("clicker"), "data-count=6"), headers)
    links = page.locator("a.recommender-link")
    expect(page.locator(".recommender-list")).to_have_css("display", "grid")
    expect(page.get_by_text("Fallback")).to_have_count(0)
    links.nth(0).click(button="right")
    links.nth(1).click(button="middle")
    links.nth(2).click(modifiers=["ControlOrMeta"])
    target = links.nth(3).get_attribute("href")
    links.nth(3).press("Enter")
    page.wait_for_url(target)
    eventually(lambda: logged(world, "clicker") == {1: 0, 2: 1, 3: 1, 4: 1, 5: 0, 6: 0})


def test_a_click_survives_an_expired_token_and_a_failed_report(world, page):
    def expire(route):
        route.continue_(post_data=json.dumps(route.request.post_data_json | {"token": token("slow", -3600)}))

    page.clock.install()
    visit(world, page, widget(token("slow")))
    page.evaluate("addEventListener('click', event => event.preventDefault())")
    page.route("**/clicks", expire)
    page.route("**/clicks", lambda route: route.abort(), times=1)
    with page.expect_event("requestfailed"):
        page.locator("a.recommender-link").first.click()
    wait(page, lambda: page.clock.run_for(1000) or logged(world, "slow")[1])


def test_a_conflict_is_not_sent_again(world, page):
    reports = record_reports(page)
    page.clock.install()
    visit(world, page, widget(token("decided")))
    page.route("**/clicks", lambda one: one.fulfill(status=409, headers={"Access-Control-Allow-Origin": world.site}))
    with page.expect_response("**/clicks"):
        page.locator("a.recommender-link").first.click()
    for _ in range(10):
        page.clock.run_for(20_000)
    assert reports() == ["clicks"]


def test_reading_time_counts_while_the_reader_is_there(world, page):
    page.clock.install()
    visit(world, page, widget(token("timed"), "data-count=1"))
    [article] = card_ids(page)
    page.evaluate("addEventListener('click', event => event.preventDefault())")
    page.locator("a.recommender-link").click()
    sent = posts(page, "outcomes")
    visit(world, page, widget(token("timed"), f"data-related-to={article}"))
    page.clock.fast_forward(60_000)
    page.mouse.move(5, 5)
    page.clock.fast_forward(1_000_000)  # of which the reader may have spent 90 seconds reading
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    query = """SELECT i.article_id, o.name, o.value FROM outcome_log o
        JOIN impression_log i ON i.impression_id = o.impression_id WHERE i.user_id = 'timed'"""
    wait(page, lambda: world.sql(query))
    [(read, name, seconds)] = world.sql(query)
    assert (read, name, len(sent), page.evaluate("localStorage.length")) == (article, "read_seconds", 1, 0)
    assert 150 <= seconds < 240


def read_by(world, reader):
    return [name for (name,) in world.sql("SELECT article_id FROM read_log WHERE user_id = :reader", reader=reader)]


def test_an_articles_page_is_reported_once_and_is_not_offered_on_itself(world, page):
    reads, pages = posts(page, "reads"), posts(page, "pages")
    options = ("data-related-to=bare", "data-read=bare data-exclude='[\"script\"]'")
    visit(world, page, "".join(widget(token("viewer"), one, ["odd"]) for one in options))
    [asked] = (one["modules"] for one in pages)
    assert {one.get("related_to"): one.get("exclude") for one in asked} == {"bare": None, None: ["bare", "script"]}
    page.evaluate("recommender.fill(document.querySelector('div'))")
    wait(page, lambda: read_by(world, "viewer") == ["bare"])
    assert len(reads) == 1

    page.eval_on_selector("div", "box => { box.dataset.relatedTo = 'relative'; return recommender.fill(box) }")
    wait(page, lambda: sorted(read_by(world, "viewer")) == ["bare", "relative"])


def test_a_page_without_a_box_is_reported_but_not_while_it_is_prerendered(world, page):
    reads, asked = posts(page, "reads"), posts(page, "recommendations")
    page.add_init_script("Object.defineProperty(document, 'prerendering', { value: true, writable: true })")
    script = f"<script src='{world.address}/widget.js' data-recommender={token('early')} data-read=bare></script>"
    hidden = f"<p data-recommender={token('early')} data-read=relative data-count=0>Own</p>"
    world.pages["test"] = f"<!doctype html>{script}{hidden}", 200, None
    page.goto(f"{world.site}/test")
    assert reads == []
    page.evaluate("document.prerendering = false; document.dispatchEvent(new Event('prerenderingchange'))")
    wait(page, lambda: sorted(read_by(world, "early")) == ["bare", "relative"])
    assert (len(reads), asked, page.inner_text("p")) == (2, [], "Own")
